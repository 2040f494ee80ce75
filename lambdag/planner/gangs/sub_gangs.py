"""The all-or-nothing sets of pods that the search places, and the domains that each may go in."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.tree import ROOT, Tree
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import Resources
from lambdag.planner.gangs.limits import NO_LIMIT, Limit


@dataclass(eq=False)
class SubGang:
    """Pods that are placed all or nothing: a gang, its minimum members, or a subgroup."""

    pods: list[Pod]  # All of them, in order of rank.
    needed: int  # The fewest of them that can be enough.
    is_enough: Callable[[list[Pod]], bool]
    bound_rows: list[int]  # The rows of the members that already have one.
    keeps_close: bool
    limit: Limit = NO_LIMIT
    parts: list["SubGang"] = field(default_factory=list)
    # The few members, such as a leader, that anti-affinity keeps away from the others. It has the
    # topology key by uid.
    kept_apart: dict[str, str] = field(default_factory=dict)
    # One pod of each signature in each pod set, and the state for which `CapacityBound` chose them.
    samples: tuple[object, list[list[Pod]]] | None = None
    set_numbers: Mapping[str, int] = field(default_factory=dict)  # As in `Ranked`. Empty if alike.

    @functools.cached_property
    def pod_sets(self) -> list[list[Pod]]:
        return self.pod_sets_of(self.pods)

    def pod_sets_of(self, pods: Iterable[Pod]) -> list[list[Pod]]:
        pod_sets: defaultdict[int | None, list[Pod]] = defaultdict(list)
        for pod in pods:
            pod_sets[self.set_numbers.get(pod.uid)].append(pod)
        return list(pod_sets.values())

    @functools.cached_property
    def requests(self) -> Resources:
        total: Counter[str] = Counter()
        for pod_set in self.pod_sets:
            total.update({name: len(pod_set) * amount for name, amount in pod_set[0].requests})
        return tuple(total.items())

    @functools.cached_property
    def loose_pods(self) -> list[Pod]:
        """The pods that are in none of its parts."""
        in_parts = {pod.uid for part in self.parts for pod in part.pods}
        return [pod for pod in self.pods if pod.uid not in in_parts]

    def domains(self, tree: Tree, within: int = ROOT) -> Ints:
        """The domains that it may go in. The root is no real one, and meets no hard limit."""
        if not self.keeps_close:
            return np.array([within])
        domains = tree.within(within)
        if (lowest := tree.lowest_common(self.bound_rows)) is not None:
            domains = np.intersect1d(domains, list(tree.upwards(lowest)))
        if self.limit.tier is None:
            return domains if len(domains) else np.array([within])
        allowed: Ints = domains[(tree.tiers[domains] <= self.limit.tier) & (domains != ROOT)]
        return allowed

    def domain_codes(self, cluster: Cluster) -> Ints | None:
        """By node, a code. None if it has no hard limit.

        The limit holds exactly when all its pods, bound ones included, share one code >= 0.
        """
        if self.limit.tier is None:
            return None
        tree = cluster.topology.tree
        codes = np.full(len(tree.leaf_of), -1)
        above = np.maximum(tree.leaf_of, ROOT)
        while (is_allowed := (above != ROOT) & (tree.tiers[above] <= self.limit.tier)).any():
            codes[is_allowed] = above[is_allowed]
            above = np.maximum(tree.parents[above], ROOT)
        return codes

    def allows(self, tree: Tree, rows: Mapping[str, int]) -> bool:
        """Whether these rows, by uid, give it and its parts enough pods, and close enough."""
        for each in (self, *self.parts):
            if own := [rows[pod.uid] for pod in each.pods if pod.uid in rows]:
                lowest = tree.lowest_common(set(own))
                above = None if lowest is None else set(tree.upwards(lowest))
                if len(own) < each.needed or (above and above.isdisjoint(each.domains(tree))):
                    return False
        return True
