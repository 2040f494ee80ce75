"""The turn of a pod that fits nowhere: it makes room by preemption, or is told why it waits."""

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import PodFilters
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.preemption.victims import Candidate
from lambdag.planner.queue.hints import QueueingHints
from lambdag.planner.queue.queue import QueuedPod
from lambdag.scoring.profiles import Profiles


class FailureHandler:
    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        cache: AssumeCache,
        attempts: PodPlacer,
        preemption: Preemption,
        hints: QueueingHints,
    ) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self._cache = cache
        self._queue = cache.queue
        self._nominator = cache.nominator
        self._placer = attempts
        self._preemption = preemption
        self._hints = hints

    def make_room(
        self, queued: QueuedPod, pod_filters: PodFilters, now: float
    ) -> list[actions.Action]:
        pod, message = queued.pod, diagnosis.why_unschedulable(pod_filters)
        withdrawals: list[actions.Action] = []
        victims: list[Pod] = []
        searches = False
        if not self._preemption.is_waiting(pod_filters):
            # Devices from an earlier attempt pin it. Without them it may need no victim.
            is_free = not resource_claims.releasable(self._cluster, pod)
            searches = is_free and self._preemption.search.may_search(pod) and not pod_filters.cause
            if not is_free or (candidate := self._find_room(queued, pod_filters)) is None:
                self._nominator.end(pod.uid)
            else:
                withdrawals = self.withdraw_bookings(candidate.victims, now)
                victims = [] if withdrawals else candidate.victims
                self._preemption.commit(pod, candidate._replace(victims=victims))

        if node_name := self._nominator.node_of(pod.uid):
            self._cluster.hold(pod, node_name, is_ours=True)  # It may have been edited.
            row = self._cluster.table.rows[node_name]
            self._nominator.keep_volumes(pod.uid, pod_filters.volume_choices(row))
            self._hold_devices(pod, row)
            message += f" Preemption is making room on {node_name}."
            if queued.eviction_error is not None and queued.eviction_error[0] == node_name:
                message += f" An earlier try failed: {queued.eviction_error[1]}"
        if withdrawals:
            self._queue.back_off(queued, goes_last=True)
        else:
            self._queue.park(queued)
            self._hints.add(pod_filters)
        reason = actions.UNSCHEDULABLE if pod_filters.fault() is None else actions.SCHEDULER_ERROR
        failure = SchedulingFailure(reason, message, node_name)
        is_news = queued.note_failure(failure, now)
        return [
            *withdrawals,
            actions.MarkUnschedulable(pod, failure, is_news, searches, tuple(victims)),
        ]

    def withdraw_bookings(self, victims: list[Pod], now: float) -> list[actions.Action]:
        """A victim that is not bound yet need not be deleted. Evictions wait for the outcome."""
        planned: list[actions.Action] = []
        for victim in victims:
            if self._cache.withdraw(victim.uid, now):
                planned.append(actions.Withdraw(victim))
                if victim.uid in self._cache.prebind:
                    self._placer.retry(victim, None, now)
        return planned

    def _hold_devices(self, pod: Pod, row: int) -> None:
        """Those that it would get once its victims have gone."""
        if pod.resource_claims and not resource_claims.find_problem(self._cluster, pod):
            leaving = filter(self._preemption.search.is_leaving, self._cluster.placed.on(row))
            freed = resource_claims.freed_for(self._cluster, pod, leaving)
            choices = self._profiles.context(pod).devices.choices(row, freed)
            self._cluster.allocations.hold(pod.uid, choices)

    def _find_room(self, queued: QueuedPod, pod_filters: PodFilters) -> Candidate | None:
        search = self._preemption.search
        if self._hints.has_twin(queued.pod):
            return None  # If eviction could help, the twin would not be parked.
        if (candidate := search.best(pod_filters, queued.failed_nodes)) is None:
            return None
        outranked = self._nominator.outranked(queued.pod, candidate.row)
        for uid in outranked:
            self._nominator.end(uid)
            self._queue.wake(uid, at_once=True)
        # The victims of those pods may now stay, unless this one evicts them.
        return search.candidate_on(pod_filters, candidate.row) if outranked else candidate
