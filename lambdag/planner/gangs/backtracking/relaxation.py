"""Finds a weighting by which some items are too heavy for their bins, if there is one.

It solves the linear relaxation of bin packing by the simplex method, with all the bins as one. The
dual prices are the weights.
"""

import numpy as np

from lambdag.kernels.jit import Floats, Ints
from lambdag.planner.steps import Steps

_ROUNDING = 1e-7
_PIVOTS_PER_SIZE = 12
_WORK_PER_PIVOT = 12
_CELLS_PER_UNIT = 2000


class Relaxation:
    """Some types of bin. Each has its possible loads, indexed [load, size], and a count of bins."""

    def __init__(self, loads: list[Ints], counts: Ints) -> None:
        lengths = np.array([len(each) for each in loads])
        self._loads = np.concatenate(loads, dtype=np.float64)
        self._starts = lengths.cumsum() - lengths
        self._type_of = np.repeat(np.arange(len(loads)), lengths)
        self._counts = counts

    def is_too_heavy(self, items: Floats, weights: Floats) -> bool:
        """Whether the items outweigh the bins by any weighting. `weights` is [size, weighting]."""
        heaviest = self._counts @ np.maximum.reduceat(self._loads @ weights, self._starts)
        return bool((items @ weights > heaviest * (1 + _ROUNDING)).any())

    def proof(self, items: Floats) -> Steps[Floats | None]:
        """A weighting by which they are too heavy. `items` has a count for each size."""
        # Each column is a way to load all the bins. The cost is how often they must be loaded.
        most = self._counts @ np.maximum.reduceat(self._loads, self._starts)
        inverse, costs = np.diag(1 / np.maximum(most, 1)), np.ones(len(items))
        for _ in range(_PIVOTS_PER_SIZE * len(items)):
            yield _WORK_PER_PIVOT + self._loads.size // _CELLS_PER_UNIT
            weights, shares = costs @ inverse, inverse @ items
            if costs @ shares <= 1 + _ROUNDING:
                break
            if weights.min() < -_ROUNDING:  # A size with a negative price may be in surplus.
                column, cost = -np.eye(len(items))[weights.argmin()], 0
            else:
                column, cost = self._heaviest(weights := np.maximum(weights, 0)), 1
                if items @ weights > column @ weights * (1 + _ROUNDING):
                    return weights
            if not len(rising := np.flatnonzero((change := inverse @ column) > _ROUNDING)):
                break
            leaving = rising[(shares[rising] / change[rising]).argmin()]
            line = inverse[leaving] / change[leaving]
            inverse -= np.outer(change, line)
            inverse[leaving], costs[leaving] = line, cost
        return None

    def _heaviest(self, weights: Floats) -> Floats:
        """By size, how many the bins hold when each has its heaviest load."""
        of_loads = self._loads @ weights
        best = np.flatnonzero(
            of_loads == np.maximum.reduceat(of_loads, self._starts)[self._type_of]
        )
        total: Floats = self._counts @ self._loads[best[np.searchsorted(best, self._starts)]]
        return total
