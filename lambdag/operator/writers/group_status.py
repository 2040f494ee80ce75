"""Keeps the status of our Volcano PodGroups true."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import pod_groups
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.model.gangs.sources.volcano import VOLCANO_GROUPS
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler

log = structlog.get_logger()
_EVERY_SECONDS = 0.5
_SECONDS_AFTER_FAILURE = 10


class GroupStatus:
    """Compares each PodGroup's status with the planner's view, and patches those of ours."""

    def __init__(
        self, api: Api, scheduler: Scheduler, connected: Callable[[], Awaitable[None]]
    ) -> None:
        self._api = api
        self._scheduler = scheduler
        self._connected = connected
        self._groups = scheduler.cluster.objects.of(VOLCANO_GROUPS)
        # By the group's uid.
        self._schedulers: dict[str, set[str]] = {}
        self._not_before: dict[str, float] = {}

    async def run(self) -> NoReturn:
        while True:
            uids = {group.uid for group in self._groups.values()}
            self._schedulers = {u: names for u, names in self._schedulers.items() if u in uids}
            now = time.monotonic()
            self._not_before = {uid: at for uid, at in self._not_before.items() if at > now}
            for key in list(self._groups):
                await self._connected()
                group = self._groups.get(key)  # One that cannot be read has no uid.
                if group and group.uid and group.uid not in self._not_before:
                    await self._update(key, group)
            await asyncio.sleep(_EVERY_SECONDS)

    async def _update(self, key: str, group: PodGroup) -> None:
        report = queries.group_progress(self._scheduler, key, group)
        if report.scheduler_names:
            self._schedulers[group.uid] = report.scheduler_names
        if report.progress == group.progress:
            return
        try:
            names = await self._schedulers_of(key, group)
            if names and names.issubset(self._scheduler.cluster.config.scheduler_names):
                await pod_groups.set_progress(self._api, key, group.uid, report.progress)
        except ApiError as error:
            log.warning("cannot update a PodGroup", name=key, error=error)
            self._not_before[group.uid] = time.monotonic() + _SECONDS_AFTER_FAILURE

    async def _schedulers_of(self, key: str, group: PodGroup) -> set[str]:
        """The schedulers that the group's pods, label or owner name. It names none itself."""
        if group.uid not in self._schedulers:
            if group.scheduler_name:
                return {group.scheduler_name}
            if group.owner is None:
                return set()
            namespace = key.partition("/")[0]
            self._schedulers[group.uid] = await pod_groups.schedulers_of_owner(
                self._api, namespace, group.owner
            )
        return self._schedulers[group.uid]
