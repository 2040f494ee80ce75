"""Finds the node on which evicting pods of lower priority does the least harm."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.filters.filter import Trial
from lambdag.filters.pod_filters import Assessment
from lambdag.kernels.jit import Ints
from lambdag.model.api import wire
from lambdag.model.pods.pod import Pod
from lambdag.planner.preemption import gang_victims
from lambdag.planner.preemption.pdb import Budgets

# As in kube-scheduler, the choice is among this many nodes on which eviction works.
_MIN_CANDIDATES = 100
_CANDIDATE_SHARE = 0.1


class Candidate(NamedTuple):
    row: int
    victims: list[Pod]  # Most important first.
    violations: int
    leaving: list[Pod]  # Preempted earlier and not yet gone; the pod may need their room too.


class VictimSearch:
    def __init__(self, cluster: Cluster, budgets: Budgets, doomed: Container[str]) -> None:
        self._cluster = cluster
        self._budgets = budgets
        self._doomed = doomed
        self.nodes_examined = 0

    def may_search(self, pod: Pod) -> bool:
        return pod.may_preempt and self._cluster.placed.any_yields_to(pod.priority)

    def is_leaving(self, pod: Pod) -> bool:
        return pod.preempted or pod.uid in self._doomed

    def is_possible(self, assessment: Assessment, among: Ints | None) -> bool:
        return next(self.candidates(assessment, among), None) is not None

    def harm(self, victims: list[Pod]) -> tuple[float, ...]:
        return _harm(Candidate(-1, victims, len(self._budgets.violators(victims)), []), False)

    def best(
        self,
        assessment: Assessment,
        shunned: Container[str],
        among: Ints | None = None,
        enough: int = 0,
    ) -> Candidate | None:
        """A shunned node comes last, unless it spares a budget."""
        names = self._cluster.table.names
        enough = enough or max(
            _MIN_CANDIDATES, int(_CANDIDATE_SHARE * self._cluster.table.node_count)
        )
        found: list[Candidate] = []
        has_harmless = False
        for candidate in self.candidates(assessment, among):
            found.append(candidate)
            has_harmless |= not candidate.violations
            if has_harmless and len(found) >= enough:
                break
        # Of equal harms `min` takes the first, which must be the one that loses the least work.
        found.sort(key=lambda each: _start(each.victims[0]) if each.victims else "", reverse=True)
        return min(found, key=lambda each: _harm(each, names[each.row] in shunned), default=None)

    def candidates(self, assessment: Assessment, among: Ints | None = None) -> Iterator[Candidate]:
        if not self.may_search(assessment.pod):
            return
        curable = assessment.curable()
        rows = np.flatnonzero(curable) if among is None else among[curable[among]]
        # Nodes with the least important pods come first, since a large search is cut short.
        lowest = self._cluster.placed.lowest_priorities()[rows]
        order = np.argsort(lowest, kind="stable")
        if draining := self._draining_rows(assessment.pod):
            order = order[np.argsort(~np.isin(rows[order], draining), kind="stable")]
        for row in rows[order].tolist():
            self.nodes_examined += 1
            if (candidate := self.candidate_on(assessment, row)) is not None:
                yield candidate

    def candidate_on(self, assessment: Assessment, row: int) -> Candidate | None:
        priority = assessment.pod.priority
        lower = [
            pod
            for pod in self._cluster.placed.on(row)
            if pod.yields_to(priority)
            and (
                pod.member is None
                or self.is_leaving(pod)
                or self._fall_with([pod], assessment) is not None
            )
        ]
        awaited = assessment.awaited_on(row)
        # The others stand in for daemons, which may never come: nobody is evicted just for them.
        nominees = [pod for pod in awaited if pod.evictable]
        if len(nominees) < len(awaited) and Trial(assessment.checks, row, nominees).passes():
            return None
        moving = [check for check in assessment.checks if check.feels_evictions(row)]
        unmoved = [check for check in assessment.checks if not check.feels_evictions(row)]
        if not Trial(unmoved, row, awaited).passes():
            return None
        trial = Trial(moving, row, awaited)
        for pod in lower:
            trial.shift(pod, -1)
        if not ((lower or row in self._draining_rows(assessment.pod)) and trial.passes()):
            return None
        leaving = [pod for pod in lower if self.is_leaving(pod)]
        staying = [pod for pod in lower if not self.is_leaving(pod)]
        staying.sort(key=_importance)
        protected = self._budgets.violators(staying)
        victims = []
        for pod in sorted(staying, key=lambda pod: pod.uid not in protected):
            trial.shift(pod, +1)
            if not trial.passes():
                trial.shift(pod, -1)
                victims.append(pod)
        if (others := self._fall_with(victims, assessment)) is None:
            return None
        if others:
            protected |= self._budgets.violators(victims := victims + others)
        violations = sum(pod.uid in protected for pod in victims)
        return Candidate(row, sorted(victims, key=_importance), violations, leaving)

    def _draining_rows(self, pod: Pod) -> list[int]:
        """Where pods have gone and their devices are about to be free, for no victim at all."""
        return self._cluster.allocations.draining_rows() if pod.device_claims else []

    def _fall_with(self, victims: list[Pod], assessment: Assessment) -> list[Pod] | None:
        return gang_victims.fall_with(self._cluster, victims, assessment.pod, self.is_leaving)


def _start(pod: Pod) -> str:
    return pod.started or wire.NOT_YET


def _importance(pod: Pod) -> tuple[int, bool, str]:
    return -pod.priority, pod.member is None, _start(pod)


def _harm(candidate: Candidate, is_shunned: bool) -> tuple[float, ...]:
    priorities = [pod.priority for pod in candidate.victims]
    # The offset makes every victim add to the sum, whatever its priority.
    total = sum(priority + 2**31 for priority in priorities)
    top = max(priorities, default=-np.inf)
    return candidate.violations, is_shunned, top, total, len(priorities)
