"""Does for files what kube-controller-manager would do for ResourceClaims."""

from msgspec.structs import replace

from lambdag.inputs.files.objects import Manifests
from lambdag.model.api import device_wire
from lambdag.model.dra.claims import FINALIZER, Consumer, ResourceClaim, claim_from_wire
from lambdag.model.dra.requests import spec_from_wire
from lambdag.model.errors import errors_at
from lambdag.model.pods.pod import Pod, ResourceClaimUse


class DeviceClaims:
    """The input's ResourceClaims, and those made from templates. A pod's uid here is its key."""

    def __init__(self, objects: Manifests) -> None:
        self._templates = {
            t.metadata.key: t.spec.spec for _, t in objects.of(device_wire.ClaimTemplate)
        }
        self._handwritten: set[str] = set()
        self.claims: dict[str, ResourceClaim] = {}
        for place, found in objects.of(device_wire.Claim):
            namespace = found.metadata.namespace
            if (owner := found.metadata.controller) is not None and owner.kind == "Pod":
                owner.uid = f"{namespace}/{owner.name}"
            for consumer in found.status.reserved_for:
                if consumer.resource == "pods":
                    consumer.uid = f"{namespace}/{consumer.name}"
            with errors_at(place):
                self.claims[found.metadata.key] = claim_from_wire(found)
            if not found.metadata.uid:
                self._handwritten.add(found.metadata.key)

    def provide(self, pod: Pod) -> Pod:
        """The pod with its claims, of which any that the controller would create now exist."""
        if pod.node_name and (claim := self.claims.get(pod.extended_claim)) and claim.allocation:
            claim = replace(claim, controller_uid=pod.uid, is_extended=True)
            self.claims[claim.key] = self._reserved(claim, pod)
        if pod.finished or not pod.resource_claims:
            return pod
        uses = tuple(use if use.key else self._make(pod, use) for use in pod.resource_claims)
        for claim in filter(None, (self.claims.get(use.key) for use in uses)):
            if pod.node_name and claim.allocation:
                self.claims[claim.key] = self._reserved(claim, pod)
        missing = (use.template for use in uses if not use.key)
        problem = next((f"the input has no ResourceClaimTemplate {name}" for name in missing), None)
        return replace(pod, resource_claims=uses, unsupported=pod.unsupported or problem)

    def _make(self, pod: Pod, use: ResourceClaimUse) -> ResourceClaimUse:
        if (spec := self._templates.get(f"{pod.namespace}/{use.template}")) is None:
            return use
        key = f"{pod.key}-{use.name}"
        while key in self.claims:
            key += "-x"
        self.claims[key] = ResourceClaim(
            key=key, uid=key, controller_uid=pod.uid, spec=spec_from_wire(spec)
        )
        return use._replace(key=key)

    def _reserved(self, claim: ResourceClaim, pod: Pod) -> ResourceClaim:
        if not claim.is_reserved_for(pod.uid):
            claim = replace(claim, consumers=(*claim.consumers, Consumer(pod.uid, pod.name)))
        return replace(claim, finalizers=(FINALIZER,)) if claim.key in self._handwritten else claim
