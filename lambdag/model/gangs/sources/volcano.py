"""Volcano's PodGroups."""

from msgspec.structs import replace

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import pod_groups
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import Declared, GangId, GangSpec

VOLCANO_GROUPS = ObjectKind(
    "PodGroup",
    "scheduling.volcano.sh",
    pod_groups.WireVolcanoGroup,
    pod_groups.volcano_group_from_wire,
    version="v1beta1",
    is_custom=True,
)


class VolcanoSource(GangSource[PodGroup]):
    """An annotation names the PodGroup, which states the minimum, roles and subgroups."""

    name = "Volcano PodGroup"
    key = "scheduling.k8s.io/group-name"
    kind = VOLCANO_GROUPS

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        name = metadata.annotations.get(self.key)
        return None if name is None else GangId(self.name, metadata.namespace, name[:253])

    def spec(
        self, gang: GangId, declared: Declared, found: PodGroup | None, succeeded: int
    ) -> GangSpec:
        return pod_groups.spec_of(gang, declared, found)

    def priority_class(self, found: PodGroup) -> str:
        return found.priority_class

    def changes_spec(self, before: PodGroup, after: PodGroup) -> bool:
        """Whether more than its status has changed, which we write ourselves."""
        return replace(before, progress=after.progress) != after
