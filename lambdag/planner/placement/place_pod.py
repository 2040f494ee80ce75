"""One pod's scheduling attempt: filter the nodes, score those that pass, and choose one."""

from collections.abc import Sequence

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.pods.demand import is_packed
from lambdag.cluster.pods.reservations import Purpose
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment
from lambdag.config import dimensions
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.candidates import MoveRanks
from lambdag.kernels.jit import Mask
from lambdag.model.choices import NO_CHOICES, Choices
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.node import ZONE
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.placement import constraints
from lambdag.planner.placement.plan import BatchPlan, PlannedPod
from lambdag.planner.placement.signature_cache import Shared
from lambdag.planner.queue.queue import FIRST_BACKOFF, QueuedPod
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.profiles import Profiles

_NODES_PER_UNIT = 50
_COMPILING = (
    "lambdag is compiling its kernels for devices, which usually takes under a minute."
    " Until then, pods that need devices wait, and so do their gangs."
)


class PodPlacer:
    """The steps of an attempt. Lone pods and the members of gangs share them."""

    def __init__(self, cluster: Cluster, profiles: Profiles, cache: AssumeCache) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self._cache = cache
        self.leftovers = cache.leftovers

    def awaits_claims(self, queued: QueuedPod, now: float) -> bool:
        """Whether the pod is so new that its ResourceClaims may be on their way."""
        is_new = now < queued.queued_at + FIRST_BACKOFF and queued.pod.unsupported is None
        return is_new and resource_claims.is_missing_any(self._cluster, queued.pod)

    def put_off_for_owner(self, queued: QueuedPod, now: float) -> bool:
        """Try a lone pod again shortly, if the owner that would give it a gang may be coming."""
        since = self._cluster.owners.owner_missed_at(queued.pod, now)
        if since is None or now >= since + FIRST_BACKOFF:
            return False
        self._cache.queue.retry_later(queued, since)
        return True

    def awaits_kernels(self, pods: Sequence[QueuedPod]) -> bool:
        """Whether any of the pods needs the kernels for devices, and they are not compiled yet."""
        return not self._cluster.inventory.has_kernels and any(
            resource_claims.needs_kernels(self._cluster, each.pod) for each in pods
        )

    def put_off_for_kernels(self, pods: Sequence[QueuedPod], now: float) -> list[actions.Action]:
        """Try the pods again shortly. That is no failed attempt, so each keeps its nomination."""
        planned: list[actions.Action] = []
        for queued in pods:
            self._cache.queue.retry_later(queued, now)
            if now >= queued.queued_at + FIRST_BACKOFF:  # Kernels from the cache come sooner.
                pod, reason = queued.pod, actions.WAITING_FOR_KERNELS
                failure = SchedulingFailure(reason, _COMPILING, pod.nominated_node)
                if (is_news := queued.note_failure(failure, now)) or failure != pod.failure:
                    planned.append(actions.MarkUnschedulable(pod, failure, is_news))
        return planned

    def begin(self, queued: QueuedPod, now: float) -> list[actions.Action]:
        """Count an attempt. Returns warnings about the pod's annotations and its job."""
        pod, nominator = queued.pod, self._cache.nominator
        if pod.nominated_node or pod.uid in self._cluster.reservations.by_uid:
            if not queued.attempts:
                nominator.adopt(pod)
            nominator.free_volumes(pod.uid)  # Any node may do now.
        self._cache.daemons.note_pod(pod)
        if pod.resource_claims or pod.extended_requests:
            self._cluster.binding_failures.avoid(pod.uid, now)
        queued.attempts += 1
        queued.attempted_at = now
        warnings = self._warnings(queued) if pod.annotations else []
        if pod.job is not None and (why := self._cluster.owners.take_warning(pod)):
            warnings.append(actions.Warn(pod, actions.GANG_NOT_INFERRED, why))
        return warnings

    def place(
        self, queued: QueuedPod, pod_filters: PodFilters, plan: BatchPlan, only: Mask | None = None
    ) -> bool:
        """Add a lone pod to the plan, on the best node, or of `only`. False if it has none."""
        pod, feasible = queued.pod, pod_filters.feasible() if only is None else only
        if not (len(feasible) and feasible[feasible.argmax()]):  # Several times as quick as `any`.
            return False
        context, shared = plan.signatures.look_up(pod, pod_filters.devices)
        pipeline = shared.ranking.pipeline
        may_move = plan.is_batch and pipeline.moves_per_pod and pod_filters.allows_moves
        if queued.failed_nodes:
            if (others := avoid_failed_nodes(self._cluster, queued, feasible)) is feasible:
                queued.failed_nodes = frozenset()  # All have been tried, so go round again.
            feasible, may_move = others, False
        nomination = self._cluster.reservations.by_uid.get(pod.uid)
        if nomination is not None and feasible[nomination.row]:
            row, queued.reason = nomination.row, "room was made and held for it there"
            if nomination.purpose is Purpose.POD:
                queued.reason = "it had waited long, so the room that opened there was reserved"
            elif queued.attempts == 1:  # A predecessor chose the node, and may have evicted nobody.
                queued.reason = "it was already nominated for that node"
        else:
            result = shared.ranking.best(feasible)
            row, queued.reason = result.row, f"profile {self._profiles.profile_name(pod)}: {result}"
        move_ranks, prefers_full_node = None, False
        if may_move and nomination is None:
            move_ranks, prefers_full_node = _move_ranks(shared, pod_filters, plan, feasible, row)
        if plan.is_batch and shared.constraints is None:
            spreads = pipeline.replica_spreads(self._cluster, pod)
            shared.constraints = tuple(constraints.constraints_of(pod, spreads))
        packs, own = any(map(is_packed, context.load)), shared.constraints or ()
        planned = PlannedPod(queued, row, pipeline, move_ranks, packs, own, prefers_full_node)
        plan.add(planned, assign(pod_filters, context, row))
        return True

    def _warnings(self, queued: QueuedPod) -> list[actions.Action]:
        """The warnings that the pod has not had yet."""
        pod, declared = queued.pod, self._cluster.config.dimensions
        problems = {
            actions.INVALID_PROFILE: self._profiles.profile_problem(pod),
            actions.INVALID_DIMENSION: dimensions.requested(declared, pod.annotations).problem,
        }
        news = {why: text for why, text in problems.items() if text and text not in queued.warned}
        queued.warned = queued.warned.union(news.values())
        return [actions.Warn(pod, why, text) for why, text in news.items()]


