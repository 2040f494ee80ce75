"""How many jobs each node holds. The more a domain has, the longer it will take to empty."""

import numpy as np

from lambdag.cluster.nodes.table import widened
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod


class JobCounts:
    """Pods and jobs by node. DaemonSet and static pods are on every node, so they do not count."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, 1), np.int64)  # Pods, and jobs.
        self._cells = self._counts.data  # The same memory. One number changes faster through it.

    def pods(self, row_count: int) -> Ints:
        pods: Ints = widened(self._counts, row_count)[0, :row_count]
        return pods

    def jobs(self, row_count: int) -> Ints:
        """Jobs by row. A lone pod is one, and so is a gang, on the node of its first member."""
        jobs: Ints = widened(self._counts, row_count)[1, :row_count]
        return jobs

    def record(self, pod: Pod, row: int, sign: int) -> None:
        if not pod.belongs_to_node:
            if row >= self._counts.shape[1]:
                self._counts = widened(self._counts, row + 1)
                self._cells = self._counts.data
            self._cells[0, row] += sign
            if pod.member is None:
                self._cells[1, row] += sign

    def move_gang(self, before: int | None, row: int | None) -> None:
        """Count a gang on another node. None stands for no node."""
        for each, sign in ((before, -1), (row, +1)):
            if each is not None:
                self._counts[1, each] += sign
