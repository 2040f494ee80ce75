"""Grove's PodGangs. A scaled gang is one of its own, since it is gated until its base is bound."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.pod_groups import PodGroup, group_kind
from lambdag.model.gangs.source import GroupSource
from lambdag.model.gangs.spec import (
    GangId,
    SubGroupPolicy,
    TopologyConstraint,
    by_labels,
    checked_count,
)
from lambdag.model.values.selectors import Requirement

CLIQUE = "grove.io/podclique"


class _Pack(wire.Fields):
    required: str | None = None
    preferred: str | None = None


class _Topology(wire.Fields):
    pack_constraint: _Pack | None = None


class _Constrained(wire.Fields):
    topology_constraint: _Topology | None = None

    @property
    def topology(self) -> TopologyConstraint | None:
        pack = (self.topology_constraint or _Topology()).pack_constraint or _Pack()
        return by_labels(pack.required, pack.preferred)


class _Role(_Constrained):
    name: str = ""
    min_replicas: int = 0


class _RoleGroup(_Constrained):
    name: str = ""
    pod_group_names: list[str] = []


class _Spec(_Constrained):
    podgroups: list[_Role] = []
    topology_constraint_group_configs: list[_RoleGroup] = []
    priority_class_name: str = ""


class WirePodGang(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def _from_wire(found: WirePodGang) -> PodGroup:
    spec, roles, policies, grouped = found.spec, {}, [], set[str]()
    for index, role in enumerate(spec.podgroups):
        if count := checked_count(f"spec.podgroups[{index}].minReplicas", role.min_replicas):
            roles[role.name] = count
    of_roles = {
        each.name: _policy(each.name, [each.name], each.topology)
        for each in spec.podgroups
        if each.topology
    }
    for index, group in enumerate(spec.topology_constraint_group_configs):
        if not group.topology:
            continue
        if not grouped.isdisjoint(names := group.pod_group_names):
            field = f"spec.topologyConstraintGroupConfigs[{index}].podGroupNames"
            raise BadInput(f"{field} has a name that an earlier group has too")
        grouped.update(names)
        parts = [of_roles.pop(name) for name in names if name in of_roles]
        policies.append(_policy(group.name, names, group.topology, *parts))
    return PodGroup(
        sum(roles.values()),
        roles,
        (*policies, *of_roles.values()),
        spec.topology,
        priority_class=spec.priority_class_name[:253],
    )


def _policy(
    name: str, roles: list[str], topology: TopologyConstraint | None, *parts: SubGroupPolicy
) -> SubGroupPolicy:
    selector = (Requirement(CLIQUE, "In", tuple(roles)),)
    return SubGroupPolicy(name, selector, (), size=1, minimum=0, topology=topology, parts=parts)


POD_GANGS = group_kind("PodGang", "scheduler.grove.io/v1alpha1", WirePodGang, _from_wire)


class GroveSource(GroupSource):
    """A label names the PodGang, which states a minimum for each PodClique."""

    name = "Grove PodGang"
    key = "grove.io/podgang"
    role_label = CLIQUE
    kind = POD_GANGS

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        return self.named(metadata, metadata.labels)
