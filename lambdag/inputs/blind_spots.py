"""Which conclusions suffer when a kind could not be listed."""

from collections.abc import Sequence
from typing import Any

import msgspec

from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind

OTHER_NAMESPACES = "pods of some namespaces"
_EFFECTS: dict[str, Sequence[ObjectKind[Any]]] = {
    "Affinity rules that select namespaces by label match no pod.": [catalog.NAMESPACES],
    "Replicas are not spread as they would be, so scores and the replay can differ.": [
        catalog.SERVICES,
        *catalog.REPLICA_CONTROLLERS.values(),
    ],
    "No room is held for DaemonSets on new nodes.": [catalog.DAEMON_SETS],
    "Preemption may pick victims that a budget protects, no pod may be moved, and no budget is seen"
    " to block a drain.": [catalog.BUDGETS],
    "A gang has the priority of its members, and not of its PodGroup, so victims can differ.": [
        catalog.PRIORITY_CLASSES
    ],
    "Pods with volumes can look unschedulable, or miss a volume's limits. The replay may leave"
    " them where they are.": [
        catalog.PVCS,
        catalog.VOLUMES,
        catalog.STORAGE_CLASSES,
        catalog.CSI_NODES,
        catalog.CSI_DRIVERS,
        catalog.CAPACITIES,
        catalog.ATTACHMENTS,
    ],
    "Gangs can look incomplete, and then the replay does not place them.": [
        each for each in catalog.GANG_KINDS if each not in catalog.OWNER_KINDS
    ],
    "No gang is inferred for these jobs, and one that they declare can look incomplete.": (
        catalog.OWNER_KINDS
    ),
    "The network is unknown: no domain is shown as fragmented, and gangs get no closeness.": [
        catalog.HYPERNODES
    ],
    "DRA devices can be missing from usage, waste and room, and pods that claim them can look"
    " unschedulable.": [
        catalog.DEVICE_CLASSES,
        catalog.SLICES,
        catalog.RESOURCE_CLAIMS,
        catalog.TAINT_RULES,
    ],
}
_EFFECT_OF = {kind.title: effect for effect, kinds in _EFFECTS.items() for kind in kinds} | {
    OTHER_NAMESPACES: "Nodes look emptier than they are, so every figure can be wrong."
}


class BlindSpot(msgspec.Struct, frozen=True):
    kinds: list[str]
    affects: str

    def __str__(self) -> str:
        return f"Could not list {', '.join(self.kinds)}. {self.affects}"


def blind_spots(unseen: Sequence[str]) -> list[BlindSpot]:
    by_effect: dict[str, list[str]] = {}
    for title in unseen:
        by_effect.setdefault(_EFFECT_OF.get(title, "Its effect is not known."), []).append(title)
    return [BlindSpot(titles, effect) for effect, titles in by_effect.items()]
