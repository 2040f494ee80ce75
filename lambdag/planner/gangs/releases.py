"""Frees the room of a gang that is partly bound and cannot be completed."""

import math
from collections.abc import Iterable

from lambdag.cluster.state import Cluster
from lambdag.model.membership import GangId
from lambdag.model.pod import Pod
from lambdag.planner import actions
from lambdag.planner.gangs.terms import Obstacle, terms_of
from lambdag.planner.ledger import Ledger
from lambdag.planner.queue import Stage


class Releases:
    """Only a gang with a member that waits is short: one that is winding down is left alone."""

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._deadlines: dict[GangId, float] = {}

    def next_deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def review(self, changed: Iterable[GangId], now: float) -> list[actions.Action]:
        for gang in changed:
            if (timeout := self.timeout(gang)) is None:
                self._deadlines.pop(gang, None)
            else:
                self._deadlines.setdefault(gang, now + timeout)
        planned: list[actions.Action] = []
        for gang in [gang for gang, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[gang]
            if (timeout := self.timeout(gang)) is not None:
                self._deadlines[gang] = now + timeout  # In case the deletions fail.
                why = f"Gang {gang} stayed below its minimum for {timeout:g} s."
                planned.append(actions.Release(gang, tuple(self._bound_by_us(gang)), why))
        return planned

    def timeout(self, gang: GangId) -> float | None:
        """None unless the gang is short, and is to be released if it stays so."""
        cluster, ledger = self._cluster, self._ledger
        default = cluster.config.gangs.release_after_seconds
        if default is None or not self._bound_by_us(gang):
            return None
        placed = [pod for pod, _ in cluster.rosters.placed(gang)]
        bound = [pod for pod in placed if pod.uid not in ledger.bookings]
        waiting = [e.pod for e in ledger.queue.members(gang) if e.stage is not Stage.GATED]
        if not waiting and len(bound) == len(placed):
            return None
        if any(ledger.nominations.remaining(pod.uid) for pod in waiting):
            return None  # Room is being made.
        try:
            terms = terms_of(cluster, gang, placed + waiting)
        except Obstacle:
            return None
        return (
            (terms.timeout or default)
            if terms.lack(bound + cluster.rosters.succeeded(gang))
            else None
        )

    def _bound_by_us(self, gang: GangId) -> list[Pod]:
        names, bookings = self._cluster.config.scheduler_names, self._ledger.bookings
        members = (pod for pod, _ in self._cluster.rosters.placed(gang))
        return [pod for pod in members if pod.scheduler_name in names and pod.uid not in bookings]
