"""A bound on what fits in some bins, which sees the room that mixed sizes must waste.

Give each size any weight. If the items together weigh more than the heaviest loads of the bins,
they do not fit. With enough weightings this comes close to the linear relaxation of bin packing.
"""

import functools
import itertools
import math

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.planner.steps import Steps

_TOLERANCE = 1 + 1e-9  # So that rounding never rules out an exact fit.
_MOST_WEIGHT = 8
_MOST_WEIGHTINGS = 750
_MOST_RESOURCES_AS_WEIGHTS = 16
_MOST_LOADS = 2000  # With more ways to load a bin, each resource is judged by itself.
_WORK_PER_SIZE = 8
_CELLS_PER_UNIT = 4000


class PackingBound:
    """Weighs bins for items of some sizes. `requests` is indexed [size, resource].

    Two sizes that are set in `conflicts` never share a bin.
    """

    def __init__(self, requests: Floats, conflicts: Mask | None = None) -> None:
        count, plain = len(requests), requests[:, :_MOST_RESOURCES_AS_WEIGHTS]
        self._requests = requests
        self._conflicts = np.zeros((count, count), np.bool_) if conflicts is None else conflicts
        self._heaviest: dict[bytes, Floats] = {}
        # Indexed [size, weighting].
        self.weights: Floats = np.hstack([plain, _small_weights(count)]) if count > 1 else np.eye(1)

    def weigh(self, free: Floats, most: Ints) -> Steps[tuple[Ints, Floats]]:
        """The number of each bin's type, and for each type its heaviest load by each weighting.

        `free` is indexed [bin, resource]. `most` is [bin, size], and limits each size by itself.
        """
        usable = np.minimum(free, most @ self._requests)
        keys = as_keys(np.hstack([usable, most]))
        examples = dict(zip(keys, range(len(keys)), strict=True))
        for key, at in examples.items():
            if key not in self._heaviest:
                self._heaviest[key] = yield from self._heaviest_load(usable[at], most[at])
        numbers = dict(zip(examples, itertools.count()))
        types = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
        return types, np.array([self._heaviest[key] for key in examples]) * _TOLERANCE

    def _heaviest_load(self, free: Floats, most: Ints) -> Steps[Floats]:
        """Lists the loads, size by size. Of the most numerous, it takes only as many as fit."""
        loads, left = np.zeros((1, len(most))), free[None] * _TOLERANCE
        sizes = [size for size in np.argsort(most).tolist() if most[size]]
        for size in sizes:
            yield _WORK_PER_SIZE + (loads.size + left.size) // _CELLS_PER_UNIT
            request = self._requests[size]
            copies = (left[:, request > 0] / request[request > 0]).min(axis=1, initial=most[size])
            counts = np.maximum(copies, 0).astype(np.int64)
            counts[loads[:, self._conflicts[size]].any(axis=1)] = 0
            if size != sizes[-1]:
                if (total := int(counts.sum()) + len(counts)) > _MOST_LOADS:
                    return self._by_resource(free, most)
                source = np.repeat(np.arange(len(counts)), counts + 1)
                counts = np.arange(total) - np.searchsorted(source, source)
                loads, left = loads[source], left[source]
            loads[:, size] = counts
            left = left - np.outer(counts, request)
        yield len(loads) * self.weights.shape[1] // _CELLS_PER_UNIT
        heaviest: Floats = (loads @ self.weights).max(axis=0)
        return heaviest

    def _by_resource(self, free: Floats, most: Ints) -> Floats:
        heaviest: Floats = most @ self.weights
        for amount, request in zip(
            free, self._requests.T[:_MOST_RESOURCES_AS_WEIGHTS], strict=False
        ):
            asks = request > 0
            densest = (self.weights[asks] / request[asks, None]).max(axis=0, initial=0)
            heaviest = np.minimum(heaviest, amount * densest + most[~asks] @ self.weights[~asks])
        return heaviest


def as_keys(table: Floats | Ints) -> list[bytes]:
    """Each line of a table as a value that can be hashed."""
    lines = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")
    keys: list[bytes] = lines.ravel().tolist()
    return keys


@functools.lru_cache(maxsize=16)
def _small_weights(count: int) -> Floats:
    """Each size alone, all alike, and as many mixes of small whole numbers as can be afforded."""
    top = min(int(_MOST_WEIGHTINGS ** (1 / count)) - 1, _MOST_WEIGHT)
    mixes = [
        each for each in itertools.product(range(top + 1), repeat=count) if math.gcd(*each) == 1
    ]
    return (
        np.array(mixes, np.float64).T if mixes else np.hstack([np.eye(count), np.ones((count, 1))])
    )
