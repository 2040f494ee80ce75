"""One gang's attempt: all of it is placed, or it preempts, or its members are told why not."""

import contextlib
import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import Change
from lambdag.cluster.nodes.table import widened
from lambdag.cluster.pods.reservations import Reservation
from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Mask
from lambdag.model.gangs.spec import GangId, GangNotReady, GangSpec
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.gangs import messages, restarts
from lambdag.planner.gangs.capacity import (
    CapacityBound,
    change_keys_of,
    signature_for_slots,
)
from lambdag.planner.gangs.followers import placeholders
from lambdag.planner.gangs.followers.lone_leaders import LoneLeaders
from lambdag.planner.gangs.followers.room import FollowerRoom
from lambdag.planner.gangs.gang_tree import GangTree, Ranked, rank
from lambdag.planner.gangs.incomplete import Incomplete
from lambdag.planner.gangs.inferred import InferredGangs
from lambdag.planner.gangs.no_room import NoRoom, NoRoomHandler
from lambdag.planner.gangs.parking import park, still_waiting
from lambdag.planner.gangs.placer import GangPlacer, may_strand
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.gangs.trials import GangTrials
from lambdag.planner.gangs.unschedulable import GangFailure, UnschedulableGangs
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue
from lambdag.planner.reserving.lone_pods import PodReserver
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles

_CATCH_UPS = 3
_FEW_MEMBERS = 64  # The trial of more is likely to be suspended.
_WORK_PER_GANG = 100
_WORK_PER_ARRIVAL = 8
_WORK_PER_MEMBER = 2


