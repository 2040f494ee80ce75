"""The network domains of new nodes.

Nothing says that a rack has a free slot, so new nodes join no existing domain. Those of one zone
fill new domains one after another, each up to the size of the cluster's largest.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.config.network_settings import NVLINK_LABELS
from lambdag.model import catalog
from lambdag.model.node import BETA_REGION, BETA_ZONE, HOSTNAME, REGION, ZONE

_NOT_NETWORK = (HOSTNAME, ZONE, REGION, BETA_ZONE, BETA_REGION)


class Level(NamedTuple):
    """A tier, or a node label that is no tier and keeps gangs together."""

    name: str  # The label's key, or the HyperNodes' `tierName`.
    tier: int | None
    size: int | None  # The most nodes in a new domain. None if no domain exists to go by.
    is_label: bool = True


Domains = tuple[tuple[Level, str], ...]  # Those that one node is in, with their names.


class _Filling(NamedTuple):
    """The new domain that a zone's next node would join."""

    number: int
    size: int | None
    nodes: int


class Network:
    """The levels at which a new node needs a domain."""

    def __init__(self, cluster: Cluster, limits: Collection[str], least_size: int) -> None:
        """`limits` are the labels that waiting gangs must have one value of."""
        self._nodes = nodes = list(filter(None, cluster.table.nodes))
        self._least_size = least_size
        by_tier = cluster.config.topology.label_by_tier
        hypernodes = cluster.objects.of(catalog.HYPERNODES)
        tiers = list(self._nested(self._of_labels(by_tier) if by_tier else _of_tree(cluster)))
        others = {*limits, *filter(cluster.topology.has_label, NVLINK_LABELS)} - {*by_tier.values()}
        self.levels = [
            each._replace(size=each.size and max(each.size, least_size))
            for each in (*tiers, *(Level(k, None, self._largest([k])) for k in sorted(others)))
            if each.name not in _NOT_NETWORK or not each.is_label
        ]
        self.needed = {*limits, *by_tier.values()}  # Even on a type that no node is of yet.
        selecting = (s for each in hypernodes.values() for s in each.node_selectors if not by_tier)
        self.labels = {each.name for each in self.levels if each.is_label}
        # With these, a new node would be in an existing domain.
        selected = {each.key for selector in selecting for each in selector}
        self.not_copied = self.labels | selected.difference(_NOT_NETWORK)
        names = [*hypernodes, *(node.name for node in nodes)]
        names += [node.labels.get(key, "") for node in nodes for key in self.labels]
        taken = {name.partition("-")[0] for name in names}
        prefixes = itertools.chain(["new"], (f"new{n}" for n in itertools.count(2)))
        self.prefix = next(each for each in prefixes if each not in taken)  # Of all new names.

    def domains(
        self,
        nodes: Iterable[tuple[str, Sequence[Level], Mapping[str, int]]],
        *,
        is_unlimited: bool = False,
    ) -> Iterator[Domains]:
        """For each new node, given its zone, its levels, and smaller sizes for some of those."""
        filling, made = dict[tuple[Level, str], _Filling](), Counter[Level]()
        for zone, levels, smaller in nodes:
            found, is_wider_new = [], False
            for level in reversed(levels):
                size = min(filter(None, (level.size, smaller.get(level.name))), default=None)
                nests = level.tier is not None and level.name not in NVLINK_LABELS
                last = filling.get((level, zone))
                if last is None or (
                    not is_unlimited
                    and (last.size != size or last.nodes == size or (nests and is_wider_new))
                ):
                    made[level] += 1
                    last, is_wider_new = _Filling(made[level], size, 0), is_wider_new or nests
                filling[level, zone] = last._replace(nodes=last.nodes + 1)
                tier = "" if level.tier is None else f"tier{level.tier}-"
                found.append((level, f"{self.prefix}-{tier}{last.number}"))
            yield tuple(reversed(found))

    def _of_labels(self, by_tier: dict[int, str]) -> Iterator[Level]:
        for tier, key in sorted(by_tier.items()):
            wider = [each for above, each in by_tier.items() if above > tier]
            yield Level(key, tier, self._largest([key] if key in NVLINK_LABELS else [key, *wider]))

    def _largest(self, keys: list[str]) -> int | None:
        """The most nodes that have the first label, and agree in all."""
        labelled = (node.labels for node in self._nodes if keys[0] in node.labels)
        return max(Counter(tuple(map(each.get, keys)) for each in labelled).values(), default=None)

    def _nested(self, tiers: Iterable[Level]) -> Iterator[Level]:
        """With sizes such that no domain lies across two of the next tier."""
        inner = 1
        for level in tiers:
            if level.size is not None and level.name not in NVLINK_LABELS:
                inner *= max(max(level.size, self._least_size) // inner, 1)
                level = level._replace(size=inner)
            yield level


def _of_tree(cluster: Cluster) -> Iterator[Level]:
    tree = cluster.topology.tree
    sizes = tree.totals(np.ones(len(cluster.table), np.int64)).tolist()
    domains = list(zip(tree.domains, sizes, strict=True))[1:]  # Without the whole cluster.
    for tier in sorted({each.tier for each, _ in domains}):
        size, name = max((size, each.tier_name) for each, size in domains if each.tier == tier)
        yield Level(name, tier, size or None, is_label=False)
