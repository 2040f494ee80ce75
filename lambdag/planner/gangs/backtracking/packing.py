"""A bound on what fits in some bins, which sees the room that mixed sizes must waste.

Give each size any weight. If the items together weigh more than the heaviest loads of the bins,
they do not fit. A fixed set of weightings is always checked, and others are found on request.
"""

import functools
import itertools
import math
from collections import deque
from typing import NamedTuple

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.planner.gangs.backtracking.relaxation import Relaxation
from lambdag.planner.steps import Steps

_TOLERANCE = 1 + 1e-9  # So that rounding never rules out an exact fit.
_MOST_WEIGHT = 8
_MOST_WEIGHTINGS = 750
_MOST_RESOURCES_AS_WEIGHTS = 16
_MOST_LOADS = 2000  # With more ways to load a bin, each resource is judged by itself.
_MOST_SIZES_TO_SOLVE = 24
_PROOFS_KEPT = 32
_WORK_PER_SIZE = 12
_CELLS_PER_UNIT = 4000


class _BinType(NamedTuple):
    """The bins that have one amount of room."""

    heaviest: Floats  # By weighting.
    loads: Ints | None  # [load, size]. None if there are too many.


class Bins(NamedTuple):
    """Some bins, as they have been weighed."""

    type_of: Ints
    types: list[_BinType]
    heaviest: Floats  # [type, weighting]

    @property
    def total(self) -> Floats:
        return np.bincount(self.type_of) @ self.heaviest


class PackingBound:
    """Weighs bins for items of some sizes. `requests` is indexed [size, resource].

    Two sizes that are set in `conflicts` never share a bin.
    """

    def __init__(self, requests: Floats, conflicts: Mask | None = None) -> None:
        count, plain = len(requests), requests[:, :_MOST_RESOURCES_AS_WEIGHTS]
        self.requests = requests
        self._conflicts = np.zeros((count, count), np.bool_) if conflicts is None else conflicts
        self._types: dict[bytes, _BinType] = {}
        self._proofs: deque[Floats] = deque(maxlen=_PROOFS_KEPT)
        # Indexed [size, weighting].
        self.weights: Floats = np.hstack([plain, _small_weights(count)]) if count > 1 else np.eye(1)

    def weigh(self, free: Floats, most: Ints) -> Steps[Bins]:
        """`free` is indexed [bin, resource]. `most` is [bin, size], and limits each size alone."""
        usable = np.minimum(free, most @ self.requests)
        keys = as_keys(np.hstack([usable, most]))
        examples = dict(zip(keys, itertools.count()))
        for key, at in examples.items():
            if key not in self._types:
                self._types[key] = yield from self._bin_type(usable[at], most[at])
        types = list(map(self._types.__getitem__, examples))
        heaviest = np.array([each.heaviest for each in types]) * _TOLERANCE
        yield len(types) // 4 + heaviest.size // _CELLS_PER_UNIT
        return Bins(numbered(keys), types, heaviest)

    def may_fit(self, items: Floats, bins: Bins, *, is_thorough: bool) -> Steps[bool]:
        """`items` has a count for each size. If `is_thorough`, it looks for a new weighting."""
        if (items @ self.weights > bins.total).any():
            return False
        if not (self._proofs or is_thorough) or not 1 < len(items) <= _MOST_SIZES_TO_SOLVE:
            return True
        loads = [each.loads for each in bins.types if each.loads is not None]
        if len(loads) < len(bins.types):
            return True
        yield _WORK_PER_SIZE + sum(map(len, loads)) * len(items) // _CELLS_PER_UNIT
        relaxation = Relaxation(loads, np.bincount(bins.type_of))
        if self._proofs and relaxation.is_too_heavy(items, np.array(self._proofs).T):
            return False
        if is_thorough and (proof := (yield from relaxation.proof(items))) is not None:
            self._proofs.append(proof)
            return False
        return True

    def _bin_type(self, free: Floats, most: Ints) -> Steps[_BinType]:
        """Lists the loads, size by size. Of the most numerous, it takes only as many as fit."""
        loads = np.zeros((1, len(most)), np.min_scalar_type(most.max()))
        left = free[None] * _TOLERANCE
        sizes = [size for size in np.argsort(most).tolist() if most[size]]
        for size in sizes:
            yield _WORK_PER_SIZE + (loads.size + left.size) // _CELLS_PER_UNIT
            request = self.requests[size]
            copies = (left[:, request > 0] / request[request > 0]).min(axis=1, initial=most[size])
            counts = np.maximum(copies, 0).astype(np.int64)
            counts[loads[:, self._conflicts[size]].any(axis=1)] = 0
            if size != sizes[-1]:
                if (total := int(counts.sum()) + len(counts)) > _MOST_LOADS:
                    yield _WORK_PER_SIZE * 2 + 4 * self.weights.size // _CELLS_PER_UNIT
                    return _BinType(self._by_resource(free, most), None)
                source = np.repeat(np.arange(len(counts)), counts + 1)
                counts = np.arange(total) - np.searchsorted(source, source)
                loads, left = loads[source], left[source]
            loads[:, size] = counts
            left = left - np.outer(counts, request)
        yield len(loads) * self.weights.shape[1] // _CELLS_PER_UNIT
        return _BinType((loads @ self.weights).max(axis=0), loads)

    def _by_resource(self, free: Floats, most: Ints) -> Floats:
        heaviest: Floats = most @ self.weights
        for amount, request in zip(
            free, self.requests.T[:_MOST_RESOURCES_AS_WEIGHTS], strict=False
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


def numbered(keys: list[bytes]) -> Ints:
    """For each key a number, which counts the distinct ones as they first appear."""
    numbers = dict(zip(dict.fromkeys(keys), itertools.count()))
    return np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))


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
