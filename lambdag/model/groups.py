"""Objects that group pods: namespaces, Services, controllers and disruption budgets."""

import msgspec

from lambdag.model import defaults, selectors, wire
from lambdag.model.pod import Pod, pod_from_wire
from lambdag.model.selectors import PodMatch

NAMESPACE_NAME = "kubernetes.io/metadata.name"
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


class WireNamespace(wire.Object):
    pass


class LabelsSpec(wire.Fields):
    selector: dict[str, str] | None = None


class WireService(wire.Object):
    spec: LabelsSpec = msgspec.field(default_factory=LabelsSpec)


class WireReplicationController(wire.Object):
    spec: LabelsSpec = msgspec.field(default_factory=LabelsSpec)


class SelectorSpec(wire.Fields):
    selector: wire.LabelSelector | None = None


class WireController(wire.Object):
    spec: SelectorSpec = msgspec.field(default_factory=SelectorSpec)


class TemplateSpec(wire.Fields):
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)


class WireDaemonSet(wire.Object):
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


class BudgetSpec(SelectorSpec):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class BudgetStatus(wire.Fields):
    disruptions_allowed: int | None = None
    disrupted_pods: dict[str, str | None] = {}


class WireBudget(wire.Object):
    spec: BudgetSpec = msgspec.field(default_factory=BudgetSpec)
    status: BudgetStatus = msgspec.field(default_factory=BudgetStatus)


class Budget(msgspec.Struct, frozen=True):
    pods: PodMatch
    version: str
    allowed: int
    disrupted: frozenset[str]  # Names of the pods that `allowed` has paid for.


def namespace_labels(found: WireNamespace) -> dict[str, str]:
    return found.metadata.labels | {NAMESPACE_NAME: found.metadata.name}


def labelled_pods(found: WireService | WireReplicationController) -> PodMatch:
    return _pods(selectors.from_labels(found.spec.selector or {}), found.metadata)


def controlled_pods(found: WireController) -> PodMatch:
    return _pods(selectors.from_label_selector(found.spec.selector), found.metadata)


def budget_from_wire(found: WireBudget) -> Budget:
    return Budget(
        _pods(selectors.from_label_selector(found.spec.selector), found.metadata),
        found.metadata.resource_version,
        found.status.disruptions_allowed or 0,
        frozenset(found.status.disrupted_pods),
    )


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


def _pods(selector: selectors.Selector, owner: wire.Metadata) -> PodMatch:
    """To a scheduler, the empty selector of any of these objects selects nothing."""
    return PodMatch(selector or selectors.NOTHING, frozenset([owner.namespace]))
