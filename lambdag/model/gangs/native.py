"""Kubernetes' own groups: a PodGroup from 1.36, or an entry of a Workload in 1.35."""

from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.spec import (
    MAX_SIZE,
    Disruption,
    ExactLabel,
    GangId,
    TopologyConstraint,
)
from lambdag.model.values import selectors
from lambdag.model.values.sharing import shared

T = TypeVar("T")

API_GROUP = "scheduling.k8s.io"
POD_GROUP, WORKLOAD = "Kubernetes PodGroup", "Kubernetes Workload"  # The names of the sources.
VERSION_OF_1_36 = "v1alpha2"
SCHEDULED, SCHEDULED_IN_1_36 = "PodGroupInitiallyScheduled", "PodGroupScheduled"
DISRUPTION_TARGET = "DisruptionTarget"
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=253)]


class _Strict(wire.Fields, forbid_unknown_fields=True):
    """Any field that we do not know may be a constraint."""


class _GroupName(_Strict):
    pod_group_name: _Name


class _WorkloadRef(_Strict):
    name: _Name
    pod_group: _Name
    pod_group_replica_key: str = ""


class _Reference(wire.Fields):
    scheduling_group: _GroupName | None = None
    workload_ref: _WorkloadRef | None = None


class _Gang(_Strict):
    min_count: Annotated[int, msgspec.Meta(ge=1, le=MAX_SIZE)]


class _Policy(_Strict):
    basic: _Strict | None = None
    gang: _Gang | None = None


class _Topology(_Strict):
    key: str


class _Constraints(_Strict):
    topology: Annotated[list[_Topology], msgspec.Meta(max_length=1)] = []


class _Mode(_Strict):
    single: _Strict | None = None
    all: _Strict | None = None


