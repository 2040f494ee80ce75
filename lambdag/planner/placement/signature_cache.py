"""The fast path through a batch. It gives the same node and reason as the plain path.

A pod like an earlier one skips the rules and scorers that had nothing to say about that one.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from lambdag.filters.plugins.resources import Fit
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.batch.arrays import MoveRanks
from lambdag.model.pods.inter_pod import NO_INTER_POD_RULES
from lambdag.model.pods.pod import Pod
from lambdag.planner.placement.plan import BatchPlan, is_immovable
from lambdag.planner.queue.queue import QueuedPod
from lambdag.scoring.cached import CachedScorer, cached_scorer
from lambdag.scoring.profiles import Profiles
from lambdag.scoring.result import ScheduleResult

# Finding a shortcut costs about as much as placing a pod.
_PODS_BEFORE_A_SHORTCUT = 2


@dataclass(slots=True)
class _CachedSignature:
    likeness: Pod
    pods: int = 0
    shortcut: CachedScorer | None = None
    move_ranks: MoveRanks | None = None
    seats_seen: int = 0


class SignatureCache:
    """Valid while pods are added to the draft, and none is moved."""

    def __init__(self, filters: Filters, profiles: Profiles, plan: BatchPlan) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._profiles = profiles
        self._seats = plan.seats
        self._kins: dict[Hashable, _CachedSignature] = {}
        self._terms_seen = self._cluster.existing_constraints.terms_recorded

    def follow(self, queued: QueuedPod) -> tuple[ScheduleResult, MoveRanks | None] | None:
        """None if the pod must take the plain path, as one that fits nowhere does."""
        pod, cluster = queued.pod, self._cluster
        if (
            pod.inter_pod is not NO_INTER_POD_RULES
            or cluster.reservations.by_uid
            or queued.failed_nodes
        ):
            return None
        if (
            self._terms_seen != cluster.existing_constraints.terms_recorded
        ):  # They may name these pods.
            self._terms_seen = cluster.existing_constraints.terms_recorded
            self._kins.clear()
        kin = self._kin_of(pod)
        if kin.pods == _PODS_BEFORE_A_SHORTCUT:
            self._look_for_shortcut(kin, pod)
        kin.pods += 1
        if kin.shortcut is None or self._profiles.is_watched(pod.uid):
            return None
        changed_rows = [seat.row for seat in self._seats[kin.seats_seen :]]
        kin.seats_seen = len(self._seats)
        result = kin.shortcut.best(pod, changed_rows)
        return result and (result, kin.move_ranks)

    def _kin_of(self, pod: Pod) -> _CachedSignature:
        # Every field but these must be equal, so a rule that reads a new one cannot be missed.
        likeness = replace(pod, uid="", name="", version="", created="", requests=(), failure=None)
        key = (pod.namespace, pod.controller, *pod.labels.values(), *dict(pod.requests), pod.images)
        if (kin := self._kins.get(key)) is None or kin.likeness != likeness:
            kin = self._kins[key] = _CachedSignature(likeness)
        return kin

    def _look_for_shortcut(self, kin: _CachedSignature, pod: Pod) -> None:
        pod_filters, pipeline = self._filters.for_pod(pod), self._profiles.pipeline(pod)
        if is_immovable(pod) or [type(each) for each in pod_filters.filters] != [Fit]:
            return
        eligible = pod_filters.with_static_result()
        if eligible.any() and not pipeline.replica_spreads(self._cluster, pod):
            kin.shortcut = cached_scorer(pipeline, self._profiles.context(pod), eligible)
            kin.seats_seen = len(self._seats)
            # These also allow nodes that lack room, where no move of this batch can make any.
            kin.move_ranks = eligible.astype(np.int16) if pipeline.moves_per_pod else None
