"""The one path from a chosen node to a Binding: assume, pre-bind, permit, bind.

Pods take it in groups. A gang is one group, and a lone pod is a group of one.
"""

from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.model.choices import NO_CHOICES
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.binding import condition_waits
from lambdag.planner.binding.assume import AssumeCache, AssumedPod
from lambdag.planner.binding.recheck import Recheck
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import Budget, Steps, finish

_WORK_PER_MEMBER = 3
_WORK_PER_CHECK = 10
_GAVE_WAY = "Preparing devices: a more important pod needs its room"


class BindingCycle:
    """Holds each group back until all its members have their claims, and none could collide."""

    def __init__(
        self, cluster: Cluster, cache: AssumeCache, recheck: Recheck, *, nominates: bool
    ) -> None:
        self._nominates = nominates
        self._cluster = cluster
        self._cache = cache
        self._recheck = recheck
        self._collisions = cache.prebind.collisions
        self.waiting_gangs: dict[GangId, list[AssumedPod]] = {}
        # For those of them whose wait is over: the last check of their members, and its outcome.
        self.permits: dict[GangId, Steps[None]] = {}
        self._permitted: list[actions.Bind] = []
        self._given_up: list[actions.Action] = []

    def start(self, queued: QueuedPod, assignment: Assignment, now: float) -> list[actions.Action]:
        """Assume a lone pod that a transaction has committed. Returns its first writes."""
        member = self._cache.assume(queued)
        if writes := self._start_prebind(assignment, now):
            return finish(self._nominations([member], writes, now)) + writes
        return self._bind(member, now)

    def start_gang(
        self, gang: GangId, uids: list[str], transaction: Transaction, reason: str, now: float
    ) -> Steps[list[actions.Action]]:
        """Commit and assume the members one by one. Returns their first writes, all together."""
        members, writes = list[AssumedPod](), list[actions.Action]()
        for uid in filter(transaction.assignments.__contains__, uids):
            assignment, queued = transaction.assignments[uid], self._cache.queue.entries[uid]
            transaction.commit_for(uid)
            queued.reason = reason
            members.append(self._cache.assume(queued))
            writes += self._start_prebind(assignment, now)
            yield _WORK_PER_MEMBER
        writes[:0] = yield from self._nominations(members, writes, now)
        may_write = not writes and (yield from self._may_write(members))
        binds = (yield from self._bindings(members, now)) if may_write else []
        if members and len(members) < len(uids):  # One has left meanwhile, so none is bound.
            self._cache.withdraw(members[0].queued.pod.uid, now)
        if may_write and all(map(self._is_intact, members)):
            return self._send(binds)
        self.waiting_gangs.setdefault(gang, []).extend(members)
        self._cluster.changes.keys.append(gang)
        return writes

    def review(
        self, change_keys: set[ChangeKey], budget: Budget, now: float
    ) -> list[actions.Action]:
        """Bind the groups whose wait is over, and give up those that have failed."""
        planned: list[actions.Action] = []
        for uid, error, blames_node in self._cache.prebind.review(change_keys, now):
            assumed = self._cache.assumed[uid]
            if error is not None:
                if blames_node:
                    assumed.queued.failed_nodes |= {self._node_of(assumed)}
                assumed.error = error
                planned += self.retry(assumed.queued.pod, error, now)
            elif assumed.gang is None:
                planned += self._permit(assumed, now)
        for gang, members in list(self.waiting_gangs.items()):
            if gang not in self.permits:
                if self._is_pending(members) and all(map(self._is_intact, members)):
                    continue
                self.permits[gang] = self._permit_gang(gang, members, now)
            if not budget.is_spent and budget.spend_on(self.permits[gang]):
                del self.permits[gang]
                planned += self._send(self._permitted)
                self._permitted = []
            planned += self._given_up
            self._given_up = []
        return planned

    def note_unwritten(self, pod: Pod, error: str | None, now: float) -> list[actions.Action]:
        """A Binding was not written. If only a foreign pod stopped it, the pod keeps its node."""
        member = self._cache.assumed.get(pod.uid)
        if (
            error is not None
            or member is None
            or not self._is_intact(member)
            or pod.is_newer_than(member.queued.pod)
            or not self._collisions.is_contested(pod.uid)
        ):
            return self.retry(pod, error, now)
        return self._bind(member, now)

    def retry(self, pod: Pod, error: str | None, now: float) -> list[actions.Action]:
        """Forget an assumed pod and queue it again: at once, or after a backoff for an error."""
        if (queued := self._cache.forget(pod, now)) is None:
            return []
        if error is None:
            self._cache.queue.activate(queued)
            return []
        self._cache.queue.retry_later(queued, now)
        if pod.resource_claims or pod.extended_requests:  # A plan's pod has no attempt to do this.
            self._cluster.binding_failures.avoid(pod.uid, now)
        nominated_node = self._cache.nominator.node_of(pod.uid)
        failure = SchedulingFailure(actions.SCHEDULER_ERROR, error, nominated_node)
        return [actions.MarkUnschedulable(queued.pod, failure, queued.note_failure(failure, now))]

    def withdraw(self, victims: list[Pod], now: float) -> list[actions.Action]:
        """Stop the victims that are not bound yet, which then need not be deleted."""
        planned: list[actions.Action] = []
        for victim in victims:
            if self._cache.withdraw(victim.uid, now):
                planned.append(actions.Withdraw(victim))
                if self._is_waiting(member := self._cache.assumed[victim.uid]):
                    planned += self._give_way(member, now)
        return planned

    def _is_waiting(self, member: AssumedPod) -> bool:
        """Whether its Binding has yet to go out."""
        waiting = self.waiting_gangs.get(member.gang, ()) if member.gang else ()
        return member.queued.pod.uid in self._cache.prebind or any(m is member for m in waiting)

    def _give_way(self, member: AssumedPod, now: float) -> list[actions.Action]:
        """Forget a victim that waits. It must lose its devices, or it would be back at once."""
        pod, allocations = member.queued.pod, self._cluster.allocations
        allocations.note_departure(*self._cluster.placements[pod.uid])
        if allocations.has_departed(pod.uid):
            member.error = _GAVE_WAY
        return self.retry(pod, member.error, now)

    def _permit(self, lone: AssumedPod, now: float) -> list[actions.Action]:
        """End a lone pod's wait."""
        if self._is_intact(lone) and self._still_fits(lone):
            return self._bind(lone, now)
        self._give_up(lone, now)
        return []

    def _permit_gang(self, gang: GangId, members: list[AssumedPod], now: float) -> Steps[None]:
        """End a gang's wait: all of it is to be bound, or none. It may also wait again."""
        fits = all(map(self._is_intact, members))
        for each in members if fits else ():
            if not (fits := self._is_intact(each) and self._still_fits(each)):
                break
            yield _WORK_PER_CHECK
        if fits and not (yield from self._may_write(members)):
            return
        binds = (yield from self._bindings(members, now)) if fits else []
        if fits and all(map(self._is_intact, members)):
            self._permitted = binds
        else:
            error = next((f"For {m.queued.pod.name}, {m.error}" for m in members if m.error), None)
            for each in members:
                if error is not None and self._is_assumed(each):
                    # That also clears its nomination, and releases its devices.
                    self._given_up += self.retry(each.queued.pod, error, now)
                self._give_up(each, now)
                yield _WORK_PER_MEMBER
        del self.waiting_gangs[gang]
        self._cluster.changes.keys.append(gang)

    def _may_write(self, members: list[AssumedPod]) -> Steps[bool]:
        """Whether no member waits for its claims, or must now wait for a foreign pod."""
        for each in filter(self._is_assumed, members):
            self._collisions.permit(each.queued.pod.uid)
            yield _WORK_PER_MEMBER
        return not self._is_pending(members)

    def _is_pending(self, members: list[AssumedPod]) -> bool:
        return any(each.queued.pod.uid in self._cache.prebind for each in members)

    def _give_up(self, member: AssumedPod, now: float) -> None:
        if self._is_assumed(member) and (queued := self._cache.forget(member.queued.pod, now)):
            self._cache.queue.retry_later(queued, now)

    def _start_prebind(self, assignment: Assignment, now: float) -> list[actions.Action]:
        pod, row, choices = assignment
        if choices is NO_CHOICES:
            return []
        return self._cache.prebind.start(pod, self._cluster.table.names[row], choices, now)

    def _nominations(
        self, members: list[AssumedPod], writes: list[actions.Action], now: float
    ) -> Steps[list[actions.Action]]:
        """Nominate a group that waits for these writes. A member with no claim waits too."""
        waits, planned = self._cache.prebind.nominations, list[actions.Action]()
        if not (self._nominates and waits.are_due(writes)):
            return planned
        claims = (each for each in writes if isinstance(each, actions.ClaimDevices))
        awaited = {each.pod.uid: condition_waits.awaited(each.choices) for each in claims}
        for_others = "the devices of other members of its gang" if any(awaited.values()) else ""
        for each in filter(self._is_assumed, members):
            pod, node_name = each.queued.pod, self._node_of(each)
            message = _waiting(each.queued, node_name, awaited.get(pod.uid) or for_others)
            if waits.start(nominate := actions.Nominate(pod, node_name, message)):
                planned.append(nominate)
            if message:
                self._collisions.holds.keep_while_waiting(*self._cluster.placements[pod.uid], now)
            yield 1
        return planned

    def _bind(self, member: AssumedPod, now: float) -> list[actions.Action]:
        if self._collisions.permit(member.queued.pod.uid):
            return self._send([self._binding(member, self._start_digest([member]), now)])
        if member.gang is not None:
            self.waiting_gangs.setdefault(member.gang, []).append(member)
        return []

    def _bindings(self, members: list[AssumedPod], now: float) -> Steps[list[actions.Bind]]:
        """A gang's Bindings. They are good only if every member is still intact afterwards."""
        start, binds = self._start_digest(members), []
        for each in filter(self._is_assumed, members):
            binds.append(self._binding(each, start, now))
            yield 1
        return binds

    def _start_digest(self, members: list[AssumedPod]) -> str:
        gang = members[0].gang if members else None
        return "" if gang is None else self._cluster.gangs[gang].start_digest(len(members))

    def _binding(self, member: AssumedPod, start: str, now: float) -> actions.Bind:
        queued = member.queued
        history = queued.attempts, queued.queued_at, now, queued.reason
        waited = self._collisions.start_write(queued.pod.uid)
        return actions.Bind(queued.pod, self._node_of(member), *history, start, waited)

    def _send(self, binds: list[actions.Bind]) -> list[actions.Action]:
        for bind in binds:
            self._cache.prebind.conditions.end(bind.pod.uid)
            # If one write of a gang fails, no other pod may take that room.
            if (member := self._cache.assumed[bind.pod.uid]).gang is not None:
                member.nominated_node = bind.node_name
        return [*binds]

    def _is_assumed(self, member: AssumedPod) -> bool:
        return self._cache.assumed.get(member.queued.pod.uid) is member

    def _is_intact(self, member: AssumedPod) -> bool:
        return self._is_assumed(member) and member.still_wanted and member.withdrawn_at is None

    def _still_fits(self, member: AssumedPod) -> bool:
        """Check a gang's member again. For a lone pod, the check before its write will do."""
        pod = member.queued.pod
        self._cluster.set_pod(pod, self._node_of(member))  # It may have been edited meanwhile.
        return member.gang is None or self._recheck.assumption_holds(pod.uid)

    def _node_of(self, member: AssumedPod) -> str:
        return self._cluster.table.names[self._cluster.placements[member.queued.pod.uid].row]


def _waiting(queued: QueuedPod, node_name: str, awaited: str) -> str:
    """The message of a pod that waits for binding conditions. Empty for any other."""
    if not awaited:
        return ""
    message, last = f"Waiting on node {node_name} for {awaited}.", queued.announced
    if last is not None and last.reason == actions.SCHEDULER_ERROR:
        message += f" An earlier try failed: {last.message}"
    return message
