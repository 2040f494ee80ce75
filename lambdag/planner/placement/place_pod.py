"""One pod's turn: it is booked on the best node that it fits, and queued again if that fails."""

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.config import dimensions
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Mask
from lambdag.model.choices import Choices
from lambdag.model.node import ZONE
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.placement.plan import BatchPlan, Seat, is_immovable
from lambdag.planner.placement.signature_cache import SignatureCache
from lambdag.planner.queue.queue import FIRST_BACKOFF, QueuedPod
from lambdag.scoring.profiles import Profiles
from lambdag.scoring.result import ScheduleResult


class PodPlacer:
    def __init__(self, cluster: Cluster, profiles: Profiles, cache: AssumeCache) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self._cache = cache
        self._queue = cache.queue
        self._nominator = cache.nominator

    def awaits_claims(self, queued: QueuedPod, now: float) -> bool:
        """Whether the pod is so new that its ResourceClaims may be on their way."""
        is_new = now < queued.queued_at + FIRST_BACKOFF and queued.pod.unsupported is None
        return is_new and resource_claims.is_missing_any(self._cluster, queued.pod)

    def put_off(self, queued: QueuedPod) -> None:
        """Without a word, since a write to its status would only slow its binding."""
        self._queue.retry_later(queued, queued.queued_at)

    def begin(self, queued: QueuedPod, now: float) -> list[actions.Action]:
        pod = queued.pod
        if not queued.attempts:
            self._nominator.adopt(pod)
        self._cache.daemons.note_pod(pod)
        self._nominator.keep_volumes(pod.uid, ())  # Any node may do now.
        queued.attempts += 1
        queued.attempted_at = now
        return self._warnings(queued) if pod.annotations else []

    def book(
        self, queued: QueuedPod, pod_filters: PodFilters, now: float, plan: BatchPlan | None
    ) -> Seat | None:
        """None if the pod fits nowhere. With no draft, it stays where it is booked."""
        pod, feasible = queued.pod, pod_filters.feasible()
        if not feasible.any():
            return None
        pipeline, context = (
            self._profiles.pipeline(pod),
            self._profiles.context(pod, pod_filters.devices),
        )
        if queued.failed_nodes:
            feasible, plan = self._without_shunned(queued, feasible), None
        nomination = self._cluster.reservations.by_uid.get(pod.uid)
        if nomination is not None and feasible[nomination.row]:
            row, queued.reason = nomination.row, "room was made and held for it there"
        else:
            row = self._accept(queued, pipeline.best(context, feasible))
        move_ranks = None
        if plan and pipeline.moves_per_pod and nomination is None and not is_immovable(pod):
            allowed = feasible | (pod_filters.feasible_given_room() & plan.reopenable)
            move_ranks = pipeline.move_ranks(context, allowed, feasible, row)
        choices = Choices(pod_filters.volume_choices(row), context.devices.choices(row))
        self._cache.book(queued, node_name := self._cluster.table.names[row])
        writes = self._cache.prebind.start(pod, node_name, choices, now)
        return Seat(queued, row, row, writes, pipeline, move_ranks)

    def book_by_precedent(self, queued: QueuedPod, precedents: SignatureCache) -> Seat | None:
        if (found := precedents.follow(queued)) is None:
            return None
        result, move_ranks = found
        row = self._accept(queued, result)
        self._cache.book(queued, self._cluster.table.names[row])
        return Seat(queued, row, row, [], self._profiles.pipeline(queued.pod), move_ranks, False)

    def announce(self, seat: Seat, now: float) -> list[actions.Action]:
        queued, names = seat.queued, self._cluster.table.names
        if seat.row != seat.first_row:
            queued.reason = (
                f"profile {self._profiles.profile_name(queued.pod)}: moved from"
                f" {names[seat.first_row]}, to pack better with the pods that waited with it"
            )
        return seat.writes or [actions.Bind.of(queued, names[seat.row], now)]

    def retry(self, pod: Pod, error: str | None, now: float) -> list[actions.Action]:
        """The pod's booking has come to nothing."""
        queued = self._cache.abandon(pod, now)
        if queued is None:
            return []
        if error is None:
            self._queue.activate(queued)
            return []
        self._queue.retry_later(queued, now)
        failure = SchedulingFailure(
            actions.SCHEDULER_ERROR, error, self._nominator.node_of(pod.uid)
        )
        return [actions.MarkUnschedulable(queued.pod, failure, queued.note_failure(failure, now))]

    def _accept(self, queued: QueuedPod, result: ScheduleResult) -> int:
        queued.reason = f"profile {self._profiles.profile_name(queued.pod)}: {result}"
        return result.row

    def _warnings(self, queued: QueuedPod) -> list[actions.Action]:
        """Each is given once."""
        pod, declared = queued.pod, self._cluster.config.dimensions
        problems = {
            actions.INVALID_PROFILE: self._profiles.profile_problem(pod),
            actions.INVALID_DIMENSION: dimensions.requested(declared, pod.annotations).problem,
        }
        news = {why: text for why, text in problems.items() if text and text not in queued.warned}
        queued.warned = queued.warned.union(news.values())
        return [actions.Warn(pod, why, text) for why, text in news.items()]

    def _without_shunned(self, queued: QueuedPod, feasible: Mask) -> Mask:
        """Another zone if there is one, since storage runs out by zone; else another node."""
        attributes, rows = self._cluster.attributes, np.arange(len(feasible))
        nodes = filter(None, map(self._cluster.node, queued.failed_nodes))
        zones = [node.labels[ZONE] for node in nodes if ZONE in node.labels]
        other_nodes = feasible & ~attributes.name.is_one_of(queued.failed_nodes, rows)
        other_zones = other_nodes & ~attributes.label(ZONE).is_one_of(zones, rows)
        if not other_nodes.any():
            queued.failed_nodes = frozenset()  # All have been tried, so go round again.
        return next((mask for mask in (other_zones, other_nodes) if mask.any()), feasible)
