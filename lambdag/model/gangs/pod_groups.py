"""A PodGroup of any project, and how those of Volcano and of scheduler-plugins are read."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind, custom_kind
from lambdag.model.errors import BadInput
from lambdag.model.gangs.spec import (
    Declared,
    GangId,
    GangNotReady,
    GangSpec,
    SubGroupPolicy,
    TopologyConstraint,
    agreed,
    checked_count,
    topology_of,
)
from lambdag.model.node import POOL_KEY
from lambdag.model.values import selectors

W = TypeVar("W", bound=wire.Object)


class _NetworkTopology(wire.Fields):
    mode: str = ""
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class _SubGroupPolicy(wire.Fields):
    name: str = ""
    label_selector: wire.LabelSelector | None = None
    match_label_keys: list[str] = []
    sub_group_size: int = 1
    min_sub_groups: int = 0
    network_topology: _NetworkTopology | None = None


class _GroupSpec(wire.Fields):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    network_topology: _NetworkTopology | None = None
    sub_group_policy: list[_SubGroupPolicy] = []
    schedule_timeout_seconds: int | None = None
    priority_class_name: str = ""


class _GroupStatus(wire.Fields):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    conditions: list[dict[str, Any]] | None = None


class WireVolcanoGroup(wire.Object):
    spec: _GroupSpec = msgspec.field(default_factory=_GroupSpec)
    status: _GroupStatus = msgspec.field(default_factory=_GroupStatus)


class WirePluginsGroup(wire.Object):
    spec: _GroupSpec = msgspec.field(default_factory=_GroupSpec)


class Progress(msgspec.Struct, frozen=True):
    """What we write in a Volcano PodGroup's status."""

    phase: str = ""
    running: int = 0
    succeeded: int = 0
    message: str = ""  # Why it is unschedulable, if it is.


class PodGroup(msgspec.Struct, frozen=True):
    """A PodGroup of any project, or a PodGang."""

    minimum: int = 0
    roles: dict[str, int] = {}
    policies: tuple[SubGroupPolicy, ...] = ()
    topology: TopologyConstraint | None = None
    timeout: int | None = None
    priority_class: str = ""
    problem: str | None = None
    min_parts: int = 0
    # For writing its status.
    uid: str = ""
    owner: wire.OwnerReference | None = None
    scheduler_name: str = ""
    progress: Progress = Progress()


def group_kind(
    name: str, api_version: str, wire_type: type[W], convert: Callable[[W], PodGroup]
) -> ObjectKind[PodGroup]:
    """A custom kind of group. `convert` may raise `BadInput`."""

    def unreadable(cause: str) -> PodGroup:
        return PodGroup(problem=f"in its {name}, {cause}")

    return custom_kind(name, api_version, wire_type, convert, unreadable)


def spec_of(gang: GangId, declared: Declared, group: PodGroup | None) -> GangSpec:
    """What a PodGroup asks for, together with its members. Raises `GangNotReady`."""
    if group is None:
        raise GangNotReady.waiting(gang, f"its {gang.source}, which does not exist")
    if group.problem:
        raise GangNotReady.invalid(gang, group.problem)
    topology = agreed(gang, (group.topology, declared.topology), "its topology")
    minimum = group.minimum or declared.size or 0
    return GangSpec(
        minimum, topology, group.roles, group.policies, group.timeout, min_parts=group.min_parts
    )


def plugins_group_from_wire(found: WirePluginsGroup) -> PodGroup:
    timeout = found.spec.schedule_timeout_seconds
    return PodGroup(
        checked_count("spec.minMember", found.spec.min_member, least=1),
        topology=topology_of(found.metadata.annotations),
        timeout=timeout if (timeout or 0) > 0 else None,
    )


def volcano_group_from_wire(found: WireVolcanoGroup) -> PodGroup:
    spec, metadata, status = found.spec, found.metadata, found.status
    try:
        minimum = checked_count("spec.minMember", spec.min_member)
        roles = {
            k: checked_count(f"spec.minTaskMember.{k}", n) for k, n in spec.min_task_member.items()
        }
        group = PodGroup(
            minimum,
            roles if sum(roles.values()) <= minimum else {},
            tuple(
                _policy(f"spec.subGroupPolicy[{i}]", p) for i, p in enumerate(spec.sub_group_policy)
            ),
            _topology("spec", spec.network_topology) or topology_of(metadata.annotations),
        )
    except BadInput as error:
        group = PodGroup(problem=f"in its PodGroup, {error}")
    blocked = (c for c in status.conditions or () if c.get("type") == "Unschedulable")
    message = next((str(c.get("message")) for c in blocked if c.get("status") == "True"), "")
    return msgspec.structs.replace(
        group,
        priority_class=spec.priority_class_name[:253],
        uid=metadata.uid,
        owner=metadata.controller or next(iter(metadata.owner_references), None),
        scheduler_name=metadata.labels.get(POOL_KEY, ""),
        progress=Progress(status.phase, status.running, status.succeeded, message),
    )


def _policy(field: str, found: _SubGroupPolicy) -> SubGroupPolicy:
    if problem := selectors.label_selector_problem(f"{field}.labelSelector", found.label_selector):
        raise BadInput(problem)
    selector = selectors.from_label_selector(found.label_selector) if found.label_selector else ()
    return SubGroupPolicy(
        found.name,
        selector if found.match_label_keys else selectors.NOTHING,  # As in Volcano.
        tuple(found.match_label_keys),
        checked_count(f"{field}.subGroupSize", found.sub_group_size, least=1),
        checked_count(f"{field}.minSubGroups", found.min_sub_groups),
        _topology(field, found.network_topology),
    )


def _topology(parent: str, found: _NetworkTopology | None) -> TopologyConstraint | None:
    if found is None:
        return None
    field = f"{parent}.networkTopology"
    number, name = found.highest_tier_allowed, found.highest_tier_name
    if found.mode not in ("", "hard", "soft"):
        raise BadInput(f"{field}.mode must be hard or soft, not {found.mode[:40]!r}")
    if number is not None and name:
        raise BadInput(f"{field} has both highestTierAllowed and highestTierName")
    tier = name or None if number is None else checked_count(f"{field}.highestTierAllowed", number)
    # Volcano takes `hard`, its default, with no tier as no limit.
    return TopologyConstraint("soft" if found.mode == "soft" or tier is None else "hard", tier)
