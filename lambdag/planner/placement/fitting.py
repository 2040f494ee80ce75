"""The last resort for a small batch: any way in which all its pods fit, whatever the scores."""

from collections.abc import Sequence

import numpy as np

from lambdag.filters.pod_filters import Filters
from lambdag.kernels import fit
from lambdag.kernels.batch.fitting import Puzzle, fit_all
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.pod import Pod

MOST_PODS = 40
_MOST_NODES = 40
# Steps times pods times nodes, which takes some tens of milliseconds.
_WORK = 2_000_000


def find_rows(filters: Filters, pods: Sequence[Pod], rows: Sequence[int]) -> list[int] | None:
    """A row for each pod. None of them has a node now, and the first ones had these `rows`.

    It sees resources, ports and anti-affinity by node, so the filters must confirm the result.
    """
    cluster, tensors = filters.cluster, filters.cluster.tensors
    taken = cluster.reservations.added_to(tensors.used, pods[0].priority)
    needs, allowed = np.zeros((len(pods), len(taken)), np.int64), list[Mask]()
    is_candidate = np.zeros(len(cluster.table), np.bool_)
    for at, pod in enumerate(pods):
        columns, amounts = tensors.request(pod.requests)
        needs[at, columns] = amounts
        allowed.append(_allowed(filters, pod, rows[at] if at < len(rows) else None))
        fit.keep_fitting(tensors.allocatable, taken, columns, amounts, allowed[-1])
        is_candidate |= allowed[-1]
        if np.count_nonzero(is_candidate) > _MOST_NODES:
            return None
    nodes = np.flatnonzero(is_candidate)
    is_needed = needs.any(axis=0)
    needs, free = needs[:, is_needed], np.maximum(tensors.allocatable - taken, 0)[is_needed]
    worth = 1 / np.maximum(free[:, nodes].sum(axis=1, dtype=np.float64), 1)
    nodes = nodes[np.argsort(worth @ free[:, nodes], kind="stable")]
    sizes, is_allowed = (needs * worth).max(axis=1), np.array(allowed)[:, nodes]
    order = np.lexsort((*needs.T, -sizes))
    hard = _conflicts(filters, pods)
    for conflicts in (hard | _kept_apart(pods, rows), hard):
        puzzle = _puzzle(
            needs[order], is_allowed[order], conflicts[np.ix_(order, order)], free[:, nodes]
        )
        if len(found := fit_all(puzzle, _WORK // max(is_allowed.size, 1))):
            return list(nodes[found][np.argsort(order)].tolist())
    return None


def _allowed(filters: Filters, pod: Pod, row: int | None) -> Mask:
    """A pod with a spread keeps its domain, in which the pods before it made way for it."""
    pod_filters, spreads = filters.for_pod(pod), pod.inter_pod.hard_spread
    if not spreads:
        return pod_filters.feasible_given_room()
    mask = pod_filters.with_static_result()
    for codes in (filters.cluster.attributes.label(each.topology_key).codes() for each in spreads):
        mask &= row is None or codes == codes[row]
    return mask


def _conflicts(filters: Filters, pods: Sequence[Pod]) -> Mask:
    matches = filters.cluster.selector_counts.matches
    has_ports = np.array([bool(pod.ports.holds) for pod in pods])
    conflicts: Mask = np.outer(has_ports, has_ports)
    for at, pod in enumerate(pods):
        for term in (each for each in pod.inter_pod.anti_affinity if each.topology_key == HOSTNAME):
            conflicts[at] |= [matches(term.pods, other) for other in pods]
    return conflicts | conflicts.T


def _kept_apart(pods: Sequence[Pod], rows: Sequence[int]) -> Mask:
    """Two replicas of each workload that had different nodes, so that it stays on more than one."""
    apart, firsts = np.zeros((len(pods), len(pods)), np.bool_), dict[object, int]()
    for at, (pod, row) in enumerate(zip(pods, rows, strict=False)):
        first = firsts.setdefault(pod.controller or pod.uid, at)
        if rows[first] != row and not apart[first].any():
            apart[first, at] = apart[at, first] = True
    return apart


def _puzzle(needs: Ints, allowed: Mask, conflicts: Mask, free: Ints) -> Puzzle:
    is_like_last = np.zeros(len(needs), np.bool_)
    for at in range(1, len(needs)):
        differences = np.delete(conflicts[at] != conflicts[at - 1], [at - 1, at])
        is_equal = (needs[at] == needs[at - 1]).all() and (allowed[at] == allowed[at - 1]).all()
        is_like_last[at] = is_equal and not differences.any()
    # Copies are in the one memory order that the kernel is compiled for.
    return Puzzle(needs.copy(), allowed.copy(), conflicts.copy(), is_like_last, free.T.copy())
