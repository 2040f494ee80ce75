"""The turn of a pod that fits nowhere: it makes room by preemption, or is told why it waits."""

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Assessment
from lambdag.model.pods.pod import Pod, Refusal
from lambdag.planner import actions
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.placement.place_pod import Attempts
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.preemption.victims import Candidate
from lambdag.planner.queue.hints import Parking
from lambdag.planner.queue.queue import Entry
from lambdag.scoring.profiles import Policy


class Refusals:
    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        ledger: Ledger,
        attempts: Attempts,
        preemption: Preemption,
        parking: Parking,
    ) -> None:
        self._cluster = cluster
        self._policy = policy
        self._ledger = ledger
        self._queue = ledger.queue
        self._nominations = ledger.nominations
        self._attempts = attempts
        self._preemption = preemption
        self._parking = parking

    def make_room(self, entry: Entry, assessment: Assessment, now: float) -> list[actions.Action]:
        pod, message = entry.pod, diagnosis.why_unschedulable(assessment)
        withdrawals: list[actions.Action] = []
        victims: list[Pod] = []
        searches = False
        if not self._preemption.is_waiting(assessment):
            # Devices from an earlier attempt pin it. Without them it may need no victim.
            is_free = not resource_claims.releasable(self._cluster, pod)
            searches = is_free and self._preemption.search.may_search(pod) and not assessment.cause
            if not is_free or (candidate := self._find_room(entry, assessment)) is None:
                self._nominations.end(pod.uid)
            else:
                withdrawals = self.withdraw_bookings(candidate.victims, now)
                victims = [] if withdrawals else candidate.victims
                self._preemption.commit(pod, candidate._replace(victims=victims))

        if node_name := self._nominations.node_of(pod.uid):
            self._cluster.hold(pod, node_name, is_ours=True)  # It may have been edited.
            row = self._cluster.table.rows[node_name]
            self._nominations.keep_volumes(pod.uid, assessment.volume_choices(row))
            self._hold_devices(pod, row)
            message += f" Preemption is making room on {node_name}."
            if entry.eviction_error is not None and entry.eviction_error[0] == node_name:
                message += f" An earlier try failed: {entry.eviction_error[1]}"
        if withdrawals:
            self._queue.back_off(entry, goes_last=True)
        else:
            self._queue.park(entry)
            self._parking.add(assessment)
        reason = actions.UNSCHEDULABLE if assessment.fault() is None else actions.SCHEDULER_ERROR
        refusal = Refusal(reason, message, node_name)
        is_news = entry.note_refusal(refusal, now)
        return [*withdrawals, actions.Refuse(pod, refusal, is_news, searches, tuple(victims))]

    def withdraw_bookings(self, victims: list[Pod], now: float) -> list[actions.Action]:
        """A victim that is not bound yet need not be deleted. Evictions wait for the outcome."""
        planned: list[actions.Action] = []
        for victim in victims:
            if self._ledger.withdraw(victim.uid, now):
                planned.append(actions.Withdraw(victim))
                if victim.uid in self._ledger.claim_waits:
                    self._attempts.retry(victim, None, now)
        return planned

    def _hold_devices(self, pod: Pod, row: int) -> None:
        """Those that it would get once its victims have gone."""
        if pod.device_claims and not resource_claims.find_problem(self._cluster, pod):
            leaving = filter(self._preemption.search.is_leaving, self._cluster.placed.on(row))
            freed = resource_claims.freed_for(self._cluster, pod, leaving)
            choices = self._policy.subject(pod).devices.choices(row, freed)
            self._cluster.allocations.hold(pod.uid, choices)

    def _find_room(self, entry: Entry, assessment: Assessment) -> Candidate | None:
        search = self._preemption.search
        if self._parking.has_twin(entry.pod):
            return None  # If eviction could help, the twin would not be parked.
        if (candidate := search.best(assessment, entry.shunned_nodes)) is None:
            return None
        outranked = self._nominations.outranked(entry.pod, candidate.row)
        for uid in outranked:
            self._nominations.end(uid)
            self._queue.wake(uid, at_once=True)
        # The victims of those pods may now stay, unless this one evicts them.
        return search.candidate_on(assessment, candidate.row) if outranked else candidate
