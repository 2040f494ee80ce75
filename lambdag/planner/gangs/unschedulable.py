"""The gangs that could not be placed: their queueing hints, and which gets the reservation."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

from lambdag.cluster.changes import Change, Changed, ChangeKey
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Ints
from lambdag.model import catalog
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import LOWEST_PRIORITY
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.incomplete import Incomplete
from lambdag.planner.gangs.reservation import GangReservation
from lambdag.planner.gangs.restarts import Advice
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.queue.waiting_list import Hint, Waiter, WaitingList
from lambdag.planner.reserving.lone_pods import PodReserver
from lambdag.planner.reserving.turns import Turns, Wait


@dataclass(eq=False)
class GangFailure:
    """What a gang's last attempt found."""

    change_keys: set[ChangeKey] = field(default_factory=set)  # What could let it in, besides room.
    # None unless it is room that the gang lacks.
    whole: SubGang | None = None
    min_members: SubGang | None = None
    nodes_needed: int = 0  # Its size in the queue.
    passed_bound: bool = False  # The capacity bound had room, and yet the trial failed.
    may_evict: bool = False
    nominee: str = ""  # One of its members, while victims are leaving.
    advice: Advice | None = None  # On restarting its bound members.
    incomplete: Incomplete | None = None  # Set if the gang could not be tried at all.
    # Its waiting members by themselves, if `whole` also has the placeholders of their followers.
    leaders: SubGang | None = None
    lacks_only_followers: bool = False  # The capacity bound had room for those members.
    fits_later: bool = False  # With its followers, once other jobs have ended.
    may_go_alone: bool = False  # They need not wait for their followers' room any longer.
    gangs_ahead: Sequence[GangId] = ()  # They have begun, and get the room that opens first.
    has_room_held: bool = False  # Its members keep their held room while they wait for claims.

    @property
    def waits_for_followers(self) -> bool:
        """Whether its members may not go by themselves. A plan of moves would bind them so."""
        may_go_anywhere = self.may_go_alone and not (self.gangs_ahead or self.fits_later)
        return self.leaders is not None and not may_go_anywhere


@dataclass(eq=False)
class _GangWaiter(Waiter, Wait):
    """An unschedulable gang."""

    gang: GangId
    failure: GangFailure
    cache: AssumeCache
    bound: Callable[..., CapacityBound]
    gangs: "UnschedulableGangs"
    last_domain: str = ""  # Where its last reservation was.
    first: QueuedPod | None = None  # Kept while members arrive, which would each search for it.

    def uids(self) -> list[str]:
        """The first member, whose attempt is the whole gang's."""
        queue, first = self.cache.queue, self.first
        if not (self.failure.incomplete and first and queue.is_ungated_member(first, self.gang)):
            members = queue.ungated_members(self.gang)
            first = self.first = min(members, key=lambda each: each.arrival, default=None)
        return [] if first is None else [first.pod.uid]

    def hint(self, changed: Changed, rows: Ints | None) -> Hint:
        failure, nominator = self.failure, self.cache.nominator
        if self.gang in changed.keys or catalog.HYPERNODES in changed.keys:
            return Hint.NOW
        if failure.whole is None:
            return Hint.AFTER_BACKOFF if rows is None else Hint.SKIP
        if rows is None:  # A member's claim may have changed.
            failure.whole.samples = None
        if failure.nominee and (
            Change.NODES in changed.keys or not nominator.awaits_room(failure.nominee)
        ):
            return Hint.NOW
        if self.bound(evicts=False).may_fit(failure.whole):
            return Hint.AFTER_BACKOFF if failure.passed_bound else Hint.NOW
        alone = failure.leaders if failure.may_go_alone else None
        if (failure.has_room_held and rows is None) or (
            alone and self.bound(evicts=False).may_fit(alone)
        ):
            return Hint.AFTER_BACKOFF
        may_evict = failure.may_evict and not failure.nominee
        if may_evict and self.bound(evicts=True).may_fit(failure.whole):
            return Hint.AFTER_BACKOFF
        is_outdated = failure.advice and failure.advice.is_outdated(self.bound(evicts=False))
        return Hint.AFTER_BACKOFF if is_outdated else Hint.SKIP

    def line_key(self) -> tuple[int, Hashable]:
        needed = self.failure.min_members
        return needed.pods[0].priority if needed else LOWEST_PRIORITY, self.gang

    def take_turn(self, now: float) -> bool:
        return self.gangs.offer(self, now)

    def expire(self, now: float) -> None:
        self.gangs.expire(self, now)


