"""The accelerator pods to expect next: more of those that run or wait now."""

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.pods.demand import Shape
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints
from lambdag.kernels.scores.penalties import Shapes

WEIGHTINGS = ("demand", "popularity")
# Each shape costs time on every node. Past this many, an even sample stands for them all.
MAX_SHAPES = 256
_MAX_COUNTED_AMOUNT = 2**20  # Keeps sums of weights within int64.


class ResourceDemand:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._counts: dict[Shape, int] = {}
        self._basis: tuple[object, ...] = ()
        self._listed: list[Shape] | None = None

    def shapes(self, resources: list[str]) -> Shapes:
        cluster = self._cluster
        counts = cluster.demand.accelerator_shapes()
        basis = (resources, cluster.table.clock.generation)
        if counts is not self._counts or basis != self._basis:
            listed, numbers = sample(counts, MAX_SHAPES)
            if listed != self._listed or basis != self._basis:
                self._describe(listed, resources)
            wanted = np.minimum(self._requests[self._accelerators], _MAX_COUNTED_AMOUNT)
            weights = np.stack([wanted * numbers, (wanted > 0) * numbers])
            # An accelerator whose pods the sample missed has nothing to be kept for.
            kept = weights[0].any(axis=1)
            weights = np.ascontiguousarray(weights[:, kept])
            self._shapes = Shapes(
                self._requests,
                self._admits,
                self._accelerators[kept],
                weights,
                weights.sum(axis=2),
                scratch=np.zeros(len(listed), np.bool_),
            )
            self._counts, self._basis, self._listed = counts, basis, listed
        return self._shapes

    def _describe(self, listed: list[Shape], resources: list[str]) -> None:
        cluster, index_of = self._cluster, {name: index for index, name in enumerate(resources)}
        self._requests = np.zeros((len(resources), len(listed)), np.int64)
        admits = np.zeros((len(listed), len(cluster.table)), np.bool_)
        for position, shape in enumerate(listed):
            admits[position] = cluster.selection.admitting(shape.constraints)
            for name, amount in shape.requests:
                if name in index_of:
                    self._requests[index_of[name], position] = min(amount, MAX_AMOUNT)
        self._admits = np.ascontiguousarray(admits.T)
        is_accelerator = [cluster.config.is_accelerator(name) for name in resources]
        self._accelerators = np.flatnonzero(is_accelerator)


def sample(counts: dict[Shape, int], most: int) -> tuple[list[Shape], Ints]:
    listed, numbers = list(counts), np.fromiter(counts.values(), np.int64, len(counts))
    if len(listed) <= most:
        return listed, numbers
    marks = (np.arange(most) + 0.5) * (numbers.sum() / most)
    picked, numbers = np.unique(np.searchsorted(numbers.cumsum(), marks), return_counts=True)
    return [listed[position] for position in picked.tolist()], numbers
