"""A bound on the pods that a topology spread constraint lets in."""

from collections.abc import Iterator

import numpy as np

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Floats, Mask
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.backtracking.arrangement import Arrangement


class SpreadBound:
    """No domain can get more than `maxSkew` ahead of the one that can hold the fewest."""

    def __init__(
        self, cluster: Cluster, arrangement: Arrangement, spread: Spread, pod: Pod, holders: Mask
    ) -> None:
        """`holders` are the kinds that have the constraint as `pod` has it."""
        members, matches = arrangement.members, cluster.selector_counts.matches
        self._cluster = cluster
        self._arrangement = arrangement
        self._spread = spread
        self._constraints = pod.constraints
        self._keys = tuple(each.topology_key for each in pod.inter_pod.hard_spread)
        self._counted = members.by_kind([matches(spread.pods, each) for each in members.samples])
        self._holders = holders & self._counted

    def holds(self) -> bool:
        cluster, spread = self._cluster, self._spread
        codes, limit = cluster.attributes.label(spread.topology_key).domains()
        eligible = cluster.selection.spread_nodes(spread, self._constraints, self._keys)
        tally = cluster.selector_counts.count(PodQuery((spread.pods,), skips_terminating=True))
        counts = np.bincount(codes[tally.rows], tally.counts * eligible[tally.rows], limit)

        def room(kinds: Mask) -> Floats:
            arrangement, total = self._arrangement, np.zeros(limit)
            for kind in np.flatnonzero(kinds & (arrangement.left > 0)).tolist():
                slots = arrangement.slots[arrangement.size_of[kind]] * arrangement.open[kind]
                by_domain = np.bincount(codes[arrangement.rows], slots, limit)
                total += np.minimum(by_domain, arrangement.left[kind])
            return total

        levels = (counts + room(self._counted))[np.unique(codes[eligible])]
        lowest = levels.min() if len(levels) >= max(spread.min_domains, 1) else 0
        allowed = np.clip(lowest + spread.max_skew - counts, 0, room(self._holders))
        return bool(allowed.sum() >= self._arrangement.left[self._holders].sum())


def spread_bounds(cluster: Cluster, arrangement: Arrangement) -> Iterator[SpreadBound]:
    members = arrangement.members
    keys = [(pod.inter_pod.hard_spread, pod.constraints) for pod in members.samples]
    for key, pod in dict(zip(keys, members.samples, strict=True)).items():
        for spread in pod.inter_pod.hard_spread:
            holders = members.by_kind([each == key for each in keys])
            yield SpreadBound(cluster, arrangement, spread, pod, holders)
