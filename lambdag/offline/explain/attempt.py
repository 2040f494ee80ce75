"""Gives one pod, or its gang, a turn in the real planner, and notes what comes of it."""

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.dra.claims import DeviceChoice
from lambdag.model.pods.pod import Pod
from lambdag.offline.loading import NOW, load
from lambdag.offline.unbinding import unbound
from lambdag.planner import actions, events, queries
from lambdag.scoring.result import ScheduleResult


class Attempt:
    """Other waiting pods count in the demand, as in the operator, but take no room."""

    def __init__(self, snapshot: Snapshot, config: Config, pod: Pod) -> None:
        self.members = [p for p in snapshot.pods if p is pod or (pod.gang and p.gang == pod.gang)]
        uids = {each.uid for each in self.members if not each.terminating} | {pod.uid}
        if pod.node_name:
            snapshot = unbound(snapshot, uids)
        self.scheduler = scheduler = load(snapshot, config)
        self.rivals = 0
        for each in (each for each in snapshot.pods if each.needs_node):
            if each.uid in uids:
                scheduler.handle(events.PendingPodSeen(each), NOW)
            elif each.scheduler_name in config.scheduler_names and not each.gates:
                scheduler.cluster.demand.add_waiting(each, +1)
                self.rivals += 1
        scheduler.handle(events.Sync(), NOW)
        self.pod = next(each for each in snapshot.pods if each.uid == pod.uid)
        self.failure: actions.MarkUnschedulable | None = None
        self.victims: list[Pod] = []
        self.devices: tuple[DeviceChoice, ...] = ()
        self._results = queries.watch_scores(scheduler, pod.uid)

    def take(self) -> None:
        plan = events.Plan(max(DEFAULT_BATCH, 2 * len(self.members)), skips_backoff=True)
        while self.failure is None and self.row is None:
            if not (planned := self.scheduler.handle(plan, NOW)):
                break
            for action in planned:
                if isinstance(action, actions.MarkUnschedulable):
                    self.victims += action.victims
                    self.failure = action if action.pod.uid == self.pod.uid else self.failure
                elif isinstance(action, actions.ClaimDevices) and action.pod.uid == self.pod.uid:
                    self.devices = action.choices

    @property
    def row(self) -> int | None:
        placement = self.scheduler.cluster.placements.get(self.pod.uid)
        return None if placement is None else placement.row

    @property
    def reason(self) -> str:
        return queries.placement_reason(self.scheduler, self.pod.uid)

    @property
    def result(self) -> ScheduleResult | None:
        """A gang's earlier trials have left theirs too."""
        return self._results[-1] if self._results and self._results[-1].row == self.row else None
