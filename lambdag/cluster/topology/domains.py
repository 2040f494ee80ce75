"""Sets of nodes that a gang can be kept in: the tree's domains, or the values of node labels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lambdag.cluster.topology.tree import ROOT, Tree
from lambdag.kernels.jit import Floats, Ints, Mask


class NodeSet(NamedTuple):
    """One of some `Domains`."""

    rows: Ints
    enclosing: int  # The domain of the tree that holds it, and may hold other nodes too.


@dataclass(frozen=True, eq=False)
class Domains:
    """Sets of nodes as arrays, since there can be one for each node. They nest or are disjoint.

    With `labels`, each has the nodes of one domain of the tree that agree on those labels, and
    has that domain's tier. A label's value that spans leaves is therefore there whole, as a part
    of their spine, and so is its share of each leaf.
    """

    tree: Tree
    labels: tuple[str, ...]
    _order: Ints  # Rows, so that those of each set are adjacent.
    _starts: Ints
    _ends: Ints
    enclosing: Ints

    @classmethod
    def of(cls, tree: Tree) -> "Domains":
        return cls(tree, (), tree.rows(ROOT), *tree.spans(), np.arange(len(tree)))

    @classmethod
    def by_value(cls, tree: Tree, labels: tuple[str, ...], rows: Ints, values: Ints) -> "Domains":
        """`rows` are in the tree's order, and `values` has a number for the labels of each."""
        _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
        keys = firsts[inverse] * len(tree) + tree.leaf_of[rows]  # A value, then a domain.
        order = np.argsort(keys, kind="stable")
        rows, keys = rows[order], keys[order]
        levels = [np.unique(keys)]
        while len(level := levels[-1][levels[-1] % len(tree) != ROOT]):
            below = level % len(tree)
            levels.append(np.unique(level - below + tree.parents[below]))
        found = np.unique(np.concatenate(levels))[::-1]
        enclosing = found % len(tree)
        starts = np.searchsorted(keys, found)
        ends = np.searchsorted(keys, found - enclosing + tree.past[enclosing])
        # Of the sets with the same nodes, the first is in the lowest domain.
        kept = np.unique(starts * (len(rows) + 1) + ends, return_index=True)[1]
        kept = kept[np.argsort(enclosing[kept], kind="stable")]
        return cls(tree, labels, rows, starts[kept], ends[kept], enclosing[kept])

    def __len__(self) -> int:
        return len(self.enclosing)

    def __getitem__(self, index: int) -> NodeSet:
        rows = self._order[self._starts[index] : self._ends[index]]
        return NodeSet(rows, int(self.enclosing[index]))

    def take(self, which: Ints | Mask) -> "Domains":
        starts, ends = self._starts[which], self._ends[which]
        return replace(self, _starts=starts, _ends=ends, enclosing=self.enclosing[which])

    @property
    def tiers(self) -> Ints:
        return self.tree.tiers[self.enclosing]

    def totals(self, per_row: Ints) -> Ints:
        """The sum over each one's nodes."""
        running = np.concatenate([[0], per_row[self._order].cumsum()])
        totals: Ints = running[self._ends] - running[self._starts]
        return totals

    def within(self, domain: int) -> "Domains":
        """Those inside a domain of the tree."""
        if domain == ROOT:
            return self
        return self.take((domain <= self.enclosing) & (self.enclosing < self.tree.past[domain]))

    def holding(self, rows: list[int]) -> "Domains":
        """Those that have all of these nodes. A row that has no node does not count."""
        leaf_of = self.tree.leaf_of
        is_wanted = np.bincount(rows, minlength=len(leaf_of))[: len(leaf_of)] * (leaf_of >= 0) > 0
        if not (count := is_wanted.sum()):
            return self
        return self.take(self.totals(is_wanted.astype(np.int64)) == count)

    def widest(self) -> "Domains":
        """Those that are inside no other."""
        order = np.lexsort((self.enclosing, -self._ends, self._starts))
        reached = np.maximum.accumulate(np.concatenate([[0], self._ends[order]]))[:-1]
        return self.take(
            np.sort(order[self._ends[order] > np.maximum(reached, self._starts[order])])
        )

    def members(self) -> tuple[Ints, Ints]:
        """For each node of each, the index of the set and the node's row."""
        sizes = self._ends - self._starts
        indexes = np.repeat(np.arange(len(self)), sizes)
        return indexes, self._order[
            np.arange(len(indexes)) + (self._ends - sizes.cumsum())[indexes]
        ]

    def codes(self) -> Ints:
        """By node: the index of the widest that has it among `widest`, or else -1."""
        codes, (indexes, rows) = np.full(len(self.tree.leaf_of), -1), self.widest().members()
        codes[rows] = indexes
        return codes

    def fewest_leaves(self, slots: Ints, count: int) -> Ints:
        """For each, how many of its leaves it takes to give that many slots, which are by node."""
        indexes, rows = self.members()
        pairs = indexes * len(self.tree) + self.tree.leaf_of[rows]
        pairs, inverse = np.unique(pairs, return_inverse=True)
        indexes, room = pairs // len(self.tree), np.bincount(inverse, slots[rows])
        room = room[np.lexsort((-room, indexes))]
        before = room.cumsum() - room
        before -= before[np.searchsorted(indexes, indexes)]
        return np.bincount(indexes[(before < count) & (room > 0)], minlength=len(self))

    def least_sums(self, costs: Floats, count: int) -> tuple[Floats, Ints]:
        """For each, the sum of its lowest finite costs, [any, node], and how many up to `count`."""
        indexes, rows = self.members()
        copies, at = np.nonzero(np.isfinite(costs[:, rows]))
        indexes, own = indexes[at], costs[copies, rows[at]]
        order = np.lexsort((own, indexes))
        indexes, own = indexes[order], own[order]
        is_low = np.arange(len(own)) - np.searchsorted(indexes, indexes) < count
        sums = np.bincount(indexes[is_low], own[is_low], len(self)).astype(np.float64)
        return sums, np.bincount(indexes[is_low], minlength=len(self))
