"""The network as a tree of domains, numbered depth first. Domain 0 is the whole cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from lambdag.cluster.nodes.table import NodeTable
from lambdag.kernels.jit import Ints
from lambdag.model.values.text import natural_order

ROOT = 0
ROOT_NAME = "the cluster"


@dataclass(eq=False)
class Domain:
    """A domain as its source describes it. Each child has a lower tier."""

    name: str
    tier: int
    tier_name: str = ""
    rows: list[int] = field(default_factory=list)  # The nodes that are in no child.
    children: list["Domain"] = field(default_factory=list)


class Tree:
    """The domains in depth-first order, so that the nodes of each are adjacent."""

    def __init__(
        self, tops: list[Domain], table: NodeTable, problems: dict[str, list[str]]
    ) -> None:
        self.problems = problems  # By HyperNode.
        root = Domain(ROOT_NAME, max((each.tier for each in tops), default=0) + 1, children=tops)
        walk = list(_depth_first(root))
        self.domains = [each for each, _ in walk]
        self.parents = np.array([parent for _, parent in walk])
        self.tiers = np.array([each.tier for each in self.domains])
        self.tiers_by_name: dict[str, set[int]] = {}
        for each in self.domains:
            if each.tier_name:
                self.tiers_by_name.setdefault(each.tier_name, set()).add(each.tier)
        self.children: list[list[int]] = [[] for _ in walk]
        for domain, (_, parent) in enumerate(walk[1:], start=1):
            self.children[parent].append(domain)

        # Each node's lowest domain, or -1 for a row that has no node.
        self.leaf_of = np.array([ROOT if node else -1 for node in table.nodes], np.int64)
        for domain, each in enumerate(self.domains):
            self.leaf_of[each.rows] = domain
        # In this order, the nodes of any domain are adjacent.
        names = table.names
        by_name = sorted(
            np.flatnonzero(self.leaf_of >= 0).tolist(), key=lambda r: natural_order(names[r])
        )
        self._rows = np.array(by_name, np.int64)
        self._rows = self._rows[np.argsort(self.leaf_of[self._rows], kind="stable")]
        self.past = np.arange(1, len(walk) + 1)  # The first domain after each one's descendants.
        for domain in range(len(walk) - 1, 0, -1):
            parent = self.parents[domain]
            self.past[parent] = max(self.past[parent], self.past[domain])
        self._starts = np.searchsorted(self.leaf_of[self._rows], np.arange(len(walk) + 1))

    def __len__(self) -> int:
        return len(self.domains)

    def rows(self, domain: int) -> Ints:
        return self._rows[self._starts[domain] : self._starts[self.past[domain]]]

    def own_rows(self, domain: int) -> Ints:
        """The nodes that are in no child."""
        return self._rows[self._starts[domain] : self._starts[domain + 1]]

    def spans(self) -> tuple[Ints, Ints]:
        """Where each domain's nodes start and end among those of the root."""
        return self._starts[:-1], self._starts[self.past]

    def upwards(self, domain: int) -> Iterator[int]:
        while domain >= 0:
            yield domain
            domain = int(self.parents[domain])

    def totals(self, per_row: np.typing.NDArray[np.int64]) -> Ints:
        """The sum over each domain's nodes."""
        running = np.concatenate([[0], per_row[self._rows].cumsum()])
        totals: Ints = running[self._starts[self.past]] - running[self._starts[:-1]]
        return totals

    def lowest_common(self, rows: Iterable[int]) -> int | None:
        """The lowest domain that holds all of these nodes. None if there are none."""
        leaves = [
            self.leaf_of[row] for row in rows if row < len(self.leaf_of) and self.leaf_of[row] >= 0
        ]
        if not leaves:
            return None
        last = max(leaves)
        return next(each for each in self.upwards(int(min(leaves))) if self.past[each] > last)


def _depth_first(root: Domain) -> Iterator[tuple[Domain, int]]:
    """Each domain, with its parent's number."""
    stack, number = [(root, -1)], 0
    while stack:
        domain, parent = stack.pop()
        yield domain, parent
        in_order = sorted(domain.children, key=lambda each: natural_order(each.name), reverse=True)
        stack += [(child, number) for child in in_order]
        number += 1
