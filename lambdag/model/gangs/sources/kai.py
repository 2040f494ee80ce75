"""The PodGroups of the KAI scheduler, with their trees of subgroups."""

from collections import defaultdict
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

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

SUBGROUP = "kai.scheduler/subgroup-name"
_MAX_DEPTH = 16


class _Topology(wire.Fields):
    required_topology_level: str = ""
    preferred_topology_level: str = ""


class _Needs(wire.Fields):
    min_member: int | None = None
    min_sub_group: int | None = None
    topology_constraint: _Topology | None = None

    @property
    def topology(self) -> TopologyConstraint | None:
        found = self.topology_constraint or _Topology()
        return by_labels(found.required_topology_level, found.preferred_topology_level)


class _SubGroup(_Needs):
    name: str = ""
    parent: str | None = None


class _Spec(_Needs):
    sub_groups: list[_SubGroup] = []
    priority_class_name: str = ""


class WireKaiGroup(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class _Branch(NamedTuple):
    """What the group or a subgroup needs."""

    size: int
    parts: tuple[SubGroupPolicy, ...] = ()
    min_parts: int = 0


def _from_wire(found: WireKaiGroup) -> PodGroup:
    spec, names = found.spec, set[str]()
    children: defaultdict[str, list[_SubGroup]] = defaultdict(list)
    for index, each in enumerate(spec.sub_groups):
        if not each.name or each.name in names:
            raise BadInput(f"spec.subGroups[{index}].name is empty, or not unique")
        names.add(each.name)
    for each in spec.sub_groups:
        parent = each.parent or ""
        children[parent if parent in names else parent.lower()].append(each)  # As KAI reads it.
    root = _branch("spec", spec, "", children, _MAX_DEPTH)
    if children:
        name = next(iter(children.values()))[0].name
        raise BadInput(f"the parent of the subgroup {name[:80]!r} is missing, or is in a cycle")
    return PodGroup(
        root.size,
        policies=root.parts,
        min_parts=root.min_parts,
        topology=spec.topology,
        priority_class=spec.priority_class_name[:253],
    )


def _branch(
    field: str, needs: _Needs, name: str, children: dict[str, list[_SubGroup]], depth: int
) -> _Branch:
    """It takes its descendants out of `children`. As in KAI, only a leaf's `minMember` counts."""
    if not depth:
        raise BadInput(f"spec.subGroups are nested more than {_MAX_DEPTH} deep")
    parts = [_policy(each, children, depth - 1) for each in children.pop(name, ())]
    wanted = len(parts) if needs.min_sub_group is None else needs.min_sub_group
    if not 0 <= wanted <= len(parts):
        raise BadInput(f"{field}.minSubGroup must be from 0 to {len(parts)}, not {wanted}")
    if not parts:
        stated = 1 if needs.min_member is None else needs.min_member
        return _Branch(checked_count(f"{field}.minMember", stated))
    size = sum(sorted(each.size for each in parts)[:wanted])
    if wanted == len(parts):
        return _Branch(size, tuple(replace(each, minimum=min(each.size, 1)) for each in parts))
    # A subgroup that needs no pod is always complete.
    return _Branch(size, tuple(parts), max(wanted - sum(not each.size for each in parts), 0))


def _policy(found: _SubGroup, children: dict[str, list[_SubGroup]], depth: int) -> SubGroupPolicy:
    field = f"spec.subGroups[{found.name[:80]!r}]"
    size, parts, min_parts = _branch(field, found, found.name, children, depth)
    names = found.name, *(name for part in parts for name in part.selector[0].values)
    selector = (Requirement(SUBGROUP, "In", names),)
    return SubGroupPolicy(found.name, selector, (), size, 0, found.topology, parts, min_parts)


KAI_GROUPS = group_kind("PodGroup", "scheduling.run.ai/v2alpha2", WireKaiGroup, _from_wire)


class KaiSource(GroupSource):
    """An annotation names the PodGroup, and a label the subgroup."""

    name = "KAI PodGroup"
    key = "pod-group-name"
    kind = KAI_GROUPS

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        return self.named(metadata, metadata.annotations)
