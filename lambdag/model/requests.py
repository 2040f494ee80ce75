"""What a pod takes from its node, computed as kube-scheduler does."""

from lambdag.model import quantity, wire
from lambdag.model.quantity import Resources, Thousandths, parse_resource_list


def pod_requests(pod: wire.Pod) -> Resources:
    """The pod's true request, its pod slot included."""
    total = container_requests(pod)
    if pod.spec.resources is not None:
        pod_level = parse_resource_list(pod.spec.resources.requests, "spec.resources.requests")
        total |= {name: amount for name, amount in pod_level.items() if is_pod_level(name)}
    _add(total, parse_resource_list(pod.spec.overhead, "spec.overhead"))
    total[quantity.PODS] = 1000
    return quantity.round_up(total)


def is_pod_level(resource: str) -> bool:
    """Whether `spec.resources` can speak for this resource."""
    return resource in (quantity.CPU, quantity.MEMORY) or resource.startswith(
        quantity.HUGEPAGES_PREFIX
    )


def container_requests(pod: wire.Pod) -> Thousandths:
    """The most that the containers need at one time, during start-up or after it."""
    sidecars: Thousandths = {}
    peak: Thousandths = {}
    for index, container in enumerate(pod.spec.init_containers):
        own = _requested(container, f"spec.initContainers[{index}]")
        if container.is_sidecar:
            _add(sidecars, _during_resize(own, container.name, pod))
        else:
            _raise_to(peak, _add(own, sidecars))
    steady = sidecars
    for index, container in enumerate(pod.spec.containers):
        own = _requested(container, f"spec.containers[{index}]")
        _add(steady, _during_resize(own, container.name, pod))
    return _raise_to(steady, peak)


def _requested(container: wire.Container, field: str) -> Thousandths:
    return parse_resource_list(container.resources.requests, f"{field}.resources.requests")


def _during_resize(wanted: Thousandths, container: str, pod: wire.Pod) -> Thousandths:
    """Until a resize is done, a container holds the larger of its old and new sizes."""
    if not pod.spec.node_name:
        return wanted
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        if status.name == container and status.resources is not None:
            field = f"status.containerStatuses[{container}]"
            held = _raise_to(
                parse_resource_list(status.resources.requests, f"{field}.resources.requests"),
                parse_resource_list(status.allocated_resources, f"{field}.allocatedResources"),
            )
            return held if _resize_is_infeasible(pod.status) else _raise_to(held, wanted)
    return wanted


def _resize_is_infeasible(status: wire.PodStatus) -> bool:
    return any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions)


def _add(total: Thousandths, more: Thousandths) -> Thousandths:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise_to(total: Thousandths, floor: Thousandths) -> Thousandths:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
    return total
