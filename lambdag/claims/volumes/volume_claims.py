"""Looks up a pod's volume claims, and finds what would stop it on every node."""

from typing import NamedTuple

from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.storage.storage import Storage
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod, PvcUse
from lambdag.model.storage.storage import Claim

_UNBOUND_IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"


def change_keys(storage: Storage, pod: Pod) -> list[ChangeKey]:
    """What the pod's claims rest on, apart from the supply of volumes."""
    found: list[ChangeKey] = []
    for use in pod.pvcs:
        found.append((catalog.PVCS, use.key))
        if (claim := storage.claims.get(use.key)) is not None:
            found.append((catalog.VOLUMES, claim.volume_name))
            found.append((catalog.STORAGE_CLASSES, claim.grade.class_name))
    return found


class _Found(NamedTuple):
    use: PvcUse
    name: str
    claim: Claim | None


def find_problem(storage: Storage, pod: Pod) -> str | None:
    """What stops the pod on every node: the problem that kube-scheduler would report first."""
    found = [_Found(u, u.key.partition("/")[2], storage.claims.get(u.key)) for u in pod.pvcs]
    for use, name, claim in found:
        if claim is None and not use.ephemeral:
            return f'persistentvolumeclaim "{name}" not found'
    for each in found:
        if problem := _unusable(each, pod):
            return problem
    claims = [(use, claim) for use, _, claim in found if claim is not None]
    for _, claim in claims:
        if not claim.bound and (why := _why_not_ours_to_bind(storage, claim)):
            return f"{_UNBOUND_IMMEDIATE}. {why}"
    for use, claim in claims:
        # For an ephemeral volume, kube-scheduler reports this node by node.
        if claim.bound and not use.ephemeral and claim.volume_name not in storage.volumes:
            return f'persistentvolume "{claim.volume_name}" not found'
    return None


def _unusable(found: _Found, pod: Pod) -> str | None:
    use, name, claim = found
    title = f'persistentvolumeclaim "{name}"'
    if claim is None:
        return f"waiting for ephemeral volume controller to create the {title}"
    if claim.lost:
        return f'{title} bound to non-existent persistentvolume "{claim.volume_name}"'
    if claim.terminating:
        return f"{title} is being deleted"
    if claim.selector_problem and not claim.bound:
        return f"{title} is invalid: {claim.selector_problem}"
    if use.ephemeral and claim.controller_uid != pod.uid:
        return f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)"
    return None


def _why_not_ours_to_bind(storage: Storage, claim: Claim) -> str | None:
    title, class_name = f'Claim "{claim.name}"', claim.grade.class_name
    if claim.volume_name:
        state = "is not bound to it yet" if claim.volume_name in storage.volumes else "is missing"
        return f'{title} names volume "{claim.volume_name}", which {state}'
    if not class_name:
        return f"{title} has no storage class and no volume"
    if class_name not in storage.classes:
        return f'{title} names storage class "{class_name}", which is missing'
    if not storage.classes[class_name].waits_for_consumer:
        return f'{title} waits for a volume of class "{class_name}"'
    return None
