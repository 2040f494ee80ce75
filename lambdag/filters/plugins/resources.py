"""Exact fit of a pod's requests."""

from collections.abc import Iterator, Mapping

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_CAPACITY, Request
from lambdag.cluster.state import Cluster
from lambdag.filters.filter import Filter, NodeWhatIf
from lambdag.filters.inputs import FilterInput
from lambdag.filters.registry import filter_plugin
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity


@filter_plugin(20, ("requests", "extended_requests", "priority"), ("requests",), allows_moves=True)
def resources(given: FilterInput) -> Iterator[Filter]:
    yield Fit(given.cluster, given.pod)


class Fit(Filter):
    """Room for the pod's requests, beside the placed pods and the reservations."""

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self._cluster = cluster
        self._pod = pod

    @property
    def _request(self) -> Request:
        return self._cluster.tensors.request(self._pod.requests)

    def keep_passing(self, mask: Mask) -> None:
        self._keep_fitting(self._cluster.tensors.used, mask)

    def is_affected_by(self, reserved: Pod) -> bool:
        return False  # The tensors have it.

    def keep_resolvable(self, mask: Mask) -> None:
        self._keep_fitting(self._cluster.placed.unpreemptible_usage(self._pod.priority), mask)

    def what_if(self, row: int) -> NodeWhatIf:
        capacity, used = self._cluster.allocatable(row), self._cluster.tensors.usage(row)
        return _FitWhatIf(
            {
                name: min(capacity.get(name, 0), MAX_CAPACITY) - used.get(name, 0) - amount
                for name, amount in self._pod.requests
            }
        )

    def reasons(self, failed: Mask) -> Mapping[str, int]:
        tensors = self._cluster.tensors
        short = np.zeros(len(self._pod.requests), np.int64)
        used = self._with_reserved(tensors.used)
        fit.count_short(tensors.allocatable, used, *self._request, failed, short)
        for at, has_no_plugin in self._mapped():  # Elsewhere it is the devices that fall short.
            is_short = self.room()[at] < self._request.amounts[at]
            short[at] = np.count_nonzero(failed & is_short & ~has_no_plugin)
        return {
            "Too many pods" if name == quantity.PODS else f"Insufficient {name}": count
            for (name, _), count in zip(self._pod.requests, short.tolist(), strict=True)
        }

    def lacks_only_devices(self) -> Mask | None:
        """The nodes that have room for all but resources that devices would back there."""
        if not (mapped := self._mapped()):
            return None
        is_short = self.room() < self._request.amounts[:, None]
        lacks_any = is_short.any(axis=0)
        for at, has_no_plugin in mapped:
            is_short[at] &= ~has_no_plugin
        return np.asarray(lacks_any & ~is_short.any(axis=0))

    def room(self) -> Ints:
        """[request, node]: what is free for the pod."""
        tensors, columns = self._cluster.tensors, self._request.columns
        room: Ints = tensors.allocatable[columns] - self._with_reserved(tensors.used)[columns]
        return room[:, : len(self._cluster.table)]

    def _mapped(self) -> list[tuple[int, Mask]]:
        """Each request that a class maps, by position, with the nodes that do not offer it."""
        names = [name for name, _ in self._pod.requests]
        return [(names.index(e.name), ~e.offered()) for e in self._cluster.extended.of(self._pod)]

    def _keep_fitting(self, used: Ints, mask: Mask) -> None:
        allocatable, reservations = self._cluster.tensors.allocatable, self._cluster.reservations
        if reservations.by_uid and self._pod.uid not in reservations.by_uid:
            reserved = reservations.usage(self._pod.priority)
            fit.keep_fitting_beside(allocatable, used, reserved, *self._request, mask)
        else:
            fit.keep_fitting(allocatable, self._with_reserved(used), *self._request, mask)

    def _with_reserved(self, used: Ints) -> Ints:
        reservations, tensors = self._cluster.reservations, self._cluster.tensors
        total = reservations.added_to(used, self._pod.priority)
        if (own := reservations.by_uid.get(self._pod.uid)) is not None:
            columns, amounts = tensors.request(own.pod.requests)
            total[columns, own.row] = np.maximum(
                total[columns, own.row] - amounts, used[columns, own.row]
            )
        return total


class _FitWhatIf:
    def __init__(self, spare: dict[str, int]) -> None:
        self._spare = spare

    def shift(self, other: Pod, sign: int) -> None:
        for name, amount in other.requests:
            if name in self._spare:
                self._spare[name] -= sign * amount

    def passes(self) -> bool:
        return min(self._spare.values(), default=0) >= 0
