"""One gang's attempt: all of it is placed, or it preempts, or its members are told why not."""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lambdag.claims.dra import resource_claims
from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import Change
from lambdag.cluster.nodes.table import widened
from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.filters.static import StaticFilterResult
from lambdag.kernels.jit import Mask
from lambdag.model.gangs.spec import MAX_SIZE, GangId, GangNotReady, GangSpec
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
from lambdag.planner.gangs.placer import GangPlacer, lift
from lambdag.planner.gangs.preempting import eviction, other_members
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.gangs.unschedulable import GangFailure, UnschedulableGangs
from lambdag.planner.placement.failures import AwaitsMoves, LiftsTaints, give_up_on_stuck_pods
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue
from lambdag.planner.repeats import Repeats
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles

_CATCH_UPS = 3
_RESTARTS = 3  # Of a search for victims, because fewer have come to be needed meanwhile.
_WORK_PER_GANG = 100
_WORK_PER_ARRIVAL = 8
_WORK_PER_MEMBER = 2
_WORK_PER_NOMINATION = 4


class _NoRoom(NamedTuple):
    """A trial that has failed."""

    gang_tree: GangTree
    failure: GangFailure
    message: str


@dataclass
class GangScheduler:
    """Schedules a gang as one, whenever one of its members heads the queue."""

    filters: Filters
    profiles: Profiles
    queue: Queue
    nominator: Nominator
    placer: PodPlacer
    binding: BindingCycle
    preemption: Preemption
    unschedulable: UnschedulableGangs
    inferred: InferredGangs
    followers: FollowerRoom
    lone_leaders: LoneLeaders
    repeats: Repeats
    lifts_taints: LiftsTaints
    awaits_moves: AwaitsMoves

    def schedule(
        self, gang: GangId, attempt: Attempt, now: float, *, may_wait: bool
    ) -> Steps[list[actions.Action]]:
        """Attempt the gang. If it fails, none of the members that it began with stays active."""
        planned = yield from self._put_off_again(gang, attempt, now, may_wait=may_wait)
        if planned is not None:
            return planned
        members = self.queue.ungated_members(gang)
        if self.placer.awaits_kernels(members):
            return self.placer.put_off_for_kernels(members, now)
        attempt.uids.update(queued.pod.uid for queued in members)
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
        if isinstance(found, _NoRoom) and alone is not gang_tree:
            found = yield from self._try_alone(gang, attempt, members, alone, found)
        if not isinstance(found, _NoRoom):
            return found
        found.failure.has_room_held = yield from self.followers.note_failure(gang, members)
        if found.failure.leaders is None:
            found.failure.advice = yield from restarts.advise(
                self.filters, self.profiles, gang, found.gang_tree.whole
            )
        return (yield from self._handle_failure(gang, attempt, members, *found, now))

    def _try(
        self,
        gang: GangId,
        attempt: Attempt,
        gang_tree: GangTree,
        now: float,
        nodes: Mask | None = None,
    ) -> Steps[list[actions.Action] | _NoRoom]:
        """Place the gang, on these nodes if any are given, and bind it."""
        whole, count = gang_tree.whole, len(self.filters.cluster.table)
        failure = GangFailure(whole=whole)
        with attempt.trial() as transaction:
            placer = self._placer(transaction, whole)
            if nodes is not None:  # Others may have come since.
                placer.allowed_nodes = widened(nodes, count)[:count]
            search = DomainSearch(placer, len(whole.pods))
            if (yield from self._place(gang, gang_tree, search, transaction, failure)):
                yield from self._catch_up(attempt, gang_tree, search, transaction)
                if placeholders.are_dispensable(self.filters, transaction):
                    return (yield from self._bind(gang, whole, attempt, transaction, now))
            why_not = yield from self._why_not(gang, whole, placer, search, failure)
            yield from transaction.rollback_in_steps(transaction.start)
        return _NoRoom(gang_tree, failure, why_not)

    def _try_alone(
        self,
        gang: GangId,
        attempt: Attempt,
        members: list[QueuedPod],
        alone: GangTree,
        failed: _NoRoom,
    ) -> Steps[list[actions.Action] | _NoRoom]:
        """Try the members without their followers, which do not fit, if they may go ahead."""
        if not self.lone_leaders.must_wait(gang, failed.gang_tree.whole):
            return (yield from self._try(gang, attempt, alone, attempt.now))
        verdict = yield from self.lone_leaders.judge(
            gang, members, alone.min_members, failed.failure, attempt
        )
        for nodes in verdict.choices:
            found = yield from self._try(gang, attempt, alone, attempt.now, nodes)
            if not isinstance(found, _NoRoom):
                return [*found, *verdict.warnings]
        return failed._replace(message=failed.message + verdict.remark)

    def _placer(self, transaction: Transaction, sub_gang: SubGang) -> GangPlacer:
        entries = ChainMap(self.queue.entries, placeholders.entries_for(sub_gang.pods))
        return GangPlacer(self.filters, self.profiles, transaction, entries)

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
        if gang_id in self.binding.waiting_gangs:
            raise GangNotReady.waiting(gang_id, "the Bindings of its other members")
        gang = self.filters.cluster.gangs[gang_id]
        spec = gang.spec(members := gang.placed() + waiting)
        if lack := spec.lack(members + gang.succeeded()):
            raise GangNotReady.waiting(gang_id, lack)
        return spec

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
        for queued in self._still_waiting(gang, members):
            self.nominator.end(queued.pod.uid)
            if incomplete.status is not None:
                planned += self._park(queued, incomplete.status, now)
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
        for queued in self._still_waiting(gang, untold.values()):
            self.nominator.end(queued.pod.uid)
            planned += self._park(queued, status, now)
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
        yield from lift(transaction, [*nominated, *self._reserved_for(gang)])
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
        self, gang: GangId, whole: SubGang, attempt: Attempt, transaction: Transaction, now: float
    ) -> Steps[list[actions.Action]]:
        attempt.is_decided = True
        self.unschedulable.discard(gang)
        yield from self.followers.take_over(gang, transaction)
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
        self.followers.expect(gang)
        return planned

    def _handle_failure(
        self,
        gang: GangId,
        attempt: Attempt,
        members: list[QueuedPod],
        gang_tree: GangTree,
        failure: GangFailure,
        message: str,
        now: float,
    ) -> Steps[list[actions.Action]]:
        """Preempt for the gang if that helps, and tell each member why it waits."""
        failure.min_members = needed = gang_tree.min_members
        failure.may_evict = any(pod.may_preempt for pod in needed.pods)
        victims, searches = list[Pod](), False
        for queued in members:
            give_up_on_stuck_pods(self.preemption, queued, now)
        if not self.preemption.gang_is_waiting([queued.pod for queued in members]) or (
            failure.leaders and not self.followers.is_nominated(gang)
        ):
            yield from self.followers.end_nomination(gang)
            for queued in members:
                self.nominator.end(queued.pod.uid)
                yield 1
            followers = [pod for pod in needed.pods if pod.is_follower]
            has_nodes = self.lifts_taints([queued.pod for queued in members] + followers, False)
            if not (has_nodes or failure.waits_for_followers) and self.awaits_moves(
                members, attempt.now
            ):
                attempt.is_decided = True
                self.unschedulable.add(gang, failure, now)
                for queued in members:  # With no status yet, or an autoscaler would buy nodes.
                    self.queue.park(queued)
                return []
            searches = not has_nodes and self._may_search(needed)
            lacked = self._lacks(gang, needed) if searches else 0
            found = (yield from self._find_victims(gang, attempt, needed)) if searches else None
            if searches and not found and needed is not gang_tree.whole:
                found = yield from self._find_victims_for_others(gang, attempt, gang_tree)
            if found and attempt.was_suspended:
                head, needs_less = attempt.head, self._lacks(gang, needed) < lacked
                head.restarts = (head.restarts + 1) % (_RESTARTS + 1) if needs_less else 0
                if head.restarts or not self._still_helps(found, gang_tree, failure):
                    return []  # Its members are still active, so it starts again.
            if found and found.victims and self.lifts_taints(needed.pods, True):
                found = None
            if found and self.repeats.allow(members[0].pod, found.victims, attempt.now):
                withdrawals = self.binding.withdraw(found.victims, attempt.now)
                victims = [] if withdrawals else found.victims
                attempt.is_decided = True
                attempt.planned += withdrawals
                found.assignments.sort(key=lambda each: each.pod.is_follower)  # The first evicts.
                self.queue.entries[found.assignments[0].pod.uid].nominated_at = attempt.now
                yield from self._nominate(gang, found, victims)
                if withdrawals:
                    for queued in self._still_waiting(gang, members):
                        self.queue.back_off(queued, goes_last=True)
                        yield 1
                    return []
        nominees = [queued for queued in members if self.nominator.is_ours(queued.pod.uid)]
        awaits_followers = failure.lacks_only_followers and not failure.may_go_alone
        if not (nominees or attempt.is_decided or awaits_followers or failure.fits_later):
            own_pods = failure.leaders or needed
            remark = yield from self.inferred.lacks_room(gang, attempt, members, own_pods)
            if remark is None:
                return []
            message += remark
        attempt.is_decided = True
        uids = [queued.pod.uid for queued in nominees]
        failure.nominee = max(uids, key=self.preemption.awaits_room, default="")
        self.unschedulable.add(gang, failure, now)
        if nominees:
            message += " Preemption is making room."
        elif (reservation := self.unschedulable.reservation).gang == gang:
            message += f" Room that opens in {reservation.domain_name} is reserved for it."
        if failure.advice and not nominees:
            message += f" {failure.advice.text}"
        if error := next(filter(None, (queued.eviction_error for queued in nominees)), None):
            message += f" An earlier try failed: {error[1]}"
        message += self.repeats.remark(members[0].pod, attempt.now)
        early = GangNotReady.waiting(gang, "the other members of this pod's subgroup")
        planned: list[actions.Action] = []
        for queued in self._still_waiting(gang, members):
            uid = queued.pod.uid
            status = SchedulingFailure(actions.UNSCHEDULABLE, message, self.nominator.node_of(uid))
            if uid in gang_tree.early:
                status = SchedulingFailure(early.reason, str(early))
            own = victims if self.nominator.victims_of(uid) else []
            planned += self._park(queued, status, now, own, searched=searches and not planned)
            yield _WORK_PER_MEMBER
        return planned

    def _nominate(self, gang: GangId, found: eviction.Eviction, victims: list[Pod]) -> Steps[None]:
        """If a member or its node goes meanwhile, the check before the first eviction fails."""
        table, others = self.filters.cluster.table, found.assignments[1:]
        self.preemption.nominate(found.assignments, victims, found.leaving)
        for each, node_name in zip(others, [table.names[each.row] for each in others], strict=True):
            yield _WORK_PER_NOMINATION
            queued = self.queue.entries.get(each.pod.uid)
            if table.rows.get(node_name) != each.row:
                continue
            if each.pod.is_follower:
                self.followers.nominate(gang, each)
            elif queued and queued.pod.gang == gang:
                self.nominator.nominate(each._replace(pod=queued.pod))

    def _may_search(self, needed: SubGang) -> bool:
        """Devices from an earlier attempt pin a member. Without them it may need no victim."""
        may_evict = any(self.preemption.search.may_search(pods[0]) for pods in needed.pod_sets)
        releasable = partial(resource_claims.releasable, self.filters.cluster)
        return may_evict and not any(map(releasable, needed.pods))

    def _find_victims(
        self, gang: GangId, attempt: Attempt, needed: SubGang
    ) -> Steps[eviction.Eviction | None]:
        search, entries = self.preemption.search, self.queue.entries
        with attempt.trial() as transaction:
            yield from lift(transaction, list(self._reserved_for(gang)))
            placer, members = (
                self._placer(transaction, needed),
                [p for p in needed.pods if not p.is_follower],
            )
            failed_nodes = {name for pod in members for name in entries[pod.uid].failed_nodes}
            found = yield from eviction.cheapest(placer, search, needed, failed_nodes)
        return found if found and (found.victims or found.leaving) else None

    def _find_victims_for_others(
        self, gang: GangId, attempt: Attempt, gang_tree: GangTree
    ) -> Steps[eviction.Eviction | None]:
        """Other members than the first may make up the minimum."""
        with attempt.trial() as transaction:
            yield from lift(transaction, list(self._reserved_for(gang)))
            placer = GangPlacer(self.filters, self.profiles, transaction, self.queue.entries)
            pods = yield from other_members.that_fit(placer, gang_tree.whole)
        if not pods or pods == gang_tree.min_members.pods:
            return None
        gang_tree.take_as_minimum(pods)
        may_search = self._may_search(needed := gang_tree.min_members)
        return (yield from self._find_victims(gang, attempt, needed)) if may_search else None

    def _lacks(self, gang_id: GangId, needed: SubGang) -> int:
        """A number that falls when room opens for the gang, or when it needs fewer members."""
        gang, bound = self.filters.cluster.gangs[gang_id], CapacityBound(self.filters)
        slots = int(bound.slots(max(needed.pod_sets, key=len)[:1]).sum())
        try:
            return gang.spec(needed.pods[:1]).minimum - gang.succeeded_count - slots
        except GangNotReady:
            return -MAX_SIZE

    def _still_helps(
        self, found: eviction.Eviction, gang_tree: GangTree, failure: GangFailure
    ) -> bool:
        """Whether the gang still needs victims, and can still use their nodes."""
        if not failure.passed_bound and CapacityBound(self.filters).may_fit(gang_tree.whole):
            return False
        results = functools.cache(self.filters.static.results)
        rows = {pod.uid: row for pod, row, _ in found.assignments}
        return gang_tree.min_members.allows(self.filters.cluster, rows) and all(
            results(pod.constraints).item(row) == StaticFilterResult.ELIGIBLE
            for pod, row, _ in found.assignments
        )

    def _still_waiting(self, gang: GangId, members: Iterable[QueuedPod]) -> Iterator[QueuedPod]:
        """Each member that, when its turn comes, has not left during a suspension."""
        return (queued for queued in members if self.queue.is_ungated_member(queued, gang))

    def _reserved_for(self, gang: GangId) -> Iterable[str]:
        """The uids of the placeholders whose room the gang may use."""
        return [*self.unschedulable.reserved_for(gang), *self.followers.held.get(gang, ())]

    def _park(
        self,
        queued: QueuedPod,
        status: SchedulingFailure,
        now: float,
        victims: Sequence[Pod] = (),
        *,
        searched: bool = False,
    ) -> list[actions.Action]:
        is_told = queued.sub_queue is SubQueue.UNSCHEDULABLE and queued.announced == status
        if is_told and not victims and queued.attempted_at < now:
            return []
        queued.attempted_at = now
        self.queue.park(queued)
        is_news = queued.note_failure(status, now)
        return [actions.MarkUnschedulable(queued.pod, status, is_news, searched, tuple(victims))]
