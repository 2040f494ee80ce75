"""What a pod takes from its node, computed as kube-scheduler does."""

from lambdag.model.api import wire
from lambdag.model.values import quantity
from lambdag.model.values.quantity import Resources, Thousandths, parse_resource_list

# What LeastAllocated takes a container to use when it states no request.
_DEFAULT_REQUESTS = {quantity.CPU: 100, quantity.MEMORY: 1000 * 200 * 2**20}


def pod_requests(pod: wire.Pod, defaults: Thousandths | None = None) -> Resources:
    """The pod's true request, its pod slot included."""
    total = container_requests(pod, defaults)
    if pod.spec.resources is not None:
        pod_level = parse_resource_list(pod.spec.resources.requests, "spec.resources.requests")
        total |= {name: amount for name, amount in pod_level.items() if is_pod_level(name)}
    _add(total, parse_resource_list(pod.spec.overhead, "spec.overhead"))
    total[quantity.PODS] = 1000
    return quantity.round_up(total)


def unstated_requests(pod: wire.Pod, stated: Resources) -> tuple[int, int]:
    """The CPU and memory that the default requests add to the true request."""
    containers = pod.spec.containers + pod.spec.init_containers
    if all(each.resources.requests.keys() >= _DEFAULT_REQUESTS.keys() for each in containers):
        return 0, 0
    true, padded = dict(stated), dict(pod_requests(pod, _DEFAULT_REQUESTS))
    cpu, memory = (padded.get(name, 0) - true.get(name, 0) for name in _DEFAULT_REQUESTS)
    return cpu, memory


def is_pod_level(resource: str) -> bool:
    """Whether `spec.resources` can speak for this resource."""
    return resource in (quantity.CPU, quantity.MEMORY) or resource.startswith(
        quantity.HUGEPAGES_PREFIX
    )


def container_requests(pod: wire.Pod, defaults: Thousandths | None = None) -> Thousandths:
    """The most that the containers need at one time, during start-up or after it."""
    sidecars: Thousandths = {}
    peak: Thousandths = {}
    for index, container in enumerate(pod.spec.init_containers):
        own = _requested(container, f"spec.initContainers[{index}]", defaults)
        if container.is_sidecar:
            _add(sidecars, _during_resize(own, container, pod))
        else:
            _raise_to(peak, _add(own, sidecars))
    steady = sidecars
    for index, container in enumerate(pod.spec.containers):
        own = _requested(container, f"spec.containers[{index}]", defaults)
        _add(steady, _during_resize(own, container, pod))
    return _raise_to(steady, peak)


def _requested(container: wire.Container, field: str, defaults: Thousandths | None) -> Thousandths:
    stated = parse_resource_list(container.resources.requests, f"{field}.resources.requests")
    return defaults | stated if defaults else stated


def _during_resize(wanted: Thousandths, container: wire.Container, pod: wire.Pod) -> Thousandths:
    """Until a resize is done, a container holds the larger of its old and new sizes."""
    if not pod.spec.node_name:
        return wanted
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        if status.name == container.name and status.resources is not None:
            stated, is_infeasible = container.resources.requests, _resize_is_infeasible(pod.status)
            if (
                stated == status.resources.requests == status.allocated_resources
                and not is_infeasible
            ):
                break  # As for nearly every running pod, no resize is under way.
            field = f"status.containerStatuses[{container.name}]"
            held = _raise_to(
                parse_resource_list(status.resources.requests, f"{field}.resources.requests"),
                parse_resource_list(status.allocated_resources, f"{field}.allocatedResources"),
            )
            return held if is_infeasible else _raise_to(held, wanted)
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
