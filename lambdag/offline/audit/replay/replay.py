"""Places a cluster's pods anew with the real planner, taking nodes into use as it must."""

from collections.abc import Collection, Container, Iterable, Sequence

import numpy as np

from lambdag.config.config import Config
from lambdag.filters.pod_filters import Filters
from lambdag.inputs.progress import Progress
from lambdag.model.pods.pod import Pod
from lambdag.offline.api_server.server import SimulatedApiServer, batches
from lambdag.offline.audit.replay.plan import ReplayPlan
from lambdag.planner import actions, events, queries

_GROWTH = 8  # For a large gang, nodes are added by this fraction of those added so far.


class Replay:
    """One replay. A node that is not in use yet takes no pod, but counts for spreading."""

    def __init__(
        self,
        plan: ReplayPlan,
        config: Config,
        in_use: Collection[str],
        hopeless: Container[str] = (),
    ) -> None:
        """No node is added for a gang that is `hopeless`, since all would be tried in vain."""
        self._server = SimulatedApiServer(plan.base, config)
        self.scheduler = self._server.scheduler
        self._hopeless = hopeless
        self._with_every_node = Filters(self.scheduler.cluster)
        rows = self.scheduler.cluster.table.rows
        self._order = np.array([rows[name] for name in plan.nodes], np.int64)
        self._is_closed = np.zeros(len(self.scheduler.cluster.table), np.bool_)
        self.close(name for name in plan.nodes if name not in in_use)

    def close(self, nodes: Iterable[str]) -> None:
        """Takes these out of use, until a pod fits nowhere else."""
        self._set_closed([self.scheduler.cluster.table.rows[name] for name in nodes], True)

    def open_all(self) -> None:
        self._set_closed(self._order.tolist(), False)

    @property
    def unplaced(self) -> set[str]:
        return {pod.uid for pod in queries.queued_pods(self.scheduler)}

    def run(self, pods: Sequence[Pod], batch: int, stage: str, progress: Progress) -> "Replay":
        for together in batches(pods, batch):
            progress(stage, len(self._server.placements), len(pods))
            self._server.schedule(together, batch)
            self._grow_for(together, batch)
        # A pod can fail for want of a partner that came later.
        for together in batches(queries.queued_pods(self.scheduler), 1):
            self._grow_for(together, batch)
        return self

    def _grow_for(self, pods: list[Pod], batch: int) -> None:
        opened: list[int] = []
        for pod in pods:
            own = 0
            while self._lacks_room(pod):
                if not (rows := self._closed_nodes_for(pod)[: max(1, own // _GROWTH)]):
                    break
                self._set_closed(rows, False)
                opened += rows
                own += len(rows)
                self._server.schedule((), batch)
        if opened:
            counts = self.scheduler.cluster.job_counts.pods(len(self._is_closed))
            self._set_closed([row for row in opened if not counts[row]], True)

    def _lacks_room(self, pod: Pod) -> bool:
        if not queries.is_queued(self.scheduler, pod.uid) or (
            pod.gang and pod.uid in self._hopeless
        ):
            return False
        failure = queries.last_failure(self.scheduler, pod.uid)
        return failure is None or failure.reason == actions.UNSCHEDULABLE

    def _closed_nodes_for(self, pod: Pod) -> list[int]:
        if not self._is_closed.any():
            return []
        would_do = self._with_every_node.for_pod(pod).feasible() & self._is_closed
        return list(map(int, self._order[would_do[self._order]]))

    def _set_closed(self, rows: list[int], is_closed: bool) -> None:
        self._is_closed[rows] = is_closed
        self._server.send(events.NodesClosed(self._is_closed))
