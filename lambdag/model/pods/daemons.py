"""The pod that a DaemonSet gives each node."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.pods import defaults
from lambdag.model.pods.pod import Pod, pod_from_wire

# The DaemonSet controller adds these to its pods.
_DAEMON_TOLERATIONS = [
    wire.Toleration(f"node.kubernetes.io/{state}", "Exists", effect=effect)
    for effect, states in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for state in states
]
_HOST_NETWORK_TOLERATION = wire.Toleration(
    "node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule"
)


class TemplateSpec(wire.Fields):
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)


class WireDaemonSet(wire.Object):
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


def daemon_from_wire(found: WireDaemonSet) -> Pod:
    """The pod that the DaemonSet gives a node."""
    template, owner = found.spec.template, found.metadata
    template.metadata.namespace, template.metadata.name = owner.namespace, owner.name
    template.metadata.deletion_timestamp = owner.deletion_timestamp
    template.spec.tolerations += _DAEMON_TOLERATIONS
    if template.spec.host_network:
        template.spec.tolerations.append(_HOST_NETWORK_TOLERATION)
    defaults.fill_in(template, {})
    return pod_from_wire(template)
