"""Keeps a stand-in pod for each hold, and no other."""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NoReturn

import structlog

from lambdag.kube import rbac
from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import stand_ins
from lambdag.model.pods.pod import Pod
from lambdag.operator import waiting
from lambdag.operator.options import HoldOptions
from lambdag.operator.status.metrics import Metrics
from lambdag.operator.writers.hold_expiry import HoldExpiry
from lambdag.planner import events, holds, queries
from lambdag.planner.scheduler import Scheduler

log = structlog.get_logger()
_REFRESH_SECONDS = 5.0  # A kube-scheduler that has restarted knows of no hold until then.
# For kube-scheduler to hear of a hold, and for a Binding that it had already sent to land.
_SETTLE_SECONDS = 1.0
# kube-scheduler may be filtering on a snapshot from before the Binding that ends a hold.
_LINGER_SECONDS = 0.2
_BRIEF_LINGER_SECONDS = 0.02  # Its room counts twice meanwhile, and other pods may want the rest.
_SECONDS_BETWEEN_REVIEWS = 0.1
_SECONDS_BETWEEN_SWEEPS = 60.0
_STOP_SECONDS = 3.0
_CONCURRENT_REQUESTS = 16
_TRIES = 4


@dataclass(eq=False)
class _StandIn:
    """What we know of one stand-in."""

    name: str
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


