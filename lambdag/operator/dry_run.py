"""A dry run: plans other schedulers' pods, writes nothing, and compares with what they do.

One watch shows each pod waiting and then bound. The pod is planned between those two events, so
the plan sees the state that the real scheduler saw, however quick that one is.
"""

import asyncio
import time
from collections.abc import Collection
from typing import NoReturn, assert_never

import structlog

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.kube.client.api import Api
from lambdag.model.pods.pod import Pod
from lambdag.operator import waiting
from lambdag.operator.status.health import PULSE_SECONDS, Health
from lambdag.operator.status.metrics import Metrics
from lambdag.operator.synced import SyncedScheduler
from lambdag.planner import actions, events, queries

log = structlog.get_logger()
_NO_NODE = ""


class DryRun:
    """The scheduling loop of a dry run. A planned pod stays assumed until it is bound or gone."""

    def __init__(
        self, api: Api, config: Config, names: Collection[str], health: Health, metrics: Metrics
    ) -> None:
        self._names = names  # With none, every scheduler is shadowed.
        self._health = health
        self._metrics = metrics
        self.synced = SyncedScheduler(api, config, self.handle, binds=False)
        self._scheduler = self.synced.scheduler
        self._changed = asyncio.Event()
        # By the uid of each pod that waits: the node that we chose, or None before its attempt.
        self._choices: dict[str, str | None] = {}
        self._device_writes: dict[str, actions.ClaimDevices] = {}

    def handle(self, event: events.Event) -> None:
        match event:
            case events.BoundPodSeen(pod):
                self._compare(pod)
            case events.BoundPodsListed(pods):
                for pod in pods:
                    self._compare(pod)
        self._apply(event)
        match event:
            case events.UnboundPodSeen(pod) if self._shadows(pod):
                self._offer(pod)
                if self.synced.can_plan():
                    self._plan()
            case events.UnboundPodsListed(pods):
                for uid in self._choices.keys() - {pod.uid for pod in pods}:
                    self._forget(uid)
                    self._apply(events.AssumedPodGone(uid))
                    self._apply(events.PendingPodGone(uid))
                for pod in sorted(filter(self._shadows, pods), key=lambda pod: pod.created):
                    self._offer(pod)
            case events.BoundPodGone(uid):
                self._forget(uid)
        self._changed.set()

    def reconfigure(self, config: Config) -> None:
        self.handle(events.Reconfigured(config))

    async def run(self, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            work = self.synced.run(), self._keep_planning()
            parts = list(map(tasks.create_task, work))
            while not stop.is_set():
                self._health.note_pulse()
                await waiting.pause(stop, PULSE_SECONDS)
            for task in parts:
                task.cancel()

    async def _keep_planning(self) -> NoReturn:
        while True:
            await self.synced.until_it_can_plan()
            self.synced.mark_ready()
            self._changed.clear()
            if (delay := self._scheduler.next_plan() - time.monotonic()) <= 0:
                self._plan()
                await asyncio.sleep(0)
            else:
                await waiting.pause_until_due(self._changed, delay)

    def _shadows(self, pod: Pod) -> bool:
        return not self._names or pod.scheduler_name in self._names

    def _offer(self, pod: Pod) -> None:
        self._choices.setdefault(pod.uid, None)
        self._apply(events.PendingPodSeen(pod))

    def _plan(self) -> None:
        for uid in [uid for uid in self._device_writes if not self._scheduler.is_assumed(uid)]:
            self._end_device_write(uid)
        self._apply(events.Plan(DEFAULT_BATCH))
        # The actions would not do: a gang's bindings wait for writes to its claims.
        cluster, assumed = self._scheduler.cluster, []
        for uid in queries.assumed_newest_first(self._scheduler):
            pod, row = cluster.placements[uid]
            if self._choices.get(uid) == cluster.table.names[row]:
                break
            assumed.append((pod, cluster.table.names[row]))
        for pod, node_name in reversed(assumed):
            log.info("would bind", pod=pod.key, node=node_name, scheduler=pod.scheduler_name)
            self._note_choice(pod, node_name)

    def _apply(self, event: events.Event) -> None:
        for action in self._scheduler.handle(event, time.monotonic()):
            self._answer(action)

    def _answer(self, action: actions.Action) -> None:
        """Nothing is written, so the planner is told that no write succeeded."""
        match action:
            case actions.MarkUnschedulable(pod, failure):
                if action.announce and failure.reason != actions.WAITING_FOR_KERNELS:
                    victims = [each.key for each in action.victims]
                    details = {"victims": victims} if victims else {}
                    log.info("would leave pending", pod=pod.key, message=failure.message, **details)
                    self._note_choice(pod, _NO_NODE)
            case actions.Withdraw(pod):
                self._apply(events.BindFailed(pod))
            case actions.ClaimDevices(pod):
                self._end_device_write(pod.uid)
                self._device_writes[pod.uid] = action
            case actions.ReleaseDevices(pod):
                if action.claims:  # Its leftovers are its own scheduler's work, and it just waits.
                    self._apply(events.DevicesKept(pod.uid, action.claims))
            case actions.Bind() | actions.Nominate() | actions.ClaimVolumes():
                pass  # `_plan` logs the pod, which stays assumed.
            case (
                actions.Verify() | actions.EvictStaleGang() | actions.MarkStarted() | actions.Warn()
            ):
                pass  # These are the business of the pod's own scheduler.
            case actions.FinishEviction() | actions.CancelEviction():
                pass  # The scheduler that wrote the marks sees to them.
            case (
                actions.Evict()
                | actions.WriteProgress()
                | actions.WriteHistory()
                | actions.SetMoveTaint()
            ):
                pass  # They follow only `MovesAllowed`, which a dry run never sends.
            case _:
                assert_never(action)

    def _note_choice(self, pod: Pod, node_name: str) -> None:
        before, self._choices[pod.uid] = self._choices.get(pod.uid), node_name
        if before is None or bool(before) != bool(node_name):
            self._metrics.dry_run_plans.labels("placed" if node_name else "refused").inc()

    def _compare(self, pod: Pod) -> None:
        if pod.uid not in self._choices:
            return
        ours = self._choices[pod.uid]
        results = {None: "not_planned", _NO_NODE: "refused", pod.node_name: "same_node"}
        result = results.get(ours, "other_node")
        log.info("compared", pod=pod.key, result=result, node=pod.node_name, our_node=ours or None)
        self._metrics.dry_run_comparisons.labels(result).inc()
        self._forget(pod.uid)

    def _forget(self, uid: str) -> None:
        self._choices.pop(uid, None)
        self._end_device_write(uid)

    def _end_device_write(self, uid: str) -> None:
        if (write := self._device_writes.pop(uid, None)) is not None:
            self._apply(events.DevicesWritten(write, {}))
