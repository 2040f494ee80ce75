"""Decides, for a pod that fits nowhere, whether to evict others, wait for them, or give up."""

from lambdag.model.pod import Pod
from lambdag.planner.budgets import Budgets
from lambdag.planner.nominations import Nominations
from lambdag.planner.victims import Candidate, VictimSearch
from lambdag.rules.feasibility import Assessment, Rules


class Preemption:
    def __init__(self, rules: Rules, nominations: Nominations) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self._nominations = nominations
        self._budgets = Budgets(rules.cluster)
        self.search = VictimSearch(rules.cluster, self._budgets, nominations.doomed)

    def is_nominee(self, uid: str) -> bool:
        return self._nominations.is_ours(uid)

    def has_victims_left(self, uid: str) -> bool:
        return bool(self._nominations.remaining(uid))

    def is_waiting(self, assessment: Assessment) -> bool:
        """Whether the pod's nomination still leads somewhere, so that it must evict no more."""
        uid = assessment.pod.uid
        if not self.is_nominee(uid):
            return False
        if self.has_victims_left(uid):
            return not assessment.is_out_of_reach(self._cluster.awaited.by_uid[uid].row)
        # Under a spread constraint, nominees must be bound in turn.
        return self._will_fit(assessment)

    def commit(self, pod: Pod, candidate: Candidate) -> None:
        node_name = self._cluster.table.names[candidate.row]
        self._nominations.nominate(pod, node_name, candidate.victims, candidate.leaving)
        for victim in candidate.victims:
            self._budgets.charge(victim)

    def spare(self, uid: str, victim_uids: frozenset[str]) -> list[str]:
        """Returns the nominees that counted on these victims."""
        staying, affected = self._nominations.spare(uid, victim_uids)
        self._budgets.refund(staying)
        return affected

    def still_works(self, pod: Pod, victim_uid: str) -> bool:
        """The check before each eviction: it must be both needed and enough."""
        if victim_uid not in self._nominations.victims_of(pod.uid):
            return False
        assessment = self._rules.assess(pod)
        return self._will_fit(assessment) and not assessment.feasible().any()

    def _will_fit(self, assessment: Assessment) -> bool:
        row = self._cluster.awaited.by_uid[assessment.pod.uid].row
        return assessment.will_fit(
            row, filter(self.search.is_leaving, self._cluster.placed.on(row))
        )
