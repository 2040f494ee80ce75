"""The tree of network domains, with the capacity and usage of each as tensors."""

import functools

import numpy as np

from lambdag.cluster.nodes.attributes import NodeAttributes
from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.table import NodeTable
from lambdag.cluster.nodes.tensors import ResourceTensors
from lambdag.cluster.objects import Objects
from lambdag.cluster.topology import tree_sources
from lambdag.cluster.topology.domains import Domains
from lambdag.cluster.topology.tree import ROOT, Tree
from lambdag.config.network_settings import TopologySettings, preset_advice
from lambdag.kernels import hypernodes
from lambdag.kernels.jit import Ints
from lambdag.model import catalog

_CACHED_DOMAINS = 64


class Topology:
    """Builds the tree when it is needed, and keeps each domain's totals."""

    def __init__(
        self,
        table: NodeTable,
        attributes: NodeAttributes,
        selection: Selection,
        tensors: ResourceTensors,
        objects: Objects,
    ) -> None:
        self._table = table
        self._attributes = attributes
        self._selection = selection
        self._tensors = tensors
        self._hypernodes = objects.of(catalog.HYPERNODES)
        self._label_by_tier: dict[int, str] = {}
        self._tree: Tree | None = None
        # If set, it stands for the tree: a suspended trial goes on with the domains that it knows.
        self.pinned: Tree | None = None
        self._counted_for: tuple[Tree, tuple[int, ...]] | None = None
        self._touched: set[int] = set()
        self._domains = functools.lru_cache(_CACHED_DOMAINS)(self._find_domains)
        objects.follow(catalog.HYPERNODES, lambda *_: self.forget_tree())

    def configure(self, settings: TopologySettings) -> None:
        self._label_by_tier = settings.label_by_tier
        self.forget_tree()

    def forget_tree(self) -> None:
        self._tree = self._counted_for = None
        self._domains.cache_clear()

    def forget_totals(self) -> None:
        """Note that a node's capacity has changed."""
        self._counted_for = None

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

    def domains(self, labels: tuple[str, ...] = ()) -> Domains:
        """The tree's domains, or their parts whose nodes have one value of each of these labels."""
        return self._domains(self.tree, labels)

    def name_of(self, domains: Domains, index: int) -> str:
        rows, enclosing = domains[index]
        if not domains.labels:
            return domains.tree.domains[enclosing].name
        node = self._table.nodes[rows[0]]
        return ",".join(f"{key}={node and node.labels.get(key)}" for key in domains.labels)

    def has_label(self, key: str) -> bool:
        return len(self.domains((key,))) > 0

    def tiers_named(self, name: str) -> set[int]:
        """A tier of the config counts even while no node has its label."""
        if self._label_by_tier:
            return {tier for tier, key in self._label_by_tier.items() if key == name}
        return set(self.tree.tiers_by_name.get(name, ()))

    def preset_advice(self) -> str | None:
        """Which preset to set, if there is no topology and the nodes have a preset's labels."""
        if self.has_source:
            return None
        return preset_advice(lambda key: int(np.count_nonzero(self._attributes.label(key).codes())))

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

    def totals_of(self, domains: Domains, columns: Ints) -> tuple[Ints, Ints]:
        """Capacity and usage of some resources, indexed as they and the domains are."""
        if not domains.labels:
            capacity, used = self.totals()
            which = np.ix_(columns, domains.enclosing)
            return capacity[which], used[which]
        capacity = np.minimum(self._tensors.allocatable[columns], hypernodes.MAX_PER_NODE)
        used = np.minimum(self._tensors.used[columns], capacity)
        shape = len(columns), len(domains)
        return (
            np.array([domains.totals(each) for each in capacity], np.int64).reshape(shape),
            np.array([domains.totals(each) for each in used], np.int64).reshape(shape),
        )

    def _find_domains(self, tree: Tree, labels: tuple[str, ...]) -> Domains:
        if not labels:
            return Domains.of(tree)
        rows, attributes = tree.rows(ROOT), [self._attributes.label(key) for key in labels]
        for each in attributes:  # As in the tree, an empty value names no domain.
            rows = rows[each.is_present(rows) & ~each.is_one_of([""], rows)]
        values = np.zeros(len(rows), np.int64)
        for codes, code_limit in (each.domains() for each in attributes):
            values = values * code_limit + codes[rows]
        return Domains.by_value(tree, labels, rows, values)
