"""Gives one pod, or its gang, a turn in the real planner, and notes what comes of it."""

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.dra.claims import DeviceChoice
from lambdag.model.pods.pod import Pod
from lambdag.offline.loading import NOW, load
from lambdag.offline.unbinding import unbound
from lambdag.planner import actions, events
from lambdag.scoring.result import Ruling


class Turn:
    """Other waiting pods count in the demand, as in the operator, but take no room."""

    def __init__(self, snapshot: Snapshot, config: Config, pod: Pod) -> None:
        self.fellows = [p for p in snapshot.pods if p is pod or (pod.gang and p.gang == pod.gang)]
        uids = {each.uid for each in self.fellows if not each.terminating} | {pod.uid}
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
        scheduler.handle(events.Followed(), NOW)
        self.pod = next(each for each in snapshot.pods if each.uid == pod.uid)
        self.refusal: actions.Refuse | None = None
        self.victims: list[Pod] = []
        self.devices: tuple[DeviceChoice, ...] = ()
        self._rulings = scheduler.policy.watch(pod.uid)

    def take(self) -> None:
        plan = events.Plan(max(DEFAULT_BATCH, 2 * len(self.fellows)), skips_backoff=True)
        while self.refusal is None and self.row is None:
            if not (planned := self.scheduler.handle(plan, NOW)):
                break
            for action in planned:
                if isinstance(action, actions.Refuse):
                    self.victims += action.victims
                    self.refusal = action if action.pod.uid == self.pod.uid else self.refusal
                elif isinstance(action, actions.ClaimDevices) and action.pod.uid == self.pod.uid:
                    self.devices = action.choices

    @property
    def row(self) -> int | None:
        placement = self.scheduler.cluster.placements.get(self.pod.uid)
        return None if placement is None else placement.row

    @property
    def reason(self) -> str:
        return self.scheduler.ledger.bookings[self.pod.uid].entry.reason

    @property
    def ruling(self) -> Ruling | None:
        """A gang's earlier trials have left theirs too."""
        return self._rulings[-1] if self._rulings and self._rulings[-1].row == self.row else None
