"""The PodGroups of the coscheduling plugin, from scheduler-plugins."""

from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import pod_groups
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import Declared, GangId, GangSpec

PLUGINS_GROUPS = ObjectKind(
    "PodGroup",
    "scheduling.x-k8s.io",
    pod_groups.WirePluginsGroup,
    pod_groups.plugins_group_from_wire,
    version="v1alpha1",
    is_custom=True,
)


class CoschedulingSource(GangSource[PodGroup]):
    """A label names the PodGroup, which states the minimum."""

    name = "scheduler-plugins PodGroup"
    key = "scheduling.x-k8s.io/pod-group"
    kind = PLUGINS_GROUPS

    def spec(
        self, gang: GangId, declared: Declared, found: PodGroup | None, succeeded: int
    ) -> GangSpec:
        return pod_groups.spec_of(gang, declared, found)
