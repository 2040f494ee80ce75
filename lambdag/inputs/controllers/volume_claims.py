"""Does for files what admission and the controllers would do for claims and volumes."""

from collections.abc import Sequence

from msgspec.structs import replace

from lambdag.inputs.files.objects import Manifests
from lambdag.model.api import storage_wire, wire
from lambdag.model.errors import errors_at
from lambdag.model.pods.pod import Pod, pvc_uses
from lambdag.model.storage import storage

DEFAULT_MARKS = [f"storageclass.{beta}kubernetes.io/is-default-class" for beta in ("", "beta.")]


class VolumeClaims:
    """The input's PVCs and volumes, with the PVCs that templates would add."""

    def __init__(self, objects: Manifests) -> None:
        classes = [each for _, each in objects.of(storage_wire.StorageClass)]
        self._default_class = _default_class(classes)
        self._waiting_classes = {
            each.metadata.name
            for each in classes
            if storage.class_from_wire(each).waits_for_consumer
        }
        self.volumes: dict[str, storage.Volume] = {}
        for place, volume in objects.of(storage_wire.Volume):
            volume.status.phase = volume.status.phase or "Available"
            with errors_at(place):
                self.volumes[volume.metadata.name] = storage.volume_from_wire(volume)
        self.claims: dict[str, storage.Claim] = {}
        # A claim that names its volume gets it before any other can.
        given = sorted(objects.of(wire.Claim), key=lambda pair: not pair[1].spec.volume_name)
        for place, claim in given:
            with errors_at(place):
                self._add(claim)

    def provide(self, pod: Pod, volumes: list[wire.Volume], templates: Sequence[wire.Claim]) -> Pod:
        """The pod with its claims, of which any that a controller would create now exist."""
        if pod.finished or not (volumes or templates):
            return pod
        replaced = {template.metadata.name for template in templates}
        volumes = [volume for volume in volumes if volume.name not in replaced]
        for index, template in enumerate(templates):
            name = f"{template.metadata.name}-{pod.name}"
            with errors_at(f"spec.volumeClaimTemplates[{index}]"):
                self._make(pod, name, template, owners=[])
            volumes.append(wire.Volume(persistent_volume_claim=wire.ClaimSource(name)))
        for volume in volumes:
            if volume.ephemeral is not None and volume.ephemeral.volume_claim_template is not None:
                name, template = f"{pod.name}-{volume.name}", volume.ephemeral.volume_claim_template
                owner = wire.OwnerReference("Pod", pod.name, controller=True)
                with errors_at(f"volume {volume.name}"):
                    self._make(pod, name, template, [owner])
        return replace(pod, pvcs=pvc_uses(volumes, pod.namespace, pod.name))

    def add_made(self, claim: wire.Claim) -> None:
        """Adds a claim that a controller would create, unless it exists."""
        if claim.metadata.key not in self.claims:
            self._add(claim)

    def _make(
        self, pod: Pod, name: str, template: wire.Claim, owners: list[wire.OwnerReference]
    ) -> None:
        metadata = replace(
            template.metadata, name=name, namespace=pod.namespace, owner_references=owners
        )
        self.add_made(wire.Claim(metadata, template.spec))

    def _add(self, found: wire.Claim) -> None:
        if (owner := found.metadata.controller) is not None and owner.kind == "Pod":
            owner.uid = f"{found.metadata.namespace}/{owner.name}"  # As `Admission` names pods.
        is_new = not (found.metadata.uid and found.status.phase)  # The API server sets both.
        if is_new and found.spec.storage_class_name is None:
            found.spec.storage_class_name = self._default_class
        claim = storage.claim_from_wire(found)
        if is_new and not claim.bound and (volume := self._volume_bound_at_once(claim)):
            claim = replace(claim, volume_name=volume.name, bound=True)
            self.volumes[volume.name] = replace(volume, claim_key=claim.key, available=False)
        self.claims[claim.key] = claim

    def _volume_bound_at_once(self, claim: storage.Claim) -> storage.Volume | None:
        if claim.volume_name:
            volume = self.volumes.get(claim.volume_name)
            if volume is None or volume.claim_key not in ("", claim.key):
                return None
            would_do = volume.can_hold(claim) and claim.access_modes <= volume.access_modes
            return volume if volume.claim_key or would_do else None
        if claim.grade.class_name in self._waiting_classes:
            return None
        suitable = (
            volume
            for volume in self.volumes.values()
            if volume.can_hold(claim)
            and (
                volume.is_reserved_for(claim)
                or (volume.is_free and volume.suits(claim.access_modes, claim.selector))
            )
        )
        return min(suitable, key=lambda volume: (volume.is_free, volume.size), default=None)


def _default_class(classes: list[storage_wire.StorageClass]) -> str | None:
    """The newest class that is marked as the default, and of equals the first by name."""
    marked = [
        each.metadata
        for each in classes
        if "true" in map(each.metadata.annotations.get, DEFAULT_MARKS)
    ]
    marked.sort(key=lambda metadata: metadata.name)
    newest = max(marked, key=lambda each: each.creation_timestamp or wire.NOT_YET, default=None)
    return newest.name if newest else None
