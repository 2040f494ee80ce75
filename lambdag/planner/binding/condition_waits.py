"""Assumed pods whose devices have binding conditions, which their driver has yet to set."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lambdag.cluster.changes import Change, ChangeKey
from lambdag.cluster.dra.binding_failures import TIMEOUT_SECONDS
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra.claims import DeviceChoice
from lambdag.model.values.indexes import unfile
from lambdag.planner.binding.volume_waits import Ended


@dataclass(slots=True)
class _Wait:
    deadlines: dict[str, float]  # By claim.
    due: float = math.inf  # The first deadline of a claim that is not ready.


class ConditionWaits:
    """Follows each pod's claims until its Binding goes out, since a ready device can still fail.

    It contains only the pods that have a claim which is not ready.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._claims = cluster.allocations.claims
        self._failures = cluster.binding_failures
        self._waits: dict[str, _Wait] = {}
        self._unready: dict[str, None] = {}
        self._unreviewed: dict[str, None] = {}
        self._by_change_key: dict[ChangeKey, dict[str, None]] = {}
        self._checks: list[tuple[float, str]] = []
        self._unix_offset: float | None = None

    def __contains__(self, uid: str) -> bool:
        return uid in self._unready

    def __iter__(self) -> Iterator[str]:
        return iter(self._unready)

    def set_time(self, unix_time: float, now: float) -> None:
        self._unix_offset = unix_time - now

    def start(self, uid: str, choices: Iterable[DeviceChoice], now: float) -> None:
        """Begin once the informer has shown the pod's reservations."""
        keys = [
            c.claim.key for c in choices if c.allocation and c.allocation.has_binding_conditions
        ]
        if keys:
            self._waits[uid] = _Wait({key: self._deadline(key, now) for key in keys})
            self._unready[uid] = self._unreviewed[uid] = None
            for key in _change_keys(keys):
                self._by_change_key.setdefault(key, {})[uid] = None

    def end(self, uid: str) -> None:
        if (wait := self._waits.pop(uid, None)) is not None:
            self._unready.pop(uid, None)
            self._unreviewed.pop(uid, None)
            for key in _change_keys(wait.deadlines):
                unfile(self._by_change_key, key, uid)

    def next_deadline(self) -> float:
        return self._checks[0][0] if self._checks else math.inf

    def review(self, change_keys: set[ChangeKey], now: float) -> Iterator[Ended]:
        """The pods whose devices have become ready, or have failed."""
        concerned, self._unreviewed = self._unreviewed, {}
        while self.next_deadline() <= now:
            concerned[heapq.heappop(self._checks)[1]] = None
        for key in change_keys if self._waits else ():
            concerned |= self._by_change_key.get(key, {})
        for uid in sorted(concerned):  # A set has no fixed order, and results must repeat.
            if (wait := self._waits.get(uid)) is None:
                continue
            if problems := [p for key in wait.deadlines if (p := self._problem(uid, key, now))]:
                yield Ended(uid, f"Preparing devices: {problems[0]}", blames_node=False)
            elif unready := [at for key, at in wait.deadlines.items() if not self._is_ready(key)]:
                self._unready[uid] = None
                if wait.due != (due := min(unready)):
                    wait.due = due
                    heapq.heappush(self._checks, (due, uid))
            elif uid in self._unready:
                del self._unready[uid]
                yield Ended(uid, None)

    def _deadline(self, key: str, now: float) -> float:
        """It counts from the allocation, which may be a predecessor's or another scheduler's."""
        allocation = claim.allocation if (claim := self._claims.get(key)) else None
        if allocation is None or allocation.allocated_at is None or self._unix_offset is None:
            return now + TIMEOUT_SECONDS
        return min(allocation.allocated_at - self._unix_offset, now) + TIMEOUT_SECONDS

    def _is_ready(self, key: str) -> bool:
        allocation = self._claims[key].allocation
        return allocation is not None and allocation.is_ready

    def _problem(self, uid: str, key: str, now: float) -> str | None:
        """Why the pod must give up on this claim. A device that is to blame is noted."""
        cluster, title = self._cluster, f'resourceclaim "{key.partition("/")[2]}"'
        if cluster.table.nodes[row := cluster.placements[uid].row] is None:
            return f"node {cluster.table.names[row]} was deleted"
        if (claim := self._claims.get(key)) is None or claim.terminating:
            return f"{title} was deleted"
        if claim.allocation is None or not cluster.placements[uid].pod.has_reserved(claim):
            return f"{title} is no longer reserved for the pod"
        if now >= self._waits[uid].deadlines[key] and not claim.allocation.is_ready:
            self._failures.time_out(claim)
        if (problem := self._failures.problem(claim)) is None:
            return None
        self._failures.blame(claim.allocation, now)
        return f"{title}: {problem}"


def awaited(choices: Iterable[DeviceChoice]) -> str:
    """The first binding condition that these devices lack, for people. Empty if they are ready."""
    unmet: Sequence[str] = [
        f"device {result.title} to have the condition {name}"
        for choice in choices
        for result, name in (choice.allocation.unmet() if choice.allocation else ())
    ]
    more = f", and for {len(unmet) - 1} more condition(s)" if unmet[1:] else ""
    return unmet[0] + more if unmet else ""


def _change_keys(claim_keys: Iterable[str]) -> list[ChangeKey]:
    return [Change.NODES, *((catalog.RESOURCE_CLAIMS, key) for key in claim_keys)]
