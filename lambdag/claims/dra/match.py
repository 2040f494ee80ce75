"""One pod's claims against the cluster's devices: where they fit, and on which."""

import copy
import functools
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.claims.dra import allocation, resource_claims
from lambdag.claims.dra.allocator import (
    FIRST_FIT,
    Allocator,
    CompiledClaims,
    DevicePolicy,
    Findings,
)
from lambdag.cluster.dra.extended_resources import Backing
from lambdag.cluster.objects import MADE_UP
from lambdag.kernels.dra import search, state
from lambdag.kernels.dra.tables import FreeDevices
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.dra.claims import DeviceChoice, ResourceClaim, Result
from lambdag.model.dra.requests import MAX_RESULTS, Alternative, ClaimSpec
from lambdag.model.pods.pod import Pod


class _Case(NamedTuple):
    """The claims to allocate on some nodes."""

    claims: list[ResourceClaim]
    compiled: CompiledClaims
    nodes: Mask | None = None  # None for all.


class DeviceMatch:
    """One pod's claims, ready to search for.

    It is valid until the cluster changes. The claims must have no problem. The claim for extended
    resources depends on which of them a node offers itself, so the nodes fall into cases.
    """

    def __init__(self, allocator: Allocator, pod: Pod, ignoring: Container[str] = ()) -> None:
        """`ignoring` has the uids of pods whose reserved devices this one may take."""
        self._ignoring = ignoring
        self._allocator = allocator
        self.cluster = cluster = allocator.cluster
        self.pod = pod
        self.claims = list({c.key: c for c in resource_claims.found(cluster, pod)}.values())
        choices = [cluster.allocations.choice_for(claim) for claim in self.claims]
        self.settled = [each for each in choices if each is not None]
        self.unallocated = [c for c, choice in zip(self.claims, choices, strict=True) if not choice]
        is_backed = pod.extended_requests and cluster.extended.backs(pod)
        self._cases = self._divide() if is_backed else [self._case(self.unallocated)]
        # These two are for the nodes on which it needs the most.
        self.unallocated, self.compiled, _ = self._cases[0]

    @property
    def has_cases(self) -> bool:
        return len(self._cases) > 1

    def cases(self, rows: Ints) -> list[Mask]:
        """For each set of claims that the pod needs on some of these rows: on which."""
        masks = (case.nodes[rows] for case in self._cases if case.nodes is not None)
        return [each for each in masks if each.any()]

    def unallocated_on(self, row: int) -> list[ResourceClaim]:
        return self._case_on(row).claims

    @functools.cached_property
    def free_devices(self) -> FreeDevices:
        """The free devices, less those reserved or avoided. The caller must not change it."""
        free_devices = self.cluster.inventory.tensors().free_devices
        if reserved := self._reserved_for_others():
            free_devices = FreeDevices(*(each.copy() for each in free_devices))
            self.cluster.inventory.apply(free_devices, reserved, +1)
        if avoided := self.cluster.binding_failures.avoided.get(self.pod.uid):
            return _without(free_devices, self.cluster.inventory.numbers(avoided))
        return free_devices

    @property
    def has_own_claims(self) -> bool:
        """Whether it needs devices, and only for claims that no other pod can share."""
        owners = {each.controller_uid for each in self.unallocated}
        return owners == {self.pod.uid}

    def has_all_claims(self) -> bool:
        """Whether each claim that the pod names is allocated and reserved for it, or assumed so."""
        users = self.cluster.allocations.users
        return len(self.settled) == len(self.claims) and all(
            self.pod.uid in users(each) or self.pod.has_reserved(each) for each in self.claims
        )

    def idle_devices(self) -> FreeDevices:
        """The free devices if nothing were allocated, less those reserved for others."""
        free_devices = self.cluster.inventory.tensors().idle_devices()
        self.cluster.inventory.apply(free_devices, self._reserved_for_others(), +1)
        return free_devices

    def search(
        self, rows: Ints, policy: DevicePolicy = FIRST_FIT, free_devices: FreeDevices | None = None
    ) -> Findings:
        free_devices = free_devices or self.free_devices
        if len(self._cases) == 1 or not len(rows):
            return self._search(self._cases[0], free_devices, rows, policy)
        positions, parts = [], []
        for case in self._cases:
            assert case.nodes is not None
            if len(own := np.flatnonzero(case.nodes[rows])):
                positions.append(own)
                parts.append(self._search(case, free_devices, rows[own], policy))
        order = np.argsort(np.concatenate(positions))
        outcomes, costs = map(np.concatenate, zip(*parts, strict=True))
        return Findings(outcomes[order], costs[order] if len(costs) else costs)

    def outcomes(self, rows: Ints) -> Ints:
        """Those of a search of the free devices. Pods with equal claims share them."""
        if self.has_cases or self.free_devices is not self.cluster.inventory.tensors().free_devices:
            return self.search(rows).outcomes
        return self.compiled.known.on(rows, lambda unknown: self.search(unknown).outcomes)

    def fits_without(self, rows: Ints, devices: Mask) -> Mask:
        """By row: whether it could do without these devices."""
        free_devices = _without(self.free_devices, devices)
        return np.equal(self.search(rows, free_devices=free_devices).outcomes, state.FOUND)

    def keep_fitting(self, mask: Mask) -> None:
        rows = np.flatnonzero(mask)
        mask[rows] = self.outcomes(rows) == state.FOUND

    def choices(
        self,
        row: int,
        policy: DevicePolicy = FIRST_FIT,
        freed: Iterable[Result] = (),
        free_devices: FreeDevices | None = None,
    ) -> tuple[DeviceChoice, ...] | None:
        """Devices for all its claims, once `freed` is free. None if the node has none for them."""
        if not self.fits(row, policy, freed, free_devices):
            return None
        claims, compiled, _ = self._case_on(row)
        scratch, devices = compiled.scratch, self.cluster.inventory.tensors().devices
        count = scratch.notes[state.BEST_COUNT] if len(compiled.claims) else 0
        slots = scratch.best_slots[[state.ALTERNATIVE, state.DEVICE], :count].T.tolist()
        choices, node_name = list(self.settled), self.cluster.table.names[row]
        for at, claim in enumerate(claims):
            own = ((a, device) for a, device in slots if compiled.claims[a] == at)
            picks = [(compiled.alternatives[a], devices[device]) for a, device in own]
            planned = allocation.plan_allocation(
                claim.spec, picks, node_name, self.cluster.matching.classes
            )
            choices.append(DeviceChoice(claim, planned))
        return tuple(choices)

    def fits(
        self,
        row: int,
        policy: DevicePolicy = FIRST_FIT,
        freed: Iterable[Result] = (),
        free_devices: FreeDevices | None = None,
    ) -> bool:
        free, freed = free_devices or self.free_devices, list(freed)
        self.cluster.inventory.apply(free, freed, -1)
        try:
            return bool(self.search(np.array([row]), policy, free).outcomes[0] == state.FOUND)
        finally:
            self.cluster.inventory.apply(free, freed, +1)

    def limit_slots(self, slots: Ints, free_devices: FreeDevices) -> None:
        """Lower each node's count of such pods to what its devices allow, or a little more."""
        table = self.cluster.inventory.layout().table
        for claims, compiled, nodes in self._cases:
            is_own = True if nodes is None else nodes[: len(slots)]
            own = slots * is_own * (not any(claim.spec.problem for claim in claims))
            search.count_slots(table, free_devices, compiled.requests, compiled.scratch.nearby, own)
            if len(compiled.requests.lists) and len(rows := np.flatnonzero(own)):
                # A count cannot tell whether lists have the overlap that a constraint asks for.
                outcomes = self._allocator.search(compiled, free_devices, rows).outcomes
                own[rows[outcomes == state.NOT_FOUND]] = 0
            np.copyto(slots, own, where=is_own)

    def slots_on(self, row: int, most: int, freed: Sequence[Result]) -> int:
        """Like `limit_slots` for one node, once `freed` is free."""
        slots = np.zeros(row + 1, np.int64)
        slots[row] = most
        self.cluster.inventory.apply(self.free_devices, freed, -1)
        self.limit_slots(slots, self.free_devices)
        self.cluster.inventory.apply(self.free_devices, freed, +1)
        return int(slots[row])

    def of_one_device(self, alternative: Alternative) -> "DeviceMatch":
        """A match, only for counting, whose slots are the devices that suit this alternative."""
        single = copy.copy(self)
        spec = ClaimSpec(((replace(alternative, count=1),),))
        single._cases = [_Case([], self._allocator.compiled((spec,)))]
        return single

    def despite(self, obstacles: frozenset[str]) -> "DeviceMatch":
        """A match, only for asking, that overlooks these unsupported fields and node features."""
        lenient, compiled = copy.copy(self), self._allocator.compiled
        lenient._cases = [
            case._replace(compiled=compiled(tuple(c.spec for c in case.claims), obstacles))
            for case in self._all_cases
        ]
        return lenient

    def unsupported_fields(self) -> list[str]:
        """Those that keep out devices which the claims might take."""
        wanted = {a.device_filter for case in self._all_cases for a in case.compiled.alternatives}
        return sorted({f for each in wanted for f in self.cluster.matching.matches(each).kept_out})

    def has_any(self, free_devices: FreeDevices) -> Mask:
        slots = np.ones(len(self.cluster.table), np.int64)
        self.limit_slots(slots, free_devices)
        return slots > 0

    def fault_on(self, row: int) -> str:
        """The message for a node whose search ends in an error."""
        claims, compiled, _ = self._case_on(row)
        outcome, notes = self.search(np.array([row])).outcomes[0], compiled.scratch.notes
        number = notes[state.CULPRIT_ALTERNATIVE]
        alternative, claim = compiled.alternatives[number], compiled.claims[number]
        title = f'resourceclaim "{claims[claim].name}": request {alternative.name}'
        if outcome == state.TOO_MANY:
            where = self.cluster.table.names[row]
            return f"{title}: on node {where}, the claim would have more than {MAX_RESULTS} devices"
        device = self.cluster.inventory.tensors().devices[notes[state.CULPRIT]]
        name = f"device {device.pool}/{device.name}"
        if outcome == state.CONSTRAINT_BROKEN:
            return f"{title} asks for all devices, but {name} breaks a constraint"
        error = self.cluster.matching.error(alternative.device_filter, notes[state.CULPRIT])
        return f"{title}: CEL error on {name}, in {error}"

    @functools.cached_property
    def _all_cases(self) -> list[_Case]:
        """Also for extended resources that nothing backs, as all their devices are kept out."""
        return self._cases if self.cluster.extended.backs(self.pod) else self._divide()

    def _case(self, claims: list[ResourceClaim], nodes: Mask | None = None) -> _Case:
        return _Case(claims, self._allocator.compiled(tuple(c.spec for c in claims)), nodes)

    def _case_on(self, row: int) -> _Case:
        return next(each for each in self._cases if each.nodes is None or each.nodes[row])

    def _divide(self) -> list[_Case]:
        """A case for each set of resources that devices back on some node, the largest first."""
        cluster, pod = self.cluster, self.pod
        parts = [(list[Backing](), np.ones(len(cluster.table), np.bool_))]
        for backing in cluster.extended.of(pod):
            offered = backing.offered()
            halves = [([*backed, backing], nodes & ~offered) for backed, nodes in parts]
            halves += [(backed, nodes & offered) for backed, nodes in parts]
            parts = [each for each in halves if each[1].any()]
        cases = []
        for backed, nodes in sorted(parts, key=lambda each: -len(each[0])):
            claim = cluster.extended.claim_for(pod, backed)
            if claim and (pod.is_replacement or cluster.allocations.is_suspended(claim.key)):
                claim = replace(claim, key=f"{claim.key}{MADE_UP}replacement")  # It keeps the uid.
            cases.append(self._case([*self.unallocated, *filter(None, [claim])], nodes))
        return cases

    def _search(
        self, case: _Case, free_devices: FreeDevices, rows: Ints, policy: DevicePolicy
    ) -> Findings:
        found = self._allocator.search(case.compiled, free_devices, rows, policy)
        if any(claim.spec.problem for claim in case.claims):
            found.outcomes[:] = state.NOT_FOUND
        return found

    def _reserved_for_others(self) -> list[Result]:
        """Empty for an assumed pod, since later nominations have allowed for it."""
        cluster, pod = self.cluster, self.pod
        if not cluster.allocations.reserved or pod.uid in cluster.placements:
            return []
        own, reserved = {claim.key for claim in self.claims}, {}
        for uid, choices in cluster.allocations.reserved.items():
            is_other = uid != pod.uid and uid not in self._ignoring
            if is_other and cluster.reservations.by_uid[uid].holds_against(pod.priority):
                for claim, planned in ((each.claim, each.planned) for each in choices):
                    if planned is not None and claim.key not in own:
                        reserved[claim.key] = planned.allocation.results
        return [result for results in reserved.values() for result in results]


def _without(free_devices: FreeDevices, devices: Mask | list[int]) -> FreeDevices:
    """A copy in which the devices have an owner. Their counters stay free for other partitions."""
    copied = FreeDevices(*(each.copy() for each in free_devices))
    copied.owners[devices] += 1
    return copied
