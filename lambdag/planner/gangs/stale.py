"""Frees the room of a gang that is partly bound and cannot be completed."""

import math

from lambdag.cluster.state import Cluster
from lambdag.model.api import wire
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.gangs.spec import Obstacle, Terms, terms_of
from lambdag.planner.queue.queue import Stage

_SECONDS_BETWEEN_LAST_LOOKS = 1.0


class Releases:
    """Only a gang with a member that waits is short: one that is winding down is left alone."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._deadlines: dict[GangId, float] = {}

    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def note(self, gang: GangId, now: float) -> None:
        """Its members or its terms may have changed."""
        if (terms := self._if_short(gang)) is None:
            self._deadlines.pop(gang, None)
        else:
            self._deadlines.setdefault(gang, now + self._timeout(terms))

    def take_due(self, now: float) -> list[actions.Action]:
        planned: list[actions.Action] = []
        for gang in [gang for gang, deadline in self._deadlines.items() if deadline <= now]:
            if (terms := self._if_short(gang)) is None:
                del self._deadlines[gang]
            elif not self.is_stuck(gang):
                self._deadlines[gang] = now + _SECONDS_BETWEEN_LAST_LOOKS
            else:
                timeout = self._timeout(terms)
                self._deadlines[gang] = now + timeout  # In case the deletions fail.
                why = f"Gang {gang} stayed below its minimum for {timeout:g} s."
                planned.append(actions.Release(gang, tuple(self._bound_by_us(gang)), why))
        return planned

    def is_stuck(self, gang: GangId) -> bool:
        """Short, with no member that is booked, is about to be tried, or is having room made."""
        ledger = self._ledger
        if any(pod.uid in ledger.bookings for pod, _ in self._cluster.rosters.placed(gang)):
            return False
        for entry in ledger.queue.members(gang):
            is_invalid = entry.announced and entry.announced.reason == actions.INVALID_GANG
            if (
                is_invalid
                or entry.stage is Stage.ACTIVE
                or ledger.nominations.awaits_room(entry.pod.uid)
            ):
                return False
        return self._if_short(gang) is not None

    def _timeout(self, terms: Terms) -> float:
        return terms.timeout or self._cluster.config.gangs.release_after_seconds or math.inf

    def _if_short(self, gang: GangId) -> Terms | None:
        cluster, ledger, settings = self._cluster, self._ledger, self._cluster.config.gangs
        if settings.release_after_seconds is None or not self._bound_by_us(gang):
            return None
        placed = [pod for pod, _ in cluster.rosters.placed(gang)]
        bound = [pod for pod in placed if pod.uid not in ledger.bookings]
        unbound = [pod for pod in placed if pod.uid in ledger.bookings]
        unbound += [entry.pod for entry in ledger.queue.ungated_members(gang)]
        if not settings.release_started:
            # A pod made since the last binding is a replacement or an addition, to a gang that ran.
            last_binding = max(pod.bound_at or wire.NOT_YET for pod in bound)
            unbound = [pod for pod in unbound if pod.created <= last_binding]
        if not unbound:
            return None
        try:
            terms = terms_of(cluster, gang, bound + unbound)
        except Obstacle:
            return None
        return terms if terms.lack(bound + cluster.rosters.succeeded(gang)) else None

    def _bound_by_us(self, gang: GangId) -> list[Pod]:
        names, bookings = self._cluster.config.scheduler_names, self._ledger.bookings
        members = (pod for pod, _ in self._cluster.rosters.placed(gang))
        return [pod for pod in members if pod.scheduler_name in names and pod.uid not in bookings]
