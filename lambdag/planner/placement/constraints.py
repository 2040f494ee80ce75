"""Keeps what the pods of one batch have decided about each other true while they move.

Each pod was filtered and scored with the earlier pods where they first stood. So
two pods that a term ties together both stay in their domains. The exception is a term that
only keeps pods off each other's node: those may move, to any node that holds no such pod.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.pods import exclusions
from lambdag.cluster.pods.match_index import MatchIndex
from lambdag.cluster.state import Cluster
from lambdag.kernels.candidates import MoveRanks
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values.selectors import NOTHING, PodMatch

_Scope = tuple[Spread, NodeConstraints, tuple[str, ...]]
_NOBODY = PodMatch(NOTHING, frozenset())


class InterPodConstraint(NamedTuple):
    """A term or a spread, as far as it limits where the pods of a batch may move."""

    pods: PodMatch
    topology_key: str
    only_repels: bool
    # A pod's own spread counts the pods on some nodes only: the arguments of `spread_nodes`.
    scope: _Scope | None = None


def constraints_of(pod: Pod, replica_spreads: Sequence[Spread]) -> Iterator[InterPodConstraint]:
    rules = pod.inter_pod
    for term in rules.affinity:
        yield InterPodConstraint(term.pods, term.topology_key, only_repels=False)
    for term in rules.anti_affinity:
        yield InterPodConstraint(term.pods, term.topology_key, only_repels=True)
    for weight, term in rules.preferred:
        yield InterPodConstraint(term.pods, term.topology_key, only_repels=weight < 0)
    for spread in replica_spreads:
        yield InterPodConstraint(spread.pods, spread.topology_key, only_repels=True)
    for spread in rules.soft_spread:
        scope = spread, pod.constraints, (spread.topology_key,)
        yield InterPodConstraint(spread.pods, spread.topology_key, True, scope)
    keys = tuple(spread.topology_key for spread in rules.hard_spread)
    for spread in rules.hard_spread:
        yield InterPodConstraint(
            spread.pods, spread.topology_key, False, (spread, pod.constraints, keys)
        )


def restrict(
    cluster: Cluster,
    pods: Sequence[Pod],
    constraints: Sequence[Sequence[InterPodConstraint]],
    rows: Ints,
    move_ranks: list[MoveRanks],
) -> Mask:
    """Take the nodes that it must not move to out of each pod's ranks. Returns the conflicts."""
    conflicts = np.zeros((len(pods), len(pods)), np.bool_)
    with_ports = [index for index, pod in enumerate(pods) if pod.ports.holds]
    conflicts[np.ix_(with_ports, with_ports)] = True
    label, tied = cluster.attributes.label, dict[tuple[str, _Scope | None], Mask]()
    names_one_node_each = functools.cache(lambda: _names_one_node_each(label(HOSTNAME).codes()))
    for each, holders, matched in _parties(cluster, pods, constraints):
        repels_by_node = each.only_repels and each.topology_key == HOSTNAME
        if repels_by_node and names_one_node_each() and not _counts_on_minimum(cluster, each):
            conflicts[holders] |= matched
            conflicts[:, holders] |= matched[:, np.newaxis]
            continue
        # Of a spread, only its policies decide which nodes count.
        scope = each.scope and (replace(each.scope[0], pods=_NOBODY), *each.scope[1:])
        stay = tied.setdefault((each.topology_key, scope), np.zeros(len(pods), np.bool_))
        stay |= matched
        stay[holders] = True
    for (topology_key, scope), stay in tied.items():
        codes = label(topology_key).codes()
        if scope is not None:
            codes = 2 * codes + cluster.selection.spread_nodes(*scope)
        staying = np.flatnonzero(stay)
        own_codes = codes[rows[staying]].tolist()
        inside = {code: (codes == code).astype(np.int16) for code in set(own_codes)}
        for index, code in zip(staying.tolist(), own_codes, strict=True):
            move_ranks[index] = move_ranks[index] * inside[code]
    np.fill_diagonal(conflicts, False)
    return conflicts


def _counts_on_minimum(cluster: Cluster, constraint: InterPodConstraint) -> bool:
    """Whether a pod that leaves its node could lower a spread's minimum, and so break its skew."""
    if constraint.scope is None or constraint.scope[0].max_skew == 1:
        return False
    tally = cluster.selector_counts.count(PodQuery((constraint.pods,), skips_terminating=True))
    eligible = cluster.selection.spread_nodes(*constraint.scope)
    return bool(np.count_nonzero(tally.counts * eligible[tally.rows]) == np.count_nonzero(eligible))


def _parties(
    cluster: Cluster, pods: Sequence[Pod], constraints: Sequence[Sequence[InterPodConstraint]]
) -> Iterator[tuple[InterPodConstraint, list[int], Mask]]:
    """Each constraint among the pods, with those that have it and those that it matches."""
    holders: defaultdict[InterPodConstraint, list[int]] = defaultdict(list)
    for index, own in enumerate(constraints):
        for each in own:
            holders[each].append(index)
    if not holders:
        return
    known: MatchIndex[PodMatch] = MatchIndex()
    inside: dict[PodMatch, Ints] = {}  # For each part of a selector: 1 for each pod that is in it.
    for part in dict.fromkeys(p.pods for each in holders for p in exclusions.split(each.pods)):
        known.add(part, part)
        inside[part] = np.zeros(len(pods), np.int64)
    for index, pod in enumerate(pods):
        for part in known.candidates(pod):
            inside[part][index] = cluster.selector_counts.matches(part, pod)
    for each, having in holders.items():
        matched = np.sum([sign * inside[p] for sign, p in exclusions.split(each.pods)], axis=0) > 0
        others = {index for index in having if not matched[index]}
        if matched.any() and np.count_nonzero(matched) + len(others) > 1:
            yield each, having, matched


def _names_one_node_each(codes: np.typing.NDArray[np.int32]) -> bool:
    return bool(np.bincount(codes)[1:].max(initial=0) <= 1)
