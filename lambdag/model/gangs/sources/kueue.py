"""Kueue's groups of plain pods."""

from lambdag.model.api import wire
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import GangId


class KueueSource(GangSource[None]):
    """A label or an annotation names the group, and each pod states its size."""

    name = "Kueue pod group"
    key = "kueue.x-k8s.io/pod-group-name"
    size_key = "kueue.x-k8s.io/pod-group-total-count"

    def gang_of(self, metadata: wire.Metadata) -> GangId | None:
        name = metadata.labels.get(self.key, metadata.annotations.get(self.key))
        return None if name is None else GangId(self.name, metadata.namespace, name[:253])
