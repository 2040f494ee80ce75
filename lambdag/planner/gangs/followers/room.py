"""Holds room for the followers of gangs whose first members have nodes.

The holds follow from the placed members and their owner, so a new leader finds them again.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lambdag.cluster.changes import Change, Changed
from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.filters.static import StaticFilterResult
from lambdag.model.gangs.spec import GangId, GangNotReady, GangSpec
from lambdag.model.pods.pod import Pod
from lambdag.model.values import times
from lambdag.planner import actions
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.followers import placeholders
from lambdag.planner.gangs.followers.next_stage import NextStage
from lambdag.planner.gangs.gang_tree import GangTree, rank
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.queue.queue import MAX_BACKOFF, QueuedPod
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles

_WORK_PER_GANG = 30
_WORK_PER_CHECK = 10
_WORK_PER_HOLD = 4


@dataclass(eq=False)
class Expected:
    """The followers of a gang's placed members."""

    basis: object = None  # All that the rest was worked out from.
    stamp: object = None  # While it is the same, so is the basis.
    whole: SubGang | None = None  # Their placeholders.
    next_stage: NextStage | None = None
    is_outdated: bool = False  # Some of those have given way to their pods since.
    ends_at: float = math.inf  # No room is held from then on.
    may_hold: bool = False  # False once the time is up, or the real pods did not fit the room.
    try_at: float = math.inf  # When to look for room again.
    not_before: float = -math.inf


