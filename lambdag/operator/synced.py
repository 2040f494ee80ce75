"""A planner that is kept in step with the cluster, and has its kernels compiled."""

import asyncio
import time
from collections.abc import Callable

import structlog

from lambdag.config.config import Config
from lambdag.config.network_settings import preset_advice
from lambdag.kube.client.api import Api
from lambdag.model import catalog
from lambdag.operator import device_kernels
from lambdag.operator.watch.extra_names import ExtraNames
from lambdag.operator.watch.informers import Informers
from lambdag.planner import events
from lambdag.planner.scheduler import Scheduler
from lambdag.planner.warmup import warm_up

log = structlog.get_logger()


def _may_bring_labels(event: events.Event) -> bool:
    if isinstance(event, events.NodeSeen):
        return preset_advice(event.node.labels.__contains__) is not None
    return isinstance(event, events.NodesListed)


class SyncedScheduler:
    """A scheduler with its informers. It can plan once they are connected and it is warm.

    The kernels for devices take the longest to compile, and only a cluster with slices or claims
    needs them. It plans without them, and meanwhile the planner makes pods with claims wait.
    """

    def __init__(
        self, api: Api, config: Config, handle: Callable[[events.Event], None], *, binds: bool
    ) -> None:
        self.scheduler = Scheduler(config, avoids_collisions=binds, nominates=binds)
        self.scheduler.handle(events.DeviceKernels(are_ready=False), time.monotonic())
        cluster = self.scheduler.cluster
        self._extra_names = ExtraNames(cluster)
        self.informers = Informers(api, self._inform, cluster.answers_to)
        self._handle = handle
        self._is_warm = asyncio.Event()
        self._has_devices = asyncio.Event()
        objects = cluster.objects
        objects.follow(catalog.SLICES, lambda *_: self._has_devices.set())
        objects.follow(catalog.RESOURCE_CLAIMS, lambda *_: self._has_devices.set())
        self._has_advised = False
        self._is_started = self._starts_without_device_kernels = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.informers.run())
            tasks.create_task(self._warm_up())

    def mark_ready(self) -> None:
        """Ends the start-up: from now on the replica is ready whenever it is in sync."""
        if not self._is_started:
            cluster = self.scheduler.cluster
            log.info("ready", nodes=cluster.table.node_count, bound_pods=len(cluster.placements))
        self._is_started = True
        self._advise_preset()

    def not_ready_because(self) -> str | None:
        if not self.informers.synced:
            return "not in sync with the API server"
        return None if self._is_started else "compiling the kernels"

    def still_starting_because(self) -> str | None:
        return "compiling the kernels for devices" if self._starts_without_device_kernels else None

    def can_plan(self) -> bool:
        return self._is_warm.is_set() and self.informers.is_connected

    async def until_it_can_plan(self) -> None:
        await self._is_warm.wait()
        await self.informers.connected()

    def _inform(self, event: events.Event) -> None:
        self._extra_names.follow(event, time.monotonic())
        self._handle(event)
        if self._is_started and _may_bring_labels(event):
            self._advise_preset()

    def _advise_preset(self) -> None:
        if not self._has_advised and (advice := self.scheduler.cluster.topology.preset_advice()):
            log.warning("the config names no topology", message=advice)
            self._has_advised = True

    async def _warm_up(self) -> None:
        await asyncio.to_thread(warm_up, with_devices=False)
        await self.informers.connected()
        if not self._has_devices.is_set():
            self._is_warm.set()
            await self._has_devices.wait()
        if not await device_kernels.load_if_cached():
            self._starts_without_device_kernels = not self._is_warm.is_set()
            self._is_warm.set()
            await device_kernels.compile_and_load()
            self._starts_without_device_kernels = False
        self._handle(events.DeviceKernels(are_ready=True))
        self._is_warm.set()
