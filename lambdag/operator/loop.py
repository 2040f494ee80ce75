"""The owner of the state. Everything here runs on one thread, so each event applies whole."""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import NoReturn

import structlog

from lambdag.kube import credentials, kinds, listing
from lambdag.kube.api import Api, ApiError, Backoff
from lambdag.model import catalog
from lambdag.model.config import DEFAULT_BATCH, Config
from lambdag.operator.applier import Applier
from lambdag.operator.gate import Gate
from lambdag.operator.gathering import Gathering
from lambdag.operator.group_status import GroupStatus
from lambdag.operator.intake import Intake
from lambdag.operator.metrics import Metrics
from lambdag.operator.mirrors import Mirrors
from lambdag.operator.reloader import Reloader
from lambdag.planner import events
from lambdag.planner.queue import Stage
from lambdag.planner.scheduler import Scheduler
from lambdag.planner.warmup import warm_up

log = structlog.get_logger()
# Bounds both how stale a plan can get and how long an urgent pod waits behind others' writes.
MAX_UNWRITTEN = 2 * DEFAULT_BATCH
LIST_PENDING_EVERY_SECONDS = 60.0


class Operator:
    def __init__(
        self, api: Api, target: credentials.Target, config: Config, config_path: Path | None
    ) -> None:
        self._api = api
        self._target = target
        self._config = config
        self._scheduler = Scheduler(config)
        self._config_path = config_path
        self._gathering = Gathering()
        self.metrics = Metrics(self._scheduler.queue, config.scheduler_name)
        self._mirrors = Mirrors(api, self._handle)
        self._changed = asyncio.Event()
        self._stop = asyncio.Event()
        self._applier = Applier(
            api,
            config.scheduler_name,
            self._gate(),
            self.metrics,
            self._handle,
            on_sent=self._changed.set,
        )
        self._started = False
        self._has_device_kernels = False

    def not_ready_because(self) -> str | None:
        if self._stop.is_set():
            return "stopping"
        if not self._mirrors.synced:
            return "not in sync with the API server"
        return None if self._started else "compiling the kernels and listing pending pods"

    def stop(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        """Until `stop`. A fault in any part ends the process: a restart loses nothing."""
        async with asyncio.TaskGroup() as tasks:
            parts = (self._mirrors, self._applier)
            writing = [tasks.create_task(part.run()) for part in parts]
            scheduling = tasks.create_task(self._schedule())
            await self._stop.wait()
            log.info("stopping")
            scheduling.cancel()
            await self._applier.finish()
            for task in writing:
                task.cancel()

    async def _schedule(self) -> None:
        await asyncio.to_thread(warm_up, with_devices=False)
        await self._ready_to_plan()
        # Before kopf starts, so that a backlog is queued in order of creation, not of name.
        await self._list_pending()
        self._started = True
        cluster = self._scheduler.cluster
        log.info("ready", nodes=cluster.table.node_count, bound_pods=len(cluster.placements))

        loop = asyncio.get_running_loop()
        intake = Intake(
            self._target,
            self._config.scheduler_names,
            deliver=lambda event: loop.call_soon_threadsafe(self._receive, event),
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(intake.run())
            tasks.create_task(self._keep_listing_pending())
            tasks.create_task(self._keep_planning())
            tasks.create_task(
                GroupStatus(self._api, self._scheduler, self._mirrors.connected).run()
            )
            if self._config_path is not None:
                reloader = Reloader(
                    self._config_path, self._config, self.metrics, self._reconfigure
                )
                tasks.create_task(reloader.run())

    async def _keep_planning(self) -> NoReturn:
        while True:
            await self._ready_to_plan()
            self._changed.clear()
            has_room = self._applier.unwritten + DEFAULT_BATCH <= MAX_UNWRITTEN
            delay = self._next_plan() - time.monotonic()
            if has_room and delay <= 0:
                self._gathering.note_plan()
                self._handle(events.Plan(DEFAULT_BATCH))
                self.metrics.skipped_pools.set(len(self._scheduler.cluster.inventory.problems()))
                await asyncio.sleep(0)
                continue
            with contextlib.suppress(TimeoutError):
                # The floor keeps the loop's coarser clock from turning a short wait into a spin.
                async with asyncio.timeout(min(max(delay, 0.005), 60) if has_room else None):
                    await self._changed.wait()

    async def _ready_to_plan(self) -> None:
        await self._mirrors.connected()
        objects = self._scheduler.cluster.objects
        has_devices = any([objects.of(catalog.SLICES), objects.of(catalog.DEVICE_CLAIMS)])
        if has_devices and not self._has_device_kernels:
            await asyncio.to_thread(warm_up)
            self._has_device_kernels = True
            await self._mirrors.connected()

    async def _keep_listing_pending(self) -> NoReturn:
        """kopf loses the deletions that it missed, and sees nothing while it restarts."""
        while True:
            await asyncio.sleep(LIST_PENDING_EVERY_SECONDS)
            await self._list_pending()

    async def _list_pending(self) -> None:
        backoff = Backoff(0.5, 15)
        while True:
            begun_at = time.monotonic()
            try:
                pods, _ = await listing.list_all(self._api, kinds.PENDING_PODS)
            except ApiError as error:
                log.warning("cannot list pending pods", error=error)
                await backoff.wait(error)
            else:
                ours = [pod for pod in pods if pod.scheduler_name in self._config.scheduler_names]
                return self._handle(events.PendingPodsListed(ours, begun_at))

    def _next_plan(self) -> float:
        scheduler, config = self._scheduler, self._scheduler.cluster.config
        if not config.profile_named(config.default_profile).moves_per_pod:
            return scheduler.next_plan()
        gathered_at = self._gathering.ends_at(scheduler.queue.size(Stage.ACTIVE))
        return max(scheduler.next_plan(), gathered_at)

    def _reconfigure(self, config: Config) -> None:
        self._handle(events.Reconfigured(config))

    def _receive(self, event: events.Event) -> None:
        """An event from kopf."""
        waiting = self._scheduler.queue.size(Stage.ACTIVE)
        self._handle(event)
        if self._scheduler.queue.size(Stage.ACTIVE) > waiting:
            has_company = waiting + self._applier.unwritten > 0
            self._gathering.note_arrival(time.monotonic(), others_are_unbound=has_company)

    def _handle(self, event: events.Event) -> None:
        now = time.monotonic()
        if planned := self._scheduler.handle(event, now):
            self._applier.submit(planned, planning_seconds=time.monotonic() - now)
        self._changed.set()

    def _gate(self) -> Gate:
        scheduler, stopping = self._scheduler, self._stop.is_set
        return Gate(
            self._mirrors.connected,
            booking_holds=lambda uid: not stopping() and scheduler.booking_holds(uid),
            claim_holds=lambda claim: not stopping() and scheduler.claim_holds(claim),
            devices_hold=lambda claim: not stopping() and scheduler.devices_hold(claim),
            eviction_holds=lambda *pods: not stopping() and scheduler.eviction_holds(*pods),
            release_holds=lambda gang: not stopping() and scheduler.releases.is_stuck(gang),
        )
