"""Nodes, and the pods that hold room on them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from lambdag.cluster.attributes import NodeAttributes
from lambdag.cluster.demand import Demand
from lambdag.cluster.nodes import NodeTable
from lambdag.cluster.tensors import ResourceTensors
from lambdag.kernels.jit import Ints
from lambdag.model.node import Node
from lambdag.model.pod import AntiAffinity, Pod


class Placement(NamedTuple):
    pod: Pod
    row: int


class Cluster:
    def __init__(self) -> None:
        self.table = NodeTable()
        self.attributes = NodeAttributes(self.table)
        self.tensors = ResourceTensors()
        self.demand = Demand()
        self.placements: dict[str, Placement] = {}  # By uid, booked and bound alike.
        self.anti_affinity: dict[AntiAffinity, Counter[int]] = {}  # Pods per row, by term.
        self._opened_rows: set[int] = set()
        self._opened_everywhere = False

    def set_node(self, node: Node) -> None:
        row = self._row(node.name)
        if node != self.table.nodes[row]:
            self._replace_node(row, node)

    def remove_node(self, name: str) -> None:
        """Its pods keep their usage, in case a node returns under the same name."""
        if (row := self.table.rows.get(name)) is not None:
            self._replace_node(row, None)
            self._vacate_if_unused(row)

    def place(self, pod: Pod, node_name: str) -> None:
        """Count `pod` on that node, in place of whatever was counted for its uid."""
        before = self.placements.get(pod.uid)
        if before is not None and not (
            self.table.names[before.row] == node_name
            and before.pod.requests == pod.requests
            and before.pod.anti_affinity == pod.anti_affinity
        ):
            self.release(pod.uid)
            before = None
        placement = self.placements[pod.uid] = Placement(pod, self._row(node_name))
        if before is None:
            self._count(placement, +1)

    def release(self, uid: str) -> None:
        """Safe for a uid that holds nothing."""
        if (placement := self.placements.pop(uid, None)) is not None:
            self._count(placement, -1)
            self._opened_rows.add(placement.row)
            self._opened_everywhere |= bool(placement.pod.anti_affinity)
            self._vacate_if_unused(placement.row)

    @property
    def has_openings(self) -> bool:
        return bool(self._opened_rows)

    def take_openings(self) -> Ints:
        """The rows that, since the last call, may have come to accept a pod they refused."""
        rows = range(len(self.table)) if self._opened_everywhere else self._opened_rows
        self._opened_rows, self._opened_everywhere = set(), False
        return np.fromiter(rows, np.int64)

    def _row(self, name: str) -> int:
        row = self.table.claim_row(name)
        self.tensors.ensure_rows(len(self.table))
        return row

    def _replace_node(self, row: int, node: Node | None) -> None:
        self.table.put(row, node)
        self.tensors.set_allocatable(row, () if node is None else node.allocatable)
        self._opened_rows.add(row)
        # If the node left a domain, its pods' anti-affinity left with it.
        self._opened_everywhere |= any(row in rows for rows in self.anti_affinity.values())

    def _count(self, placement: Placement, sign: int) -> None:
        pod, row = placement
        self.tensors.add_usage(row, pod.requests, sign)
        self.demand.add(pod.requests, sign)
        for term in pod.anti_affinity:
            rows = self.anti_affinity.setdefault(term, Counter())
            rows[row] += sign
            if not rows[row]:
                del rows[row]
            if not rows:
                del self.anti_affinity[term]

    def _vacate_if_unused(self, row: int) -> None:
        if self.table.nodes[row] is None and not self.tensors.usage(row):
            self.table.vacate(row)