class FollowerRoom:
    """A reservation for each follower of a gang, or for none of them."""

    def __init__(self, filters: Filters, profiles: Profiles, cache: AssumeCache) -> None:
        self._filters = filters
        self._cluster = cluster = filters.cluster
        self._profiles = profiles
        self._cache = cache
        self.placeholders = placeholders.Placeholders(filters)
        self.expected: dict[GangId, Expected] = {}
        self.held: dict[GangId, dict[str, None]] = {}  # The uids of the reservations.
        self._nominated: set[GangId] = (
            set()
        )  # Their holds stay as they are while they have nominees.
        self._changed_gangs: dict[GangId, None] = {}
        self._changed_rows: set[int] = set()
        self._clocks = cluster.table.clock, cluster.placed.clock, cluster.reservations.clock
        self._generations = [0] * len(self._clocks)
        self._had_kernels = cluster.inventory.has_kernels
        self._unix_offset: float | None = None

    def set_time(self, unix_time: float, now: float) -> None:
        """Until this is called, a hold's time counts from when we first saw the members."""
        self._unix_offset = unix_time - now

    def note(self, changed: Changed) -> None:
        known = self.expected, self.held, self._nominated, self.placeholders.claim_keys
        for key in sorted(key for key in changed.keys if isinstance(key, GangId)):
            if self._cluster.gangs[key].placed_stages.has_followers or any(key in k for k in known):
                self._changed_gangs[key] = None
            else:
                self._changed_gangs.pop(key, None)
        if Change.NOMINATIONS in changed.keys:
            self._changed_gangs |= dict.fromkeys(sorted(self._nominated))
        for gang, each in self.expected.items() if changed.opened_rows else ():
            if each.may_hold and gang not in self.held:
                each.try_at = each.not_before

    def reconfigure(self) -> None:
        self._changed_gangs |= dict.fromkeys(self.expected)

    def next_deadline(self) -> float:
        if not (self._changed_gangs or self.expected):
            return math.inf
        has_changed = self.held and self._generations != [c.generation for c in self._clocks]
        has_changed = has_changed or self._had_kernels != self._cluster.inventory.has_kernels
        if has_changed or self._changed_gangs or self._changed_rows:
            return -math.inf
        due = (min(each.ends_at, each.try_at) for each in self.expected.values() if each.may_hold)
        return min(due, default=math.inf)

    def review(self, now: float) -> Attempt | None:
        """The work that brings the holds up to date, if any is due. No pod may go before it."""
        if self.next_deadline() > now:
            return None
        head = QueuedPod(Pod(uid="", namespace="", name="", is_follower=True), 0, now, now)
        attempt = Attempt(self._cluster, self._cache.queue, head, self._review)
        attempt.is_decided = True
        return attempt

    def rows_for(self, gang: GangId, ranked: Sequence[Pod]) -> dict[str, int]:
        """By uid, the node that is held for each of these members or placeholders."""
        if gang not in self.held:
            return {}
        reserved, uids = self._cluster.reservations.by_uid, placeholders.uids_for(gang, ranked)
        return {uid: reserved[own].row for uid, own in uids.items() if own in reserved}

    def next_stage(self, gang: GangId) -> NextStage | None:
        """None unless room is held for the gang as it is today."""
        expected = self.expected.get(gang)
        return expected.next_stage if expected and self._is_settled(gang, expected) else None

    def hand_over(self, gang: GangId, uids: Iterable[str], now: float) -> Steps[None]:
        """End these holds, whose pods have just been assumed. The others stay as they are."""
        expected, settings = self.expected[gang], self._cluster.config.gangs
        expected.basis, expected.stamp, expected.is_outdated = None, self._stamp(gang), True
        expected.ends_at = now + (settings.hold_for_followers_seconds or 0)
        yield from self._release(gang, uids)

    def take_over(self, gang: GangId, transaction: Transaction) -> Steps[None]:
        """Hold the room of a trial's placeholders, in place of any other. It must then commit."""
        self._nominated.discard(gang)
        before = dict(self.held.get(gang, ()))
        for each in [each for each in transaction.assignments.values() if each.pod.is_follower]:
            has_node = self._cluster.table.nodes[each.row] is not None
            transaction.undo_for(each.pod.uid)
            if has_node:
                self._hold(gang, each)
                before.pop(each.pod.uid, None)
            yield _WORK_PER_HOLD
        yield from self._release(gang, before)

    def expect(self, gang: GangId) -> None:
        """Follow a gang that we have just placed, whichever scheduler its pods name."""
        if self._cluster.gangs[gang].placed_stages.has_followers or gang in self.expected:
            self.expected[gang] = Expected()
            self._changed_gangs[gang] = None

    def nominate(self, gang: GangId, assignment: Assignment) -> None:
        """Hold room that victims will free, for as long as a member is nominated."""
        self._nominated.add(gang)
        self._changed_gangs[gang] = None
        self._hold(gang, assignment)

    def is_nominated(self, gang: GangId) -> bool:
        """Whether room is being made for its followers, on nodes that they can still use."""
        results = self._filters.static.results
        return gang in self._nominated and all(
            results(each.pod.constraints)[each.row] == StaticFilterResult.ELIGIBLE
            for each in self._reservations(gang)
        )

    def end_nomination(self, gang: GangId) -> Steps[None]:
        if gang in self._nominated:
            self._nominated.remove(gang)
            self._changed_gangs[gang] = None  # The attempt may be cancelled before it is done.
            yield from self._release(gang)

    def note_failure(self, gang: GangId, members: Sequence[QueuedPod]) -> Steps[bool]:
        """Free the room that a gang's pods have not fitted. True if it stays held for them."""
        if gang not in self.expected or gang in self._nominated:
            return False
        needs_devices = self._cluster.needs_devices
        for pod in (each.pod for each in members if each.pod.pvcs or needs_devices(each.pod)):
            # A new pod's claims can take a while to be made and bound.
            if self._filters.for_pod(pod).cause not in (None, pod.unsupported):
                return gang in self.held
            yield _WORK_PER_CHECK
        # The failed trial has changed the stamp, and that must not start the hold again.
        self.expected[gang].may_hold, self.expected[gang].stamp = False, self._stamp(gang)
        self._changed_gangs[gang] = None  # The attempt may be cancelled before it is done.
        yield from self._release(gang)
        return False

    def _stamp(self, gang_id: GangId) -> object:
        cluster, gang = self._cluster, self._cluster.gangs[gang_id]
        first = next((cluster.placements[uid].pod for uid in gang.placed_uids), None)
        return gang.placed_generation, first and first.priority, cluster.config, self._had_kernels

    def _is_settled(self, gang: GangId, expected: Expected) -> bool:
        """Whether its holds need no change."""
        is_held = gang in self.held and gang not in self._nominated and expected.may_hold
        return is_held and expected.try_at == math.inf and expected.stamp == self._stamp(gang)

    def _reservations(self, gang: GangId) -> list[Reservation]:
        return [self._cluster.reservations.by_uid[uid] for uid in self.held.get(gang, ())]

    def _hold(self, gang: GangId, assignment: Assignment) -> None:
        self._cluster.set_reservation(Reservation(Purpose.FOLLOWER, *assignment))
        self.held.setdefault(gang, {})[assignment.pod.uid] = None

    def _release(self, gang: GangId, uids: Iterable[str] | None = None) -> Steps[None]:
        for uid in list(self.held.get(gang, ()) if uids is None else uids):
            self._cluster.end_reservation(uid)
            del self.held[gang][uid]
            if not self.held[gang]:
                del self.held[gang]
            yield 1

    def _review(self, attempt: Attempt) -> Steps[list[actions.Action]]:
        if self._had_kernels != self._cluster.inventory.has_kernels:
            self._had_kernels = not self._had_kernels
            self.reconfigure()
        on_changed_nodes = list(self._on_changed_nodes())
        gangs, self._changed_gangs = self._changed_gangs, {}
        for gang in gangs:
            yield from self._update(gang, attempt.now)
        for each in on_changed_nodes:
            yield from self._check(each)
        for gang in [gang for gang, each in self.expected.items() if each.may_hold]:
            if self.expected[gang].ends_at <= attempt.now:
                self.expected[gang].may_hold = False
                yield from self._release(gang, () if gang in self._nominated else None)
        for gang, expected in list(self.expected.items()):
            if expected.is_outdated and not self._is_settled(gang, expected):
                yield from self._update(gang, attempt.now)
        due = {g: e for g, e in self.expected.items() if e.may_hold and e.try_at <= attempt.now}
        for gang in sorted(due, key=lambda gang: _turn(due[gang])):
            due[gang].try_at = math.inf
            if gang not in self._nominated:
                yield from self._find_room(gang, due[gang], attempt)
        # What the review itself has changed needs no check, but what events have done does.
        self._changed_rows = set(attempt.take_changed_rows().tolist())
        self._generations = [clock.generation for clock in self._clocks]
        return []

    def _on_changed_nodes(self) -> Iterator[str]:
        rows, reservations = self._changed_rows, self._cluster.reservations
        for clock, generation in zip(self._clocks, self._generations, strict=True):
            rows.update(clock.changed_since(generation).tolist() if self.held else ())
        for row in sorted(rows & reservations.by_row.keys()):
            yield from (r.pod.uid for r in reservations.on(row) if r.purpose is Purpose.FOLLOWER)

    def _check(self, uid: str) -> Steps[None]:
        """Look for other room if this node has gone or changed, or a pod has taken its room."""
        held = self._cluster.reservations.by_uid.get(uid)
        if held is None or (gang := held.pod.gang) in self._nominated or gang not in self.expected:
            return
        if (expected := self.expected[gang]).try_at > -math.inf:
            if not self._filters.for_pod(held.pod).will_fit(held.row, lambda _: False):
                expected.try_at = -math.inf
            yield _WORK_PER_CHECK

    def _update(self, gang_id: GangId, now: float) -> Steps[None]:
        """Follow a change to the gang's members or to their owner."""
        yield _WORK_PER_GANG
        cluster, gang = self._cluster, self._cluster.gangs[gang_id]
        has_nominee = any(map(self._cache.nominator.is_ours, gang.waiting_uids))
        if has_nominee and (gang_id in self._nominated or gang.placed_stages.has_followers):
            self._nominated.add(gang_id)  # Its nominees must not have their room held twice.
            return
        if gang_id in self._nominated:
            self._nominated.remove(gang_id)
            yield from self._release(gang_id)
        if gang_id in self.expected and self._is_settled(gang_id, self.expected[gang_id]):
            return
        stamp = self._stamp(gang_id)
        is_ours = gang_id in self.expected or any(map(cluster.answers_to, gang.scheduler_names))
        placed = gang.placed() if is_ours and gang.placed_stages.has_followers else []
        if (spec := self._spec(gang_id, placed)) is None:
            yield from self._release(gang_id)
            self.expected.pop(gang_id, None)
            if not gang.waiting_uids:
                self.placeholders.forget(gang_id)
            return
        uids, seconds = {pod.uid for pod in placed}, cluster.config.gangs.hold_for_followers_seconds
        basis = spec, uids, placed[0].priority, cluster.config, self._had_kernels
        expected = self.expected.setdefault(gang_id, Expected())
        yield len(placed) // 4
        if is_new := basis != expected.basis:
            expected.basis = basis
            expected.whole = whole = yield from self._sub_gang(gang_id, spec, placed)
            expected.next_stage = NextStage(gang_id, spec, placed, whole) if whole else None
            if stamp != expected.stamp:
                expected.ends_at = self._last_bound(placed, now) + (seconds or 0)
                expected.may_hold = now < expected.ends_at
            expected.may_hold &= whole is not None
        expected.stamp, expected.is_outdated = stamp, False
        if expected.whole is None or not expected.may_hold:
            yield from self._release(gang_id)
        elif is_new:
            held = {each.pod.uid: each.pod for each in self._reservations(gang_id)}
            if held != {pod.uid: pod for pod in expected.whole.pods}:
                expected.try_at = -math.inf

    def _spec(self, gang_id: GangId, placed: list[Pod]) -> GangSpec | None:
        """As if no member waited, so that followers count until they have nodes."""
        gang = self._cluster.gangs[gang_id]
        try:
            spec = gang.spec(placed, as_placed=True) if placed else None
        except GangNotReady:
            return None
        return spec if spec and spec.followers else None

    def _sub_gang(
        self, gang_id: GangId, spec: GangSpec, placed: list[Pod]
    ) -> Steps[SubGang | None]:
        pods = yield from self.placeholders.make(gang_id, spec, placed)
        ranked, gang = (yield from rank(pods)), self._cluster.gangs[gang_id]
        minimum = len(gang.placed()) + gang.succeeded_count + len(pods)
        spec = dataclasses.replace(spec, minimum=minimum, roles={})
        default = self._profiles.pipeline(placed[0]).topology
        try:
            return GangTree(self._cluster, gang, spec, ranked, default, lambda _: False).whole
        except GangNotReady:  # There is no placeholder, or no sense in the gang's limits.
            return None

    def _last_bound(self, placed: list[Pod], now: float) -> float:
        bound_at = [times.unix_time(text) for text in {pod.bound_at for pod in placed}]
        if self._unix_offset is None or None in bound_at:
            return now
        return min(max(each or 0 for each in bound_at) - self._unix_offset, now)

    def _find_room(self, gang: GangId, expected: Expected, attempt: Attempt) -> Steps[None]:
        whole = expected.whole
        assert whole is not None
        yield _WORK_PER_GANG
        with attempt.trial() as transaction:
            for uid in list(self.held.get(gang, ())):
                transaction.unreserve([uid])
                yield 1
            entries = placeholders.entries_for(whole.pods)
            placer = GangPlacer(self._filters, self._profiles, transaction, entries)
            passed_bound = CapacityBound(self._filters).may_fit(whole)
            if passed_bound and (yield from DomainSearch(placer, len(whole.pods)).place(whole)):
                yield from self.take_over(gang, transaction)
                transaction.commit()
                return
            yield from transaction.rollback_in_steps(transaction.start)
        expected.not_before = attempt.now + MAX_BACKOFF if passed_bound else -math.inf
        yield from self._release(gang)


def _turn(expected: Expected) -> tuple[int, bool, float]:
    """Those that are tied to a domain have the least choice."""
    whole = expected.whole
    assert whole is not None
    is_tied = any(each.limit.is_hard for each in whole.walk())
    return -whole.pods[0].priority, not is_tied, expected.ends_at
