"""Which pod is on which node, as plain arrays. The peers and the bound work on this alone."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmarks.quality.gpu_trace import Size

GPUS = Size._fields.index("gpus")


class Layout:
    """Nodes are numbers. `sizes` has every pod that ever had a node, oldest first."""

    def __init__(self, nodes: Sequence[Size]) -> None:
        self.nodes = list(nodes)
        self.free = np.array(nodes, dtype=np.int64).T.copy()  # [resource, node]
        self.sizes: dict[str, Size] = {}
        self.node_of: dict[str, int] = {}
        self.pods_on: list[list[str]] = [[] for _ in nodes]

    def add(self, name: str, size: Size, node: int) -> None:
        self.free[:, node] -= size
        if self.free[:, node].min() < 0:
            raise AssertionError(f"{name} overfills node {node}")
        self.sizes[name], self.node_of[name] = size, node
        self.pods_on[node].append(name)

    def remove(self, name: str) -> int:
        node = self.node_of.pop(name)
        self.free[:, node] += self.sizes[name]
        self.pods_on[node].remove(name)
        return node

    def percent_of_gpus(self) -> float:
        return 100 - 100 * self.free[GPUS].sum() / sum(node.gpus for node in self.nodes)

    def fewest_victims(self, size: Size, node: int) -> list[str] | None:
        """The fewest pods whose leaving lets in a pod that takes all the node's GPUs."""
        if any(wanted > has for wanted, has in zip(size, self.nodes[node], strict=True)):
            return None
        if size.gpus != self.nodes[node].gpus:
            raise ValueError(f"a node has over {size.gpus} GPUs")
        others = [name for name in self.pods_on[node] if not self.sizes[name].gpus]
        cpu, memory, _ = (has - wanted for wanted, has in zip(size, self.nodes[node], strict=True))
        staying = next(
            kept
            for count in range(len(others), -1, -1)
            for kept in itertools.combinations(others, count)
            if sum(self.sizes[name].millicores for name in kept) <= cpu
            and sum(self.sizes[name].mebibytes for name in kept) <= memory
        )
        return [name for name in self.pods_on[node] if name not in staying]


def fits(free: NDArray[np.int64], size: Size) -> NDArray[np.bool_]:
    return (free[0] >= size[0]) & (free[1] >= size[1]) & (free[2] >= size[2])


def tightest(free: NDArray[np.int64], allowed: NDArray[np.bool_]) -> int | None:
    """The allowed node with the fewest free GPUs."""
    nodes = np.flatnonzero(allowed)
    return int(nodes[free[GPUS, nodes].argmin()]) if len(nodes) else None
