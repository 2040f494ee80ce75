"""The PodGroups of the coscheduling plugin, from scheduler-plugins."""

from lambdag.model.gangs import pod_groups
from lambdag.model.gangs.source import GroupSource

PLUGINS_GROUPS = pod_groups.group_kind(
    "PodGroup",
    "scheduling.x-k8s.io/v1alpha1",
    pod_groups.WirePluginsGroup,
    pod_groups.plugins_group_from_wire,
)


class CoschedulingSource(GroupSource):
    """A label names the PodGroup, which states the minimum."""

    name = "scheduler-plugins PodGroup"
    key = "scheduling.x-k8s.io/pod-group"
    kind = PLUGINS_GROUPS
