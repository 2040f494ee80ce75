"""Lists the ways to fill one node, where they are few enough."""

from collections.abc import Iterator

import numpy as np

from lambdag.kernels.jit import Ints, Mask
from lambdag.offline.capacity.problem import Apart, Bin, Problem

_MOST_CLASSES = 40
_MOST_STEPS = 4000
_MOST_PATTERNS = 400
_ROUNDING = 1e-12


class _TooMany(Exception):
    pass


def patterns(problem: Problem, node: Bin, wanted: Ints) -> Ints | None:
    """[pattern, class]: each set of pods that leaves room for no more. None if they are many."""
    most = np.minimum(node.slots, wanted)
    if (key := (node, most.tobytes())) not in problem.patterns:
        try:
            problem.patterns[key] = _Filling(problem, node, most).all()
        except _TooMany:
            problem.patterns[key] = None
    return problem.patterns[key]


class _Filling:
    """A depth-first search over how many pods of each class the node gets."""

    def __init__(self, problem: Problem, node: Bin, most: Ints) -> None:
        if np.count_nonzero(most) > _MOST_CLASSES:
            raise _TooMany
        shares, classes = node.shares(problem.needs), np.flatnonzero(most)
        self._classes = classes = classes[np.argsort(-shares[classes].max(axis=1), kind="stable")]
        self._shares, self._size = shares[classes], len(most)
        self._conflicts = _conflicts(problem, classes)
        self._most = np.where(self._conflicts.diagonal(), 1, most[classes])
        self._steps = 0

    def all(self) -> Ints:
        room = [1 + _ROUNDING] * self._shares.shape[1]
        filled = np.array(list(self._fill([], room)), np.int64)
        left = 1 + _ROUNDING - filled @ self._shares
        has_room = (self._shares[None] <= left[:, None]).all(axis=2) & (filled < self._most)
        full = filled[~(has_room & ~((filled > 0) @ self._conflicts)).any(axis=1)]
        if len(full) > _MOST_PATTERNS:
            raise _TooMany
        found = np.zeros((len(full), self._size), np.int64)
        found[:, self._classes] = full
        return found

    def _fill(self, counts: list[int], room: list[float]) -> Iterator[list[int]]:
        if (index := len(counts)) == len(self._classes):
            if (steps := self._steps + 1) > _MOST_STEPS:
                raise _TooMany
            self._steps = steps
            yield counts
            return
        pairs = list(zip(room, self._shares[index].tolist(), strict=True))
        most = min([int(self._most[index]), *(int(left / each) for left, each in pairs if each)])
        if any(n and clash for n, clash in zip(counts, self._conflicts[index], strict=False)):
            most = 0
        is_last = index + 1 == len(self._classes)
        for count in [most] if is_last else range(most, -1, -1):
            yield from self._fill([*counts, count], [left - count * each for left, each in pairs])


def _conflicts(problem: Problem, classes: Ints) -> Mask:
    """[class, class]: whether their pods cannot share a node."""
    found = np.zeros((len(classes), len(classes)), np.bool_)
    for rule in problem.rules:
        if isinstance(rule, Apart) and rule.codes is None:
            found |= np.outer(np.isin(classes, rule.avoiding), np.isin(classes, rule.avoided))
    return found | found.T
