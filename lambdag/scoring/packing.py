"""Turns packing scorers into kernel arguments, for placing a pod and for moving it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.config.profiles import Tier
from lambdag.kernels.jit import Floats, Ints
from lambdag.kernels.scores import formulas, normalizers, objective, room
from lambdag.kernels.scores.objective import Objective
from lambdag.model.values import quantity
from lambdag.scoring.demand import ResourceDemand

_STANDARD = frozenset({quantity.CPU, quantity.MEMORY})
_BY_SIZE = (room.USABLE_ROOM, room.BOTTLENECKS)
# No machine has this much: 4,096 CPUs, or 64Ti. A node that reports it is a virtual kubelet.
_VIRTUAL_FROM = {quantity.CPU: 4_096_000, quantity.MEMORY: 2**46}


class PackingTerm(NamedTuple):
    """One scorer as the arguments of a kernel."""

    kind: int
    resources: list[str]
    columns: Ints
    parameters: Floats
    normalizer: int = normalizers.AS_IS

    @property
    def is_penalty(self) -> bool:
        """Whether it is unbounded, so that a placement is scored by how it changes."""
        return self.normalizer == normalizers.BELOW_BEST


# Makes a scorer's term from its settings. None if no pod requests a resource that it is about.
TermBuilder = Callable[[Any, "Packing"], PackingTerm | None]


class Packing:
    """The resources that are being packed, and the terms that score them."""

    def __init__(self, cluster: Cluster, builders: Mapping[type, TermBuilder]) -> None:
        self.cluster = cluster
        self._builders = builders
        self._resource_demand = ResourceDemand(cluster)
        self._basis: tuple[object, ...] = ()
        self._terms: dict[scorers.Scorer, PackingTerm | None] = {}
        # Extended resources, accelerators apart, that are in more demand than CPU and memory.
        self.bottlenecks: list[str] = []
        self.share_of_replicas = 0.0

    def refresh(self) -> None:
        """Call this after any change to the cluster."""
        self.resources = self.cluster.demand.packed_resources()
        self.refresh_usage()
        self._shapes = self._resource_demand.shapes(self.resources)
        self.plain_shapes = tuple(self._shapes)
        columns, clock = self.cluster.tensors.columns, self.cluster.table.clock
        if (basis := (self.resources, len(columns), clock.generation)) != self._basis:
            self._basis, self._terms = basis, {}
            self.virtual_rows = self._virtual_rows()
            self._capacities = self._rival_capacities()
        bottlenecks = self._bottlenecks() if self._capacities else []
        replicas = round(self.cluster.demand.share_of_replicas(), 1)  # So that the terms last.
        if (bottlenecks, replicas) != (self.bottlenecks, self.share_of_replicas):
            self._terms, self.bottlenecks, self.share_of_replicas = {}, bottlenecks, replicas

    def refresh_usage(self) -> None:
        """Enough in place of `refresh`, if pods have only gone from the queue to nodes."""
        self.used, tensors = self.cluster.extended.scored_usage(), self.cluster.tensors
        self.tensors = tensors.allocatable, self.used, tensors.daemons

    def term(self, settings: scorers.Scorer) -> PackingTerm | None:
        """The term of a scorer that has a `TermBuilder`, cached."""
        if settings not in self._terms:
            self._terms[settings] = self._builders[type(settings)](settings, self)
        return self._terms[settings]

    def objective(self, tiers: Sequence[Tier]) -> Objective | None:
        """What moves try to raise, by the tiers that have a term. None if none has."""
        terms: list[tuple[int, float, PackingTerm]] = []
        tolerances: list[float] = []
        for tier in tiers:
            total = sum(each.weight for each in tier.scorers)
            own = [
                (len(tolerances), each.weight / total, term)
                for each in tier.scorers
                if (term := self.term(each))
            ]
            terms += own
            tolerances += [tier.tolerance] if own else []
        if not terms:
            return None
        width = max(max(len(term.columns), len(term.parameters)) for *_, term in terms)
        columns, parameters = np.zeros((len(terms), width), np.int64), np.zeros((len(terms), width))
        for index, (_, _, term) in enumerate(terms):
            columns[index, : len(term.columns)] = term.columns
            parameters[index, : len(term.parameters)] = term.parameters
            if term.kind == formulas.MOST_ALLOCATED:
                parameters[index, 0] = True  # Unless it is squared, no move changes its sum.
            elif term.kind in _BY_SIZE:
                parameters[index, room.FOR_MOVES] = True
        return Objective(
            tolerances=np.array(tolerances, np.float64),
            kinds=np.array([term.kind for *_, term in terms]),
            tiers=np.array([tier for tier, *_ in terms]),
            weights=np.array([weight for _, weight, _ in terms]),
            column_counts=np.array([len(term.columns) for *_, term in terms]),
            columns=columns,
            parameters=parameters,
            zeros=np.zeros(width, np.int64),
            shapes=self._shapes,
            daemons=self.cluster.tensors.daemons,
        )

    def worth(self, goal: Objective) -> float:
        """The points of all nodes together in its last tier."""
        rows = np.arange(len(self.cluster.table))
        points = np.zeros(len(rows))
        for term in np.flatnonzero(goal.tiers == goal.tiers[-1]).tolist():
            columns, given = goal.columns[term, : goal.column_counts[term]], goal.parameters[term]
            usage = (self.cluster.tensors.allocatable, self.used, columns, goal.zeros)
            kind, weight = goal.kinds.item(term), goal.weights.item(term)
            objective.add_term(kind, usage, given, goal.shapes, goal.daemons, rows, weight, points)
        return math.fsum(points)

    def new_term(self, kind: int, resources: list[str], *parameters: float) -> PackingTerm | None:
        if not resources:
            return None
        padded = np.array([*parameters, 0, 0][: max(len(parameters), 2)], np.float64)
        normalizer = normalizers.AS_IS
        if kind in (objective.FRAGMENTS, objective.OVERFLOW):
            normalizer = normalizers.BELOW_BEST
        elif kind in _BY_SIZE and len(self.virtual_rows):  # Their size is above 1.
            normalizer = normalizers.CLIPPED
        return PackingTerm(kind, resources, self.columns(resources), padded, normalizer)

    def columns(self, resources: list[str]) -> Ints:
        return self.cluster.tensors.request(tuple((name, 0) for name in resources)).columns

    def machine_capacities(self, resources: list[str]) -> Ints:
        """By resource and node, without virtual nodes, beside which all others would look alike."""
        capacities = self.cluster.tensors.allocatable[self.columns(resources)]
        capacities[:, self.virtual_rows] = 0
        return capacities

    def _virtual_rows(self) -> Ints:
        """Empty unless there are machines too."""
        columns, limits = self.cluster.tensors.request(tuple(_VIRTUAL_FROM.items()))
        capacities = self.cluster.tensors.allocatable[columns, : len(self.cluster.table)]
        is_virtual = (capacities >= limits[:, np.newaxis]).any(axis=0)
        return np.flatnonzero(is_virtual & capacities[:, ~is_virtual].any())

    def _rival_capacities(self) -> dict[str, float]:
        """The cluster's total of all that is packed but accelerators. Empty if none is extended."""
        names = [name for name in self.resources if not self.cluster.config.is_accelerator(name)]
        if _STANDARD.issuperset(names):
            return {}
        totals = self.machine_capacities(names).sum(axis=1, dtype=np.float64)
        return {name: total for name, total in zip(names, totals.tolist(), strict=True) if total}

    def _bottlenecks(self) -> list[str]:
        requested = self.cluster.demand.requested
        shares = {name: requested(name) / total for name, total in self._capacities.items()}
        highest = max(shares.pop(name, 0.0) for name in _STANDARD)
        return [name for name, share in shares.items() if share >= highest]
