"""Objects that group pods: namespaces, Services, controllers and disruption budgets."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.owner import Controller, packed
from lambdag.model.errors import BadInput
from lambdag.model.values import selectors
from lambdag.model.values.selectors import PodMatch

NAMESPACE_NAME = "kubernetes.io/metadata.name"
TEMPLATE_HASH = "pod-template-hash"  # The label that tells a Deployment's ReplicaSets apart.
ORDERED = "OrderedReady"
KUBE_SYSTEM = "kube-system"


class WireNamespace(wire.Object):
    pass


class LabelsSpec(wire.Fields):
    selector: dict[str, str] | None = None


class WireService(wire.Object):
    spec: LabelsSpec = msgspec.field(default_factory=LabelsSpec)


class _ReplicationSpec(LabelsSpec):
    replicas: int | None = None
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)


class WireReplicationController(wire.Object):
    metadata: wire.VersionedMetadata = msgspec.field(default_factory=wire.VersionedMetadata)
    spec: _ReplicationSpec = msgspec.field(default_factory=_ReplicationSpec)


class SelectorSpec(wire.Fields):
    selector: wire.LabelSelector | None = None


class Ordinals(wire.Fields):
    start: wire.Count = 0


class _SetSpec(SelectorSpec):
    replicas: int | None = None
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)
    pod_management_policy: str = ""  # Of a StatefulSet, as is the next.
    ordinals: Ordinals = msgspec.field(default_factory=Ordinals)


class _SetStatus(wire.Fields):
    update_revision: str = ""  # Of a StatefulSet.


class WireController(wire.Object):
    metadata: wire.VersionedMetadata = msgspec.field(default_factory=wire.VersionedMetadata)
    spec: _SetSpec = msgspec.field(default_factory=_SetSpec)
    status: _SetStatus = msgspec.field(default_factory=_SetStatus)


class BudgetSpec(SelectorSpec):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(wire.Fields):
    disruptions_allowed: int | None = None
    expected_pods: int | None = None
    current_healthy: int = 0
    desired_healthy: int = 0
    observed_generation: int = 0
    disrupted_pods: dict[str, str | None] = {}


class WireBudget(wire.Object):
    metadata: wire.VersionedMetadata = msgspec.field(default_factory=wire.VersionedMetadata)
    spec: BudgetSpec = msgspec.field(default_factory=BudgetSpec)
    status: BudgetStatus = msgspec.field(default_factory=BudgetStatus)


class Budget(msgspec.Struct, frozen=True):
    """A PodDisruptionBudget."""

    pods: PodMatch  # As the Eviction API reads it: an empty selector selects all.
    version: str
    allowed: int
    disrupted: frozenset[str]  # Names of the pods that `allowed` has paid for.
    is_current: bool = True  # Whether its controller has seen its latest spec.
    lets_unready_go: bool = False  # Whether a pod that is not Ready can be evicted for free.


class Replicas(Controller, frozen=True):
    """A ReplicaSet, StatefulSet or ReplicationController."""

    pods: PodMatch
    parent: str = ""  # The key of its own controller, such as a Deployment.
    revision: str = ""  # The one that a StatefulSet gives new pods.
    is_ordered: bool = False  # It makes each pod only once those before it are ready.
    first_ordinal: int = 0


def namespace_labels(found: WireNamespace) -> dict[str, str]:
    return found.metadata.labels | {NAMESPACE_NAME: found.metadata.name}


def labelled_pods(found: WireService | WireReplicationController) -> PodMatch:
    return _pods(selectors.from_labels(found.spec.selector or {}), found.metadata)


def replicas_from_wire(found: WireController | WireReplicationController) -> Replicas:
    metadata, spec, revision, is_ordered = found.metadata, found.spec, "", False
    # An old snapshot has neither the count nor the template.
    wanted = 1 if spec.replicas is None and spec.template.spec.containers else spec.replicas
    if isinstance(found, WireReplicationController):
        pods = labelled_pods(found)
    else:
        pods = _pods(selectors.from_label_selector(found.spec.selector), metadata)
        revision = found.status.update_revision
        is_ordered = found.spec.pod_management_policy == ORDERED and (wanted or 0) > 1
    parent = metadata.controller
    return Replicas(
        pods,
        f"{metadata.namespace}/{parent.name}" if parent else "",
        revision,
        is_ordered,
        found.spec.ordinals.start if isinstance(found, WireController) else 0,
        uid=metadata.uid,
        wanted=wanted,
        obstacle="is being deleted" if metadata.deletion_timestamp else "",
        may_have_shrunk=metadata.generation > 1,
        # Most ReplicaSets are old revisions, which will make no pod.
        template=packed(spec.template) if wanted else b"",
    )


def budget_from_wire(found: WireBudget) -> Budget:
    if problem := selectors.label_selector_problem("spec.selector", found.spec.selector):
        raise BadInput(problem)
    return Budget(
        PodMatch(
            selectors.from_label_selector(found.spec.selector),
            frozenset([found.metadata.namespace]),
        ),
        found.metadata.resource_version,
        found.status.disruptions_allowed or 0,
        frozenset(found.status.disrupted_pods),
        found.status.observed_generation >= found.metadata.generation,
        found.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        or found.status.current_healthy >= found.status.desired_healthy > 0,
    )


def _pods(selector: selectors.Selector, owner: wire.Metadata) -> PodMatch:
    """To a scheduler, the empty selector of a Service or a controller selects nothing."""
    return PodMatch(selector or selectors.NOTHING, frozenset([owner.namespace]))
