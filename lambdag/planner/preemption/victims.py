"""Finds the node on which evicting pods of lower priority does the least harm."""

from collections.abc import Container, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.pods.reservations import Purpose
from lambdag.cluster.state import Cluster
from lambdag.filters.filter import NodeDryRun
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Ints
from lambdag.model.api import wire
from lambdag.model.pods.pod import Pod
from lambdag.planner.preemption import gang_victims
from lambdag.planner.preemption.pdb import PdbTracker
from lambdag.planner.steps import Steps

# As in kube-scheduler, the choice is among this many nodes on which eviction works.
_MIN_CANDIDATES = 100
_CANDIDATE_SHARE = 0.1
_WORK_PER_NODE = 10


class Candidate(NamedTuple):
    """A node on which preemption works, with its victims."""

    row: int
    victims: list[Pod]  # Most important first.
    violations: int
    leaving: list[Pod]  # Preempted earlier and not yet gone; the pod may need their room too.


class VictimSearch:
    """kube-scheduler's search for victims. It tries each node in a dry run, and changes nothing."""

    def __init__(
        self, cluster: Cluster, budgets: PdbTracker, pending_victims: Container[str]
    ) -> None:
        self._cluster = cluster
        self._budgets = budgets
        self._pending_victims = pending_victims
        self.nodes_examined = 0

    def may_search(self, pod: Pod) -> bool:
        return pod.may_preempt and self._cluster.placed.has_preemptible(pod.priority)

    def is_leaving(self, pod: Pod) -> bool:
        return pod.preempted or pod.uid in self._pending_victims

    def is_possible(self, pod_filters: PodFilters, among: Ints | None) -> bool:
        return next(self.candidates(pod_filters, among), None) is not None

    def harm(self, victims: list[Pod]) -> tuple[float, ...]:
        return _harm(Candidate(-1, victims, len(self._budgets.violators(victims)), []), False)

    def best(
        self,
        pod_filters: PodFilters,
        failed_nodes: Container[str],
        among: Ints | None = None,
        enough: int = 0,
    ) -> Steps[Candidate | None]:
        """The least harmful candidate. A failed node comes last, unless it spares a budget."""
        names = self._cluster.table.names
        enough = enough or max(
            _MIN_CANDIDATES, int(_CANDIDATE_SHARE * self._cluster.table.node_count)
        )
        found: list[Candidate] = []
        has_harmless = False
        for row in self._rows_to_examine(pod_filters, among):
            candidate = self.candidate_on(pod_filters, row)
            yield _WORK_PER_NODE + len(self._cluster.placed.by_row.get(row, ()))
            if candidate is None:
                continue
            found.append(candidate)
            has_harmless |= not candidate.violations
            if has_harmless and len(found) >= enough:
                break
        # Of equal harms `min` takes the first, which must be the one that loses the least work.
        found.sort(key=lambda each: _start(each.victims[0]) if each.victims else "", reverse=True)
        return min(
            found, key=lambda each: _harm(each, names[each.row] in failed_nodes), default=None
        )

    def candidates(self, pod_filters: PodFilters, among: Ints | None = None) -> Iterator[Candidate]:
        for row in self._rows_to_examine(pod_filters, among):
            if (candidate := self.candidate_on(pod_filters, row)) is not None:
                yield candidate

    def _rows_to_examine(self, pod_filters: PodFilters, among: Ints | None) -> Iterator[int]:
        if not self.may_search(pod_filters.pod):
            return
        resolvable = pod_filters.resolvable()
        rows = np.flatnonzero(resolvable) if among is None else among[resolvable[among]]
        # Nodes with the least important pods come first, since a large search is cut short.
        lowest = self._cluster.placed.lowest_priorities()[rows]
        order = np.argsort(lowest, kind="stable")
        if draining := self._draining_rows(pod_filters.pod):
            order = order[np.argsort(~np.isin(rows[order], draining), kind="stable")]
        for row in rows[order].tolist():
            self.nodes_examined += 1
            yield row

    def candidate_on(self, pod_filters: PodFilters, row: int) -> Candidate | None:
        priority = pod_filters.pod.priority
        lower = [
            pod
            for pod in self._cluster.placed.on(row)
            if pod.is_preemptible_by(priority)
            and (
                pod.member is None
                or self.is_leaving(pod)
                or self._collateral([pod], pod_filters) is not None
            )
        ]
        reservations = self._cluster.reservations.against(pod_filters.pod, row)
        reserved = [each.pod for each in reservations]
        # A DaemonSet's pod may never come, so nobody is evicted just for it.
        nominees = [each.pod for each in reservations if each.purpose is not Purpose.DAEMON_SET]
        if (
            len(nominees) < len(reserved)
            and NodeDryRun(pod_filters.filters, row, nominees).passes()
        ):
            return None
        moving = [filter_ for filter_ in pod_filters.filters if filter_.feels_evictions(row)]
        unmoved = [filter_ for filter_ in pod_filters.filters if not filter_.feels_evictions(row)]
        if not NodeDryRun(unmoved, row, reserved).passes():
            return None
        dry_run = NodeDryRun(moving, row, reserved)
        for pod in lower:
            dry_run.shift(pod, -1)
        if not ((lower or row in self._draining_rows(pod_filters.pod)) and dry_run.passes()):
            return None
        leaving = [pod for pod in lower if self.is_leaving(pod)]
        staying = [pod for pod in lower if not self.is_leaving(pod)]
        staying.sort(key=_importance)
        protected = self._budgets.violators(staying)
        victims = []
        for pod in sorted(staying, key=lambda pod: pod.uid not in protected):
            dry_run.shift(pod, +1)
            if not dry_run.passes():
                dry_run.shift(pod, -1)
                victims.append(pod)
        if (others := self._collateral(victims, pod_filters)) is None:
            return None
        if others:
            protected |= self._budgets.violators(victims := victims + others)
        violations = sum(pod.uid in protected for pod in victims)
        return Candidate(row, sorted(victims, key=_importance), violations, leaving)

    def _draining_rows(self, pod: Pod) -> list[int]:
        """Where pods have gone and their devices are about to be free, for no victim at all."""
        return self._cluster.allocations.draining_rows() if pod.resource_claims else []

    def _collateral(self, victims: list[Pod], pod_filters: PodFilters) -> list[Pod] | None:
        return gang_victims.collateral_victims(
            self._cluster, victims, pod_filters.pod, self.is_leaving
        )


def _start(pod: Pod) -> str:
    return pod.started or wire.NOT_YET


def _importance(pod: Pod) -> tuple[int, bool, str]:
    return -pod.priority, pod.member is None, _start(pod)


def _harm(candidate: Candidate, has_failed: bool) -> tuple[float, ...]:
    priorities = [pod.priority for pod in candidate.victims]
    # The offset makes every victim add to the sum, whatever its priority.
    total = sum(priority + 2**31 for priority in priorities)
    top = max(priorities, default=-np.inf)
    return candidate.violations, has_failed, top, total, len(priorities)
