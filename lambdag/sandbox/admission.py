"""The kubelet's check that a pod fits its node. It judges the planner, so it has its own sums."""

from collections import Counter
from collections.abc import Iterable

from lambdag.model.api.wire import Json
from lambdag.model.values.quantity import parse_resource_list, spelled


def requests_of(pod: Json) -> Counter[str]:
    """The most that the pod needs at any moment, in thousandths."""
    spec = pod["spec"]
    running, peak = Counter[str](), Counter[str]()
    for container in spec.get("initContainers", ()):
        peak |= running + _requests(container)
        if container.get("restartPolicy") == "Always":
            running += _requests(container)
    peak |= sum(map(_requests, spec["containers"]), running)
    for name, amount in _requests(spec).items():
        peak[name] = amount
    by_claim = pod.get("status", {}).get("extendedResourceClaimStatus", {})
    for mapping in by_claim.get("requestMappings", ()):  # Devices back these, and not the node.
        del peak[mapping["resourceName"]]
    return peak + _amounts(spec.get("overhead", {})) + _amounts({"pods": 1})


def rejection(need: Counter[str], others: Iterable[Counter[str]], node: Json) -> Json | None:
    """The status of a pod that does not fit beside the others, or None if it does."""
    used, capacity = sum(others, Counter[str]()), _amounts(node["status"].get("allocatable", {}))
    for name, amount in need.items():
        if used[name] + amount > capacity[name]:
            return {
                "phase": "Failed",
                "reason": f"OutOf{name}",
                "message": f"Pod was rejected: Node didn't have enough resource: {name},"
                f" requested: {spelled(amount)}, used: {spelled(used[name])},"
                f" capacity: {spelled(capacity[name])}",
            }
    return None


def _requests(holder: Json) -> Counter[str]:
    return _amounts(holder.get("resources", {}).get("requests", {}))


def _amounts(quantities: Json) -> Counter[str]:
    return Counter(parse_resource_list(quantities, "resources"))
