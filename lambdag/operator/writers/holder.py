"""Decides which stand-in pods there should be, and when an eviction can rely on them."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NoReturn

from lambdag.kube import rbac
from lambdag.kube.client.api import Api, ApiError
from lambdag.model.pods.pod import Pod
from lambdag.operator import waiting
from lambdag.operator.options import HoldOptions
from lambdag.operator.status.metrics import Metrics
from lambdag.operator.writers.needed_holds import NeededHolds
from lambdag.operator.writers.stand_in_keeper import REFRESH_SECONDS, StandIn, StandInKeeper
from lambdag.operator.writers.turns import Tenants
from lambdag.planner import events, holds, queries
from lambdag.planner.scheduler import Scheduler

# For kube-scheduler to hear of a hold, and for a Binding that it had already sent to land.
_SETTLE_SECONDS = 1.0
_SECONDS_BETWEEN_REVIEWS = 0.1


class Holder:
    """Compares the stand-ins with the planner's holds."""

    def __init__(
        self,
        api: Api,
        scheduler: Scheduler,
        options: HoldOptions,
        until_open: Callable[[], Awaitable[None]],
        tenants: Tenants,
        metrics: Metrics,
        report: Callable[[events.Event], None],
    ) -> None:
        self._api = api
        self._scheduler = scheduler
        self._options = options
        self._until_open = until_open
        self._metrics = metrics
        self._report = report
        self._changed = asyncio.Event()
        self._reviewed = asyncio.Event()
        self._keeper = StandInKeeper(
            api,
            scheduler.cluster,
            options,
            until_open,
            tenants,
            self._changed.set,
            self._note_failure,
        )
        self._needed = NeededHolds(scheduler.cluster)
        self._by_beneficiary: dict[holds.Beneficiary, list[StandIn]] = {}
        self._brief_generation, self._brief_at = 0, -math.inf
        self._brief_changed = asyncio.Event()
        self._has_right, self._denied_at = False, -math.inf
        metrics.stand_ins.set_function(self._keeper.count_in_place)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            await self._until_open()
            tasks.create_task(self._keeper.run())
            tasks.create_task(self._follow_brief_holds())
            while True:
                self._changed.clear()
                await self._review()
                await asyncio.sleep(_SECONDS_BETWEEN_REVIEWS)
                await waiting.pause(self._changed, REFRESH_SECONDS)
                await self._until_open()

    def note_event(self) -> None:
        self._changed.set()
        if queries.collision_holds_generation(self._scheduler) != self._brief_generation:
            self._brief_changed.set()

    async def until_held(self, nominee: Pod) -> None:
        """Returns once kube-scheduler has had time to hear of each hold that could be made."""
        self._changed.set()
        await self._reviewed.wait()
        own = self._by_beneficiary.get(holds.beneficiary_of(nominee), [])
        for stand_in in own:
            await stand_in.tried.wait()
        if since := [each.held_since for each in own if each.held_since is not None]:
            await asyncio.sleep(max(since) + _SETTLE_SECONDS - time.monotonic())

    async def hand_over(self) -> None:
        """After `run` is cancelled: leaves the holds to a successor, if there can be one."""
        seconds = self._options.handover_seconds
        await self._keeper.leave(self._needed.by_digest.keys() if seconds else set(), seconds)

    async def _review(self) -> None:
        reviewed, self._reviewed = self._reviewed, asyncio.Event()
        await self._needed.update()
        needed = self._needed.by_digest
        self._compare(needed if needed and await self._may_hold() else {})
        reviewed.set()
        # Brief holds come in streams, and each would wait for a new Job.
        if not self._keeper.by_digest and time.monotonic() > self._brief_at + REFRESH_SECONDS:
            await self._keeper.expiry.end()

    def _compare(self, needed: dict[str, holds.Hold]) -> None:
        cluster, known = self._scheduler.cluster, self._keeper.by_digest
        others = [known[each] for each in known.keys() - needed.keys() if not known[each].is_brief]
        filling = {s.hold for s in others if s.hold and holds.is_being_filled(cluster, s.hold)}
        # While a gang's members are being bound, the hold for all of them covers the rest.
        covered = {(hold.beneficiary, hold.node_name) for hold in filling}
        self._by_beneficiary, unheld_nodes = defaultdict(list), set()
        for digest, hold in needed.items():
            if digest in known or (hold.beneficiary, hold.node_name) not in covered:
                stand_in = self._keeper.want(digest, hold)
                self._by_beneficiary[hold.beneficiary].append(stand_in)
                if not stand_in.tried.is_set():
                    unheld_nodes.add(hold.node_name)
        for stand_in in others:
            # One that takes its place must be there first.
            if stand_in.hold in filling or stand_in.node_name in unheld_nodes:
                stand_in.unwanted.clear()
            else:
                stand_in.unwanted.set()

    async def _follow_brief_holds(self) -> NoReturn:
        """A Binding waits for each of these, so they do not wait for a review."""
        stand_ins: dict[holds.Hold, StandIn] = {}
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
            for hold in stand_ins.keys() - wanted:
                stand_ins.pop(hold).unwanted.set()
            for hold in wanted - stand_ins.keys():
                stand_ins[hold] = self._keeper.want(hold.digest, hold)

    async def _may_hold(self) -> bool:
        """Asks again from time to time, since the right can be granted while we run."""
        if not self._has_right and time.monotonic() >= self._denied_at + REFRESH_SECONDS:
            try:
                self._has_right = await rbac.may_hold(self._api, self._options.namespace)
            except ApiError:
                self._has_right = True  # Trying will tell.
            self._denied_at = time.monotonic()
        return self._has_right

    def _note_failure(self, hold: holds.Hold) -> None:
        self._metrics.failed_holds.inc()
        if hold.is_brief:
            self._report(events.HoldRefused())
