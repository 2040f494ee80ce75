"""Kueue's groups of plain pods."""

from lambdag.model.api import wire
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import GangId

# Kueue adds a group by itself to a StatefulSet or LeaderWorkerSet, and marks it with the first.
SERVING = "kueue.x-k8s.io/pod-group-serving"
# It has admitted the group on its first pod, since the next may be made only once that is Ready.
FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"


class KueueSource(GangSource[None]):
    """A label or an annotation names the group, and each pod states its size."""

    name = "Kueue pod group"
    key = "kueue.x-k8s.io/pod-group-name"
    size_key = "kueue.x-k8s.io/pod-group-total-count"

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        name = metadata.labels.get(self.key, metadata.annotations.get(self.key))
        if name is None or metadata.annotations.get(FAST_ADMISSION) == "true":
            return None
        return GangId(self.name, metadata.namespace, name[:253])
