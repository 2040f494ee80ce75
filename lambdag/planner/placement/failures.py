"""What becomes of a lone pod that fits nowhere: it preempts, or is told why it waits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.model.choices import Choices
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions, events
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.preemption.victims import Candidate
from lambdag.planner.queue.hints import UnschedulablePods
from lambdag.planner.queue.queue import Queue, QueuedPod
from lambdag.planner.repeats import Repeats
from lambdag.planner.reserving.lone_pods import PodReserver
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles

SECONDS_FOR_TERMINATING_PODS = 300
# Lifts the move taints that keep these pods out, and says whether there are any. The flag says that
# the pods would otherwise preempt.
LiftsTaints = Callable[[Sequence[Pod], bool], bool]
# Whether a pod, or a gang's members, must wait for a search for moves. That search wakes them.
AwaitsMoves = Callable[[Sequence[QueuedPod], float], bool]


def give_up_on_stuck_pods(preemption: Preemption, queued: QueuedPod, now: float) -> None:
    """A pod that was terminating already is the cheapest victim, but it may never end."""
    if now >= queued.nominated_at + SECONDS_FOR_TERMINATING_PODS:
        queued.failed_nodes |= preemption.end_if_stuck(queued.pod.uid)


@dataclass
class FailureHandler:
    """The end of a failed attempt, like kube-scheduler's PostFilter and failure handler."""

    cluster: Cluster
    filters: Filters
    profiles: Profiles
    queue: Queue
    nominator: Nominator
    preemption: Preemption
    binding: BindingCycle
    unschedulable: UnschedulablePods
    repeats: Repeats
    reserver: PodReserver
    lifts_taints: LiftsTaints
    awaits_moves: AwaitsMoves

    def handle(
        self, queued: QueuedPod, pod_filters: PodFilters, now: float, attempt: Attempt | None = None
    ) -> Steps[list[actions.Action]]:
        """`attempt` is needed unless the caller does all the steps at once."""
        has_more_nodes = self.cluster.binding_failures.avoid_fewer([queued.pod.uid])
        if has_more_nodes or self.reserver.gives_way(queued, pod_filters):
            self.queue.activate(queued)
            return []
        pod, message = queued.pod, diagnosis.why_unschedulable(pod_filters)
        withdrawals, victims, searches = list[actions.Action](), list[Pod](), False
        give_up_on_stuck_pods(self.preemption, queued, now)
        if not self.preemption.is_waiting(pod_filters):
            # Devices from an earlier attempt pin it. Without them it may need no victim.
            is_free = not resource_claims.releasable(self.cluster, pod)
            is_free = is_free and not self.lifts_taints([pod], False)
            if is_free and not pod_filters.cause and self.awaits_moves([queued], now):
                # With no status yet, or an autoscaler would buy a node for it.
                self._end_nomination(pod)
                self.queue.park(queued)
                self.unschedulable.add(pod_filters, is_put_off=True)
                return []
            searches = is_free and self.preemption.search.may_search(pod) and not pod_filters.cause
            found = (yield from self._find_victims(queued)) if is_free else None
            if attempt is not None and attempt.was_suspended:
                pod, pod_filters, now = queued.pod, self.filters.for_pod(queued.pod), attempt.now
                if pod_filters.feasible().any():  # Room has opened, so nobody need be evicted.
                    self.queue.activate(queued)
                    return []
                message = diagnosis.why_unschedulable(pod_filters)
            if found is not None and found.victims and self.lifts_taints([pod], True):
                found = None
            if found is not None and not self.repeats.allow(pod, found.victims, now):
                found = None
            if (found := found and self._outrank_nominees(pod_filters, found)) is None:
                self._end_nomination(pod)
            else:
                # Evictions wait until it is known whether the withdrawals were in time.
                withdrawals = self.binding.withdraw(found.victims, now)
                victims = [] if withdrawals else found.victims
                self.preemption.nominate([Assignment(pod, found.row)], victims, found.leaving)
                queued.nominated_at = now
        if node_name := self.nominator.node_of(pod.uid):
            self._reserve_claims(pod_filters, self.cluster.table.rows[node_name])
            message += f" Preemption is making room on {node_name}."
            if queued.eviction_error is not None and queued.eviction_error[0] == node_name:
                message += f" An earlier try failed: {queued.eviction_error[1]}"
        message += self.reserver.note_failure(queued, pod_filters, now)
        message += self.repeats.remark(pod, now)
        if withdrawals:
            self.queue.back_off(queued, goes_last=True)
        else:
            self.queue.park(queued)
            self.unschedulable.add(pod_filters, is_apart=self.repeats.is_paused(pod, now))
        reason = actions.UNSCHEDULABLE if pod_filters.fault() is None else actions.SCHEDULER_ERROR
        failure = SchedulingFailure(reason, message, node_name)
        is_news = queued.note_failure(failure, now)
        mark = actions.MarkUnschedulable(pod, failure, is_news, searches, tuple(victims))
        return [*withdrawals, mark]

    def spare_victims(self, spared: events.VictimsSpared, now: float) -> None:
        """Retry the nominees that counted on victims which were not evicted after all."""
        preemptor = spared.preemptor_uid
        if spared.error is not None and (victims := self.nominator.victims_of(preemptor)):
            queued, node_name = self.queue.entries[preemptor], self.nominator.node_of(preemptor)
            queued.eviction_error = node_name, spared.error
            if victims <= spared.victim_uids:  # Nothing is lost by going elsewhere.
                queued.failed_nodes |= {node_name}
        for uid in self.preemption.spare(preemptor, spared.victim_uids):
            self.queue.retry_later(self.queue.entries[uid], now)

    def _end_nomination(self, pod: Pod) -> None:
        if not self.cluster.reservations.is_for_long_wait(pod.uid):
            self.nominator.end(pod.uid)

    def _reserve_claims(self, pod_filters: PodFilters, row: int) -> None:
        """Add the volumes and devices that a nominee would get once its victims have gone."""
        cluster, pod = self.cluster, pod_filters.pod
        devices = cluster.reservations.by_uid[pod.uid].choices.devices
        if cluster.needs_devices(pod) and not resource_claims.find_problem(cluster, pod):
            leaving = filter(self.preemption.search.is_leaving, cluster.placed.on(row))
            freed = resource_claims.freed_for(cluster, pod, leaving)
            devices = self.profiles.context(pod).devices.choices(row, freed)
        choices = Choices(pod_filters.volume_choices(row), devices)
        self.nominator.reserve(Assignment(pod, row, choices))

    def _find_victims(self, queued: QueuedPod) -> Steps[Candidate | None]:
        if self.unschedulable.has_equal(queued.pod):
            return None  # If eviction could help, that pod would not be waiting.
        return (yield from self.preemption.search.best(queued.pod, queued.failed_nodes))

    def _outrank_nominees(self, pod_filters: PodFilters, candidate: Candidate) -> Candidate | None:
        search, priority = self.preemption.search, pod_filters.pod.priority
        outranked = [
            p for p in self.nominator.nominees_on([candidate.row]) if p.priority < priority
        ]
        for pod in outranked:
            self.nominator.end(pod.uid)
            self.queue.wake(pod.uid, at_once=True)
        # The victims of those pods may now stay, unless this one evicts them.
        return search.candidate_on(pod_filters, candidate.row) if outranked else candidate
