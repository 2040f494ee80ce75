"""The gangs that could not be placed: which a change has helped, and which gets the reservation."""

import math
from dataclasses import dataclass, field

from lambdag.cluster import changes
from lambdag.cluster.changes import Topic
from lambdag.filters.pod_filters import Rules
from lambdag.model import catalog
from lambdag.model.pods.membership import GangId
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.gangs.capacity import Survey
from lambdag.planner.gangs.reservation import Reservation
from lambdag.planner.gangs.spec import topic_of
from lambdag.planner.gangs.sub_gangs import Unit


@dataclass
class Wait:
    topics: set[Topic] = field(default_factory=set)
    # None unless it is room that the gang lacks.
    whole: Unit | None = None
    core: Unit | None = None
    had_hope: bool = False  # The survey passed, and yet the trial failed.
    may_evict: bool = False
    nominee: str = ""  # One of its members, while victims are leaving.


class WaitingRoom:
    def __init__(self, rules: Rules, ledger: Ledger) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self._ledger = ledger
        self._waits: dict[GangId, Wait] = {}
        self.reservation = Reservation(rules)
        self._since: dict[GangId, float] = {}  # From when its wait for a reservation counts.
        self._last_domain: dict[GangId, str] = {}
        self._next_offer = math.inf

    def add(self, gang: GangId, wait: Wait, now: float) -> None:
        wait.topics |= {gang, topic_of(gang), catalog.HYPERNODES}
        self._waits[gang] = wait
        if self.reservation.gang == gang and self.reservation.is_ripe:
            self.reservation.ends_at = now  # It had all its room, and still did not fit.
        if self._may_reserve(wait):
            self._since.setdefault(gang, now)
            self._next_offer = min(self._next_offer, self._since[gang] + self._patience())
        elif self.reservation.gang == gang:
            self.reservation.end()

    def lacking_room(self, gang: GangId) -> Unit | None:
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

    def review(self, opened_rows: set[int], topics: set[Topic], now: float) -> None:
        for gang in [each for each in topics if isinstance(each, GangId) and each in self._waits]:
            if not self._ledger.queue.members(gang):
                self.discard(gang)
        self._review_reservation(bool(opened_rows), now)
        if not (opened_rows or topics):
            return
        survey, evicting = Survey(self._rules), Survey(self._rules, evicts=True)
        for gang, wait in self._waits.items():
            if not topics.isdisjoint((gang, topic_of(gang), catalog.HYPERNODES)):
                self._wake(gang, at_once=True)
            elif not opened_rows and topics.isdisjoint(wait.topics):
                continue
            elif wait.whole is None:
                if not topics.isdisjoint(wait.topics):
                    self._wake(gang, at_once=False)
            elif wait.nominee and (
                changes.NODES in topics or not self._ledger.nominations.awaits_room(wait.nominee)
            ):
                self._wake(gang, at_once=True)
            elif survey.has_hope(wait.whole):
                self._wake(gang, at_once=not wait.had_hope)
            elif wait.may_evict and not wait.nominee and evicting.has_hope(wait.whole):
                self._wake(gang, at_once=False)

    def _review_reservation(self, has_room_opened: bool, now: float) -> None:
        reservation = self.reservation
        if (gang := reservation.gang) is not None:
            wait = self._waits[gang]
            if now >= reservation.ends_at or wait.core is None:
                reservation.end()
            elif has_room_opened:
                reservation.adjust(wait.core)
                if reservation.is_ripe:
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
        cores = {g: w.core for g, w in self._waits.items() if w.core and self._may_reserve(w)}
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
        if wait.core is None or wait.nominee:
            return False
        # The survey sees neither subgroups nor affinity, and a reservation sees only the first.
        if wait.had_hope and all(part.highest_tier is None for part in wait.core.parts):
            return False
        if any(kind[0].peers.affinity for kind in wait.core.kinds):
            return False
        size = len(wait.core.pods) + len(wait.core.anchors)
        return size >= self._cluster.config.gangs.reserve_min_members

    def _wake(self, gang: GangId, *, at_once: bool) -> None:
        """One member's turn is the whole gang's."""
        queue = self._ledger.queue
        if members := queue.ungated_members(gang):
            first = min(members, key=lambda entry: (-entry.pod.priority, entry.arrival))
            queue.wake(first.pod.uid, at_once=at_once)
