"""Turns packing scorers into kernel arguments, for placing a pod and for moving it."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from lambdag.cluster.pods.demand import is_packed
from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.config.profiles import Tier
from lambdag.kernels.jit import Floats, Ints
from lambdag.kernels.scores import objective
from lambdag.kernels.scores.objective import Objective
from lambdag.model.values import quantity
from lambdag.scoring.demand.resources import WEIGHTINGS, ResourceDemand


class PackingTerm(NamedTuple):
    kind: int
    resources: list[str]
    columns: Ints
    parameters: Floats

    @property
    def is_penalty(self) -> bool:
        """It has no upper and lower bound, so a placement is scored by how it changes."""
        return self.kind in (objective.FRAGMENTS, objective.OVERFLOW)


class Packing:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._resource_demand = ResourceDemand(cluster)
        self._basis: tuple[object, ...] = ()
        self._terms: dict[scorers.PackingScorer, PackingTerm | None] = {}

    def refresh(self) -> None:
        """Call this after any change to the cluster."""
        self.resources = self.cluster.demand.packed_resources()
        self._shapes = self._resource_demand.shapes(self.resources)
        columns, clock = self.cluster.tensors.columns, self.cluster.table.clock
        if (basis := (self.resources, len(columns), clock.generation)) != self._basis:
            self._basis, self._terms = basis, {}

    def term(self, settings: scorers.PackingScorer) -> PackingTerm | None:
        """None if no pod asks for a resource that the scorer is about."""
        if settings not in self._terms:
            self._terms[settings] = self._build(settings)
        return self._terms[settings]

    def add(
        self, term: PackingTerm, amounts: Ints, rows: Ints, weight: float, scores: Floats
    ) -> None:
        tensors = self.cluster.tensors
        state = (tensors.allocatable, tensors.used, term.columns, amounts)
        objective.add_term(term.kind, *state, term.parameters, self._shapes, rows, weight, scores)

    def objective(self, tiers: Sequence[Tier]) -> Objective | None:
        """Of the tiers that have something to say. None if no tier has."""
        terms: list[tuple[int, float, PackingTerm]] = []
        tolerances: list[float] = []
        for tier in tiers:
            total = sum(each.weight for each in tier.scorers)
            speaking = [
                (len(tolerances), each.weight / total, term)
                for each in tier.scorers
                if isinstance(each, scorers.PackingScorer) and (term := self.term(each))
            ]
            terms += speaking
            tolerances += [tier.tolerance] if speaking else []
        if not terms:
            return None
        width = max(2, *(len(term.columns) for *_, term in terms))
        columns, parameters = np.zeros((len(terms), width), np.int64), np.zeros((len(terms), width))
        for index, (_, _, term) in enumerate(terms):
            columns[index, : len(term.columns)] = term.columns
            parameters[index, : len(term.parameters)] = term.parameters
            if term.kind == objective.MOST_ALLOCATED:
                parameters[index, 0] = True  # Unless it is squared, no move changes its sum.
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
        )

    def _build(self, settings: scorers.PackingScorer) -> PackingTerm | None:
        packed = self.resources
        offered = (name for name in packed if name in self.cluster.tensors.columns)
        accelerators = list(filter(self.cluster.config.is_accelerator, offered))
        match settings:
            case scorers.Balance():
                every = sorted(filter(is_packed, self.cluster.tensors.columns))
                counted = every if settings.count_unrequested else packed
                return self._term(objective.BALANCE, counted, settings.form == "variance")
            case scorers.Stranding():
                return self._term(objective.STRANDING, packed, settings.full, settings.idle)
            case scorers.MostAllocated():
                counted = accelerators if settings.accelerators_only else packed
                return self._term(objective.MOST_ALLOCATED, counted, False)
            case scorers.DominantShare():
                return self._term(objective.DOMINANT_SHARE, packed)
            case scorers.Fragmentation():
                counted = packed if accelerators else []
                return self._term(
                    objective.FRAGMENTS, counted, WEIGHTINGS.index(settings.weighting)
                )
            case scorers.DeclaredRoom():
                declared = list(filter(quantity.is_declared, packed))
                capacities = self.cluster.tensors.allocatable[self._columns(declared)]
                return self._term(objective.OVERFLOW, declared, *capacities.max(axis=1, initial=1))
            case _:
                assert_never(settings)

    def _term(self, kind: int, resources: list[str], *parameters: float) -> PackingTerm | None:
        if not resources:
            return None
        return PackingTerm(
            kind, resources, self._columns(resources), np.array(parameters, np.float64)
        )

    def _columns(self, resources: list[str]) -> Ints:
        return self.cluster.tensors.request(tuple((name, 0) for name in resources)).columns
