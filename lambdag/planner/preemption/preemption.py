"""Decides, for a pod that fits nowhere, whether to evict others, wait for them, or give up."""

from lambdag.cluster.transaction import Assignment
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.filters.static import StaticFilterResult
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.pods.pod import Pod
from lambdag.planner.preemption.harm import is_ending
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.preemption.pdb import PdbTracker
from lambdag.planner.preemption.victims import VictimSearch

_CHECKS_PER_STEP = 128


class Preemption:
    """Nominates preemptors, and says whether their nominations still lead anywhere."""

    def __init__(self, filters: Filters, nominator: Nominator) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._nominator = nominator
        self._budgets = PdbTracker(filters.cluster)
        # By the member that evicts for a gang: the others, until they are known to fit.
        self._unchecked: dict[str, list[Pod]] = {}
        self.search = VictimSearch(filters, self._budgets, nominator.pending_victims)

    def is_nominee(self, uid: str) -> bool:
        return self._nominator.is_ours(uid)

    def awaits_room(self, uid: str) -> bool:
        return self._nominator.awaits_room(uid)

    def is_waiting(self, pod_filters: PodFilters) -> bool:
        """Whether the pod's nomination still leads somewhere, so that it must evict no more."""
        uid = pod_filters.pod.uid
        if not self.is_nominee(uid):
            return False
        if self.awaits_room(uid):
            return not pod_filters.is_out_of_reach(self._cluster.reservations.by_uid[uid].row)
        # Under a spread constraint, nominees must be bound in turn.
        return self._will_fit(pod_filters)

    def nominate(self, group: list[Assignment], victims: list[Pod], leaving: list[Pod]) -> None:
        """Reserve room for the first pod, which evicts for all. The caller nominates the others."""
        self._nominator.nominate(first := group[0], victims, leaving)
        self._budgets.charge(victims)
        if first.pod.gang is not None:
            self._unchecked = {u: pods for u, pods in self._unchecked.items() if self.is_nominee(u)}
            self._unchecked[first.pod.uid] = [each.pod for each in group]

    def is_done_waiting(self, pod: Pod) -> bool:
        """Whether a lone nominee, whose node has changed, should have another attempt."""
        pod_filters = self._filters.for_pod(pod)
        still_waits = self.awaits_room(pod.uid) and self.is_waiting(pod_filters)
        return not still_waits or bool(pod_filters.feasible().any())

    def gang_is_waiting(self, members: list[Pod]) -> bool:
        """Whether its victims are still leaving, from nodes that it can still use."""
        nominees = [pod for pod in members if self.is_nominee(pod.uid)]
        if not any(self.awaits_room(pod.uid) for pod in nominees):
            return False
        results, reserved = self._filters.static.results, self._cluster.reservations.by_uid
        return all(
            results(p.constraints)[reserved[p.uid].row] == StaticFilterResult.ELIGIBLE
            for p in nominees
        )

    def spare(self, uid: str, victim_uids: frozenset[str]) -> list[str]:
        """Note that these victims stay. Returns the nominees that counted on them."""
        staying, affected = self._nominator.spare(uid, victim_uids)
        self._budgets.refund(staying)
        return affected

    def still_works(self, pod: Pod, victim_uid: str) -> bool:
        """Whether an eviction is still both needed and enough."""
        if victim_uid not in self._nominator.victims_of(pod.uid):
            return False
        if pod.gang is not None:
            return self._gang_will_fit(pod.uid)
        pod_filters = self._filters.for_pod(pod)
        return self._will_fit(pod_filters) and not pod_filters.feasible().any()

    def end_if_stuck(self, uid: str) -> set[str]:
        """End a nomination that waits for pods that others deleted. Returns their nodes."""
        stuck = [pod for pod in self._nominator.remaining(uid) if is_ending(pod)]
        if stuck:
            self._nominator.end(uid)
        return {pod.node_name for pod in stuck}

    def check_ahead(self, uid: str) -> bool:
        """Check some of a large gang's nominees. True while more than one step of that is left."""
        unchecked = self._unchecked.get(uid, ())
        return len(unchecked) > _CHECKS_PER_STEP and self._gang_will_fit(uid, _CHECKS_PER_STEP)

    def _gang_will_fit(self, uid: str, most: int = MAX_SIZE) -> bool:
        """Whether all members will fit. Each is checked once, before the gang's first eviction."""
        unchecked = self._unchecked.get(uid, [])
        for _ in range(min(most, len(unchecked))):
            pod = unchecked[-1]
            if not (self._has_room(pod) and self._will_fit(self._filters.for_pod(pod))):
                return False
            unchecked.pop()
        return True

    def _has_room(self, pod: Pod) -> bool:
        """Whether room is still reserved for a nominee, or for the placeholder of a follower."""
        reservations = self._cluster.reservations
        is_held = pod.uid in reservations.by_uid or pod.uid in reservations.lifted
        return is_held if pod.is_follower else self.is_nominee(pod.uid)

    def _will_fit(self, pod_filters: PodFilters) -> bool:
        uid, cluster = pod_filters.pod.uid, self._cluster
        row = (cluster.reservations.by_uid.get(uid) or cluster.reservations.lifted[uid]).row
        # Its own gang may be in a suspended trial, which will be undone if it needs the victims.
        gang = pod_filters.pod.gang
        in_trial = () if gang is None else cluster.gangs[gang].waiting_uids

        def is_gone(pod: Pod) -> bool:
            is_own = pod.uid in in_trial or (pod.is_follower and pod.gang == gang)
            return is_own or self.search.is_leaving(pod)

        return pod_filters.will_fit(row, is_gone)
