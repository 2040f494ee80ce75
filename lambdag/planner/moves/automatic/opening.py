"""Whether a gang's room is about to open by itself. The search asks the same of a lone pod."""

from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.moves.protections.workloads import is_leaving
from lambdag.planner.placement.failures import SECONDS_FOR_TERMINATING_PODS
from lambdag.planner.steps import Steps

_PODS_PER_STEP = 10_000
_PODS_PER_UNIT = 20
_MOST_TO_REMOVE = 2000


class OpeningRoom:
    """The pods that are leaving, but for those that seem never to end."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._first_seen: dict[str, float] = {}

    def look(self, now: float) -> Steps[None]:
        cluster, leaving = self._filters.cluster, list[str]()
        placed = list(cluster.placements.values())
        for start in range(0, len(placed), _PODS_PER_STEP):
            some = placed[start : start + _PODS_PER_STEP]
            leaving += (pod.uid for pod, _ in some if is_leaving(cluster, pod))
            yield len(some) // _PODS_PER_UNIT
        self._first_seen = {uid: self._first_seen.get(uid, now) for uid in leaving}

    def lets_in(self, gang: SubGang, now: float) -> bool:
        """Whether it lacks room today, and would not once they have gone. Call `look` first."""
        cluster, since = self._filters.cluster, now - SECONDS_FOR_TERMINATING_PODS
        uids = [uid for uid, at in self._first_seen.items() if at > since]
        leaving = [each.pod for each in filter(None, map(cluster.placements.get, uids))]
        if not leaving or CapacityBound(self._filters).may_fit(gang):
            return False
        if len(leaving) > _MOST_TO_REMOVE:  # Any plan would be stale before it began.
            return True
        with Transaction(cluster) as transaction:
            transaction.remove(leaving)
            return CapacityBound(self._filters).may_fit(gang)
