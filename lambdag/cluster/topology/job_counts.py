"""How many jobs each node holds. The more a domain has, the longer it will take to empty."""

import numpy as np

from lambdag.cluster.nodes.table import widened
from lambdag.kernels.jit import Ints
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod


class JobCounts:
    """DaemonSet and static pods are on every node, so they do not count."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, 0), np.int64)  # Pods, and jobs.
        self._rows_of: dict[GangId, dict[str, int]] = {}

    def pods(self, row_count: int) -> Ints:
        pods: Ints = widened(self._counts, row_count)[0, :row_count]
        return pods

    def jobs(self, row_count: int) -> Ints:
        """A pod in no gang is one job. A gang is one too, on the node of its first member."""
        jobs: Ints = widened(self._counts, row_count)[1, :row_count]
        return jobs

    def record(self, pod: Pod, row: int, sign: int) -> None:
        if pod.belongs_to_node:
            return
        counts = self._counts
        if row >= counts.shape[1]:
            self._counts = counts = widened(counts, row + 1)
        counts[0, row] += sign
        if pod.gang is None:
            counts[1, row] += sign
            return
        rows = self._rows_of.setdefault(pod.gang, {})
        if rows:
            counts[1, next(iter(rows.values()))] -= 1
        if sign > 0:
            rows[pod.uid] = row
        else:
            del rows[pod.uid]
        if rows:
            counts[1, next(iter(rows.values()))] += 1
        else:
            del self._rows_of[pod.gang]
