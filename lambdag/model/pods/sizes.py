"""What a bound pod holds where that is not its spec: during a resize, or through its devices."""

from collections.abc import Callable
from typing import NamedTuple

from lambdag.model.api import wire
from lambdag.model.pods import requests
from lambdag.model.pods.requests import add, container_requests, raise_to
from lambdag.model.values import quantity
from lambdag.model.values.quantity import Resources, Thousandths, parse_resource_list

_TOTALS_FROM = 37


class Size(NamedTuple):
    """A pod's true request, and the CPU and memory that scores assume beyond it."""

    requests: Resources
    unstated: tuple[int, int]

    def at_least(self, other: "Size") -> "Size":
        amounts = tuple(sorted(raise_to(dict(self.requests), dict(other.requests)).items()))
        cpu, memory = map(max, self.unstated, other.unstated)
        return Size(amounts, (cpu, memory))


class Sizes(NamedTuple):
    """What a pod's spec asks for, and what it holds by the two ways that releases add it up."""

    specified: Size
    by_container: Size  # The total of each container's largest amount.
    by_total: Size  # The largest of the totals of the spec, the allocation and the actual amounts.

    def held(self, *releases: int) -> Size:
        """The most that it holds in any of these releases."""
        if max(releases) < _TOTALS_FROM:
            return self.by_container
        return self.by_total if min(releases) >= _TOTALS_FROM else self.largest

    @property
    def largest(self) -> Size:
        return self.by_total.at_least(self.by_container)


def sizes_of(pod: wire.Pod, stated: Resources, unstated: tuple[int, int]) -> Sizes | None:
    """The sizes of a bound pod whose spec asks for these amounts. None if it holds just those."""
    if _is_settled(pod, stated):
        return None
    held, specified = _Held(pod), Size(stated, unstated)
    sizes = Sizes(specified, held.size(held.by_container), held.size(held.by_total))
    return None if specified == sizes.by_container == sizes.by_total else sizes


def _is_settled(pod: wire.Pod, stated: Resources) -> bool:
    """A quick check that its status adds nothing, as for nearly every running pod."""
    spec, status = pod.spec, pod.status
    if status.node_allocatable_resource_claim_statuses or _is_infeasible(status):
        return False
    if statuses := status.container_statuses + status.init_container_statuses:
        wanted = {c.name: c.resources.requests for c in spec.containers + spec.init_containers}
        for each in statuses:
            own, actual = wanted.get(each.name), each.resources and each.resources.requests
            if (actual and actual != own) or (each.allocated_resources or own) != own:
                return False
    if status.resources is None:
        return True
    most, actual, allocated = dict(stated), status.resources.requests, status.allocated_resources
    for amounts in (actual,) if actual == allocated else (actual, allocated):
        for name, amount in amounts.items():
            thousandths = most.get(name, 0) * (1 if name == quantity.CPU else 1000)
            if quantity.parse_quantity(amount, "status.resources", name) > thousandths:
                return False
    return not spec.overhead  # It is part of `stated`, and is added to the pod's own totals.


class _Held:
    """Adds up a pod's status. The spec of an infeasible resize does not count."""

    def __init__(self, pod: wire.Pod) -> None:
        self._pod = pod
        self._status = status = pod.status
        self._is_infeasible = _is_infeasible(status)
        self._of_devices = _of_devices(status)
        statuses = status.container_statuses + status.init_container_statuses
        self._allocated = {each.name: _allocated(each, _field(each)) for each in statuses}
        self._actual = {s.name: _actual(s, _field(s)) for s in statuses if s.resources is not None}

    def size(self, containers: Callable[[Thousandths | None], Thousandths]) -> Size:
        true, padded = (
            requests.with_overhead(containers(defaults) | self._pod_level(), self._pod.spec)
            for defaults in (None, requests.defaults_for(self._pod))
        )
        return Size(true, requests.padding(true, padded))

    def by_container(self, defaults: Thousandths | None) -> Thousandths:
        ordinary = {each.name for each in self._pod.spec.init_containers if not each.is_sidecar}

        def largest(container: wire.Container, wanted: Thousandths) -> Thousandths:
            if (name := container.name) in ordinary or name not in self._actual:
                return wanted
            held = raise_to(self._wanted(wanted), self._actual[name])
            return raise_to(held, self._allocated[name])

        return self._total(defaults, largest)

    def by_total(self, defaults: Thousandths | None) -> Thousandths:
        def allocated(container: wire.Container, wanted: Thousandths) -> Thousandths:
            return dict(self._allocated.get(container.name) or self._wanted(wanted))

        def actual(container: wire.Container, wanted: Thousandths) -> Thousandths:
            return dict(self._actual.get(container.name) or allocated(container, wanted))

        # The pod's own status already counts its devices.
        totals = _allocated(self._status, "status"), _actual(self._status, "status")
        if not all(totals):
            totals = self._total(defaults, allocated), self._total(defaults, actual)
        return raise_to(raise_to(self._wanted(self._total(defaults)), totals[0]), totals[1])

    def _total(
        self, defaults: Thousandths | None, counting: requests.Counting | None = None
    ) -> Thousandths:
        return add(container_requests(self._pod, defaults, counting), self._of_devices)

    def _pod_level(self) -> Thousandths:
        wanted = requests.pod_level_requests(self._pod.spec)
        if self._status.resources is None:
            return wanted
        held = raise_to(_allocated(self._status, "status"), _actual(self._status, "status"))
        raise_to(held, self._wanted(wanted))
        return {name: held[name] for name in wanted if name in held}

    def _wanted(self, amounts: Thousandths) -> Thousandths:
        return {} if self._is_infeasible else amounts


def _field(status: wire.ContainerStatus) -> str:
    return f"status.containerStatuses[{status.name}]"


def _allocated(status: wire.PodStatus | wire.ContainerStatus, field: str) -> Thousandths:
    return parse_resource_list(status.allocated_resources, f"{field}.allocatedResources")


def _actual(status: wire.PodStatus | wire.ContainerStatus, field: str) -> Thousandths:
    stated = status.resources.requests if status.resources else {}
    return parse_resource_list(stated, f"{field}.resources.requests")


def _is_infeasible(status: wire.PodStatus) -> bool:
    for condition in status.conditions:
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return False


def _of_devices(status: wire.PodStatus) -> Thousandths:
    """The CPU, memory and the like that the devices of its claims take from the node."""
    total: Thousandths = {}
    for index, claim in enumerate(status.node_allocatable_resource_claim_statuses):
        field = f"status.nodeAllocatableResourceClaimStatuses[{index}]"
        add(total, parse_resource_list(claim.resources, f"{field}.resources"))
        parts = [(each.name, each.quantity, 1, "mapping") for each in claim.mapping]
        for each in claim.overhead:
            parts.append((each.name, each.per_pod, 1, "overhead"))
            parts.append((each.name, each.per_container, len(claim.containers), "overhead"))
        for name, amount, times, place in parts:
            add(total, {name: times * quantity.parse_quantity(amount, f"{field}.{place}.{name}")})
    return total
