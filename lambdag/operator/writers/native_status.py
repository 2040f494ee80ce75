"""Keeps the conditions of Kubernetes' own PodGroups true."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import pod_groups
from lambdag.model.gangs import native
from lambdag.model.gangs.native import Condition, NativeGroup
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.pods.pod import PREEMPTION_REASON, Pod
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler

log = structlog.get_logger()
_EVERY_SECONDS = 0.5
_SECONDS_AFTER_FAILURE = 10


class NativeStatus:
    """Writes whether each group of ours has been scheduled, and marks those that we preempt."""

    def __init__(
        self, api: Api, scheduler: Scheduler, connected: Callable[[], Awaitable[None]]
    ) -> None:
        self._api = api
        self._scheduler = scheduler
        self._connected = connected
        self._groups = scheduler.cluster.objects.of(POD_GROUPS)
        # By the group's uid.
        self._preempted: dict[str, Condition] = {}
        self._not_before: dict[str, float] = {}

    def note_preempted(self, victim: Pod) -> None:
        """Note a pod that we have deleted. Its group is preempted if no member stays."""
        if victim.group is None or victim.group.source != native.POD_GROUP:
            return
        group = self._groups.get(victim.group.defined_by)
        if group is None or group.uid in self._preempted:
            return
        if group.disruption == "all" or not queries.keeps_a_member(self._scheduler, victim):
            message = f"{self._scheduler.cluster.config.scheduler_name} has preempted its pods."
            condition = Condition(native.DISRUPTION_TARGET, "True", PREEMPTION_REASON, message)
            self._preempted[group.uid] = condition

    async def run(self) -> NoReturn:
        while True:
            now = time.monotonic()
            self._not_before = {uid: at for uid, at in self._not_before.items() if at > now}
            if self._preempted:
                uids = {group.uid for group in self._groups.values()}
                self._preempted = {u: each for u, each in self._preempted.items() if u in uids}
            for key in list(self._groups):
                await self._connected()
                group = self._groups.get(key)  # One that cannot be read has no uid.
                if group and group.uid and group.uid not in self._not_before:
                    await self._update(key, group)
            await asyncio.sleep(_EVERY_SECONDS)

    async def _update(self, key: str, group: NativeGroup) -> None:
        scheduled = queries.group_condition(self._scheduler, key, group)
        wanted = filter(None, (scheduled, preempted := self._preempted.get(group.uid)))
        try:
            if news := [each for each in wanted if not group.status.has(each)]:
                kind = self._scheduler.cluster.server.as_served(POD_GROUPS)
                await pod_groups.set_conditions(self._api, kind.path_of(key), group.status, news)
        except ApiError as error:
            if not error.stale:  # Otherwise the informer is about to show a newer version.
                log.warning(f"cannot update a {native.POD_GROUP}", name=key, error=error)
                self._not_before[group.uid] = time.monotonic() + _SECONDS_AFTER_FAILURE
        else:
            if preempted:
                del self._preempted[group.uid]
