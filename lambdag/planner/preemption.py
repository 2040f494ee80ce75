"""Decides, for a pod that fits nowhere, whether to evict others, wait for them, or give up."""

from collections.abc import Collection

from lambdag.model.pod import Pod
from lambdag.planner.budgets import Budgets
from lambdag.planner.nominations import Nominations
from lambdag.planner.victims import Candidate, VictimSearch
from lambdag.rules.feasibility import Assessment, Rules, Trial


class Preemption:
    def __init__(self, rules: Rules, nominations: Nominations) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self._nominations = nominations
        self._budgets = Budgets(rules.cluster)
        self.search = VictimSearch(rules.cluster, self._budgets, nominations.doomed)

    def is_waiting(self, assessment: Assessment) -> bool:
        """Whether pods are still leaving a nominated node that can yet take this one."""
        uid = assessment.pod.uid
        if not self._nominations.remaining(uid):
            return False
        return not assessment.is_out_of_reach(self._cluster.awaited.by_uid[uid].row)

    def commit(self, pod: Pod, candidate: Candidate) -> None:
        node_name = self._cluster.table.names[candidate.row]
        self._nominations.nominate(pod, node_name, candidate.victims, candidate.leaving)
        for victim in candidate.victims:
            self._budgets.charge(victim)

    def spare(self, uids: Collection[str]) -> list[str]:
        """Returns the nominees that counted on these victims."""
        self._budgets.refund(uids)
        return self._nominations.spare(uids)

    def still_works(self, pod: Pod, victim_uid: str) -> bool:
        """The check before each eviction: the pod must fit once the node's victims have gone."""
        if not self._nominations.is_victim_of(pod.uid, victim_uid):
            return False
        assessment, row = self._rules.assess(pod), self._cluster.awaited.by_uid[pod.uid].row
        trial = Trial(assessment.checks, row, assessment.awaited_on(row))
        for each in self._cluster.placed.on(row):
            if self.search.is_leaving(each):
                trial.shift(each, -1)
        return bool(assessment.with_verdict()[row]) and trial.passes()
