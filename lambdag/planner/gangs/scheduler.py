"""One gang's turn: all of it is booked, or it makes room, or its members are told why not."""

import contextlib
from collections.abc import Sequence

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster import changes
from lambdag.filters.pod_filters import Filters
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs import eviction, messages
from lambdag.planner.gangs.capacity import CapacityBound, change_keys_of
from lambdag.planner.gangs.journal import Journal, TrialSeat
from lambdag.planner.gangs.permit import GangPermit
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.spec import GangNotReady, spec_of
from lambdag.planner.gangs.stale import StaleGangEviction
from lambdag.planner.gangs.sub_gangs import GangTree, SubGang
from lambdag.planner.gangs.unschedulable import UnschedulableGangs, Wait
from lambdag.planner.placement.failures import FailureHandler
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import FIRST_BACKOFF, QueuedPod, SubQueue
from lambdag.scoring.profiles import Profiles


class GangScheduler:
    def __init__(
        self,
        filters: Filters,
        profiles: Profiles,
        cache: AssumeCache,
        attempts: PodPlacer,
        refusals: FailureHandler,
        preemption: Preemption,
        launches: GangPermit,
        releases: StaleGangEviction,
    ) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._profiles = profiles
        self._queue = cache.queue
        self._nominator = cache.nominator
        self._placer = attempts
        self._refusals = refusals
        self._preemption = preemption
        self._launches = launches
        self._releases = releases
        self.waiting_room = UnschedulableGangs(filters, cache)

    def take(self, gang: GangId, now: float, *, is_patient: bool) -> list[actions.Action]:
        """Afterwards no member is active, unless some were booked."""
        entries = self._queue.ungated_members(gang)
        self._releases.note(gang, now)
        try:
            if is_patient and any(self._placer.awaits_claims(each, now) for each in entries):
                raise GangNotReady.waiting(gang, "the ResourceClaims of its members")
            gang_tree = self._arrange(gang, [queued.pod for queued in entries])
        except GangNotReady as not_ready:
            return self._put_off(gang, entries, not_ready, now, is_patient=is_patient)

        planned = [warning for queued in entries for warning in self._placer.begin(queued, now)]
        wait = Wait(whole=gang_tree.whole)
        seats, why_not = self._seat(gang, gang_tree, wait)
        if seats:
            self.waiting_room.discard(gang)
            planned += self._launches.start(gang, seats, now)
            for queued in self._queue.members(gang):  # Beyond the minimum, each takes what it can.
                self._nominator.end(queued.pod.uid)
                self._queue.activate(queued)
            return planned
        return planned + self._make_room(gang, entries, gang_tree, wait, why_not, now)

    def _arrange(self, gang: GangId, waiting: list[Pod]) -> GangTree:
        if gang in self._launches:
            raise GangNotReady.waiting(gang, "the claims of its other members")
        placed = [pod for pod, _ in self._cluster.gangs.placed(gang)]
        spec = spec_of(self._cluster, gang, placed + waiting)
        # This much is cheap, and is all that most members' arrivals need.
        if lack := spec.lack(placed + waiting + self._cluster.gangs.succeeded(gang)):
            raise GangNotReady.waiting(gang, lack)
        default = self._profiles.pipeline(waiting[0]).topology
        bound = CapacityBound(self._filters, evicts=True)
        return GangTree(
            self._cluster, gang, spec, waiting, default, lambda pod: not bound.slots(pod).any()
        )

    def _put_off(
        self,
        gang: GangId,
        entries: list[QueuedPod],
        not_ready: GangNotReady,
        now: float,
        *,
        is_patient: bool,
    ) -> list[actions.Action]:
        is_waiting = not_ready.reason == actions.WAITING_FOR_GANG
        self.waiting_room.add(gang, Wait({changes.NODES}), now)
        # While members are arriving, a write to each would only slow their binding.
        is_growing = is_patient and now < max(each.queued_at for each in entries) + FIRST_BACKOFF
        failure, planned = (
            SchedulingFailure(not_ready.reason, str(not_ready)),
            list[actions.Action](),
        )
        for queued in entries:
            self._nominator.end(queued.pod.uid)
            if is_waiting and is_growing:
                if queued.sub_queue is SubQueue.ACTIVE:
                    self._queue.retry_later(queued, now)
            else:
                planned += self._refuse(queued, failure, now)
        return planned

    def _seat(self, gang: GangId, gang_tree: GangTree, wait: Wait) -> tuple[list[TrialSeat], str]:
        """The seats, or else none and the reason. The gang may use the room that is held for it."""
        whole, reservation = gang_tree.whole, self.waiting_room.reservation
        awaited = self._cluster.reservations.by_uid
        nominated = {pod.uid: awaited[pod.uid].row for pod in whole.pods if pod.uid in awaited}
        with contextlib.closing(Journal(self._cluster)) as journal:
            journal.lift_holds(
                [*nominated, *(reservation.holds if reservation.gang == gang else ())]
            )
            placer = GangPlacer(self._filters, self._profiles, journal, self._queue.entries)
            search = DomainSearch(placer, len(whole.pods))
            wait.passed_bound = CapacityBound(self._filters).may_fit(whole)
            if wait.passed_bound and (
                search.settle(whole)
                or (gang_tree.min_members is not whole and search.settle(gang_tree.min_members))
                or self._seat_as_nominated(placer, whole, nominated)
            ):
                return journal.keep_seats(), ""
            wait.change_keys = placer.change_keys.union(
                *(change_keys_of(self._filters.for_pod(k[0])) for k in whole.pod_sets)
            )
            return [], messages.no_room(
                self._filters, gang, whole, placer.failure, gave_up=search.is_exhausted
            )

    def _seat_as_nominated(
        self, placer: GangPlacer, sub_gang: SubGang, rows: dict[str, int]
    ) -> bool:
        """The search is greedy, and can miss the arrangement that room was made for."""
        tree = self._cluster.topology.tree
        left = pods = [pod for pod in sub_gang.pods if pod.uid in rows]
        for each in (sub_gang, *sub_gang.parts) if pods else ():
            own = [rows[pod.uid] for pod in each.pods if pod.uid in rows]
            if own and len(own) < each.needed:
                return False
            lowest = tree.lowest_common(own)
            if lowest is not None and set(tree.upwards(lowest)).isdisjoint(
                each.domains(tree).tolist()
            ):
                return False
        for _ in range(2):
            left = [pod for pod in left if placer.seat(pod, [np.array([rows[pod.uid]])]) is None]
        if pods and not left and sub_gang.is_enough(pods):
            return True
        placer.journal.undo_to(placer.journal.mark() - (len(pods) - len(left)))
        return False

    def _make_room(
        self,
        gang: GangId,
        entries: list[QueuedPod],
        gang_tree: GangTree,
        wait: Wait,
        message: str,
        now: float,
    ) -> list[actions.Action]:
        wait.min_members = min_members = gang_tree.min_members
        wait.may_evict = any(pod.may_preempt for pod in min_members.pods)
        victims: list[Pod] = []
        searches = False
        if not self._preemption.gang_is_waiting([queued.pod for queued in entries]):
            for queued in entries:
                self._nominator.end(queued.pod.uid)
            searches = any(
                self._preemption.search.may_search(kind[0]) for kind in min_members.pod_sets
            )
            searches &= not any(
                resource_claims.releasable(self._cluster, pod) for pod in min_members.pods
            )
            if searches and (found := self._find_victims(gang, min_members)):
                if withdrawals := self._refusals.withdraw_bookings(found.victims, now):
                    for queued in entries:
                        self._queue.back_off(queued, goes_last=True)
                    self._preemption.commit_gang(found.seats, [], found.leaving)
                    return withdrawals
                self._preemption.commit_gang(*found)
                victims = found.victims

        nominees = [queued for queued in entries if self._nominator.is_ours(queued.pod.uid)]
        uids = [queued.pod.uid for queued in nominees]
        wait.nominee = max(uids, key=self._preemption.awaits_room, default="")
        self.waiting_room.add(gang, wait, now)
        if nominees:
            message += " Preemption is making room."
        elif (reservation := self.waiting_room.reservation).gang == gang:
            message += f" Room that opens in {reservation.domain_name} is reserved for it."
        if error := next(
            (queued.eviction_error for queued in nominees if queued.eviction_error), None
        ):
            message += f" An earlier try failed: {error[1]}"

        early = GangNotReady.waiting(gang, "the other members of this pod's subgroup")
        planned: list[actions.Action] = []
        for queued in entries:
            uid = queued.pod.uid
            failure = SchedulingFailure(
                actions.UNSCHEDULABLE, message, self._nominator.node_of(uid)
            )
            if uid in gang_tree.early:
                failure = SchedulingFailure(early.reason, str(early))
            own = victims if self._nominator.victims_of(uid) else []
            planned += self._refuse(queued, failure, now, own, searched=searches and not planned)
        return planned

    def _find_victims(self, gang: GangId, min_members: SubGang) -> eviction.Eviction | None:
        search, reservation = self._preemption.search, self.waiting_room.reservation
        with contextlib.closing(Journal(self._cluster)) as journal:
            journal.lift_holds(list(reservation.holds) if reservation.gang == gang else ())
            placer = GangPlacer(self._filters, self._profiles, journal, self._queue.entries, search)
            found = eviction.cheapest(placer, search, min_members)
        return found if found and (found.victims or found.leaving) else None

    def _refuse(
        self,
        queued: QueuedPod,
        failure: SchedulingFailure,
        now: float,
        victims: Sequence[Pod] = (),
        *,
        searched: bool = False,
    ) -> list[actions.Action]:
        is_told = queued.sub_queue is SubQueue.UNSCHEDULABLE and queued.announced == failure
        if is_told and not victims and queued.attempted_at < now:
            return []
        queued.attempted_at = now
        self._queue.park(queued)
        is_news = queued.note_failure(failure, now)
        return [actions.MarkUnschedulable(queued.pod, failure, is_news, searched, tuple(victims))]
