"""Makes up the pods that stand for a gang's followers, in its attempts and in their held room."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from lambdag.cluster.objects import MADE_UP
from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.gangs.spec import GangId, GangSpec, Membership
from lambdag.model.pods.pod import Pod, PvcUse
from lambdag.model.storage.storage import Claim
from lambdag.model.workloads import inference
from lambdag.planner.gangs.followers.templates import Members
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import Steps

_MOST = 10_000  # For one gang. A single pod can state any size.
_LAST_RANK = 2**31  # They come after the members that exist.
_WORK_PER_POD_SET = 20


class Placeholders:
    """Makes them, and keeps the claims to devices and volumes that are made up for them."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self.claim_keys: dict[GangId, dict[str, ObjectKind[Any]]] = {}

    def make(self, gang: GangId, spec: GangSpec, members: Sequence[Pod]) -> Steps[list[Pod]]:
        """One for each follower whose place we can judge. The others must not stop the gang."""
        known, made = Members(spec.policies), list[Pod]()
        for existing in sorted(members, key=_rank):
            known.add(existing)
            yield 2
        numbers = Counter[tuple[str, str]]()
        for pod_set in spec.followers:
            if len(made) == _MOST:
                break
            yield _WORK_PER_POD_SET
            witness = known.witness(pod_set.template)
            if witness is None or (pod := known.expected(pod_set)) is None:
                continue
            volumes = self._ephemeral_claims(known.made_from(pod_set.template), pod)
            pod = self._without_new_volumes(pod)
            name = f"a future pod of the role {pod_set.role}" if pod_set.role else "a future pod"
            asked = inference.closeness_of_followers(witness, pod_set, self._cluster.objects.of)
            for copy, close in enumerate(itertools.islice(asked, _MOST - len(made))):
                uid = _uid(gang, pod_set.stage, pod_set.role, numbers)
                rank = _LAST_RANK, len(made)
                member = Membership(gang, role=pod_set.role, rank=rank, closeness=close)
                each = replace(pod, uid=uid, name=name, member=member, is_follower=True)
                each = self._with_claims(gang, each, known) if each.resource_claims else each
                each = self._with_volumes(gang, each, volumes) if volumes else each
                if not copy and self._filters.for_pod(each).cause is not None:
                    break
                made.append(each)
                yield 2
        return made

    def forget(self, gang: GangId) -> None:
        for key, kind in self.claim_keys.pop(gang, {}).items():
            self._cluster.objects.put(kind, key, None)

    def _make_up(self, gang: GangId, kind: ObjectKind[Any], claim: ResourceClaim | Claim) -> None:
        self._cluster.objects.put(kind, claim.key, claim)
        self.claim_keys.setdefault(gang, {})[claim.key] = kind

    def _ephemeral_claims(self, member: Pod | None, pod: Pod) -> list[Claim]:
        """The member's claims for those ephemeral volumes of its template that limit the nodes."""
        if member is None:
            return []
        storage, own = self._cluster.storage, f"{pod.namespace}/{pod.name}"
        keys = [member.key + use.key.removeprefix(own) for use in pod.pvcs if use.ephemeral]
        return [
            claim
            for claim in filter(None, map(storage.claims.get, keys))
            if (found := storage.classes.get(claim.grade.class_name)) and found.waits_for_consumer
        ]

    def _with_volumes(self, gang: GangId, pod: Pod, models: list[Claim]) -> Pod:
        """The pod with a new claim like each of these."""
        uses = list(pod.pvcs)
        for number, model in enumerate(models):
            name = f"{MADE_UP}volume {number} of {pod.uid}"
            claim = replace(model, name=name, uid=name, version="", controller_uid=pod.uid)
            claim = replace(claim, volume_name="", bound=False, selected_node=None)
            self._make_up(gang, catalog.PVCS, replace(claim, lost=False, terminating=False))
            uses.append(PvcUse(claim.key, ephemeral=True))
        return replace(pod, pvcs=tuple(uses))

    def _without_new_volumes(self, pod: Pod) -> Pod:
        """A volume that does not exist yet is made where its pod goes."""
        claims = self._cluster.storage.claims
        uses = [use for use in pod.pvcs if not use.ephemeral]
        kept = tuple(use for use in uses if use.key not in claims or claims[use.key].bound)
        return pod if kept == pod.pvcs else replace(pod, pvcs=kept)

    def _with_claims(self, gang: GangId, pod: Pod, known: Members) -> Pod:
        """Templates of claims are not watched, so each must show in a member's claim."""
        cluster, uses = self._cluster, []
        for use in pod.resource_claims:
            model = cluster.allocations.claims.get(known.claim_from(use.template))
            if (of_group := known.shared_claim(pod, use)) is not None:
                use = of_group
            elif use.template and model is not None:
                key = f"{pod.namespace}/{MADE_UP}{use.name} of {pod.uid}"
                claim = ResourceClaim(key=key, uid=key, controller_uid=pod.uid, spec=model.spec)
                self._make_up(gang, catalog.RESOURCE_CLAIMS, claim)
                use = use._replace(key=key)
            uses.append(use)
        return replace(pod, resource_claims=tuple(uses))


def needing(spec: GangSpec, placeholders: Sequence[Pod]) -> GangSpec:
    """The spec of a gang that needs these pods too."""
    return dataclasses.replace(spec, minimum=spec.minimum + len(placeholders))


def are_dispensable(filters: Filters, transaction: Transaction) -> bool:
    """Whether a trial's real pods keep their affinity and spread once the placeholders are gone."""
    placed = transaction.assignments.values()
    if not (followers := [each.pod for each in placed if each.pod.is_follower]):
        return True
    if not (real := [e for e in placed if e.pod.inter_pod.counted and not e.pod.is_follower]):
        return True
    with Transaction(filters.cluster) as without:
        without.remove(followers)
        return all(filters.for_pod(pod).still_holds(row) for pod, row, _ in real)


def entries_for(pods: Iterable[Pod]) -> dict[str, QueuedPod]:
    """What `GangPlacer` would find in the queue, for the placeholders among these pods."""
    return {pod.uid: QueuedPod(pod, 0, 0.0, 0.0) for pod in pods if pod.is_follower}


def uids_for(gang: GangId, ranked: Iterable[Pod]) -> dict[str, str]:
    """For each of these pods, by uid: the placeholder that stood for it, if one did."""
    numbers = Counter[tuple[str, str]]()
    return {
        pod.uid: _uid(gang, pod.stage.name, pod.role, numbers) if pod.stage else pod.uid
        for pod in ranked
    }


def _uid(gang: GangId, stage: str, role: str, numbers: Counter[tuple[str, str]]) -> str:
    """The next for this stage and role. Every attempt gives a follower the same."""
    numbers[stage, role] += 1
    return repr((*gang, stage, role, numbers[stage, role]))


def _rank(pod: Pod) -> tuple[int, ...]:
    return pod.member.rank if pod.member else ()
