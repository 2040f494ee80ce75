"""Holds back a booked gang's bindings until every member has its volumes and devices."""

from collections.abc import Callable

from lambdag.cluster.state import Cluster
from lambdag.model.pods.membership import GangId
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache, AssumedPod
from lambdag.planner.gangs import messages
from lambdag.planner.gangs.journal import TrialSeat


class GangPermit:
    def __init__(self, cluster: Cluster, cache: AssumeCache, holds: Callable[[str], bool]) -> None:
        self._cluster = cluster
        self._cache = cache
        self._booking_holds = holds
        self._held_back: dict[GangId, list[AssumedPod]] = {}

    def __contains__(self, gang: GangId | None) -> bool:
        return gang in self._held_back

    def start(self, gang: GangId, seats: list[TrialSeat], now: float) -> list[actions.Action]:
        cache, claims, bookings = self._cache, list[actions.Action](), []
        reason = messages.seated(self._cluster.topology.tree, gang, [seat.row for seat in seats])
        for pod, row, choices in seats:
            node_name = self._cluster.table.names[row]
            cache.queue.entries[pod.uid].reason = reason
            cache.book(cache.queue.entries[pod.uid], node_name)
            bookings.append(cache.assumed[pod.uid])
            claims += cache.prebind.start(pod, node_name, choices, now)
        if not claims:
            return self._binds(bookings, now)
        self._held_back[gang] = bookings
        return claims

    def review(self, now: float) -> list[actions.Action]:
        planned: list[actions.Action] = []
        for gang, bookings in list(self._held_back.items()):
            standing = [each for each in bookings if self._stands(each)]
            is_whole = len(standing) == len(bookings) and all(
                each.still_wanted and each.withdrawn_at is None for each in bookings
            )
            if is_whole and any(each.queued.pod.uid in self._cache.prebind for each in bookings):
                continue
            del self._held_back[gang]
            self._cluster.changes.change_keys.add(gang)
            if is_whole and all(map(self._still_fits, bookings)):
                planned += self._binds(bookings, now)
                continue
            for assumed_pod in standing:
                if (queued := self._cache.abandon(assumed_pod.queued.pod, now)) is not None:
                    self._cache.queue.retry_later(queued, now)
        return planned

    def _stands(self, assumed_pod: AssumedPod) -> bool:
        return self._cache.assumed.get(assumed_pod.queued.pod.uid) is assumed_pod

    def _still_fits(self, assumed_pod: AssumedPod) -> bool:
        pod = assumed_pod.queued.pod
        self._cluster.place(pod, self._node_of(assumed_pod))  # It may have been edited meanwhile.
        return self._booking_holds(pod.uid)

    def _binds(self, bookings: list[AssumedPod], now: float) -> list[actions.Action]:
        binds: list[actions.Action] = []
        for assumed_pod in bookings:
            # If one write fails, no other pod may take that room from the gang.
            assumed_pod.nominated_node = self._node_of(assumed_pod)
            binds.append(actions.Bind.of(assumed_pod.queued, assumed_pod.nominated_node, now))
        return binds

    def _node_of(self, assumed_pod: AssumedPod) -> str:
        return self._cluster.table.names[self._cluster.placements[assumed_pod.queued.pod.uid].row]
