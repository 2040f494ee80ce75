"""What a pod's spec asks of a node, computed as kube-scheduler does."""

from collections.abc import Callable

from lambdag.model.api import wire
from lambdag.model.values import quantity
from lambdag.model.values.quantity import Resources, Thousandths, parse_resource_list

# What LeastAllocated takes a container to use when it states no request.
DEFAULT_REQUESTS = {quantity.CPU: 100, quantity.MEMORY: 1000 * 200 * 2**20}

# Given a container and what its spec requests, the amounts to count, which may be changed.
Counting = Callable[[wire.Container, Thousandths], Thousandths]


def pod_requests(pod: wire.Pod, defaults: Thousandths | None = None) -> Resources:
    """The pod's true request, its pod slot included."""
    total = container_requests(pod, defaults)
    if pod.spec.resources is not None:
        total |= pod_level_requests(pod.spec)
    return with_overhead(total, pod.spec)


def unstated_requests(pod: wire.Pod, stated: Resources) -> tuple[int, int]:
    """The CPU and memory that the default requests add to the true request."""
    for each in pod.spec.containers + pod.spec.init_containers:
        if not each.resources.requests.keys() >= DEFAULT_REQUESTS.keys():
            return padding(stated, pod_requests(pod, defaults_for(pod)))
    return 0, 0


def defaults_for(pod: wire.Pod) -> Thousandths:
    """A pod with requests in `spec.resources` gets no default for what any part of it states."""
    if pod.spec.resources is None or not pod_level_requests(pod.spec):
        return DEFAULT_REQUESTS
    stated = {*container_requests(pod), *pod.spec.overhead}
    return {name: amount for name, amount in DEFAULT_REQUESTS.items() if name not in stated}


def padding(true: Resources, padded: Resources) -> tuple[int, int]:
    less, more = dict(true), dict(padded)
    cpu, memory = (more.get(name, 0) - less.get(name, 0) for name in DEFAULT_REQUESTS)
    return cpu, memory


def is_pod_level(resource: str) -> bool:
    """Whether `spec.resources` can speak for this resource."""
    return resource in (quantity.CPU, quantity.MEMORY) or resource.startswith(
        quantity.HUGEPAGES_PREFIX
    )


def pod_level_requests(spec: wire.PodSpec) -> Thousandths:
    """The amounts that replace the containers' total."""
    stated = spec.resources.requests if spec.resources else {}
    amounts = parse_resource_list(stated, "spec.resources.requests")
    return {name: amount for name, amount in amounts.items() if is_pod_level(name)}


def with_overhead(total: Thousandths, spec: wire.PodSpec) -> Resources:
    """The finished request. It changes `total`."""
    if spec.overhead:
        add(total, parse_resource_list(spec.overhead, "spec.overhead"))
    total[quantity.PODS] = 1000
    return quantity.round_up(total)


def container_requests(
    pod: wire.Pod, defaults: Thousandths | None = None, counting: Counting | None = None
) -> Thousandths:
    """The most that the containers need at one time, during start-up or after it."""
    sidecars: Thousandths = {}
    peak: Thousandths = {}
    for index, container in enumerate(pod.spec.init_containers):
        own = _requested(container, f"spec.initContainers[{index}]", defaults, counting)
        if container.is_sidecar:
            add(sidecars, own)
        else:
            raise_to(peak, add(own, sidecars))
    steady = sidecars
    for index, container in enumerate(pod.spec.containers):
        own = _requested(container, f"spec.containers[{index}]", defaults, counting)
        steady = add(steady, own) if steady else own
    return raise_to(steady, peak) if peak else steady


def add(total: Thousandths, more: Thousandths) -> Thousandths:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def raise_to(total: Thousandths, floor: Thousandths) -> Thousandths:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
    return total


def _requested(
    container: wire.Container, field: str, defaults: Thousandths | None, counting: Counting | None
) -> Thousandths:
    amounts = parse_resource_list(container.resources.requests, f"{field}.resources.requests")
    if counting is not None:
        amounts = counting(container, amounts)
    return defaults | amounts if defaults else amounts
