"""The tree of network domains, with the capacity and usage of each as tensors."""

import numpy as np

from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.table import NodeTable
from lambdag.cluster.nodes.tensors import ResourceTensors
from lambdag.cluster.objects import Objects
from lambdag.cluster.topology import tree_sources
from lambdag.cluster.topology.tree import Tree
from lambdag.config.network_settings import TopologySettings
from lambdag.kernels import hypernodes
from lambdag.kernels.jit import Ints
from lambdag.model import catalog


class Topology:
    """Builds the tree when it is needed, and keeps each domain's totals."""

    def __init__(
        self, table: NodeTable, selection: Selection, tensors: ResourceTensors, objects: Objects
    ) -> None:
        self._table = table
        self._selection = selection
        self._tensors = tensors
        self._hypernodes = objects.of(catalog.HYPERNODES)
        self._label_by_tier: dict[int, str] = {}
        self._tree: Tree | None = None
        # If set, it stands for the tree: a suspended trial goes on with the domains that it knows.
        self.pinned: Tree | None = None
        self._counted_for: tuple[Tree, tuple[int, ...]] | None = None
        self._touched: set[int] = set()
        objects.follow(catalog.HYPERNODES, lambda *_: self.forget_tree())

    def configure(self, settings: TopologySettings) -> None:
        self._label_by_tier = settings.label_by_tier
        self.forget_tree()

    def forget_tree(self) -> None:
        self._tree = self._counted_for = None

    def touch(self, row: int) -> None:
        """Note that a node's usage has changed."""
        self._touched.add(row)

    @property
    def has_source(self) -> bool:
        return bool(self._label_by_tier or self._hypernodes)

    @property
    def tree(self) -> Tree:
        if (pinned := self.pinned) is not None:
            if new_rows := len(self._table) - len(pinned.leaf_of):
                pinned.leaf_of = np.pad(pinned.leaf_of, (0, new_rows), constant_values=-1)
                self.forget_tree()  # It may be the same object.
            return pinned
        if self._tree is None or len(self._tree.leaf_of) != len(self._table):
            if self._label_by_tier:
                self._tree = tree_sources.from_labels(self._table, self._label_by_tier)
            else:
                self._tree = tree_sources.from_hypernodes(
                    self._table, self._selection, self._hypernodes
                )
        return self._tree

    def problems(self) -> dict[str, list[str]]:
        """What is wrong with each HyperNode."""
        return self.tree.problems if self._hypernodes and not self._label_by_tier else {}

    def totals(self) -> tuple[Ints, Ints]:
        """Capacity and usage, indexed [resource, domain]."""
        tree, allocatable, used = self.tree, self._tensors.allocatable, self._tensors.used
        rows = np.fromiter(self._touched, np.int64, len(self._touched))
        self._touched.clear()
        if self._counted_for != (counted_for := (tree, used.shape)):
            self._counted_for, rows = counted_for, np.arange(len(tree.leaf_of))
            self._capacity, self._used = np.zeros((2, len(used), len(tree)), np.int64)
            self._counted = np.zeros_like(used)
            links, blank = (rows, tree.leaf_of, tree.parents), np.zeros_like(used)
            hypernodes.recount(allocatable, allocatable, *links, blank, self._capacity)
        links = (rows, tree.leaf_of, tree.parents)
        hypernodes.recount(allocatable, used, *links, self._counted, self._used)
        return self._capacity, self._used
