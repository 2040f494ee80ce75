"""The fast path through a batch. It gives the same node and reason as the plain path.

A pod with the signature of an earlier one skips the filters and scorers that were idle for that.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from lambdag.filters import signatures
from lambdag.filters.plugins.resources import Fit
from lambdag.filters.pod_filters import Filters
from lambdag.kernels import fit
from lambdag.kernels.batch.arrays import MoveRanks
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.inter_pod import NO_INTER_POD_RULES
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.placement.plan import BatchPlan
from lambdag.planner.queue.queue import QueuedPod
from lambdag.scoring import registry
from lambdag.scoring.cached import CachedScorer, cached_scorer
from lambdag.scoring.profiles import Profiles
from lambdag.scoring.result import ScheduleResult

# Preparing a cached scorer costs about as much as placing a pod.
_PODS_BEFORE_CACHING = 2
# The cached scorer takes each pod's amounts, so only the names of the resources must agree.
_SIGNATURE = Signature(
    signatures.READS | registry.READS, requests=lambda pod: tuple(dict(pod.requests))
)


@dataclass(slots=True)
class _CachedSignature:
    count: int = 0  # Of the pods that have had it.
    scorer: CachedScorer | None = None
    move_ranks: MoveRanks | None = None
    pods_seen: int = 0  # How many of the plan's pods the scorer knows of.


class SignatureCache:
    """Scorers by pod signature. They are valid while pods join the plan, and none is moved."""

    def __init__(self, filters: Filters, profiles: Profiles, plan: BatchPlan) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._profiles = profiles
        self._plan = plan
        self._cached: defaultdict[Hashable, _CachedSignature] = defaultdict(_CachedSignature)
        self._terms_seen = self._cluster.existing_constraints.terms_recorded
        self._unreserved: tuple[int, Ints, Mask] | None = None  # With the reservations' clock.

    def best(self, queued: QueuedPod) -> tuple[ScheduleResult, MoveRanks | None] | None:
        """The pod's node. None if it must take the plain path, as one that fits nowhere does."""
        pod, cluster = queued.pod, self._cluster
        has_terms = pod.inter_pod is not NO_INTER_POD_RULES
        if has_terms or pod.uid in cluster.reservations.by_uid or queued.failed_nodes:
            return None
        if self._terms_seen != cluster.existing_constraints.terms_recorded:
            self._terms_seen = cluster.existing_constraints.terms_recorded
            self._cached.clear()  # The new terms may select these pods.
        key, closed = _SIGNATURE(pod), None
        if cluster.reservations.by_uid and key in self._cached:  # The first is never cached.
            closed = self._closed_to(pod)
            key = key, closed.tobytes()
        cached = self._cached[key]
        if cached.count == _PODS_BEFORE_CACHING:
            self._prepare(cached, pod, closed)
        cached.count += 1
        if cached.scorer is None or self._profiles.is_watched(pod.uid):
            return None
        changed_rows, cached.pods_seen = self._plan.rows[cached.pods_seen :], len(self._plan.rows)
        result = cached.scorer.best(pod, changed_rows)
        return result and (result, cached.move_ranks)

    def _closed_to(self, pod: Pod) -> Mask:
        """The nodes with reserved room that the pod does not fit beside. Scorers see only usage."""
        tensors, reservations = self._cluster.tensors, self._cluster.reservations
        if self._unreserved is None or self._unreserved[0] != reservations.clock.generation:
            reserved = reservations.added_to(np.zeros_like(tensors.used), pod.priority)
            capacity = np.maximum(tensors.allocatable - reserved, -1)
            has_any = np.asarray(reserved.any(axis=0))[: len(self._cluster.table)]
            self._unreserved = reservations.clock.generation, capacity, has_any
        _, capacity, has_any = self._unreserved
        fitting = has_any.copy()
        fit.keep_fitting(capacity, tensors.used, *tensors.request(pod.requests), fitting)
        return has_any ^ fitting

    def _prepare(self, cached: _CachedSignature, pod: Pod, closed: Mask | None) -> None:
        pod_filters, pipeline = self._filters.for_pod(pod), self._profiles.pipeline(pod)
        if [type(each) for each in pod_filters.filters] != [Fit]:
            return
        eligible = pod_filters.with_static_result()
        allowed = eligible if closed is None else eligible & ~closed
        if allowed.any() and not pipeline.replica_spreads(self._cluster, pod):
            cached.scorer = cached_scorer(pipeline, self._profiles.context(pod), allowed)
            cached.pods_seen = len(self._plan.rows)
            # These also allow nodes that lack room, where no move of this batch can make any.
            cached.move_ranks = eligible.astype(np.int16) if pipeline.moves_per_pod else None
