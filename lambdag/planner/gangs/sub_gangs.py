"""The all-or-nothing sets of pods that the search places, and the domains that each may go in."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.domains import Domains
from lambdag.cluster.topology.tree import ROOT
from lambdag.config.network_settings import NVLINK_LABELS
from lambdag.kernels.jit import Ints
from lambdag.model.node import HOSTNAME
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
    # Parts with one value here do the same for the minimum of the sub-gang that they are in.
    counts_as: Hashable = None
    # For a reservation: the few members, such as a leader, that anti-affinity keeps away from the
    # others. It has the topology key by uid.
    kept_apart: dict[str, str] = field(default_factory=dict)
    # One pod of each signature in each pod set, and the state for which `CapacityBound` chose them.
    samples: tuple[object, list[list[Pod]]] | None = None
    set_numbers: Mapping[str, int] = field(default_factory=dict)  # As in `Ranked`. Empty if alike.
    bound_pods: Sequence[Pod] = ()  # The members on `bound_rows`.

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

    def walk(self) -> Iterator["SubGang"]:
        """Itself, and then its parts at any depth."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def domains(
        self, cluster: Cluster, within: int = ROOT, labels: tuple[str, ...] = ()
    ) -> Domains:
        """Those that it may go in, inside a domain of the tree and with one value of `labels`."""
        if self.keeps_close:
            domains = self.limit.domains(cluster, labels).within(within)
            domains = domains.holding(self.bound_rows) if self.bound_rows else domains
            if len(domains) or labels or self.limit.is_hard:
                return domains
        return cluster.topology.domains().take(np.array([within]))

    def preferred_labels(self, cluster: Cluster) -> list[tuple[str, ...]]:
        """The labels that it would rather have one value of, the most wanted first."""
        topology, limit, links = cluster.topology, self.limit, list[str]()
        is_many = len(self.pods) + len(self.bound_rows) > 1
        if self.keeps_close and is_many and limit.label != HOSTNAME:
            links = [key for key in NVLINK_LABELS if key != limit.label and topology.has_label(key)]
        if links and not any(cluster.takes_accelerators(pods[0]) for pods in self.pod_sets):
            links = []
        found: list[tuple[str, ...]] = [(key,) for key in links if key != limit.preferred]
        if limit.preferred is None:
            return found
        both = [] if limit.preferred == HOSTNAME else [(limit.preferred, *each) for each in found]
        return [*both, (limit.preferred,), *found]

    def domain_codes(self, cluster: Cluster) -> Ints | None:
        """By node, a code. None if it has no hard limit.

        The limit holds exactly when all its pods, bound ones included, share one code >= 0.
        """
        return self.limit.domains(cluster).codes() if self.limit.is_hard else None

    def allows(self, cluster: Cluster, rows: Mapping[str, int]) -> bool:
        """Whether these rows, by uid, give it and its parts enough pods, and close enough."""
        for each in self.walk():
            if own := [rows[pod.uid] for pod in each.pods if pod.uid in rows]:
                if len(own) < each.needed:
                    return False
                if each.limit.is_hard and not len(each.domains(cluster).holding(own)):
                    return False
        return True
