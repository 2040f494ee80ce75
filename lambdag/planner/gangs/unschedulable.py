"""The gangs that could not be placed: which a change has helped, and which gets the reservation."""

import math
from dataclasses import dataclass, field

from lambdag.cluster import changes
from lambdag.cluster.changes import ChangeKey
from lambdag.filters.pod_filters import Filters
from lambdag.model import catalog
from lambdag.model.pods.membership import GangId
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.reservation import GangReservation
from lambdag.planner.gangs.spec import change_key_of
from lambdag.planner.gangs.sub_gangs import SubGang


@dataclass
class Wait:
    change_keys: set[ChangeKey] = field(default_factory=set)
    # None unless it is room that the gang lacks.
    whole: SubGang | None = None
    min_members: SubGang | None = None
    passed_bound: bool = False  # The survey passed, and yet the trial failed.
    may_evict: bool = False
    nominee: str = ""  # One of its members, while victims are leaving.


class UnschedulableGangs:
    def __init__(self, filters: Filters, cache: AssumeCache) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._cache = cache
        self._waits: dict[GangId, Wait] = {}
        self.reservation = GangReservation(filters)
        self._since: dict[GangId, float] = {}  # From when its wait for a reservation counts.
        self._last_domain: dict[GangId, str] = {}
        self._next_offer = math.inf

    def add(self, gang: GangId, wait: Wait, now: float) -> None:
        wait.change_keys |= {gang, change_key_of(gang), catalog.HYPERNODES}
        self._waits[gang] = wait
        if self.reservation.gang == gang and self.reservation.is_ready:
            self.reservation.ends_at = now  # It had all its room, and still did not fit.
        if self._may_reserve(wait):
            self._since.setdefault(gang, now)
            self._next_offer = min(self._next_offer, self._since[gang] + self._patience())
        elif self.reservation.gang == gang:
            self.reservation.end()

    def lacking_room(self, gang: GangId) -> SubGang | None:
        return self._waits[gang].whole if gang in self._waits else None

    def discard(self, gang: GangId) -> None:
        for records in (self._waits, self._since, self._last_domain):
            records.pop(gang, None)
        if self.reservation.gang == gang:
            self.reservation.end()

    def reconfigure(self) -> None:
        self.reservation.end()
        self._next_offer = -math.inf
        for gang in self._waits:
            self._wake(gang, at_once=True)

    def next_deadline(self) -> float:
        return self.reservation.ends_at if self.reservation.gang else self._next_offer

    def review(self, opened_rows: set[int], change_keys: set[ChangeKey], now: float) -> None:
        for gang in [
            each for each in change_keys if isinstance(each, GangId) and each in self._waits
        ]:
            if not self._cache.queue.members(gang):
                self.discard(gang)
        self._review_reservation(bool(opened_rows), now)
        if not (opened_rows or change_keys):
            return
        bound, evicting = CapacityBound(self._filters), CapacityBound(self._filters, evicts=True)
        for gang, wait in self._waits.items():
            if not change_keys.isdisjoint((gang, change_key_of(gang), catalog.HYPERNODES)):
                self._wake(gang, at_once=True)
            elif not opened_rows and change_keys.isdisjoint(wait.change_keys):
                continue
            elif wait.whole is None:
                if not change_keys.isdisjoint(wait.change_keys):
                    self._wake(gang, at_once=False)
            elif wait.nominee and (
                changes.NODES in change_keys or not self._cache.nominator.awaits_room(wait.nominee)
            ):
                self._wake(gang, at_once=True)
            elif bound.may_fit(wait.whole):
                self._wake(gang, at_once=not wait.passed_bound)
            elif wait.may_evict and not wait.nominee and evicting.may_fit(wait.whole):
                self._wake(gang, at_once=False)

    def _review_reservation(self, has_room_opened: bool, now: float) -> None:
        reservation = self.reservation
        if (gang := reservation.gang) is not None:
            wait = self._waits[gang]
            if now >= reservation.ends_at or wait.min_members is None:
                reservation.end()
            elif has_room_opened:
                reservation.adjust(wait.min_members)
                if reservation.is_ready:
                    self._wake(gang, at_once=True)
            if reservation.gang is not None:
                return
            # It goes behind the others, and next time tries another domain.
            self._since[gang], self._last_domain[gang] = now, reservation.domain_name
            self._next_offer = now
            self._wake(gang, at_once=False)
        if now >= self._next_offer:
            self._offer(now)

    def _offer(self, now: float) -> None:
        """To the gang of the highest priority that has waited longest."""
        patience, ends_at = self._patience(), now + self._cluster.config.gangs.reserve_for_seconds
        cores = {
            g: w.min_members
            for g, w in self._waits.items()
            if w.min_members and self._may_reserve(w)
        }
        for gang in cores:
            self._since.setdefault(gang, now)
        due = [gang for gang in cores if self._since[gang] + patience <= now]
        for gang in sorted(due, key=lambda g: (-cores[g].pods[0].priority, self._since[g])):
            if self.reservation.start(gang, cores[gang], ends_at, self._last_domain.get(gang, "")):
                self._wake(gang, at_once=False)  # So that its message says so.
                return
            self._since[gang] = now
        self._next_offer = min((self._since[gang] + patience for gang in cores), default=math.inf)

    def _patience(self) -> float:
        return self._cluster.config.gangs.reserve_after_seconds or math.inf

    def _may_reserve(self, wait: Wait) -> bool:
        """Not if room is not what it lacks, or if preemption is already making some."""
        if wait.min_members is None or wait.nominee:
            return False
        # The survey sees neither subgroups nor affinity, and a reservation sees only the first.
        if wait.passed_bound and all(part.highest_tier is None for part in wait.min_members.parts):
            return False
        if any(kind[0].inter_pod.affinity for kind in wait.min_members.pod_sets):
            return False
        size = len(wait.min_members.pods) + len(wait.min_members.bound_rows)
        return size >= self._cluster.config.gangs.reserve_min_members

    def _wake(self, gang: GangId, *, at_once: bool) -> None:
        """One member's turn is the whole gang's."""
        queue = self._cache.queue
        if members := queue.ungated_members(gang):
            first = min(members, key=lambda queued: (-queued.pod.priority, queued.arrival))
            queue.wake(first.pod.uid, at_once=at_once)
