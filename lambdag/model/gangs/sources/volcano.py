"""Volcano's PodGroups."""

from msgspec.structs import replace

from lambdag.model.api import wire
from lambdag.model.gangs import pod_groups
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.model.gangs.source import GroupSource
from lambdag.model.gangs.spec import GangId

VOLCANO_GROUPS = pod_groups.group_kind(
    "PodGroup",
    "scheduling.volcano.sh/v1beta1",
    pod_groups.WireVolcanoGroup,
    pod_groups.volcano_group_from_wire,
)


class VolcanoSource(GroupSource):
    """An annotation names the PodGroup, which states the minimum, roles and subgroups."""

    name = "Volcano PodGroup"
    key = "scheduling.k8s.io/group-name"
    kind = VOLCANO_GROUPS

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        return self.named(metadata, metadata.annotations)

    def changes_spec(self, before: PodGroup, after: PodGroup) -> bool:
        """Whether more than its status has changed, which we write ourselves."""
        return replace(before, progress=after.progress) != after
