"""What the API server fills in on a pod, but not on a template or in a file."""

from lambdag.model.api import wire
from lambdag.model.pods import requests
from lambdag.model.values import quantity


def fill_in(pod: wire.Pod, namespace_requests: wire.Quantities) -> None:
    _default_containers(pod, namespace_requests)
    _default_pod_resources(pod)


def merge_label_keys(pod: wire.Pod) -> None:
    """`matchLabelKeys` and `mismatchLabelKeys` of affinity terms become part of the selector."""
    labels = pod.metadata.labels
    for affinity in (pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity):
        if affinity is None:
            continue
        for term in affinity.required + [each.pod_affinity_term for each in affinity.preferred]:
            keys = (("In", term.match_label_keys), ("NotIn", term.mismatch_label_keys))
            if term.label_selector is not None:
                term.label_selector.match_expressions += [
                    wire.Expression(key, operator, [labels[key]])
                    for operator, names in keys
                    for key in names
                    if key in labels
                ]


def _default_containers(pod: wire.Pod, namespace_defaults: wire.Quantities) -> None:
    groups = (("containers", pod.spec.containers), ("initContainers", pod.spec.init_containers))
    for group, containers in groups:
        for index, container in enumerate(containers):
            own = container.resources
            quantity.parse_resource_list(own.limits, f"spec.{group}[{index}].resources.limits")
            own.requests = namespace_defaults | own.limits | own.requests
            for port in container.ports if pod.spec.host_network else ():
                port.host_port = port.host_port or port.container_port


def _default_pod_resources(pod: wire.Pod) -> None:
    """A pod-level limit stands in for a request that neither the pod nor a container makes."""
    if (own := pod.spec.resources) is None:
        return
    quantity.parse_resource_list(own.limits, "spec.resources.limits")
    from_containers = requests.container_requests(pod)
    for name, limit in own.limits.items():
        if name not in from_containers or name.startswith(quantity.HUGEPAGES_PREFIX):
            own.requests.setdefault(name, limit)