def _move_ranks(
    shared: Shared, pod_filters: PodFilters, plan: BatchPlan, feasible: Mask, row: int
) -> tuple[MoveRanks, bool]:
    if len(pod_filters.filters) > 1 or shared.ranking.limits_moves:
        allowed = feasible | (pod_filters.feasible_given_room() & plan.reopenable)
        return shared.ranking.move_ranks(allowed, feasible, row)
    # Moves check the fit themselves, so these pods can share one array.
    if shared.eligible is None:
        shared.eligible = pod_filters.with_static_result().astype(np.int16)
    return shared.eligible, False


def work_on_nodes(cluster: Cluster) -> int:
    """What the kernels take to filter and score every node for one pod, in units of work."""
    return len(cluster.table) // _NODES_PER_UNIT


def assign(pod_filters: PodFilters, context: ScoreContext, row: int) -> Assignment:
    """The pod on this node, with the volumes and devices that must be written for it."""
    if pod_filters.devices is None and not pod_filters.pod.pvcs:
        return Assignment(pod_filters.pod, row)
    pod, devices = pod_filters.pod, context.devices.choices(row)
    if all(_is_settled(each.claim, pod) for each in devices):
        devices = ()
    volumes = pod_filters.volume_choices(row)
    return Assignment(pod, row, Choices(volumes, devices) if volumes or devices else NO_CHOICES)


def _is_settled(claim: ResourceClaim, pod: Pod) -> bool:
    """Whether the pod has nothing to write to the claim, and nothing to wait for."""
    has_conditions = claim.allocation is not None and claim.allocation.has_binding_conditions
    return pod.has_reserved(claim) and not has_conditions


def avoid_failed_nodes(cluster: Cluster, queued: QueuedPod, feasible: Mask) -> Mask:
    """Another zone if there is one, since storage runs out by zone; else another node; else any."""
    attributes, rows = cluster.attributes, np.arange(len(feasible))
    nodes = filter(None, map(cluster.node, queued.failed_nodes))
    zones = [node.labels[ZONE] for node in nodes if ZONE in node.labels]
    other_nodes = feasible & ~attributes.name.is_one_of(queued.failed_nodes, rows)
    other_zones = other_nodes & ~attributes.label(ZONE).is_one_of(zones, rows)
    return next((mask for mask in (other_zones, other_nodes) if mask.any()), feasible)
