"""Creates, refreshes and deletes stand-in pods. Each has a task of its own."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NoReturn

import structlog

from lambdag.cluster.state import Cluster
from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import stand_ins
from lambdag.operator import waiting
from lambdag.operator.options import HoldOptions
from lambdag.operator.writers.hold_expiry import HoldExpiry
from lambdag.operator.writers.turns import FairSlots, Tenants
from lambdag.planner import holds

log = structlog.get_logger()
REFRESH_SECONDS = 5.0  # A kube-scheduler that has restarted knows of no hold until then.
# kube-scheduler may be filtering on a snapshot from before the Binding that ends a hold.
_LINGER_SECONDS = 0.2
_BRIEF_LINGER_SECONDS = 0.02  # Its room counts twice meanwhile, and other pods may want the rest.
_SECONDS_BETWEEN_SWEEPS = 60.0
_STOP_SECONDS = 3.0
_CONCURRENT_REQUESTS = 16
_TRIES = 4


@dataclass(eq=False)
class StandIn:
    """What we know of one stand-in. Setting `unwanted` has it deleted, unless cleared in time."""

    digest: str
    node_name: str
    hold: holds.Hold | None = None  # None for one that we found, until a hold matches it.
    exists: bool = False
    owner: stand_ins.Job | None = None
    held_since: float | None = None
    tried: asyncio.Event = field(default_factory=asyncio.Event)  # It is in place, or was refused.
    unwanted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_brief(self) -> bool:
        return self.hold is not None and self.hold.is_brief


class StandInKeeper:
    """The stand-ins. A name follows from its hold, so a successor recognises those still needed."""

    def __init__(
        self,
        api: Api,
        cluster: Cluster,
        options: HoldOptions,
        until_open: Callable[[], Awaitable[None]],
        tenants: Tenants,
        on_change: Callable[[], None],
        on_failure: Callable[[holds.Hold], None],
    ) -> None:
        self._cluster = cluster
        self._until_open = until_open
        self._on_change = on_change
        self._on_failure = on_failure
        self._prefix = f"{cluster.config.scheduler_name}-hold-"
        self._writer = stand_ins.StandInWriter(api, options.namespace, options.security)
        self._slots = FairSlots(_CONCURRENT_REQUESTS, tenants)
        self._new: asyncio.Queue[StandIn] = asyncio.Queue()
        self.expiry = HoldExpiry(self._writer, self._prefix, options.expiry_seconds)
        self.by_digest: dict[str, StandIn] = {}

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_sweeping())
            while True:
                tasks.create_task(self._keep(await self._new.get()))

    def want(self, digest: str, hold: holds.Hold) -> StandIn:
        stand_in = self.by_digest.get(digest) or self._start(StandIn(digest, hold.node_name))
        stand_in.hold = hold
        stand_in.unwanted.clear()
        return stand_in

    def count_in_place(self) -> int:
        return sum(each.held_since is not None for each in list(self.by_digest.values()))

    async def leave(self, digests: Set[str], seconds: int) -> None:
        """After `run` is cancelled: deletes all but these, which then expire in that time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                others = [each for each in self.by_digest.values() if each.digest not in digests]
                is_last = len(others) == len(self.by_digest)
                await asyncio.gather(
                    self.expiry.end() if is_last else self.expiry.end_in(seconds),
                    *map(self._delete, others),
                )

    def _start(self, stand_in: StandIn) -> StandIn:
        self.by_digest[stand_in.digest] = stand_in
        self._new.put_nowait(stand_in)
        return stand_in

    async def _keep_sweeping(self) -> NoReturn:
        """Takes charge of stand-ins that an earlier leader, or a late write, has left."""
        while True:
            await self._until_open()
            try:
                found = await self._writer.list()
            except ApiError as error:
                log.warning("cannot list the stand-ins", error=error)
                await asyncio.sleep(max(REFRESH_SECONDS, error.retry_after))
                continue
            for pod in found:
                digest = pod.name.rpartition("-")[2]
                if pod.name == self._prefix + digest and digest not in self.by_digest:
                    self._start(StandIn(digest, pod.nominated_node, exists=True))
            self._on_change()
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)

    async def _keep(self, stand_in: StandIn) -> None:
        """The whole life of one stand-in. Its hold can be needed again at any point."""
        backoff = Backoff(0.2, REFRESH_SECONDS)
        while True:
            if not stand_in.unwanted.is_set():
                if (hold := stand_in.hold) is not None:
                    await self._refresh(stand_in, hold)
                await waiting.pause(stand_in.unwanted, REFRESH_SECONDS if hold else _LINGER_SECONDS)
                continue
            await asyncio.sleep(_BRIEF_LINGER_SECONDS if stand_in.is_brief else _LINGER_SECONDS)
            await self._until_open()
            if stand_in.unwanted.is_set():
                stand_in.held_since = None
                stand_in.tried.clear()
                if not await self._delete(stand_in):
                    await backoff.wait()
                elif stand_in.unwanted.is_set():
                    break
        del self.by_digest[stand_in.digest]
        stand_in.tried.set()
        self._on_change()

    async def _refresh(self, stand_in: StandIn, hold: holds.Hold) -> None:
        backoff = Backoff(0.2, 2)
        for tries_left in reversed(range(_TRIES)):
            try:
                await self._write(stand_in, hold)
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND:  # Someone has deleted it.
                    stand_in.exists, stand_in.held_since = False, None
                if tries_left and (error.transient or error.stale):
                    await backoff.wait(error)
                    continue
                self._on_failure(hold)
                if not stand_in.tried.is_set():
                    log.warning("cannot hold room", of=hold.title, node=hold.node_name, error=error)
            else:
                stand_in.held_since = stand_in.held_since or time.monotonic()
            break
        if not stand_in.tried.is_set():
            stand_in.tried.set()
            self._on_change()

    async def _write(self, stand_in: StandIn, hold: holds.Hold) -> None:
        async with self._slots.one_for(None):
            await self._until_open()
            if stand_in.is_brief and stand_in.unwanted.is_set():  # It would only delay the others.
                return
            name, owner = self._prefix + stand_in.digest, await self.expiry.renew()
            if not stand_in.exists:
                priority_class = holds.priority_class(self._cluster, hold)
                requests = holds.requests(self._cluster, hold)
                manifest = stand_ins.manifest(
                    name, hold.title, priority_class, requests, self._writer.security
                )
                is_new = await self._writer.create(manifest, owner)
                stand_in.exists, stand_in.owner = True, owner if is_new else None
            await self._writer.nominate(name, hold.node_name)
            if owner is not None and stand_in.owner != owner:
                await self._writer.set_owner(name, owner)
                stand_in.owner = owner

    async def _delete(self, stand_in: StandIn) -> bool:
        name, stand_in.exists = self._prefix + stand_in.digest, False
        try:
            async with self._slots.one_for(None):
                await self._writer.delete(name)
        except ApiError as error:
            log.warning("cannot delete a stand-in", name=name, error=error)
            return False
        return True
