"""Runs one scheduling attempt of a pod, or of its gang, in the real planner."""

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.offline.api_server.server import SimulatedApiServer
from lambdag.offline.unbinding import unbound
from lambdag.planner import events, queries
from lambdag.scoring.result import ScheduleResult


class Attempt:
    """The attempt and its result. A bound pod is first taken off its node, with its gang.

    Other waiting pods count in the demand, as in the operator, but take no room.
    """

    def __init__(self, snapshot: Snapshot, config: Config, pod: Pod) -> None:
        self.members = [p for p in snapshot.pods if p is pod or (pod.gang and p.gang == pod.gang)]
        uids = {each.uid for each in self.members if not each.terminating} | {pod.uid}
        if pod.node_name:
            snapshot = unbound(snapshot, uids)
        self.server = SimulatedApiServer(snapshot, config)
        self.scheduler = scheduler = self.server.scheduler
        self.others_waiting = 0
        for each in (each for each in snapshot.pods if each.needs_node):
            if each.uid in uids:
                self.server.send(events.PendingPodSeen(each))
            elif each.scheduler_name in config.scheduler_names and not each.gates:
                scheduler.cluster.demand.add_waiting(each, +1)
                if each.failure is not None:
                    queries.reserve_as_recorded(scheduler, each)
                self.others_waiting += 1
        self.server.send(events.Sync(holds_for_followers=True))
        self.pod = scheduler.cluster.resolve(next(p for p in snapshot.pods if p.uid == pod.uid))
        self._results = queries.watch_scores(scheduler, pod.uid)

    def run(self) -> None:
        self._results.clear()  # A search for moves may have scored the pod.
        plan = events.Plan(max(DEFAULT_BATCH, 2 * len(self.members)), skips_backoff=True)
        while self.failure is None and self.row is None:
            if not self.server.send(plan, replies=False):
                break

    @property
    def failure(self) -> SchedulingFailure | None:
        return self.server.failures.get(self.pod.key)

    @property
    def row(self) -> int | None:
        placement = self.scheduler.cluster.placements.get(self.pod.uid)
        return None if placement is None else placement.row

    @property
    def reason(self) -> str:
        return queries.placement_reason(self.scheduler, self.pod.uid)

    @property
    def result(self) -> ScheduleResult | None:
        """The scores that chose the node. None if they are only those of a gang's earlier trial."""
        return self._results[-1] if self._results and self._results[-1].row == self.row else None
