"""The packing problem as an integer program: how many of each bin to buy, and which pods go where.

Where a node can be filled in few ways, the program chooses among those, and is exact. Elsewhere it
only adds up room, so it may buy too little.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lambdag.kernels.jit import Floats, Ints
from lambdag.offline.capacity.patterns import patterns
from lambdag.offline.capacity.problem import Bin, Problem
from lambdag.offline.capacity.solver import Model, Solution, Terms, times

_MOST_INTEGERS = 600  # With more pairs of a class and a bin, pods may be split among bins.
_MOST_PATTERNS = 2000  # Of all bins together.
_GAP = 0.001


class Packing(NamedTuple):
    """A solution."""

    counts: Ints  # By bin that is for sale.
    pods: Floats  # [class, bin]
    is_best: bool  # The solver proved it, within its limit of work.
    work: int

    @property
    def placed(self) -> Ints:
        """By class."""
        return np.array(self.pods.sum(axis=1) + 0.01, np.int64)


class Program:
    """The variables, and the constraints of room. constraints.py adds those of the rules."""

    def __init__(self, problem: Problem, wanted: Ints, besides: Ints | None) -> None:
        """`wanted` has the pods to place by class, and `besides` the nodes bought so far by bin."""
        self.problem, self.wanted, self.model = problem, wanted, Model()
        self.most_pods = int(wanted.sum())
        model, bins = self.model, problem.bins
        pairs = sum(np.count_nonzero(each.slots * wanted) for each in bins)
        self._is_small = bool(pairs <= _MOST_INTEGERS)
        self._patterns_left = _MOST_PATTERNS if self._is_small else 0
        # An existing bin is there once, whatever its number of nodes.
        self.nodes = [
            model.variable(self.most_pods) if each.templates else model.variable(1, lower=1)
            for each in bins
        ]
        self.bought = self.nodes[: len(problem.for_sale)]
        self.pods: list[dict[int, int]] = [{} for _ in wanted]  # By class and bin.
        for index, each in enumerate(bins):
            self._fill(index, each)
        self._limit_types(np.zeros(len(self.bought), np.int64) if besides is None else besides)

    def placed(self, classes: Iterable[int], bins: Sequence[int] | None = None) -> list[int]:
        """The variables for the pods of these classes in these bins, or in all."""
        found = (self.pods[each] for each in classes)
        return [own[at] for own in found for at in (own if bins is None else bins) if at in own]

    def cost(self, weights: Sequence[float] = ()) -> Terms:
        weights = weights or [each.weight for each in self.problem.for_sale]
        return list(zip(self.bought, weights, strict=True))

    def cheapest(self, weights: Sequence[float] = ()) -> Packing | None:
        """Of those that place all the wanted pods."""
        for index in np.flatnonzero(self.wanted).tolist():
            count = self.wanted[index]
            self.model.require(times(self.placed([index])), least=count, most=count)
        return self._packing(self.model.minimize(self.cost(weights), _GAP))

    def fullest(self) -> Packing | None:
        """One that places the most pods, whatever it costs."""
        classes = np.flatnonzero(self.wanted).tolist()
        for index in classes:
            self.model.require(times(self.placed([index])), most=self.wanted[index])
        return self._packing(self.model.minimize(times(self.placed(classes), -1), 0))

    def _packing(self, solution: Solution | None) -> Packing | None:
        if solution is None:
            return None
        values, is_best, work = solution
        pods = np.zeros((len(self.pods), len(self.nodes)))
        for index, own in enumerate(self.pods):
            pods[index, list(own)] = values[list(own.values())]
        return Packing(values[self.bought].round().astype(np.int64), pods.round(4), is_best, work)

    def _limit_types(self, besides: Ints) -> None:
        by_type = defaultdict[tuple[str, int], list[int]](list)
        for index, each in enumerate(self.problem.for_sale):
            if (most := each.templates[0].maximum) is not None:
                by_type[each.templates[0].type_name, most].append(index)
        for (_, most), bins in by_type.items():
            nodes = times(self.bought[each] for each in bins)
            self.model.require(nodes, most=most - besides[bins].sum())

    def _fill(self, index: int, room: Bin) -> None:
        model, node = self.model, self.nodes[index]
        classes = np.flatnonzero(room.slots * self.wanted).tolist()
        for each in classes:
            self.pods[each][index] = model.variable(self.wanted[each], is_integer=self._is_small)
        ways = None
        if room.templates and classes and self._patterns_left > 0:
            ways = patterns(self.problem, room, self.wanted)
        if ways is None:
            self._add_up(index, room, classes)
            return
        self._patterns_left -= len(ways)
        uses = [model.variable(self.most_pods) for _ in ways]
        model.require([*times(uses), (node, -1)], most=0)
        for each in classes:
            held = [(use, -n) for use, n in zip(uses, ways[:, each].tolist(), strict=True) if n]
            model.require([(self.pods[each][index], 1), *held], most=0)

    def _add_up(self, index: int, room: Bin, classes: list[int]) -> None:
        shares, node = room.shares(self.problem.needs)[classes], self.nodes[index]
        pods = self.placed(classes, [index])
        measures = list(shares.T)
        if room.templates:
            measures += [_rounded(each, parts) for each in shares.T for parts in range(2, 6)]
        for measure in {each.tobytes(): each for each in measures if each.any()}.values():
            terms = [(pod, n) for pod, n in zip(pods, measure.tolist(), strict=True) if n]
            self.model.require([*terms, (node, -1)], most=0)
        for each, pod, share in zip(classes, pods, shares.max(axis=1, initial=0), strict=True):
            slots = min(room.slots[each], self.wanted[each])
            if slots * share < 0.99 and (self._is_small or slots < self.wanted[each]):
                self.model.require([(pod, 1), (node, -slots)], most=0)


def _rounded(shares: Floats, parts: int) -> Floats:
    """Shares that still add up to at most 1 on a node, but count the room that large pods waste.

    With 2 parts, a pod of over half a node counts as a whole one, and a smaller pod as nothing.
    """
    scaled = shares * parts
    return np.where(np.isclose(scaled, scaled.round(), 0, 1e-9), shares, scaled // 1 / (parts - 1))
