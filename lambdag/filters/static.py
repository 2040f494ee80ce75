"""The filters that read only the node itself: pools, cordon, taints, affinity and features."""

import enum
import functools

import numpy as np
from numpy.typing import NDArray

from lambdag.cluster.nodes.table import PerRow
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.api import wire
from lambdag.model.node import POOL_KEY
from lambdag.model.pods.pod import NodeConstraints
from lambdag.model.values import selectors, taints

_CACHED_SHAPES = 2048


class StaticFilterResult(enum.IntEnum):
    """The first static filter that a node fails."""

    NO_NODE = 0
    ELIGIBLE = 1
    OTHER_POOL = 2
    OUTSIDE_POOL = 3
    CORDONED = 4
    TAINTED = 5
    NOT_SELECTED = 6
    ONLY_POOL_TAINT = 7  # Eligible, if the pod tolerated our pool's taint.
    NOT_NAMED = 8  # The pod's affinity names its nodes, and this is not one.
    LACKS_FEATURES = 9


class StaticFilters:
    """The static results, cached for each set of constraints and refreshed where a node changed."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._config = config = cluster.config
        self.pool_taint = config.pool_taint
        self._by_shape = functools.lru_cache(_CACHED_SHAPES)(self._track)
        self._eligible = functools.lru_cache(_CACHED_SHAPES)(self._track_eligible)
        self.closed: Mask | None = None  # Like a cordon that nothing tolerates.

    def results(self, constraints: NodeConstraints) -> NDArray[np.uint8]:
        results = self._by_shape(self._cluster.selection.enforced(constraints)).current()
        if self.closed is None:
            return results
        return np.where(self.closed, np.uint8(StaticFilterResult.CORDONED), results)

    def eligible(self, constraints: NodeConstraints) -> Mask:
        """A new mask of the nodes that pass them all."""
        mask = self._eligible(self._cluster.selection.enforced(constraints)).current()
        return mask.copy() if self.closed is None else mask & ~self.closed

    def _track_eligible(self, constraints: NodeConstraints) -> PerRow[np.bool_]:
        results, passed = self._by_shape(constraints), StaticFilterResult.ELIGIBLE
        return PerRow(self._cluster.table, np.bool_, lambda rows: results.current()[rows] == passed)

    def _track(self, constraints: NodeConstraints) -> PerRow[np.uint8]:
        return PerRow(self._cluster.table, np.uint8, functools.partial(self._evaluate, constraints))

    def _evaluate(self, constraints: NodeConstraints, rows: Ints) -> Ints:
        attributes, selection = self._cluster.attributes, self._cluster.selection
        names = selectors.named_nodes(constraints.affinity)
        pool = attributes.label(POOL_KEY)
        not_ours = ~pool.is_one_of([self._config.scheduler_name], rows)
        heeds_cordon = taints.heeds_cordon(constraints.tolerations)
        tainted = selection.tainted(constraints.tolerations, rows)
        selected = selection.selected(constraints, rows)
        declaring = selection.declaring(constraints.features, rows)
        pool_toleration = wire.Toleration(POOL_KEY, "Equal", self.pool_taint.value, "NoSchedule")
        otherwise_tainted = selection.tainted((*constraints.tolerations, pool_toleration), rows)
        failures = {
            StaticFilterResult.NO_NODE: ~attributes.name.is_present(rows),
            StaticFilterResult.OTHER_POOL: not_ours & pool.is_present(rows),
            StaticFilterResult.OUTSIDE_POOL: not_ours & (self._config.pool == "exclusive"),
            StaticFilterResult.NOT_NAMED: ~attributes.name.is_one_of(names or (), rows)
            & (names is not None),
            StaticFilterResult.CORDONED: attributes.cordoned.is_one_of([True], rows) & heeds_cordon,
            StaticFilterResult.ONLY_POOL_TAINT: tainted & ~otherwise_tainted & selected & declaring,
            StaticFilterResult.TAINTED: tainted,
            StaticFilterResult.NOT_SELECTED: ~selected,
            StaticFilterResult.LACKS_FEATURES: ~declaring,
        }
        return np.select(list(failures.values()), list(failures), StaticFilterResult.ELIGIBLE)
