"""Objects that group pods: namespaces, Services, controllers and disruption budgets."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.values import selectors
from lambdag.model.values.selectors import PodMatch

NAMESPACE_NAME = "kubernetes.io/metadata.name"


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


def namespace_labels(found: WireNamespace) -> dict[str, str]:
    return found.metadata.labels | {NAMESPACE_NAME: found.metadata.name}


def labelled_pods(found: WireService | WireReplicationController) -> PodMatch:
    return _pods(selectors.from_labels(found.spec.selector or {}), found.metadata)


def controlled_pods(found: WireController) -> PodMatch:
    return _pods(selectors.from_label_selector(found.spec.selector), found.metadata)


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
