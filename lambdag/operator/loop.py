"""The owner of the state. Everything here runs on one thread, so each event applies whole."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from lambdag.cluster.origin import Origin
from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.kube import journal
from lambdag.kube.client.api import Api
from lambdag.operator import waiting
from lambdag.operator.batch_window import BatchWindow
from lambdag.operator.claim_rights import ClaimRights
from lambdag.operator.election.elector import LeaderElector
from lambdag.operator.election.term import LeaderTerm
from lambdag.operator.moves import last_leader
from lambdag.operator.moves.rebalancer import Rebalancer
from lambdag.operator.moves.webhook_check import WebhookCheck
from lambdag.operator.options import Options
from lambdag.operator.status.health import PULSE_SECONDS, Health
from lambdag.operator.status.metrics import Metrics
from lambdag.operator.synced import SyncedScheduler
from lambdag.operator.watch.pending import PendingPods
from lambdag.operator.watch.standby import StandbyWatch
from lambdag.operator.writers.applier import Applier
from lambdag.operator.writers.group_status import GroupStatus
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.holder import Holder
from lambdag.operator.writers.turns import Tenants, flow_of
from lambdag.planner import events, queries

# Bounds how stale a plan can get.
MAX_UNWRITTEN = 2 * DEFAULT_BATCH
# A request takes several rounds of the loop, and kopf's thread needs the interpreter too.
_SECONDS_BETWEEN_CYCLES = 0.001
_SECONDS_BETWEEN_CYCLES_WITHOUT_ROOM = 0.02
_SECONDS_BETWEEN_LOOKS_AT_THE_TERM = 0.05


class Operator:
    """The scheduling loop. It follows, leads for one term, and is then thrown away."""

    def __init__(
        self,
        api: Api,
        options: Options,
        config: Config,
        elector: LeaderElector | None,
        webhook: WebhookCheck,
        standby: StandbyWatch,
        health: Health,
        metrics: Metrics,
    ) -> None:
        self._api = api
        self._options = options
        self._elector = elector
        self._standby = standby
        self._health = health
        self._metrics = metrics
        self._term = None if elector else LeaderTerm()
        self.synced = SyncedScheduler(api, config, self._inform, binds=True)
        if elector is not None:
            self.synced.informers.start_from_cache()
        self._scheduler = self.synced.scheduler
        opt_in_values = options.webhook.opt_in_values if options.webhook else None
        self._scheduler.cluster.origin = Origin(is_live=True, opt_in_values=opt_in_values)
        self._pending = PendingPods(api, self._scheduler.cluster.answers_to, self.handle)
        self._claim_rights = ClaimRights(api, self.handle)
        self._batch_window = BatchWindow()
        self._changed = asyncio.Event()
        self._arrived = asyncio.Event()
        self._has_planned = asyncio.Event()
        tenants = Tenants()
        self._holder = Holder(
            api,
            self._scheduler,
            options.holds,
            self._until_we_may_act,
            tenants,
            metrics,
            self.handle,
        )
        self._guard = WriteGuard(self._scheduler, self._until_we_may_act, self._holder.until_held)
        self._rebalancer = Rebalancer(
            api,
            journal.Address(options.namespace, config.scheduler_name),
            self._scheduler,
            metrics.moves,
            webhook,
            self._until_we_may_act,
            self.handle,
            lambda event: self._applier.record(event),
        )
        self._applier: Applier = Applier(
            api,
            config.scheduler_name,
            self._guard,
            tenants,
            metrics,
            self.handle,
            self._note_sent,
            self._rebalancer,
        )
        api.may_write = self.may_write

    def may_write(self) -> bool:
        return self._term is not None and self._term.allows_writes(time.monotonic())

    def handle(self, event: events.Event) -> None:
        now, answers_to = time.monotonic(), self._scheduler.cluster.answers_to
        if isinstance(event, events.PendingPodSeen) and not answers_to(event.pod.scheduler_name):
            event = events.PendingPodGone(event.pod.uid)  # The config has since dropped that name.
        planned = self._scheduler.handle(event, now)
        self._pending.echoes.update_from(event, planned)
        if planned:
            self._applier.submit(planned, planning_seconds=time.monotonic() - now)
        self._changed.set()
        self._holder.note_event()

    def reconfigure(self, config: Config) -> None:
        names = self._scheduler.cluster.config.scheduler_names
        self.handle(events.Reconfigured(config))
        if config.scheduler_names != names:  # Pods that already wait have changed hands.
            for pod in queries.queued_pods(self._scheduler):
                if pod.scheduler_name not in config.scheduler_names:
                    self.handle(events.PendingPodGone(pod.uid))
            self._pending.ask_for_list()
            self.synced.informers.ask_for_list_of_pods()

    async def run(self, stop: asyncio.Event, step_down: Callable[[bool], Awaitable[None]]) -> None:
        """Runs until `stop` or the term's end. `step_down` is told if every write has ended."""
        async with asyncio.TaskGroup() as tasks:
            writing = [tasks.create_task(p.run()) for p in (self.synced, self._applier)]
            holding = tasks.create_task(self._hold())
            scheduling = tasks.create_task(self._schedule())
            while not (stop.is_set() or (self._term and self._term.is_over)):
                has_room = self._has_room(self._applier.unwritten)
                if (has_room and not self._pending.cannot_begin) or not self._may_act():
                    self._health.note_pulse()
                await waiting.pause(stop, PULSE_SECONDS)
            self._guard.is_stopping = True
            scheduling.cancel()
            if stop.is_set():
                writes_have_ended = await self._applier.finish_writes()
                holding.cancel()
                await self._holder.hand_over()
                await step_down(writes_have_ended)
                if self._rebalancer.has_allowed_moves:
                    await last_leader.lift_taints(
                        self._api, self._options, self._scheduler.cluster, self._elector
                    )
                await self._applier.flush_events()
            for task in (*writing, holding):
                task.cancel()

    def _inform(self, event: events.Event) -> None:
        self._standby.follow(event)
        self.handle(event)

    async def _hold(self) -> NoReturn:
        # A plan is resumed in the first cycle. Until then its stand-ins would seem to be left over.
        await self._has_planned.wait()
        await self._holder.run()

    async def _schedule(self) -> None:
        await self.synced.until_it_can_plan()
        await self._claim_rights.check()
        if self._elector is not None:
            self.synced.mark_ready()
            self._term = await self._follow(self._elector)
            await self.synced.informers.catch_up_with_schedulers()
        follows_silence = self._term is not None and self._term.follows_silence
        unbound, version = self.synced.informers.hand_over_unbound()
        self._pending.begin_with(unbound, version, rewrites_failures=follows_silence)
        await self._rebalancer.start()
        self.synced.mark_ready()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pending.watch(self._options.target, self._take))
            tasks.create_task(self._keep_planning())
            tasks.create_task(self._rebalancer.run())
            tasks.create_task(self._claim_rights.run())
            tasks.create_task(GroupStatus(self._api, self._scheduler, self._until_we_may_act).run())

    async def _follow(self, elector: LeaderElector) -> LeaderTerm:
        while True:
            await self.synced.until_it_can_plan()
            if (term := elector.term) is not None and term.allows_writes(time.monotonic()):
                return term
            self.handle(events.Sync())
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS_AT_THE_TERM)

    async def _keep_planning(self) -> NoReturn:
        left_pods = False
        while True:
            while not (self.synced.can_plan() and self.may_write()):
                await self.synced.until_it_can_plan()
                await self._until_we_may_act()
            self._changed.clear()
            delay = self._next_plan() - time.monotonic()
            if delay > 0 and self._has_planned.is_set():
                await waiting.pause_until_due(self._changed, delay)
                continue
            limit = self._pods_to_plan()
            # A cycle's writes start when it ends, so pods that may overtake get one to themselves.
            only_overtakes = left_pods and self._arrived.is_set()
            self._arrived.clear()
            self._batch_window.note_plan()
            self.handle(events.Plan(0 if only_overtakes else limit))
            self._has_planned.set()
            self._metrics.skipped_pools.set(len(self._scheduler.cluster.inventory.problems()))
            left_pods = not only_overtakes and queries.queue_size(self._scheduler, "active") > 0
            if limit:
                await asyncio.sleep(_SECONDS_BETWEEN_CYCLES)
            else:
                await waiting.pause(self._arrived, _SECONDS_BETWEEN_CYCLES_WITHOUT_ROOM)

    def _pods_to_plan(self) -> int:
        """A flow with many unwritten pods waits. Even with 0, a cycle lets other pods overtake."""
        if self._has_room(self._applier.unwritten):
            return DEFAULT_BATCH
        head = queries.next_pod(self._scheduler)
        if head is None or not self._has_room(self._applier.unwritten_by_flow[flow_of(head)]):
            return 0
        # A whole batch would fill up with pods that must wait.
        return min(max(queries.active_lone_pods(self._scheduler, head.namespace), 1), DEFAULT_BATCH)

    def _has_room(self, unwritten: int) -> bool:
        return unwritten + DEFAULT_BATCH <= MAX_UNWRITTEN

    def _may_act(self) -> bool:
        return self.synced.informers.is_connected and self.may_write()

    async def _until_we_may_act(self) -> None:
        while not self._may_act():
            await self.synced.informers.connected()
            if not self.may_write():
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS_AT_THE_TERM)

    def _note_sent(self) -> None:
        self._health.note_pulse()
        self._changed.set()

    def _next_plan(self) -> float:
        scheduler, config = self._scheduler, self._scheduler.cluster.config
        if not config.profile_named(config.default_profile).moves_per_pod:
            return scheduler.next_plan()
        window_end = self._batch_window.ends_at(queries.queue_size(scheduler, "active"))
        return max(scheduler.next_plan(), window_end)

    def _take(self, event: events.Event) -> None:
        """Handles an event from kopf, and tells the batch window of a pod that arrives."""
        active = queries.queue_size(self._scheduler, "active")
        self.handle(event)
        is_new = queries.queue_size(self._scheduler, "active") > active
        if is_new and isinstance(event, events.PendingPodSeen):
            now, has_company = time.monotonic(), active + self._applier.unwritten > 0
            self._batch_window.note_arrival(
                now, event.pod.namespace, others_are_unbound=has_company
            )
            self._arrived.set()
