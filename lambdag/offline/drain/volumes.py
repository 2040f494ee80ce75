"""The generic ephemeral volumes of evicted pods, which are deleted with them."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from lambdag.inputs.snapshot import Snapshot, Values
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod


def with_new_ephemeral_volumes(
    snapshot: Snapshot, replacements: Sequence[Pod]
) -> tuple[Snapshot, list[Pod]]:
    """Their claims are unbound again, so that the old volumes tie no pod to a node or a zone."""
    claims, volumes, classes = (
        dict(snapshot.objects.get(kind, {}))
        for kind in (catalog.PVCS, catalog.VOLUMES, catalog.STORAGE_CLASSES)
    )
    pods = []
    for pod in replacements:
        uses = list(pod.pvcs)
        for use in (each for each in pod.pvcs if each.ephemeral and claims.get(each.key)):
            claim = claims[use.key]
            volumes.pop(claim.volume_name, None)
            claims[use.key] = replace(claim, volume_name="", bound=False, selected_node=None)
            storage_class = classes.get(claim.grade.class_name)
            if not (storage_class and storage_class.waits_for_consumer):
                uses.remove(use)  # Nothing says where its volume would be made.
        pods.append(replace(pod, pvcs=tuple(uses)))
    objects: Values = {**snapshot.objects, catalog.PVCS: claims, catalog.VOLUMES: volumes}
    return dataclasses.replace(snapshot, objects=objects), pods
