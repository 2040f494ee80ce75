"""The protections of an automatic plan, which add rests and kept nodes to those of any plan."""

import math
from collections.abc import Mapping

from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.model.values import times
from lambdag.planner.moves.automatic.budgets import MoveBudgets
from lambdag.planner.moves.protections import marks
from lambdag.planner.moves.protections.protections import Protections


class AutomaticProtections(Protections):
    """It also notes when the first pod that it holds back for a time may move. Times are Unix.

    `avoided` has the workloads that rest though they were not moved, with their rests' ends.
    """

    def __init__(
        self,
        cluster: Cluster,
        now: float,
        budgets: MoveBudgets,
        avoided: Mapping[str, float],
        *,
        is_webhook_serving: bool,
    ) -> None:
        super().__init__(cluster, now, is_webhook_serving=is_webhook_serving, resting=self._rests)
        self._move_budgets = budgets
        self._avoided = avoided
        self.opens_at = budgets.next_refill(now)
        self.staying_nodes: dict[str, str] = {}  # By name: why it must not be freed.
        self.closed_nodes: list[str] = []  # No moved pod may go there.
        self._open: Mask | None = None

    def forget(self) -> None:
        super().forget()
        self._open = None

    def why_node_stays(self, row: int) -> str | None:
        return super().why_node_stays(row) or self.staying_nodes.get(self._cluster.table.names[row])

    def fillable(self) -> Mask:
        if self._open is None:
            self._open, rows = super().fillable().copy(), self._cluster.table.rows
            self._open[[rows[name] for name in self.closed_nodes if name in rows]] = False
        return self._open

    def note_opening(self, at: float) -> None:
        if at > self.now:
            self.opens_at = min(self.opens_at, at)

    def _rests(self, pod: Pod) -> bool:
        budgets = self._move_budgets
        if not (budgets.history.workloads or self._avoided):
            return False
        workload = budgets.workload_of(pod)
        until = max(budgets.workload_rests_until(workload), self._avoided.get(workload, -math.inf))
        self.note_opening(until)
        return until > self.now

    def _is_young(self, pod: Pod) -> bool:
        if is_young := super()._is_young(pod):
            self.note_opening((times.unix_time(marks.running_since(pod)) or 0) + self._min_age)
        return is_young
