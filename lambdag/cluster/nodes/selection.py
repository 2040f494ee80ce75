"""Which nodes a selector, an affinity or a set of tolerations picks out."""

import functools
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from lambdag.cluster.nodes.attributes import Attribute, NodeAttributes
from lambdag.cluster.nodes.table import NodeTable, PerRow
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.api import wire
from lambdag.model.pods.features import NO_FEATURES
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import NodeConstraints
from lambdag.model.values import taints
from lambdag.model.values.selectors import NodeTerm, NodeTerms, Requirement, Selector

_CACHED_SPREADS = 1024
_CACHED_REACHES = 65536
_FEATURES_DECLARED_FROM = 36


class Selection:
    """Turns node selectors and tolerations into masks, and caches the common ones."""

    def __init__(
        self, table: NodeTable, attributes: NodeAttributes, release: Callable[[], int]
    ) -> None:
        self._release = release
        self._table = table
        self._attributes = attributes
        self._spread_nodes = functools.lru_cache(_CACHED_SPREADS)(self._track_spread_nodes)
        self._reaches: dict[NodeTerms, Ints] = {}
        self._reaches_at = -1

    def selected(self, constraints: NodeConstraints, rows: Ints) -> Mask:
        """nodeSelector and required node affinity."""
        mask = _labelled(self._attributes, constraints.selector, rows)
        if constraints.affinity is None:
            return mask
        any_term = np.zeros(len(rows), np.bool_)
        for term in constraints.affinity:
            any_term |= self.matching(term, rows)
        return mask & any_term

    def matching(self, term: NodeTerm, rows: Ints) -> Mask:
        mask = _labelled(self._attributes, term.labels, rows)
        for requirement in term.name:
            mask &= _meets(self._attributes.name, requirement, rows)
        return mask

    def tainted(self, tolerations: tuple[wire.Toleration, ...], rows: Ints) -> Mask:
        return self._attributes.taints.satisfies(
            lambda node_taints: any(taints.blocks(taint, tolerations) for taint in node_taints),
            rows,
        )

    def heeds_features(self) -> bool:
        """False while a node that declares nothing may only have the gate for that off."""
        return self._table.with_features > 0 or self._release() >= _FEATURES_DECLARED_FROM

    def enforced(self, constraints: NodeConstraints) -> NodeConstraints:
        """The constraints, less any features that no node can be expected to declare."""
        if constraints.features and not self.heeds_features():
            return replace(constraints, features=NO_FEATURES)
        return constraints

    def declaring(self, features: frozenset[str], rows: Ints) -> Mask:
        """The nodes that declare all of these features."""
        return self._attributes.features.satisfies(features.issubset, rows)

    def spread_nodes(
        self, spread: Spread, constraints: NodeConstraints, required_keys: tuple[str, ...]
    ) -> Mask:
        """The nodes that form the domains of `spread`. Do not change the result."""
        relevant = NodeConstraints(
            constraints.tolerations if spread.honors_taints else (),
            *((constraints.selector, constraints.affinity) if spread.honors_affinity else ()),
        )
        return self._spread_nodes(relevant, spread.honors_taints, required_keys).current()

    def admitting(self, constraints: NodeConstraints) -> Mask:
        """The nodes that suit these constraints, cordoned or not. Do not change the result."""
        return self._spread_nodes(self.enforced(constraints), True, ()).current()

    def reach(self, terms: NodeTerms) -> Ints:
        """The rows that a volume's terms select. It is quick for the many that name one node."""
        if self._reaches_at != self._table.clock.generation or len(self._reaches) > _CACHED_REACHES:
            self._reaches, self._reaches_at = {}, self._table.clock.generation
        if (rows := self._reaches.get(terms)) is None:
            parts = [self._rows_of(term) for term in ((NodeTerm(()),) if terms is None else terms)]
            rows = self._reaches[terms] = _joined(parts)
        return rows

    def reach_mask(self, terms: NodeTerms) -> Mask:
        mask = np.zeros(len(self._table), np.bool_)
        mask[self.reach(terms)] = True
        return mask

    def _rows_of(self, term: NodeTerm) -> Ints:
        first = next((each for each in term.labels if each.operator == "In"), None)
        if first is None:
            rows = np.arange(len(self._table))
        else:
            rows = _joined([self._attributes.label(first.key).rows_with(v) for v in first.values])
            if len(term.labels) == 1 and not term.name:
                return rows
        return rows[self.matching(term, rows)]

    def _track_spread_nodes(
        self, constraints: NodeConstraints, honors_taints: bool, required_keys: tuple[str, ...]
    ) -> PerRow[np.bool_]:
        def compute(rows: Ints) -> Mask:
            mask = self._attributes.name.is_present(rows) & self.selected(constraints, rows)
            if constraints.features:
                mask &= self.declaring(constraints.features, rows)
            for key in required_keys:
                mask &= self._attributes.label(key).is_present(rows)
            return mask & ~self.tainted(constraints.tolerations, rows) if honors_taints else mask

        return PerRow(self._table, np.bool_, compute)


def _joined(parts: list[Ints]) -> Ints:
    if len(parts) == 1:
        return parts[0]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *parts]))


def _labelled(attributes: NodeAttributes, selector: Selector, rows: Ints) -> Mask:
    mask = np.ones(len(rows), np.bool_)
    for requirement in selector:
        mask &= _meets(attributes.label(requirement.key), requirement, rows)
    return mask


def _meets(attribute: Attribute[str], requirement: Requirement, rows: Ints) -> Mask:
    match requirement.operator:
        case "In":
            return attribute.is_one_of(requirement.values, rows)
        case "NotIn":
            return ~attribute.is_one_of(requirement.values, rows)
        case "Exists":
            return attribute.is_present(rows)
        case "DoesNotExist":
            return ~attribute.is_present(rows)
    return attribute.satisfies(requirement.accepts, rows)