class UnschedulableGangs:
    """Puts gangs on the waiting list, and reserves room for the one that has waited too long."""

    def __init__(
        self,
        filters: Filters,
        cache: AssumeCache,
        waiting_list: WaitingList,
        turns: Turns,
        pods: PodReserver,
    ) -> None:
        self._cluster = filters.cluster
        self._cache = cache
        self._waiting_list = waiting_list
        self._turns = turns
        self._pods = pods
        self._waiters: dict[GangId, _GangWaiter] = {}
        self._bound = functools.cache(partial(CapacityBound, filters))  # Shared within a review.
        self.reservation = GangReservation(filters)

    def add(self, gang: GangId, failure: GangFailure, now: float) -> None:
        if (waiter := self._waiters.get(gang)) is None:
            waiter = _GangWaiter(gang, failure, self._cache, self._bound, self)
            self._waiters[gang] = waiter
            self._waiting_list.add(waiter)
        waiter.failure, waiter.first = failure, None
        waiter.priority = failure.whole.pods[0].priority if failure.whole else LOWEST_PRIORITY
        self._waiting_list.subscribe(
            waiter, {*failure.change_keys, *failure.gangs_ahead, gang, catalog.HYPERNODES}
        )
        if self.reservation.gang == gang and self.reservation.is_ready:
            waiter.ends_at = now  # It had all its room, and still did not fit.
        if self._may_reserve(failure):
            waiter.since = min(waiter.since, now)
            self._line_up(waiter)
        else:
            self._withdraw(waiter)

    def has(self, gang: GangId) -> bool:
        return gang in self._waiters

    def nodes_needed(self, gang: GangId) -> int:
        """0 unless the gang's last attempt lacked room."""
        return self._waiters[gang].failure.nodes_needed if gang in self._waiters else 0

    def lacking_room(self, gang: GangId) -> SubGang | None:
        return self._waiters[gang].failure.whole if gang in self._waiters else None

    def reserved_for(self, gang: GangId) -> list[str]:
        """The uids of the placeholders of the reservation, if it is this gang's."""
        return list(self.reservation.reserved) if self.reservation.gang == gang else []

    def begun(self) -> dict[GangId, SubGang]:
        """The waiting members of each gang that has bound ones, and lacks room for its minimum."""
        return {
            gang: needed
            for gang, waiter in self._waiters.items()
            if (needed := waiter.failure.min_members) and self._cluster.gangs[gang].bound_uids
            if not needed.is_enough([])
        }

    def waits_for_followers(self, gang: GangId) -> bool:
        return gang in self._waiters and self._waiters[gang].failure.waits_for_followers

    def incomplete(self, gang: GangId) -> Incomplete | None:
        return self._waiters[gang].failure.incomplete if gang in self._waiters else None

    def forget_bounds(self) -> None:
        """The cluster may have changed since the last hint."""
        self._bound.cache_clear()

    def discard(self, gang: GangId) -> None:
        if (waiter := self._waiters.pop(gang, None)) is not None:
            self._waiting_list.remove(waiter)
            self._withdraw(waiter)

    def reconfigure(self) -> None:
        for waiter in self._waiters.values():
            self._withdraw(waiter)
            if self._may_reserve(waiter.failure):
                self._line_up(waiter)
            self._wake(waiter, at_once=True)

    def review(self, changed: Changed, now: float) -> None:
        """Prepare for the waiting list's review: drop the gangs that are gone, and reserve room."""
        self.forget_bounds()
        for key in changed.keys if self._waiters else ():
            if isinstance(key, GangId) and not self._cluster.gangs[key].waiting_uids:
                self.discard(key)
        if (gang := self.reservation.gang) is None or not changed.opened_rows:
            return
        waiter = self._waiters[gang]
        if (needed := waiter.failure.min_members) is not None:
            self.reservation.adjust(needed)
        if self.reservation.is_ready:
            self._wake(waiter, at_once=True)
        if self.reservation.gang is None:
            self.expire(waiter, now)

    def offer(self, waiter: _GangWaiter, now: float) -> bool:
        """Give the gang its turn. False if another gang has the reservation."""
        if self.reservation.gang is not None:
            return False
        self._turns.remove(waiter)
        if (needed := waiter.failure.min_members) is None or not self._may_reserve(waiter.failure):
            return True
        start = partial(self.reservation.start, waiter.gang, needed, waiter.last_domain)
        yielding = self._pods.yielding_to(needed.pods[0].priority)
        if not start() and yielding and start(yielding):
            self._pods.yield_nodes(yielding, {e.row for e in self.reservation.reserved.values()})
        if self.reservation.gang is not None:
            waiter.ends_at = now + self._cluster.config.gangs.reserve_for_seconds
            self._turns.start(waiter)
            self._wake(waiter, at_once=False)  # So that its message says so.
        else:
            waiter.since = now
            self._line_up(waiter)
        return True

    def expire(self, waiter: _GangWaiter, now: float) -> None:
        """It goes behind the others, and next time tries another domain."""
        waiter.since, waiter.last_domain = now, self.reservation.domain_name
        self.reservation.end()
        self._turns.end(waiter)
        self._line_up(waiter)
        self._wake(waiter, at_once=False)

    def _line_up(self, waiter: _GangWaiter) -> None:
        after = self._cluster.config.gangs.reserve_after_seconds or math.inf
        if (due_at := waiter.since + after) < math.inf:
            self._turns.add(waiter, due_at)

    def _withdraw(self, waiter: _GangWaiter) -> None:
        """Take away the gang's reservation, or its place in line."""
        self._turns.remove(waiter)
        if self.reservation.gang == waiter.gang:
            self.reservation.end()
            self._turns.end(waiter)

    def _may_reserve(self, failure: GangFailure) -> bool:
        """Whether it is room that the gang lacks, and no preemption is making any."""
        if (needed := failure.min_members) is None or failure.nominee:
            return False
        # If the bound had room, a reservation can help only with what it sees and the bound does
        # not: subgroups' hard limits, and members that are kept apart.
        sees_more = needed.kept_apart or any(
            each.limit.is_hard for each in needed.walk() if each is not needed
        )
        if failure.passed_bound and not sees_more:
            return False
        if self._has_other_affinity(needed):
            return False
        gang = needed.pods[0].gang
        if gang is not None and not self._cluster.gangs[gang].source.is_declared:
            return len(needed.pods) > 1  # Singly, its pods would have taken the room as it opened.
        size = len(needed.pods) + len(needed.bound_rows)
        return size >= self._cluster.config.gangs.reserve_min_members

    def _has_other_affinity(self, needed: SubGang) -> bool:
        """An exclusive topology's affinity, to a pod's own subgroup, only repeats a hard limit."""
        by_tier = self._cluster.config.topology.label_by_tier
        limits = {each.limit for each in needed.walk()}
        labels = {each.label if each.tier is None else by_tier.get(each.tier) for each in limits}
        matches = self._cluster.selector_counts.matches
        return any(
            term.topology_key not in labels or not matches(term.pods, pod_set[0])
            for pod_set in needed.pod_sets
            for term in pod_set[0].inter_pod.affinity
        )

    def _wake(self, waiter: _GangWaiter, *, at_once: bool) -> None:
        for uid in waiter.uids():
            self._cache.queue.wake(uid, at_once=at_once)