@dataclass
class GangScheduler:
    """Schedules a gang as one, whenever one of its members heads the queue."""

    filters: Filters
    profiles: Profiles
    queue: Queue
    nominator: Nominator
    placer: PodPlacer
    binding: BindingCycle
    unschedulable: UnschedulableGangs
    inferred: InferredGangs
    followers: FollowerRoom
    lone_leaders: LoneLeaders
    trials: GangTrials
    no_room: NoRoomHandler
    reserver: PodReserver

    def schedule(
        self, gang: GangId, attempt: Attempt, now: float, *, may_wait: bool
    ) -> Steps[list[actions.Action]]:
        """Attempt the gang. If it fails, none of the members that it began with stays active."""
        self._expect_members(gang, attempt.head, now)
        planned = yield from self._put_off_again(gang, attempt, now, may_wait=may_wait)
        if planned is not None:
            return planned
        members = self.queue.ungated_members(gang)
        if any(self.placer.leftovers.has_any(each.pod) for each in members):
            return self.placer.leftovers.put_off(members, now)
        if self.placer.awaits_kernels(members):
            return self.placer.put_off_for_kernels(members, now)
        attempt.uids.update(queued.pod.uid for queued in members)
        if (planned := (yield from self._take_held_room(gang, attempt, members, now))) is not None:
            return planned
        yield _WORK_PER_GANG + len(members) // 4 + len(self.filters.cluster.gangs[gang].placed_uids)
        try:
            if may_wait and any(self.placer.awaits_claims(each, now) for each in members):
                raise GangNotReady.waiting(gang, "the ResourceClaims of its members")
            gang_tree, alone = yield from self._gang_trees(gang, attempt, members)
        except GangNotReady as not_ready:
            attempt.is_decided = True
            return (yield from self._put_off(gang, members, not_ready, now, may_wait=may_wait))
        if not self.inferred.may_try(gang, members, now):
            return []
        for queued in members:
            yield 1
            attempt.planned += self.placer.begin(queued, now)
        found = yield from self._try(gang, attempt, gang_tree, now)
        failures = self.filters.cluster.binding_failures
        if isinstance(found, NoRoom) and failures.avoid_fewer(each.pod.uid for each in members):
            return []  # Its members are still active, so it starts again.
        if isinstance(found, NoRoom):
            found = yield from self._try_in_reserved_room(gang, attempt, found)
        if isinstance(found, NoRoom) and alone is not gang_tree:
            found = yield from self._try_alone(gang, attempt, members, alone, found)
        if not isinstance(found, NoRoom):
            return found
        found.failure.has_room_held = yield from self.followers.note_failure(gang, members)
        if found.failure.leaders is None:
            found.failure.advice = yield from restarts.advise(
                self.filters, self.profiles, gang, found.gang_tree.whole
            )
        return (yield from self.no_room.handle(gang, attempt, members, found, now))

    def _expect_members(self, gang: GangId, head: QueuedPod, now: float) -> None:
        """Spare the first pod of a stage, like the next ones, a look at all placed members."""
        if not self.unschedulable.has(gang) and (stage := self.followers.next_stage(gang)):
            incomplete = Incomplete(last_arrival=head.queued_at)
            for pod in stage.samples:
                incomplete.add_sample(pod)
            self.unschedulable.add(gang, GangFailure({Change.NODES}, incomplete=incomplete), now)

    def _take_held_room(
        self, gang: GangId, attempt: Attempt, members: list[QueuedPod], now: float
    ) -> Steps[list[actions.Action] | None]:
        """Bind whole stages where their room is held. None if it takes a search.

        A search places all remaining placeholders again, which is too much for each of many stages.
        """
        if (
            gang not in self.followers.held
            or len(members) > _FEW_MEMBERS
            or any(each.attempts for each in members)
        ):
            return None
        pods = (yield from rank([each.pod for each in members])).pods
        stage, cluster = self.followers.next_stage(gang), self.filters.cluster
        if stage is None or self._awaits_bindings(gang, pods):
            return None
        if (held := stage.held_for(cluster, self.profiles, pods)) is None:
            return None
        rows = {uid: cluster.reservations.by_uid[own].row for uid, own in held.items()}
        whole = SubGang(pods, len(pods), lambda _: True, [], keeps_close=False)
        with attempt.trial() as transaction:
            transaction.unreserve(held.values())
            placer = self.trials.placer(transaction, whole)
            fits = yield from DomainSearch(placer, len(pods)).place_as_nominated(whole, rows)
            if not (fits and placer.have_partners(pods)) or attempt.was_suspended:
                yield from transaction.rollback_in_steps(transaction.start)
                return None
            attempt.is_decided = True
            for queued in members:
                attempt.planned += self.placer.begin(queued, now)
            yield from self.followers.hand_over(gang, held.values(), now)
            return (yield from self._bind(gang, whole, transaction, now))

    def _try(
        self,
        gang: GangId,
        attempt: Attempt,
        gang_tree: GangTree,
        now: float,
        nodes: Mask | None = None,
        lent: Iterable[Reservation] = (),
    ) -> Steps[list[actions.Action] | NoRoom]:
        """Place the gang, on these nodes if any are given, and bind it. It may use `lent` room."""
        whole, count = gang_tree.whole, len(self.filters.cluster.table)
        failure = GangFailure(whole=whole)
        with attempt.trial() as transaction:
            transaction.unreserve(each.pod.uid for each in lent)
            placer = self.trials.placer(transaction, whole)
            if nodes is not None:  # Others may have come since.
                placer.allowed_nodes = widened(nodes, count)[:count]
            search = DomainSearch(placer, len(whole.pods))
            if (yield from self._place(gang, gang_tree, search, transaction, failure)):
                yield from self._catch_up(attempt, gang_tree, search, transaction)
                if placeholders.are_dispensable(self.filters, transaction):
                    attempt.is_decided = True
                    yield from self.followers.take_over(gang, transaction)
                    planned = yield from self._bind(gang, whole, transaction, now)
                    self.followers.expect(gang)
                    return planned
            why_not = yield from self._why_not(gang, whole, placer, search, failure)
            yield from transaction.rollback_in_steps(transaction.start)
        return NoRoom(gang_tree, failure, why_not)

    def _try_in_reserved_room(
        self, gang: GangId, attempt: Attempt, failed: NoRoom
    ) -> Steps[list[actions.Action] | NoRoom]:
        """Let a running gang that is below its minimum use the room of lone pods that wait."""
        needed = failed.gang_tree.min_members
        if not needed.bound_rows or needed.is_enough([]):
            return failed
        if not (lent := self.reserver.lendable_to(needed.pods[0].priority, set(needed.bound_rows))):
            return failed
        found = yield from self._try(gang, attempt, failed.gang_tree, attempt.now, lent=lent)
        self.reserver.take_back(lent)
        return failed if isinstance(found, NoRoom) else found

    def _try_alone(
        self,
        gang: GangId,
        attempt: Attempt,
        members: list[QueuedPod],
        alone: GangTree,
        failed: NoRoom,
    ) -> Steps[list[actions.Action] | NoRoom]:
        """Try the members without their followers, which do not fit, if they may go ahead."""
        if not self.lone_leaders.must_wait(gang, failed.gang_tree.whole):
            return (yield from self._try(gang, attempt, alone, attempt.now))
        verdict = yield from self.lone_leaders.judge(
            gang, members, alone.min_members, failed.failure, attempt
        )
        for nodes in verdict.choices:
            found = yield from self._try(gang, attempt, alone, attempt.now, nodes)
            if not isinstance(found, NoRoom):
                return [*found, *verdict.warnings]
        return failed._replace(message=failed.message + verdict.remark)

    def _gang_trees(
        self, gang_id: GangId, attempt: Attempt, members: list[QueuedPod]
    ) -> Steps[tuple[GangTree, GangTree]]:
        """The gang with placeholders for its followers, and without. With none, they are one."""
        waiting, cluster = [queued.pod for queued in members], self.filters.cluster
        spec, gang = self._require_enough(gang_id, waiting), cluster.gangs[gang_id]
        ranked = with_followers = yield from rank(waiting)
        known = gang.placed() + waiting if spec.followers else []
        if followers := (yield from self.followers.placeholders.make(gang_id, spec, known)):
            with_followers = yield from rank(waiting + followers)
        if attempt.was_suspended:
            before, spec = spec, self._require_enough(gang_id, waiting)
            if spec.followers != before.followers:
                attempt.cancel()
                yield 1
        default = self.profiles.pipeline(waiting[0]).topology
        # It is asked once, and perhaps after a suspension.
        bound = functools.cache(partial(CapacityBound, self.filters, evicts=True))

        def tree(spec: GangSpec, pods: Ranked) -> GangTree:
            return GangTree(
                cluster, gang, spec, pods, default, lambda p: not bound().slots([p]).any()
            )

        alone = tree(spec, ranked)
        if followers:
            # A limit that makes no sense is for the followers to be told of, once they exist.
            with contextlib.suppress(GangNotReady):
                return tree(placeholders.needing(spec, followers), with_followers), alone
        return alone, alone

    def _require_enough(self, gang_id: GangId, waiting: list[Pod]) -> GangSpec:
        if self._awaits_bindings(gang_id, waiting):
            raise GangNotReady.waiting(gang_id, "the Bindings of its other members")
        gang = self.filters.cluster.gangs[gang_id]
        spec = gang.spec(members := gang.placed() + waiting)
        if lack := spec.lack(members + gang.succeeded()):
            raise GangNotReady.waiting(gang_id, lack)
        return spec

    def _awaits_bindings(self, gang: GangId, waiting: list[Pod]) -> bool:
        cluster = self.filters.cluster
        return gang in self.binding.waiting_gangs or may_strand(cluster, gang, waiting)

    def _put_off(
        self,
        gang: GangId,
        members: list[QueuedPod],
        not_ready: GangNotReady,
        now: float,
        *,
        may_wait: bool,
    ) -> Steps[list[actions.Action]]:
        incomplete = Incomplete(last_arrival=max(each.queued_at for each in members))
        for pod in self.filters.cluster.gangs[gang].placed() + [each.pod for each in members]:
            incomplete.add_sample(pod)
        if (told := self.inferred.not_ready(gang, not_ready, incomplete, now)) is None:
            return []
        self.unschedulable.add(gang, GangFailure({Change.NODES}, incomplete=incomplete), now)
        if not (may_wait and incomplete.keeps_quiet(told, now)):
            incomplete.status = SchedulingFailure(told.reason, str(told))
        planned: list[actions.Action] = []
        for queued in still_waiting(self.queue, gang, members):
            self.nominator.end(queued.pod.uid)
            if incomplete.status is not None:
                planned += park(self.queue, queued, incomplete.status, now)
            elif queued.sub_queue is SubQueue.ACTIVE:
                incomplete.wait_untold(self.queue, queued, now)
            yield _WORK_PER_MEMBER
        return planned

    def _put_off_again(
        self, gang: GangId, attempt: Attempt, now: float, *, may_wait: bool
    ) -> Steps[list[actions.Action] | None]:
        """Like `_put_off`, at no cost for the members that were put off. None if it cannot be."""
        cluster, head = self.filters.cluster, attempt.head
        incomplete = self.unschedulable.incomplete(gang)
        if incomplete is None or gang in self.binding.waiting_gangs:
            return None
        yield _WORK_PER_ARRIVAL
        if (not_ready := incomplete.why_still(cluster, self.queue, gang, head)) is None:
            return None
        if (not_ready := self.inferred.not_ready(gang, not_ready, incomplete, now)) is None:
            return []
        if may_wait and incomplete.keeps_quiet(not_ready, now):
            self.nominator.end(head.pod.uid)
            incomplete.wait_untold(self.queue, head, now)
            return []
        if (status := SchedulingFailure(not_ready.reason, str(not_ready))) != incomplete.status:
            return None
        attempt.is_decided, planned = True, list[actions.Action]()
        untold, incomplete.untold = incomplete.untold | {head.pod.uid: head}, {}
        for queued in still_waiting(self.queue, gang, untold.values()):
            self.nominator.end(queued.pod.uid)
            planned += park(self.queue, queued, status, now)
            yield _WORK_PER_MEMBER
        return planned

    def _place(
        self,
        gang: GangId,
        gang_tree: GangTree,
        search: DomainSearch,
        transaction: Transaction,
        failure: GangFailure,
    ) -> Steps[bool]:
        whole, needed = gang_tree.whole, gang_tree.min_members
        reserved = self.filters.cluster.reservations.by_uid
        nominated = {pod.uid: reserved[pod.uid].row for pod in whole.pods if pod.uid in reserved}
        held = self.followers.rows_for(gang, whole.pods)
        own = [queued for uid in nominated if (queued := self.queue.entries.get(uid))]
        if own and all(queued.attempts == 1 for queued in own):
            held = held | nominated  # A predecessor's plan, whose claims may be under way.
        yield from self.trials.lift(transaction, gang, nominated)
        failure.passed_bound = CapacityBound(self.filters).may_fit(whole)
        return failure.passed_bound and (
            (len(held) == len(whole.pods) and (yield from search.place_as_nominated(whole, held)))
            or (yield from search.place(whole))
            or (needed is not whole and (yield from search.place(needed)))
            or (yield from search.place_as_nominated(whole, held | nominated))
        )

    def _catch_up(
        self, attempt: Attempt, gang_tree: GangTree, search: DomainSearch, transaction: Transaction
    ) -> Steps[None]:
        """Adapt a trial to the events that came while it was suspended, or else cancel it."""
        if not attempt.was_suspended:
            return
        for _ in range(_CATCH_UPS):  # Each is shorter. The check before each write has the rest.
            yield from search.replace_displaced(gang_tree.whole, attempt.take_changed_rows())
        attempt.see_current_tree()
        rows = {uid: each.row for uid, each in transaction.assignments.items()}
        if not gang_tree.is_still_met_by(rows):
            attempt.cancel()
        yield len(rows) // 4

    def _why_not(
        self,
        gang: GangId,
        whole: SubGang,
        placer: GangPlacer,
        search: DomainSearch,
        failure: GangFailure,
    ) -> Steps[str]:
        """The members' message. The failure gets the changes that could let the gang in."""
        cluster, seen = self.filters.cluster, set[Hashable]()
        signature, failure.change_keys = signature_for_slots(cluster), placer.change_keys
        for pod in reversed(whole.pods):
            if (key := signature(pod)) not in seen:
                seen.add(key)
                failure.change_keys |= change_keys_of(self.filters.for_pod(pod))
            if not failure.passed_bound:  # Any claim can lift the bound.
                failure.change_keys.update(volume_claims.change_keys(cluster.storage, pod))
            yield _WORK_PER_MEMBER
        gave_up = search.is_exhausted
        return messages.no_room(self.filters, gang, whole, placer.failure, gave_up=gave_up)

    def _bind(
        self, gang: GangId, whole: SubGang, transaction: Transaction, now: float
    ) -> Steps[list[actions.Action]]:
        self.unschedulable.discard(gang)
        rows = [each.row for each in transaction.assignments.values()]
        reason = messages.placed(self.filters.cluster, gang, whole, rows)
        others = [q for q in self.queue.members(gang) if q.pod.uid not in transaction.assignments]
        uids = list(transaction.assignments)
        yield len(rows) // 4
        for queued in others:  # Beyond the minimum, each takes what it can.
            if queued.sub_queue is not None:
                self.nominator.end(queued.pod.uid)
                self.queue.activate(queued)
            yield 1
        planned = yield from self.binding.start_gang(gang, uids, transaction, reason, now)
        transaction.commit()
        return planned
