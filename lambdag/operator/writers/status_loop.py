"""The loop that keeps the status of each PodGroup of one kind true."""

import abc
import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Generic, NoReturn, TypeVar

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs.native import NativeGroup
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.planner.scheduler import Scheduler

Group = TypeVar("Group", PodGroup, NativeGroup)
Note = TypeVar("Note")
log = structlog.get_logger()
_EVERY_SECONDS = 0.5
_SECONDS_AFTER_FAILURE = 10


class StatusLoop(abc.ABC, Generic[Group, Note]):
    """Visits the groups in turn, and leaves one alone for a while after its write has failed."""

    kind: ObjectKind[Group]

    def __init__(
        self, api: Api, scheduler: Scheduler, connected: Callable[[], Awaitable[None]]
    ) -> None:
        self._api = api
        self._scheduler = scheduler
        self._connected = connected
        self._groups: Mapping[str, Group] = scheduler.cluster.objects.of(self.kind)
        # By the group's uid.
        self._notes: dict[str, Note] = {}  # Each is kept for as long as its group exists.
        self._not_before: dict[str, float] = {}

    async def run(self) -> NoReturn:
        while True:
            now = time.monotonic()
            self._not_before = {uid: at for uid, at in self._not_before.items() if at > now}
            if self._notes:
                uids = {group.uid for group in self._groups.values()}
                self._notes = {uid: each for uid, each in self._notes.items() if uid in uids}
            for key in list(self._groups):
                await self._connected()
                group = self._groups.get(key)  # One that cannot be read has no uid.
                if group and group.uid and group.uid not in self._not_before:
                    await self._try_to_update(key, group)
            await asyncio.sleep(_EVERY_SECONDS)

    async def _try_to_update(self, key: str, group: Group) -> None:
        try:
            await self._update(key, group)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:  # The informer is about to show what changed.
                self._not_before[group.uid] = time.monotonic() + _SECONDS_AFTER_FAILURE
            if not error.stale:
                log.warning("cannot update a PodGroup", kind=self.kind.title, name=key, error=error)

    @abc.abstractmethod
    async def _update(self, key: str, group: Group) -> None:
        """Write what its status lacks, if it is ours."""
