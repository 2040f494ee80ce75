"""The pods to expect next: more of those that run or wait now."""

import numpy as np

from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.pods.demand import Shape
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.pod import NodeConstraints


class ExpectedPods:
    """Shapes of pods, and how common each is.

    Each shape costs time on every node. Past `most` of them, an even sample stands for them all.
    """

    def __init__(self, selection: Selection, most: int) -> None:
        self._selection = selection
        self._most = most
        self._counts: dict[Shape, int] | None = None
        # Each is the same object until it changes.
        self.shapes: list[Shape] = []
        self.numbers = np.zeros(0, np.int64)

    def update(self, counts: dict[Shape, int]) -> None:
        if counts is self._counts:
            return
        shapes, numbers = list(counts), np.fromiter(counts.values(), np.int64, len(counts))
        if len(shapes) > self._most:
            marks = (np.arange(self._most) + 0.5) * (numbers.sum() / self._most)
            picks, numbers = np.unique(np.searchsorted(numbers.cumsum(), marks), return_counts=True)
            shapes = [shapes[position] for position in picks.tolist()]
        self._counts, self.numbers = counts, numbers
        if shapes != self.shapes:
            self.shapes = shapes

    def requests(self, resources: list[str]) -> Ints:
        """[resource, shape]"""
        amounts = [dict(shape.requests) for shape in self.shapes]
        lines = [[min(each.get(name, 0), MAX_AMOUNT) for each in amounts] for name in resources]
        return np.array(lines, np.int64).reshape(len(resources), len(amounts))

    def admitting_nodes(self) -> tuple[list[Mask], Ints]:
        """The nodes that admit each distinct set of constraints, and each shape's set."""
        sets: dict[NodeConstraints, int] = {}
        set_of = [sets.setdefault(shape.constraints, len(sets)) for shape in self.shapes]
        return list(map(self._selection.admitting, sets)), np.array(set_of, np.int64)
