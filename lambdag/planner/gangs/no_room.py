"""A gang that found no room: it preempts if that helps, and its members are told why they wait."""

import functools
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lambdag.claims.dra import resource_claims
from lambdag.filters.pod_filters import Filters
from lambdag.filters.static import StaticFilterResult
from lambdag.model.gangs.spec import MAX_SIZE, GangId, GangNotReady
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.gangs.capacity import CapacityBound, nodes_needed
from lambdag.planner.gangs.followers.room import FollowerRoom
from lambdag.planner.gangs.gang_tree import GangTree
from lambdag.planner.gangs.inferred import InferredGangs
from lambdag.planner.gangs.parking import park, still_waiting
from lambdag.planner.gangs.preempting import eviction, other_members
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.gangs.trials import GangTrials
from lambdag.planner.gangs.unschedulable import GangFailure, UnschedulableGangs
from lambdag.planner.placement.failures import AwaitsMoves, LiftsTaints, give_up_on_stuck_pods
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import Queue, QueuedPod
from lambdag.planner.repeats import Repeats
from lambdag.planner.steps import Steps

_RESTARTS = 3  # Of a search for victims, because fewer have come to be needed meanwhile.
_WORK_PER_MEMBER = 2
_WORK_PER_NOMINATION = 4


class NoRoom(NamedTuple):
    """A trial that has failed."""

    gang_tree: GangTree
    failure: GangFailure
    message: str


@dataclass
class NoRoomHandler:
    """Ends the attempt of a gang whose trial has failed."""

    filters: Filters
    queue: Queue
    nominator: Nominator
    binding: BindingCycle
    preemption: Preemption
    unschedulable: UnschedulableGangs
    inferred: InferredGangs
    followers: FollowerRoom
    trials: GangTrials
    repeats: Repeats
    lifts_taints: LiftsTaints
    awaits_moves: AwaitsMoves

    def handle(
        self,
        gang: GangId,
        attempt: Attempt,
        members: list[QueuedPod],
        no_room: NoRoom,
        now: float,
    ) -> Steps[list[actions.Action]]:
        """Preempt for the gang if that helps, and tell each member why it waits."""
        gang_tree, failure, message = no_room
        failure.min_members = needed = gang_tree.min_members
        failure.nodes_needed = yield from nodes_needed(self.filters, needed)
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
                    for queued in still_waiting(self.queue, gang, members):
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
        for queued in still_waiting(self.queue, gang, members):
            uid = queued.pod.uid
            status = SchedulingFailure(actions.UNSCHEDULABLE, message, self.nominator.node_of(uid))
            if uid in gang_tree.early:
                status = SchedulingFailure(early.reason, str(early))
            own = victims if self.nominator.victims_of(uid) else []
            planned += park(self.queue, queued, status, now, own, searched=searches and not planned)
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
            yield from self.trials.lift(transaction, gang)
            placer = self.trials.placer(transaction, needed)
            members = [pod for pod in needed.pods if not pod.is_follower]
            failed_nodes = {name for pod in members for name in entries[pod.uid].failed_nodes}
            found = yield from eviction.cheapest(placer, search, needed, failed_nodes)
        return found if found and (found.victims or found.leaving) else None

    def _find_victims_for_others(
        self, gang: GangId, attempt: Attempt, gang_tree: GangTree
    ) -> Steps[eviction.Eviction | None]:
        """Other members than the first may make up the minimum."""
        with attempt.trial() as transaction:
            yield from self.trials.lift(transaction, gang)
            placer = self.trials.placer(transaction, gang_tree.whole)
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
