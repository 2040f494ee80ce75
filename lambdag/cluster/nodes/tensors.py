"""Capacity and usage as int64 tensors, indexed [resource, node].

As in a table of nodes, a node is called a row and a resource a column, whatever numpy calls them.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.table import widened
from lambdag.kernels.jit import Ints
from lambdag.model.values.quantity import Resources

# Larger amounts saturate. Capacity stops one short, so a saturated request never fits.
MAX_AMOUNT = 2**63 - 1
MAX_CAPACITY = MAX_AMOUNT - 1
# All zeros. It stands for every resource that no node has, so pods cannot add columns.
_ABSENT_COLUMN = 0
_Sums = defaultdict[int, dict[str, int]]  # By row and resource.


class Request(NamedTuple):
    """A pod's requests, as a kernel takes them."""

    columns: Ints
    amounts: Ints


class ResourceTensors:
    """What each node has and uses of each resource."""

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self.allocatable: Ints = np.zeros((1, 0), np.int64)
        self.used: Ints = np.zeros((1, 0), np.int64)
        self.daemons: Ints = np.zeros((1, 0), np.int64)  # Of `used`: DaemonSet and static pods.
        self.unstated: Ints = np.zeros((2, 0), np.int64)  # CPU and memory, for LeastAllocated.
        # Unbounded sums behind `used`, so that releasing a saturating pod restores the true value.
        self._exact_used: _Sums = defaultdict(dict)
        self._exact_daemons: _Sums = defaultdict(dict)

    def ensure_rows(self, count: int) -> None:
        self.allocatable = widened(self.allocatable, count)
        self.used = widened(self.used, count)
        self.daemons = widened(self.daemons, count)
        self.unstated = widened(self.unstated, count)

    def set_allocatable(self, row: int, resources: Resources) -> None:
        self.allocatable[:, row] = 0
        for name, amount in resources:
            column = self.column(name)
            self.allocatable[column, row] = min(amount, MAX_CAPACITY)

    def column(self, name: str) -> int:
        if name not in self.columns:
            self._add_column(name)
        return self.columns[name]

    def add_usage(self, row: int, resources: Resources, sign: int, is_daemon: bool) -> None:
        self._add(self.used, self._exact_used[row], row, resources, sign)
        if is_daemon:
            self._add(self.daemons, self._exact_daemons[row], row, resources, sign)

    def add_unstated(self, row: int, amounts: tuple[int, int], sign: int) -> None:
        self.unstated[:, row] += [sign * amount for amount in amounts]

    def usage(self, row: int) -> dict[str, int]:
        return self._exact_used[row]

    def request(self, resources: Resources) -> Request:
        columns, amounts, column_of = [], [], self.columns.get
        for name, amount in resources:
            columns.append(column_of(name, _ABSENT_COLUMN))
            amounts.append(amount if amount < MAX_AMOUNT else MAX_AMOUNT)
        return Request(np.array(columns, np.int64), np.array(amounts, np.int64))

    def total(self, requests: Iterable[Resources]) -> list[int]:
        """The sum of the requests, by column."""
        totals = [0] * len(self.used)
        for name, amount in itertools.chain.from_iterable(requests):
            if name in self.columns:
                totals[self.columns[name]] += amount
        return [min(total, MAX_AMOUNT) for total in totals]

    def _add(
        self, tensor: Ints, exact: dict[str, int], row: int, resources: Resources, sign: int
    ) -> None:
        columns = self.columns
        for name, amount in resources:
            total = exact[name] = exact.get(name, 0) + sign * amount
            if name in columns:
                tensor[columns[name], row] = total if total < MAX_AMOUNT else MAX_AMOUNT
            if not total:
                del exact[name]

    def _add_column(self, name: str) -> None:
        column = self.columns[name] = len(self.allocatable)
        self.allocatable = np.pad(self.allocatable, ((0, 1), (0, 0)))
        self.used = np.pad(self.used, ((0, 1), (0, 0)))
        self.daemons = np.pad(self.daemons, ((0, 1), (0, 0)))
        for tensor, sums in ((self.used, self._exact_used), (self.daemons, self._exact_daemons)):
            for row, exact in sums.items():
                tensor[column, row] = min(exact.get(name, 0), MAX_AMOUNT)
