"""The room that is about to open by itself, for which no pod should be moved."""

import math
from collections.abc import Iterable

from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.model.pods.pod import Pod
from lambdag.planner import events
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.placement.failures import SECONDS_FOR_TERMINATING_PODS

_MOST_TO_REMOVE = 2000


class OpeningRoom:
    """The terminating pods, and when each counts as stuck: a finalizer can keep it for ever."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._stuck_at: dict[str, float] = {}

    def follow(self, event: events.Event, now: float) -> None:
        match event:
            case events.BoundPodSeen(pod) if pod.terminating:
                self._stuck_at.setdefault(pod.uid, now + SECONDS_FOR_TERMINATING_PODS)
            case events.BoundPodGone(uid):
                self._stuck_at.pop(uid, None)
            case events.BoundPodsListed(pods):
                self.see_all(pods, now)

    def see_all(self, pods: Iterable[Pod], now: float) -> None:
        known, new = self._stuck_at, now + SECONDS_FOR_TERMINATING_PODS
        self._stuck_at = {pod.uid: known.get(pod.uid, new) for pod in pods if pod.terminating}

    def stuck(self, now: float) -> frozenset[str]:
        return frozenset(uid for uid, at in self._stuck_at.items() if at <= now)

    def next_stuck_at(self, now: float) -> float:
        return min((at for at in self._stuck_at.values() if at > now), default=math.inf)

    def lets_in(self, gang: SubGang, now: float) -> bool:
        """Whether it lacks room today, and would not then. The search asks this of a lone pod."""
        cluster = self._filters.cluster
        uids = {uid for uid, at in self._stuck_at.items() if at > now}.union(
            cluster.pending_victims
        )
        leaving = [each.pod for each in filter(None, map(cluster.placements.get, sorted(uids)))]
        if not leaving or CapacityBound(self._filters).may_fit(gang):
            return False
        if len(leaving) > _MOST_TO_REMOVE:  # Any plan would be stale before it began.
            return True
        with Transaction(cluster) as transaction:
            transaction.remove(leaving)
            return CapacityBound(self._filters).may_fit(gang)