class SharedClaim(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """An entry of a PodGroup's `resourceClaims`."""

    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class _RunningSpec(wire.Fields, kw_only=True):
    """The fields that hold for running pods, even if no more can be placed."""

    disruption_mode: _Mode | Literal["Pod", "PodGroup"] = "Pod"  # A word in 1.36.
    priority: wire.Int32 | None = None
    priority_class_name: str = ""


class _GroupSpec(_RunningSpec, forbid_unknown_fields=True):
    scheduling_policy: _Policy
    scheduling_constraints: _Constraints = msgspec.field(default_factory=_Constraints)
    resource_claims: tuple[SharedClaim, ...] = ()
    preemption_policy: str | None = None
    parent_composite_pod_group_name: str = ""
    # These two only say which template it was made from.
    workload_ref: Any = None
    pod_group_template_ref: Any = None


class _Entry(_Strict):
    name: str
    policy: _Policy


class _WorkloadSpec(_Strict):
    pod_groups: list[_Entry]
    controller_ref: Any = None


class _Status(wire.Fields):
    conditions: list[wire.Json] | None = None
    resource_claim_statuses: list[wire.PodClaim] | None = None  # For the new pods of files.


class WireGroup(wire.Object):
    """Its spec is kept whole, so that a field that we refuse is in a snapshot too."""

    metadata: wire.VersionedMetadata = msgspec.field(default_factory=wire.VersionedMetadata)
    spec: wire.Json = {}
    status: _Status = msgspec.field(default_factory=_Status)
    read_as: str = ""  # No field of the API's: the version that it had, if its rules differ.


class WireWorkload(wire.Object):
    spec: wire.Json = {}


class Condition(NamedTuple):
    """A condition that we write."""

    type: str
    status: str
    reason: str
    message: str


class GroupStatus(msgspec.Struct, frozen=True):
    """A PodGroup's conditions as they are stored, since a write must repeat those of others."""

    version: str = ""
    generation: int = 0
    conditions: tuple[wire.Json, ...] = ()

    def find(self, kind: str) -> wire.Json:
        return next((each for each in self.conditions if each.get("type") == kind), {})

    def has(self, wanted: Condition) -> bool:
        stored = self.find(wanted.type)
        return all(stored.get(name, "") == value for name, value in wanted._asdict().items())


class NativeGroup(msgspec.Struct, frozen=True):
    """What a group asks for."""

    minimum: int = 0  # 0 for the policy `basic`.
    topology: TopologyConstraint | None = None
    disruption: Disruption = ""
    claims: tuple[SharedClaim, ...] = ()
    priority: int | None = None
    priority_class: str = ""
    preemption_policy: str | None = None
    problem: str | None = None
    # There its priority overrides its pods', which may be any, and its condition has another name.
    is_of_1_36: bool = False
    uid: str = ""
    status: GroupStatus = GroupStatus()

    def asks_the_same_as(self, other: "NativeGroup") -> bool:
        return msgspec.structs.replace(self, status=other.status) == other

    @property
    def needs_one_scheduler(self) -> bool:
        return bool(self.minimum or self.topology)

    @property
    def is_plain(self) -> bool:
        """Whether each of its pods is placed and evicted with no regard to the others."""
        return not (self.minimum or self.topology or self.disruption == "all" or self.problem)


class NativeWorkload(msgspec.Struct, frozen=True):
    """A Workload of 1.35: its groups by name, or why it cannot be read."""

    groups: dict[str, NativeGroup] = {}
    problem: str | None = None


def named_by(namespace: str, scheduling_group: Any, workload_ref: Any) -> GangId | None:
    """The group that these fields of a pod's spec name. Raises `BadInput`."""
    if scheduling_group is None and workload_ref is None:
        return None
    found = _decode({"schedulingGroup": scheduling_group, "workloadRef": workload_ref}, _Reference)
    if (ref := found.workload_ref) is None:
        assert found.scheduling_group is not None
        return shared(GangId(POD_GROUP, namespace, found.scheduling_group.pod_group_name))
    if found.scheduling_group is not None:
        raise BadInput("spec.workloadRef cannot be combined with spec.schedulingGroup")
    entry, key = ref.pod_group, ref.pod_group_replica_key
    name = "-".join(filter(None, (ref.name, entry, key)))
    return shared(GangId(WORKLOAD, namespace, name, ref.name, run=f"{entry}/{key}"))


def group_from_wire(found: WireGroup) -> NativeGroup:
    metadata, group = found.metadata, NativeGroup()
    try:
        group = _running_group(_decode(found.spec, _RunningSpec))
        group = _with_constraints(group, _decode(found.spec, _GroupSpec))
    except BadInput as error:
        group = msgspec.structs.replace(group, problem=unreadable_group(str(error)).problem)
    conditions = tuple(found.status.conditions or ())
    return msgspec.structs.replace(
        group,
        is_of_1_36=found.read_as == VERSION_OF_1_36,
        uid=metadata.uid or f"podgroups/{metadata.key}",  # One that is written by hand has none.
        status=GroupStatus(metadata.resource_version, metadata.generation, conditions),
    )


def workload_from_wire(found: WireWorkload) -> NativeWorkload:
    entries = enumerate(_decode(found.spec, _WorkloadSpec).pod_groups)
    return NativeWorkload(
        {e.name: NativeGroup(_minimum(f"spec.podGroups[{n}].policy", e.policy)) for n, e in entries}
    )


def unreadable_group(cause: str) -> NativeGroup:
    return NativeGroup(problem=f"in its {POD_GROUP}, {cause}")


def unreadable_workload(cause: str) -> NativeWorkload:
    return NativeWorkload(problem=f"in its {WORKLOAD}, {cause}")


def group_of_1_36(found: wire.Json) -> wire.Json:
    """It keeps its own rules in a snapshot, and beside files of other versions."""
    return found | {"readAs": VERSION_OF_1_36}


def _running_group(spec: _RunningSpec) -> NativeGroup:
    mode = spec.disruption_mode
    if isinstance(mode, _Mode) and mode.single and mode.all:
        raise BadInput("spec.disruptionMode has both single and all")
    falls_whole = mode == "PodGroup" if isinstance(mode, str) else mode.all
    return NativeGroup(
        disruption="all" if falls_whole else "single",
        priority=spec.priority,
        priority_class=spec.priority_class_name[:253],
    )


def _with_constraints(group: NativeGroup, spec: _GroupSpec) -> NativeGroup:
    if spec.parent_composite_pod_group_name:
        raise BadInput("lambdag does not support spec.parentCompositePodGroupName")
    key = next((each.key for each in spec.scheduling_constraints.topology), None)
    if key is not None and not selectors.is_label_key(key):
        field = "spec.schedulingConstraints.topology[0].key"
        raise BadInput(f"{field} must be a label's key, not {key[:80]!r}")
    return msgspec.structs.replace(
        group,
        minimum=_minimum("spec.schedulingPolicy", spec.scheduling_policy),
        topology=None if key is None else TopologyConstraint("hard", ExactLabel(key)),
        claims=spec.resource_claims,
        preemption_policy=spec.preemption_policy,
    )


def _minimum(field: str, policy: _Policy) -> int:
    if (policy.basic is None) == (policy.gang is None):
        raise BadInput(f"{field} needs either basic or gang")
    return policy.gang.min_count if policy.gang else 0


def _decode(spec: wire.Json, shape: type[T]) -> T:
    try:
        return wire.decode(wire.without_nulls(spec), shape)
    except BadInput as error:
        field, _, problem = str(error).rpartition(": ")
        place, before, name = f"spec.{field}".rstrip("."), *problem.rstrip("`").partition("`")[::2]
        if "unknown field" in before:
            raise BadInput(f"lambdag does not support {place}.{name[:80]}") from None
        if "missing required field" in before:
            raise BadInput(f"{place}.{name} is missing") from None
        raise BadInput(f"{place}: {problem}") from None
