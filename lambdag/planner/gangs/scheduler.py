"""One gang's attempt: all of it is placed, or it preempts, or its members are told why not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from lambdag.claims.dra import resource_claims
from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import Change
from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.model.gangs.spec import WAITING_FOR_GANG, GangId, GangNotReady
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.gangs import messages
from lambdag.planner.gangs.capacity import (
    CapacityBound,
    change_keys_of,
    distinct,
    signature_for_slots,
)
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.preempting import eviction
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import GangTree, SubGang
from lambdag.planner.gangs.unschedulable import GangFailure, UnschedulableGangs
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import FIRST_BACKOFF, Queue, QueuedPod, SubQueue
from lambdag.planner.repeats import Repeats
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles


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
    repeats: Repeats

    def schedule(self, gang: GangId, now: float, *, may_wait: bool) -> Steps[list[actions.Action]]:
        """Attempt the gang. Afterwards no member is active, unless some were placed."""
        members = self.queue.ungated_members(gang)
        if self.placer.awaits_kernels(members):
            return self.placer.put_off_for_kernels(members, now)
        try:
            if may_wait and any(self.placer.awaits_claims(each, now) for each in members):
                raise GangNotReady.waiting(gang, "the ResourceClaims of its members")
            gang_tree = self._gang_tree(gang, [queued.pod for queued in members])
        except GangNotReady as not_ready:
            return self._put_off(gang, members, not_ready, now, may_wait=may_wait)
        warnings = [warning for queued in members for warning in self.placer.begin(queued, now)]
        failure = GangFailure(whole=gang_tree.whole)
        assignments, why_not = yield from self._place(gang, gang_tree, failure)
        if assignments:
            return warnings + self._bind(gang, assignments, now)
        marks = yield from self._handle_failure(gang, members, gang_tree, failure, why_not, now)
        return warnings + marks

    def _gang_tree(self, gang_id: GangId, waiting: list[Pod]) -> GangTree:
        if gang_id in self.binding.waiting_gangs:
            raise GangNotReady.waiting(gang_id, "the Bindings of its other members")
        cluster = self.filters.cluster
        gang = cluster.gangs[gang_id]
        spec = gang.spec(members := gang.placed() + waiting)
        # This much is cheap, and is all that most members' arrivals need.
        if lack := spec.lack(members + gang.succeeded()):
            raise GangNotReady.waiting(gang_id, lack)
        default = self.profiles.pipeline(waiting[0]).topology
        bound = CapacityBound(self.filters, evicts=True)
        return GangTree(cluster, gang, spec, waiting, default, lambda p: not bound.slots([p]).any())

    def _put_off(
        self,
        gang: GangId,
        members: list[QueuedPod],
        not_ready: GangNotReady,
        now: float,
        *,
        may_wait: bool,
    ) -> list[actions.Action]:
        self.unschedulable.add(gang, GangFailure({Change.NODES}), now)
        # While members are arriving, a write to each would only slow their Bindings.
        is_growing = may_wait and now < max(each.queued_at for each in members) + FIRST_BACKOFF
        status = SchedulingFailure(not_ready.reason, str(not_ready))
        planned: list[actions.Action] = []
        for queued in members:
            self.nominator.end(queued.pod.uid)
            if not (is_growing and not_ready.reason == WAITING_FOR_GANG):
                planned += self._park(queued, status, now)
            elif queued.sub_queue is SubQueue.ACTIVE:
                self.queue.retry_later(queued, now)
        return planned

    def _place(
        self, gang: GangId, gang_tree: GangTree, failure: GangFailure
    ) -> Steps[tuple[list[Assignment], str]]:
        """The committed assignments, or else none and the reason."""
        whole, needed, cluster = gang_tree.whole, gang_tree.min_members, self.filters.cluster
        reserved = cluster.reservations.by_uid
        nominated = {pod.uid: reserved[pod.uid].row for pod in whole.pods if pod.uid in reserved}
        with Transaction(cluster) as transaction:
            transaction.unreserve([*nominated, *self._reserved_for(gang)])
            placer = GangPlacer(self.filters, self.profiles, transaction, self.queue.entries)
            search = DomainSearch(placer, len(whole.pods))
            failure.passed_bound = CapacityBound(self.filters).may_fit(whole)
            if failure.passed_bound and (
                (yield from search.place(whole))
                or (needed is not whole and (yield from search.place(needed)))
                or (yield from search.place_as_nominated(whole, nominated))
            ):
                return transaction.commit(), ""
            for pod in distinct(signature_for_slots(cluster), whole.pods):
                placer.change_keys |= change_keys_of(self.filters.for_pod(pod))
            for pod in () if failure.passed_bound else whole.pods:  # Any claim can lift the bound.
                placer.change_keys.update(volume_claims.change_keys(cluster.storage, pod))
            failure.change_keys = placer.change_keys
            return [], messages.no_room(
                self.filters, gang, whole, placer.failure, gave_up=search.is_exhausted
            )

    def _bind(
        self, gang: GangId, assignments: list[Assignment], now: float
    ) -> list[actions.Action]:
        self.unschedulable.discard(gang)
        tree = self.filters.cluster.topology.tree
        reason = messages.placed(tree, gang, [each.row for each in assignments])
        group = [(self.queue.entries[each.pod.uid], each) for each in assignments]
        for queued, _ in group:
            queued.reason = reason
        planned = self.binding.start(group, now)
        for queued in self.queue.members(gang):  # Beyond the minimum, each takes what it can.
            self.nominator.end(queued.pod.uid)
            self.queue.activate(queued)
        return planned

    def _handle_failure(
        self,
        gang: GangId,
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
        if not self.preemption.gang_is_waiting([queued.pod for queued in members]):
            for queued in members:
                self.nominator.end(queued.pod.uid)
            searches = self._may_search(needed)
            found = (yield from self._find_victims(gang, needed)) if searches else None
            if found and self.repeats.allow(members[0].pod, found.victims, now):
                withdrawals = self.binding.withdraw(found.victims, now)
                victims = [] if withdrawals else found.victims
                self.preemption.nominate(found.assignments, victims, found.leaving)
                if withdrawals:
                    for queued in members:
                        self.queue.back_off(queued, goes_last=True)
                    return withdrawals
        nominees = [queued for queued in members if self.nominator.is_ours(queued.pod.uid)]
        uids = [queued.pod.uid for queued in nominees]
        failure.nominee = max(uids, key=self.preemption.awaits_room, default="")
        self.unschedulable.add(gang, failure, now)
        if nominees:
            message += " Preemption is making room."
        elif (reservation := self.unschedulable.reservation).gang == gang:
            message += f" Room that opens in {reservation.domain_name} is reserved for it."
        if error := next(filter(None, (queued.eviction_error for queued in nominees)), None):
            message += f" An earlier try failed: {error[1]}"
        message += self.repeats.remark(members[0].pod, now)
        early = GangNotReady.waiting(gang, "the other members of this pod's subgroup")
        planned: list[actions.Action] = []
        for queued in members:
            uid = queued.pod.uid
            status = SchedulingFailure(actions.UNSCHEDULABLE, message, self.nominator.node_of(uid))
            if uid in gang_tree.early:
                status = SchedulingFailure(early.reason, str(early))
            own = victims if self.nominator.victims_of(uid) else []
            planned += self._park(queued, status, now, own, searched=searches and not planned)
        return planned

    def _may_search(self, needed: SubGang) -> bool:
        """Devices from an earlier attempt pin a member. Without them it may need no victim."""
        may_evict = any(self.preemption.search.may_search(pods[0]) for pods in needed.pod_sets)
        releasable = partial(resource_claims.releasable, self.filters.cluster)
        return may_evict and not any(map(releasable, needed.pods))

    def _find_victims(self, gang: GangId, needed: SubGang) -> Steps[eviction.Eviction | None]:
        search, entries = self.preemption.search, self.queue.entries
        with Transaction(self.filters.cluster) as transaction:
            transaction.unreserve(self._reserved_for(gang))
            placer = GangPlacer(self.filters, self.profiles, transaction, entries)
            failed_nodes = {name for pod in needed.pods for name in entries[pod.uid].failed_nodes}
            found = yield from eviction.cheapest(placer, search, needed, failed_nodes)
        return found if found and (found.victims or found.leaving) else None

    def _reserved_for(self, gang: GangId) -> Iterable[str]:
        """The uids of the placeholders whose room the gang may use."""
        reservation = self.unschedulable.reservation
        return reservation.reserved if reservation.gang == gang else ()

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
