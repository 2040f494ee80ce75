"""Places some of a batch's pods again, in another order. None of them loses its place by it."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Floats
from lambdag.planner.placement import fitting
from lambdag.planner.placement.plan import BatchPlan, PlannedPod
from lambdag.planner.queue.queue import QueuedPod

_MOST_TRIES = 3


def place_first(
    plan: BatchPlan,
    filters: Filters,
    place: Callable[[QueuedPod], bool],
    left_over: list[QueuedPod],
) -> list[QueuedPod]:
    """Place left-over pods first, and then the plan's, largest first. Returns those still left.

    Moves keep replicas apart and preferences met, so they can leave small pods on every node.
    A pod that runs is worth more than either.
    """
    movable = [each for each in plan.pods if each.move_ranks is not None]
    if not _may_leave(plan, movable):
        return left_over
    # A new plan may take the room that the last pod would preempt for, so it must place that pod.
    first = list(_hopeful(plan, filters, left_over if plan.closed is None else left_over[-1:]))
    cluster = filters.cluster
    largest = np.maximum(cluster.tensors.allocatable.max(axis=1), 1)
    others = sorted(
        (each.queued for each in movable), key=lambda q: -(_needs(cluster, q) / largest).sum()
    )
    for _ in range(_MOST_TRIES):
        if not first:
            break
        with plan.trial_without(movable) as keep:
            first = [each for each in first if place(each)]
            if first and all(map(place, others)) and keep():
                admitted = {each.pod.uid for each in first}
                return [each for each in left_over if each.pod.uid not in admitted]
        first = first[: len(first) // 2]
    return left_over


def fit_all(
    plan: BatchPlan,
    filters: Filters,
    place: Callable[[QueuedPod], bool],
    place_on: Callable[[QueuedPod, int], bool],
    left_over: list[QueuedPod],
) -> list[QueuedPod]:
    """Search for nodes on which the plan's pods and the left-over ones all fit. Returns the rest.

    Scores place one pod at a time, and moves mend only what two steps can.
    """
    pairs = [
        (p, row) for p, row in zip(plan.pods, plan.rows, strict=True) if p.move_ranks is not None
    ]
    movable, rows = [planned for planned, _ in pairs], [row for _, row in pairs]
    if len(movable) >= fitting.MOST_PODS or not _may_leave(plan, movable):
        return left_over
    hopeful = _hopeful(plan, filters, left_over if plan.closed is None else left_over[-1:])
    new = list(itertools.islice(hopeful, fitting.MOST_PODS - len(movable)))
    everyone = [each.queued for each in movable] + new
    # The search does not see devices, nor which ones it would strand.
    has_devices = any(filters.cluster.needs_devices(each.pod) for each in everyone)
    if not new or has_devices or filters.cluster.cards.are_claimed:
        return left_over
    with plan.trial_without(movable) as keep:
        found = fitting.find_rows(filters, [each.pod for each in everyone], rows)
        if not (found and all(map(place_on, everyone, found)) and keep()):
            return left_over
    # The search ignored preferences, so each pod may now choose among the room that is left.
    for planned in plan.pods[-len(everyone) :]:
        _place_again(plan, [planned], place)
    admitted = {each.pod.uid for each in new}
    return [each for each in left_over if each.pod.uid not in admitted]


def place_last(plan: BatchPlan, place: Callable[[QueuedPod], bool]) -> None:
    """Place pods again that choose better once it is known where room is left.

    Those request nothing, or prefer a node that moves have opened in a domain they may not move to.
    """
    if plan.closed is not None or not any(each.packs for each in plan.pods):
        return
    unsettled = [
        planned
        for planned, row in zip(plan.pods, plan.rows, strict=True)
        if planned.move_ranks is not None
        and (not planned.packs or plan.has_better_node(planned, row))
    ]
    _place_again(plan, unsettled, place)


def _place_again(
    plan: BatchPlan, pods: Sequence[PlannedPod], place: Callable[[QueuedPod], bool]
) -> None:
    if _may_leave(plan, pods):
        with plan.trial_without(pods) as keep:
            if all(place(each.queued) for each in pods):
                keep()


def _may_leave(plan: BatchPlan, leaving: Sequence[PlannedPod]) -> bool:
    """Whether there are any, and no pod that stays has a rule that may count on them."""
    uids = {each.queued.pod.uid for each in leaving}
    staying = (each.queued.pod for each in plan.pods if each.queued.pod.uid not in uids)
    return bool(uids) and not any(
        pod.inter_pod.affinity or pod.inter_pod.hard_spread for pod in staying
    )


def _hopeful(plan: BatchPlan, filters: Filters, pods: Sequence[QueuedPod]) -> Iterator[QueuedPod]:
    """Those that the free room of all nodes together could hold, and some node of the plan."""
    cluster, tensors = filters.cluster, filters.cluster.tensors
    free = np.maximum(tensors.allocatable - tensors.used, 0).sum(axis=1, dtype=np.float64)
    rows = np.unique(plan.rows)
    for queued in pods:
        if ((needs := _needs(cluster, queued)) > free).any():
            continue
        is_large_enough = (tensors.allocatable[:, rows] >= needs[:, np.newaxis]).all(axis=0)
        if filters.for_pod(queued.pod).with_static_result()[rows[is_large_enough]].any():
            free -= needs
            yield queued


def _needs(cluster: Cluster, queued: QueuedPod) -> Floats:
    """By column."""
    columns, amounts = cluster.tensors.request(queued.pod.requests)
    needs = np.zeros(len(cluster.tensors.used))
    needs[columns] = amounts
    return needs