class Holder:
    """Compares the stand-ins with the planner's holds. Each stand-in has a task of its own.

    A stand-in's name follows from its hold, so a successor recognises those that are still needed.
    """

    def __init__(
        self,
        api: Api,
        scheduler: Scheduler,
        options: HoldOptions,
        until_open: Callable[[], Awaitable[None]],
        metrics: Metrics,
        report: Callable[[events.Event], None],
    ) -> None:
        self._api = api
        self._scheduler = scheduler
        self._options = options
        self._until_open = until_open
        self._metrics = metrics
        self._report = report
        self._prefix = f"{scheduler.cluster.config.scheduler_name}-hold-"
        self._writer = stand_ins.StandInWriter(api, options.namespace)
        self._expiry = HoldExpiry(self._writer, self._prefix, options.expiry_seconds)
        self._slots = asyncio.Semaphore(_CONCURRENT_REQUESTS)
        self._stand_ins: dict[str, _StandIn] = {}
        self._by_beneficiary: dict[holds.Beneficiary, list[_StandIn]] = {}
        self._needed: dict[str, holds.Hold] = {}
        self._generation, self._recheck_at = -1, -math.inf
        self._brief_generation, self._brief_at = 0, -math.inf
        self._brief_changed = asyncio.Event()
        self._has_right = False
        self._tasks = asyncio.TaskGroup()
        self._reviewed = asyncio.Event()
        self.changed = asyncio.Event()
        metrics.stand_ins.set_function(self._count_in_place)

    async def run(self) -> NoReturn:
        async with self._tasks:
            await self._until_open()
            self._tasks.create_task(self._keep_sweeping())
            self._tasks.create_task(self._follow_brief_holds())
            while True:
                self.changed.clear()
                await self._review()
                await asyncio.sleep(_SECONDS_BETWEEN_REVIEWS)
                await waiting.pause(self.changed, _REFRESH_SECONDS)
                await self._until_open()

    def note_event(self) -> None:
        self.changed.set()
        if queries.collision_holds_generation(self._scheduler) != self._brief_generation:
            self._brief_changed.set()

    async def until_held(self, nominee: Pod) -> None:
        """Returns once kube-scheduler has had time to hear of each hold that could be made."""
        self.changed.set()
        await self._reviewed.wait()
        own = self._by_beneficiary.get(holds.beneficiary_of(nominee), [])
        for stand_in in own:
            await stand_in.tried.wait()
        if since := [each.held_since for each in own if each.held_since is not None]:
            await asyncio.sleep(max(since) + _SETTLE_SECONDS - time.monotonic())

    async def hand_over(self) -> None:
        """After `run` is cancelled: leaves the holds to a successor, if there can be one."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                seconds = self._options.handover_seconds
                names = self._stand_ins.keys() - (self._needed.keys() if seconds else set())
                await asyncio.gather(*map(self._delete, names))
                if len(names) == len(self._stand_ins):
                    await self._expiry.end()
                else:
                    await self._expiry.end_in(seconds)

    async def _review(self) -> None:
        reviewed, self._reviewed = self._reviewed, asyncio.Event()
        await self._find_needed()
        self._by_beneficiary = defaultdict(list)
        unheld_nodes = set()
        for name, hold in self._needed.items():
            stand_in = self._want(name, hold)
            self._by_beneficiary[hold.beneficiary].append(stand_in)
            if not stand_in.tried.is_set():
                unheld_nodes.add(hold.node_name)
        for name in self._stand_ins.keys() - self._needed.keys():
            stand_in = self._stand_ins[name]
            if stand_in.is_brief:
                continue
            is_filling = stand_in.hold and queries.hold_is_filling(self._scheduler, stand_in.hold)
            # One that takes its place must be there first.
            if is_filling or stand_in.node_name in unheld_nodes:
                stand_in.unwanted.clear()
            else:
                stand_in.unwanted.set()
        reviewed.set()
        # Brief holds come in streams, and each would wait for a new Job.
        if not self._stand_ins and time.monotonic() > self._brief_at + _REFRESH_SECONDS:
            await self._expiry.end()

    async def _follow_brief_holds(self) -> NoReturn:
        """A Binding waits for each of these, so they do not wait for a review."""
        names: dict[holds.Hold, str] = {}
        while True:
            await self._brief_changed.wait()
            has_right = await self._may_hold()
            self._brief_changed.clear()
            self._brief_generation = queries.collision_holds_generation(self._scheduler)
            if not has_right:
                self._report(events.HoldRefused())
                continue
            wanted = set(queries.collision_holds(self._scheduler))
            self._brief_at = time.monotonic()
            for hold in names.keys() - wanted:
                self._stand_ins[names.pop(hold)].unwanted.set()
            for hold in wanted - names.keys():
                name = names[hold] = self._name_of(hold)
                self._want(name, hold)

    def _want(self, name: str, hold: holds.Hold) -> _StandIn:
        stand_in = self._stand_ins.get(name) or self._start(_StandIn(name, hold.node_name))
        stand_in.hold = hold
        stand_in.unwanted.clear()
        return stand_in

    async def _find_needed(self) -> None:
        cluster, now = self._scheduler.cluster, time.monotonic()
        generation = cluster.reservations.clock.generation
        if generation == self._generation and now < self._recheck_at:
            return
        self._generation, self._recheck_at = generation, now + _REFRESH_SECONDS
        needed = {self._name_of(hold): hold for hold in holds.needed(cluster)}
        self._needed = needed if needed and await self._may_hold() else {}

    async def _may_hold(self) -> bool:
        if not self._has_right:  # It can be granted at any time.
            try:
                self._has_right = await rbac.may_hold(self._api, self._options.namespace)
            except ApiError:
                self._has_right = True  # Trying will tell.
        return self._has_right

    def _name_of(self, hold: holds.Hold) -> str:
        return self._prefix + hold.digest

    def _start(self, stand_in: _StandIn) -> _StandIn:
        self._stand_ins[stand_in.name] = stand_in
        self._tasks.create_task(self._keep(stand_in))
        return stand_in

    async def _keep_sweeping(self) -> NoReturn:
        """Takes charge of stand-ins that an earlier leader, or a late write, has left."""
        while True:
            await self._until_open()
            try:
                found = await self._writer.list()
            except ApiError as error:
                log.warning("cannot list the stand-ins", error=error)
                await asyncio.sleep(max(_REFRESH_SECONDS, error.retry_after))
                continue
            for pod in found:
                is_ours = pod.name.rpartition("-")[0] + "-" == self._prefix
                if is_ours and pod.name not in self._stand_ins:
                    self._start(_StandIn(pod.name, pod.nominated_node, exists=True))
            self.changed.set()
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)

    async def _keep(self, stand_in: _StandIn) -> None:
        """The whole life of one stand-in. Its hold can be needed again at any point."""
        backoff = Backoff(0.2, _REFRESH_SECONDS)
        while True:
            if not stand_in.unwanted.is_set():
                if (hold := stand_in.hold) is not None:
                    await self._refresh(stand_in, hold)
                await waiting.pause(
                    stand_in.unwanted, _REFRESH_SECONDS if hold else _LINGER_SECONDS
                )
                continue
            await asyncio.sleep(_BRIEF_LINGER_SECONDS if stand_in.is_brief else _LINGER_SECONDS)
            await self._until_open()
            if stand_in.unwanted.is_set():
                stand_in.held_since = None
                stand_in.tried.clear()
                if not await self._delete(stand_in.name):
                    await backoff.wait()
                elif stand_in.unwanted.is_set():
                    break
        del self._stand_ins[stand_in.name]
        stand_in.tried.set()
        self.changed.set()

    async def _refresh(self, stand_in: _StandIn, hold: holds.Hold) -> None:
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
                self._metrics.failed_holds.inc()
                if hold.is_brief:
                    self._report(events.HoldRefused())
                if not stand_in.tried.is_set():
                    log.warning("cannot hold room", of=hold.title, node=hold.node_name, error=error)
            else:
                stand_in.held_since = stand_in.held_since or time.monotonic()
            break
        if not stand_in.tried.is_set():
            stand_in.tried.set()
            self.changed.set()

    async def _write(self, stand_in: _StandIn, hold: holds.Hold) -> None:
        async with self._slots:
            await self._until_open()
            name, owner = stand_in.name, await self._expiry.renew()
            if not stand_in.exists:
                priority_class = holds.priority_class(self._scheduler.cluster, hold)
                manifest = stand_ins.manifest(name, hold.title, priority_class, hold.requests)
                is_new = await self._writer.create(manifest, owner)
                stand_in.exists, stand_in.owner = True, owner if is_new else None
            await self._writer.nominate(name, hold.node_name)
            if owner is not None and stand_in.owner != owner:
                await self._writer.set_owner(name, owner)
                stand_in.owner = owner

    async def _delete(self, name: str) -> bool:
        self._stand_ins[name].exists = False
        try:
            async with self._slots:
                await self._writer.delete(name)
        except ApiError as error:
            log.warning("cannot delete a stand-in", name=name, error=error)
            return False
        return True

    def _count_in_place(self) -> int:
        return sum(each.held_since is not None for each in list(self._stand_ins.values()))
