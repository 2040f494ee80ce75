"""A planner that is kept in step with the cluster, and has its kernels compiled."""

import asyncio
from collections.abc import Callable

import structlog

from lambdag.config.config import Config
from lambdag.kube.client.api import Api
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.operator.watch.informers import Informers
from lambdag.planner import events
from lambdag.planner.scheduler import Scheduler
from lambdag.planner.warmup import warm_up

log = structlog.get_logger()


class SyncedScheduler:
    """A scheduler with its informers. It can plan once they are connected and it is warm."""

    def __init__(
        self, api: Api, config: Config, handle: Callable[[events.Event], None], *, binds: bool
    ) -> None:
        self.scheduler = Scheduler(config, avoids_collisions=binds)
        pods = kinds.pods_beside(config.scheduler_names) if binds else kinds.UNFINISHED_PODS
        self.informers = Informers(api, handle, pods)
        self._has_kernels = self._has_device_kernels = False
        self._is_started = False

    def mark_ready(self) -> None:
        """Ends the start-up: from now on the replica is ready whenever it is in sync."""
        if not self._is_started:
            cluster = self.scheduler.cluster
            log.info("ready", nodes=cluster.table.node_count, bound_pods=len(cluster.placements))
        self._is_started = True

    def not_ready_because(self) -> str | None:
        if not self.informers.synced:
            return "not in sync with the API server"
        return None if self._is_started else "compiling the kernels and listing pending pods"

    def can_plan(self) -> bool:
        is_warm = self._has_kernels and not self._lacks_device_kernels()
        return is_warm and self.informers.is_connected

    async def until_it_can_plan(self) -> None:
        while not self.can_plan():
            if not self._has_kernels:
                await asyncio.to_thread(warm_up, with_devices=False)
                self._has_kernels = True
            await self.informers.connected()
            if self._lacks_device_kernels():
                await asyncio.to_thread(warm_up)
                self._has_device_kernels = True

    def _lacks_device_kernels(self) -> bool:
        cluster = self.scheduler.cluster
        has_devices = any([cluster.objects.of(catalog.SLICES), cluster.allocations.claims])
        return has_devices and not self._has_device_kernels
