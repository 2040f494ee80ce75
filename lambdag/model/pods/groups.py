"""Objects that group pods: namespaces, Services, controllers and disruption budgets."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.owner import Controller
from lambdag.model.errors import BadInput
from lambdag.model.values import selectors
from lambdag.model.values.selectors import PodMatch

NAMESPACE_NAME = "kubernetes.io/metadata.name"
KUBE_SYSTEM = "kube-system"


class WireNamespace(wire.Object):
    pass


class LabelsSpec(wire.Fields):
    selector: dict[str, str] | None = None


class WireService(wire.Object):
    spec: LabelsSpec = msgspec.field(default_factory=LabelsSpec)


class _VersionedMetadata(wire.Metadata):
    generation: int = 1


class _ReplicationSpec(LabelsSpec):
    replicas: int = 1


class WireReplicationController(wire.Object):
    metadata: _VersionedMetadata = msgspec.field(default_factory=_VersionedMetadata)
    spec: _ReplicationSpec = msgspec.field(default_factory=_ReplicationSpec)


class SelectorSpec(wire.Fields):
    selector: wire.LabelSelector | None = None


class _SetSpec(SelectorSpec):
    replicas: int = 1
    pod_management_policy: str = ""  # Of a StatefulSet.


class WireController(wire.Object):
    metadata: _VersionedMetadata = msgspec.field(default_factory=_VersionedMetadata)
    spec: _SetSpec = msgspec.field(default_factory=_SetSpec)


class BudgetSpec(SelectorSpec):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class BudgetStatus(wire.Fields):
    disruptions_allowed: int | None = None
    expected_pods: int | None = None
    disrupted_pods: dict[str, str | None] = {}


class WireBudget(wire.Object):
    spec: BudgetSpec = msgspec.field(default_factory=BudgetSpec)
    status: BudgetStatus = msgspec.field(default_factory=BudgetStatus)


class Budget(msgspec.Struct, frozen=True):
    """A PodDisruptionBudget."""

    pods: PodMatch
    version: str
    allowed: int
    disrupted: frozenset[str]  # Names of the pods that `allowed` has paid for.


class Replicas(Controller, frozen=True):
    """A ReplicaSet, StatefulSet or ReplicationController."""

    pods: PodMatch


def namespace_labels(found: WireNamespace) -> dict[str, str]:
    return found.metadata.labels | {NAMESPACE_NAME: found.metadata.name}


def labelled_pods(found: WireService | WireReplicationController) -> PodMatch:
    return _pods(selectors.from_labels(found.spec.selector or {}), found.metadata)


def replicas_from_wire(found: WireController | WireReplicationController) -> Replicas:
    metadata, obstacle = found.metadata, ""
    if isinstance(found, WireReplicationController):
        pods = labelled_pods(found)
    else:
        pods = _pods(selectors.from_label_selector(found.spec.selector), metadata)
        if found.spec.pod_management_policy == "OrderedReady" and found.spec.replicas > 1:
            obstacle = "makes each pod only once the one before is ready"
    return Replicas(
        pods,
        uid=metadata.uid,
        wanted=found.spec.replicas,
        obstacle="is being deleted" if metadata.deletion_timestamp else obstacle,
        may_have_shrunk=metadata.generation > 1,
    )


def budget_from_wire(found: WireBudget) -> Budget:
    if problem := selectors.label_selector_problem("spec.selector", found.spec.selector):
        raise BadInput(problem)
    return Budget(
        _pods(selectors.from_label_selector(found.spec.selector), found.metadata),
        found.metadata.resource_version,
        found.status.disruptions_allowed or 0,
        frozenset(found.status.disrupted_pods),
    )


def _pods(selector: selectors.Selector, owner: wire.Metadata) -> PodMatch:
    """To a scheduler, the empty selector of any of these objects selects nothing."""
    return PodMatch(selector or selectors.NOTHING, frozenset([owner.namespace]))
