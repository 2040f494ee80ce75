"""Does for files what kube-controller-manager would do for ResourceClaims."""

from collections.abc import Mapping

from msgspec.structs import replace

from lambdag.inputs.files.objects import Manifests
from lambdag.model.api import device_wire
from lambdag.model.dra.claims import FINALIZER, Consumer, ResourceClaim, claim_from_wire
from lambdag.model.dra.requests import spec_from_wire
from lambdag.model.errors import errors_at
from lambdag.model.gangs.native import NativeGroup, WireGroup, group_from_wire
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.pods.pod import Pod, ResourceClaimUse


class DeviceClaims:
    """The input's ResourceClaims, and those made from templates. A pod's uid here is its key."""

    def __init__(self, objects: Manifests, made_groups: Mapping[str, NativeGroup]) -> None:
        self._groups = dict(made_groups)
        self._groups |= {g.metadata.key: group_from_wire(g) for _, g in objects.of(WireGroup)}
        # By group and the claim's name in it.
        self._of_groups: dict[tuple[Consumer, str], str] = {}
        self._templates = {
            t.metadata.key: t.spec.spec for _, t in objects.of(device_wire.ClaimTemplate)
        }
        self._handwritten: set[str] = set()
        self.claims: dict[str, ResourceClaim] = {}
        for place, found in objects.of(device_wire.Claim):
            namespace = found.metadata.namespace
            if (owner := found.metadata.controller) is not None and owner.kind == "Pod":
                owner.uid = f"{namespace}/{owner.name}"
            elif owner is not None and owner.kind == POD_GROUPS.name:
                owner.uid = self._group_uid(namespace, owner.name) or owner.uid
            for consumer in found.status.reserved_for:
                if consumer.resource == "pods":
                    consumer.uid = f"{namespace}/{consumer.name}"
                elif consumer.resource == POD_GROUPS.plural:
                    consumer.uid = self._group_uid(namespace, consumer.name) or consumer.uid
            with errors_at(place):
                self.claims[found.metadata.key] = claim_from_wire(found)
            if not found.metadata.uid:
                self._handwritten.add(found.metadata.key)
        for _, group in objects.of(WireGroup):
            metadata = group.metadata
            holder = Consumer.of_group(self._groups[metadata.key].uid, metadata.name)
            for each in group.status.resource_claim_statuses or ():
                if each.resource_claim_name:
                    key = f"{metadata.namespace}/{each.resource_claim_name}"
                    self._of_groups[holder, each.name] = key

    def provide(self, pod: Pod) -> Pod:
        """The pod with its claims, of which any that the controller would create now exist."""
        if pod.node_name and (claim := self.claims.get(pod.extended_claim)) and claim.allocation:
            claim = replace(claim, controller_uid=pod.uid, is_extended=True)
            self.claims[claim.key] = self._reserved(claim, pod)
        if pod.finished or not pod.resource_claims:
            return pod
        pod = pod.sharing_claims(self._groups.get(pod.group.defined_by) if pod.group else None)
        self._of_groups |= {
            (u.group, u.name): u.key for u in pod.resource_claims if u.group and u.key
        }
        uses = tuple(use if use.key else self._make(pod, use) for use in pod.resource_claims)
        pod = replace(pod, resource_claims=uses)
        for claim in filter(None, (self.claims.get(use.key) for use in uses)):
            if pod.node_name and claim.allocation:
                self.claims[claim.key] = self._reserved(claim, pod)
        missing = (use.template for use in uses if not use.key)
        problem = next((f"the input has no ResourceClaimTemplate {name}" for name in missing), None)
        return replace(pod, unsupported=pod.unsupported or problem)

    def _make(self, pod: Pod, use: ResourceClaimUse) -> ResourceClaimUse:
        if use.group and (key := self._of_groups.get((use.group, use.name))):
            return use._replace(key=key)
        if (spec := self._templates.get(f"{pod.namespace}/{use.template}")) is None:
            return use
        owner = use.group or Consumer(pod.uid, pod.name)
        key = f"{pod.namespace}/{owner.name}-{use.name}"
        while key in self.claims:
            key += "-x"
        self.claims[key] = ResourceClaim(
            key=key, uid=key, controller_uid=owner.uid, spec=spec_from_wire(spec)
        )
        if use.group:
            self._of_groups[use.group, use.name] = key
        return use._replace(key=key)

    def _group_uid(self, namespace: str, name: str) -> str:
        group = self._groups.get(f"{namespace}/{name}")
        return "" if group is None else group.uid

    def _reserved(self, claim: ResourceClaim, pod: Pod) -> ResourceClaim:
        if not pod.has_reserved(claim):
            claim = replace(claim, consumers=(*claim.consumers, pod.consumer_of(claim.key)))
        return replace(claim, finalizers=(FINALIZER,)) if claim.key in self._handwritten else claim
