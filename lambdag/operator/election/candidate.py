"""What one replica writes to the Lease, given what it has seen. It does no I/O.

Clocks differ between machines, so every wait is timed here, from when a change was first seen.
"""

import math
import secrets
import socket

from msgspec.structs import replace

from lambdag.kube.lease import Lease
from lambdag.operator.election.term import LeaderTerm
from lambdag.operator.election.timing import Timing

OURS = "lambdag/"
RELEASED = f"{OURS}released"
# "SECONDS TIME": the standby lost the Lease at TIME, and may go on binding for SECONDS.
OUSTED_KEY = "lambdag.io/standby-ousted"
# How often a replica has lately had to take the Lease from the standby or from a silent leader.
TAKEBACKS_KEY = "lambdag.io/takebacks"


class LeaseCandidate:
    """One replica's view of the Lease, and its term while it leads."""

    def __init__(self, timing: Timing) -> None:
        self._timing = timing
        self.identity = _new_identity()
        self.term: LeaderTerm | None = None
        self._lease = Lease()
        self._changed_at = self._holder_since = self._quiet_until = -math.inf
        self._follows_silence = False

    @property
    def holder(self) -> str:
        return self._lease.spec.holder_identity

    @property
    def standby_holds(self) -> bool:
        return bool(self.holder) and not self.holder.startswith(OURS)

    def observe(self, lease: Lease | None, now: float) -> None:
        before = self._lease
        if lease is None:  # Deleting the Lease does not stop its holder.
            lease = Lease({"annotations": before.annotations}, before.spec)
        self._lease = lease
        if (lease.spec, lease.exists) != (before.spec, before.exists):
            self._changed_at = now
        if self.holder != before.spec.holder_identity:
            self._holder_since = now
        mark = lease.annotations.get(OUSTED_KEY)
        if mark is not None and mark != before.annotations.get(OUSTED_KEY):
            self._quiet_until = now + _leading_number(mark, self._timing.seconds)
        if self.holder != self.identity:
            self._end_term()

    def propose(self, now: float, timestamp: str, *, is_fit: bool) -> Lease | None:
        """The Lease to write, if any. `now` is monotonic, and `timestamp` is the time of day."""
        if self.holder == self.identity:
            return self._renewed(now, timestamp)
        if not is_fit:
            return None
        spec, annotations = self._lease.spec, self._lease.annotations
        silence, is_free = now - self._changed_at, self.holder in ("", RELEASED)
        takebacks = _leading_number(annotations.get(TAKEBACKS_KEY, ""), 0)
        if self.standby_holds and silence < spec.lease_duration_seconds:
            if now < self._holder_since + self._timing.takeback_delay(takebacks):
                return None
            annotations[OUSTED_KEY] = f"{spec.lease_duration_seconds} {timestamp}"
        elif not is_free:
            theirs = Timing(spec.lease_duration_seconds)
            if silence < (theirs.late_takeover if takebacks else theirs.takeover):
                return None
        if not is_free:
            annotations[TAKEBACKS_KEY] = str(takebacks + 1)
        self._follows_silence = not is_free
        spec = replace(
            spec,
            holder_identity=self.identity,
            lease_duration_seconds=self._timing.seconds,
            acquire_time=timestamp,
            renew_time=timestamp,
            lease_transitions=spec.lease_transitions + bool(spec.acquire_time),
        )
        return Lease(self._lease.metadata | {"annotations": annotations}, spec)

    def confirm(self, written: Lease, sent_at: float, now: float) -> None:
        """Notes that a proposal was written."""
        self.observe(written, now)
        writes_until = sent_at + self._timing.deadline
        if self.term is None:
            self.term = LeaderTerm(self._quiet_until, writes_until, self._follows_silence)
        self.term.writes_until = writes_until

    def release(self, timestamp: str) -> Lease | None:
        """The Lease to write so that our replicas take over at once, and the standby soon."""
        self._end_term()
        if self.holder != self.identity:
            return None
        spec = replace(
            self._lease.spec,
            holder_identity=RELEASED,
            lease_duration_seconds=self._timing.released,
            renew_time=timestamp,
        )
        return replace(self._lease, spec=spec)

    def resign(self) -> None:
        """Lets the Lease lapse, as if we had died, which gives requests in flight time to end."""
        self._end_term()
        self.identity = _new_identity()

    def _renewed(self, now: float, timestamp: str) -> Lease:
        annotations = self._lease.annotations
        if now >= self._quiet_until:
            annotations.pop(OUSTED_KEY, None)
        if now >= self._holder_since + self._timing.stable:
            annotations.pop(TAKEBACKS_KEY, None)
        metadata = self._lease.metadata | {"annotations": annotations}
        return Lease(metadata, replace(self._lease.spec, renew_time=timestamp))

    def _end_term(self) -> None:
        if self.term is not None:
            self.term.is_over, self.term = True, None


def _new_identity() -> str:
    return f"{OURS}{socket.gethostname()}_{secrets.token_hex(4)}"


def _leading_number(text: str, otherwise: int) -> int:
    word = text.partition(" ")[0]
    return int(word) if word.isdecimal() and len(word) < 10 else otherwise
