"""Does for files what admission and the controllers would do for claims and volumes."""

from collections.abc import Sequence

import msgspec

from lambdag.model import storage, storage_wire, wire
from lambdag.model.errors import BadInput
from lambdag.model.pod import Pod, claim_uses
from lambdag.offline.objects import Objects

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


class Claims:
    """Changes the objects. `made` holds the claims that templates stand for."""

    def __init__(self, objects: Objects) -> None:
        self.made: dict[str, storage.Claim] = {}
        defaults = [
            (each.metadata.creation_timestamp or "~", each.metadata.name)
            for _, each in objects.of(storage_wire.StorageClass)
            if each.metadata.annotations.get(_DEFAULT_CLASS) == "true"
        ]
        # The newest wins, and of those the first by name.
        newest = max((created for created, _ in defaults), default="")
        self._default_class = min((name for at, name in defaults if at == newest), default=None)

        volumes = {each.metadata.name: each for _, each in objects.of(storage_wire.Volume)}
        for volume in volumes.values():
            volume.status.phase = volume.status.phase or "Available"
        self._given: set[str] = set()
        for _, claim in objects.of(wire.Claim):
            self._given.add(claim.metadata.key)
            if not claim.status.phase:
                self._default(claim)
                if claim.spec.volume_name in volumes:
                    _bind(claim, volumes[claim.spec.volume_name])
            if (owner := claim.metadata.controller) is not None and owner.kind == "Pod":
                owner.uid = f"{claim.metadata.namespace}/{owner.name}"  # As `Admission` names pods.

    def provide(self, pod: Pod, volumes: list[wire.Volume], templates: Sequence[wire.Claim]) -> Pod:
        """The pod with its claims, of which any that a controller would create now exist."""
        if pod.finished or not (volumes or templates):
            return pod
        replaced = {template.metadata.name for template in templates}
        volumes = [volume for volume in volumes if volume.name not in replaced]
        for index, template in enumerate(templates):
            name = f"{template.metadata.name}-{pod.name}"
            self._make(pod, name, template, f"spec.volumeClaimTemplates[{index}]", is_owned=False)
            volumes.append(wire.Volume(persistent_volume_claim=wire.ClaimSource(name)))
        for volume in volumes:
            if volume.ephemeral is not None and volume.ephemeral.volume_claim_template is not None:
                name, field = f"{pod.name}-{volume.name}", f"volume {volume.name}"
                self._make(pod, name, volume.ephemeral.volume_claim_template, field, is_owned=True)
        return msgspec.structs.replace(pod, claims=claim_uses(volumes, pod.namespace, pod.name))

    def _make(
        self, pod: Pod, name: str, template: wire.Claim, field: str, *, is_owned: bool
    ) -> None:
        owners = [wire.OwnerReference("Pod", pod.name, pod.uid, controller=True)] * is_owned
        annotations = template.metadata.annotations
        metadata = wire.Metadata(
            name, namespace=pod.namespace, annotations=annotations, owner_references=owners
        )
        if metadata.key not in self._given:
            claim = wire.Claim(metadata, template.spec)
            self._default(claim)
            try:
                self.made.setdefault(metadata.key, storage.claim_from_wire(claim))
            except BadInput as error:
                raise BadInput(f"{field}: {error}") from None

    def _default(self, claim: wire.Claim) -> None:
        if claim.spec.storage_class_name is None:
            claim.spec.storage_class_name = self._default_class


def _bind(claim: wire.Claim, volume: storage_wire.Volume) -> None:
    own = storage_wire.ClaimReference(claim.metadata.namespace, claim.metadata.name)
    reference = volume.spec.claim_ref = volume.spec.claim_ref or own
    if (reference.namespace, reference.name) == (own.namespace, own.name):
        claim.metadata.annotations[storage.BIND_COMPLETED] = "yes"
