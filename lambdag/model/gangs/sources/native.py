"""Kubernetes' own PodGroups and Workloads. cluster/pods/native_groups.py puts pods in them."""

import dataclasses
from typing import Any, TypeVar

from lambdag.model.api.kind import ObjectKind, custom_kind
from lambdag.model.gangs import native
from lambdag.model.gangs.native import NativeGroup, NativeWorkload
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import Declared, GangId, GangNotReady, GangSpec, agreed

T = TypeVar("T")

# They count as custom kinds: most clusters lack them, and without them all other pods are placed.
POD_GROUPS = dataclasses.replace(
    custom_kind(
        "PodGroup",
        f"{native.API_GROUP}/v1beta1",
        native.WireGroup,
        native.group_from_wire,
        native.unreadable_group,
    ),
    other_versions={"v1alpha3": None, native.VERSION_OF_1_36: native.group_of_1_36},
)
WORKLOADS = custom_kind(
    "Workload",
    f"{native.API_GROUP}/v1alpha1",
    native.WireWorkload,
    native.workload_from_wire,
    native.unreadable_workload,
)


class NativeSource(GangSource[T]):
    """A field of the pod's spec names the group."""

    kind: ObjectKind[T]

    def group(self, gang: GangId, found: T | None) -> NativeGroup | None:
        """The gang's group, if its object has arrived and has it."""
        raise NotImplementedError

    def spec(self, gang: GangId, declared: Declared, found: T | None, succeeded: int) -> GangSpec:
        if (group := self.group(gang, found)) is None:
            raise GangNotReady.waiting(gang, self._missing(gang, found))
        if group.problem:
            raise GangNotReady.invalid(gang, group.problem)
        topology = agreed(gang, (group.topology, declared.topology), "its topology")
        return GangSpec(max(group.minimum, 1), topology, confines_all=group.topology is not None)

    def _missing(self, gang: GangId, found: T | None) -> str:
        return f"its {self.name}, which does not exist, or which lambdag may not read"


class PodGroupSource(NativeSource[NativeGroup]):
    """`spec.schedulingGroup` names the PodGroup."""

    name = native.POD_GROUP
    kind = POD_GROUPS

    def group(self, gang: GangId, found: NativeGroup | None) -> NativeGroup | None:
        return found

    def priority_class(self, found: NativeGroup) -> str:
        return found.priority_class

    def priority(self, found: NativeGroup) -> int | None:
        return found.priority

    def changes_spec(self, before: NativeGroup, after: NativeGroup) -> bool:
        return not before.asks_the_same_as(after)


class WorkloadEntrySource(NativeSource[NativeWorkload]):
    """`spec.workloadRef` names an entry of a Workload. Each replica key is a group of its own."""

    name = native.WORKLOAD
    kind = WORKLOADS

    def group(self, gang: GangId, found: NativeWorkload | None) -> NativeGroup | None:
        if found is not None and found.problem:
            return NativeGroup(problem=found.problem)
        return None if found is None else found.groups.get(_entry(gang))

    def _missing(self, gang: GangId, found: NativeWorkload | None) -> str:
        if found is None:
            return super()._missing(gang, found)
        return f"the entry {_entry(gang)!r} in spec.podGroups of the {self.name} {gang.owner}"


def _entry(gang: GangId) -> str:
    return gang.run.partition("/")[0]


SOURCES: dict[str, NativeSource[Any]] = {
    each.name: each for each in (PodGroupSource(), WorkloadEntrySource())
}
