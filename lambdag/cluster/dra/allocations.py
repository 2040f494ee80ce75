"""Which claim has which devices: as the informer shows, as assumed, or as reserved."""

from collections.abc import Container, Hashable, Iterable, Iterator

from lambdag.cluster.changes import Changes
from lambdag.cluster.dra.inventory import Inventory
from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.demand import Demand
from lambdag.model import catalog
from lambdag.model.dra.claims import (
    FINALIZER,
    Allocation,
    DeviceChoice,
    PlannedAllocation,
    ResourceClaim,
)
from lambdag.model.pods.pod import Pod, is_later_version
from lambdag.model.values.indexes import unfile


class Allocations:
    """The devices in use. An assumption's holder is a pod's uid, or the ticket of a write."""

    def __init__(self, inventory: Inventory, objects: Objects, changes: Changes) -> None:
        self._inventory = inventory
        self._changes = changes
        self.claims = objects.of(catalog.RESOURCE_CLAIMS)
        self.reserved: dict[str, tuple[DeviceChoice, ...]] = {}  # By the reservation's uid.
        self._counted: dict[str, Allocation] = {}
        self._assumed: dict[str, dict[Hashable, DeviceChoice]] = {}  # By claim, then by holder.
        self._written: dict[str, dict[Hashable, str]] = {}  # Likewise: the version to wait for.
        self._expected: set[str] = set()  # Claims that we create, until the informer shows them.
        self._suspended: set[str] = set()
        # Pods that have gone and are still consumers: each one's node, and those claims.
        self._departed: dict[str, tuple[int, set[str]]] = {}
        self._releasing: dict[str, tuple[str, str]] = {}  # By claim: its version, and the pod.
        objects.follow(catalog.RESOURCE_CLAIMS, self._see_claim)

    def find(self, key: str) -> ResourceClaim | None:
        """The claim as the informer shows it, or else as we are about to create it."""
        if (claim := self.claims.get(key)) is not None:
            return claim
        choices = self._assumed.get(key, {}).values()
        return next((each.claim for each in choices if not each.claim.exists), None)

    def choice_for(self, claim: ResourceClaim) -> DeviceChoice | None:
        """The claim's devices, allocated or assumed. None if it has none yet."""
        if claim.allocation is not None:
            return DeviceChoice(claim, None)
        planned = self._assumed_for(claim)
        return None if planned is None else DeviceChoice(claim, planned)

    def users(self, claim: ResourceClaim) -> set[str]:
        """The uids that it is reserved for, or is about to be."""
        assumed = (each for each in self._assumed.get(claim.key, ()) if isinstance(each, str))
        return {*(each.uid for each in claim.consumers), *assumed}

    def is_assumed(self, key: str) -> bool:
        return key in self._assumed

    def assume(self, holder: Hashable, choices: Iterable[DeviceChoice]) -> None:
        for choice in choices:
            self._assumed.setdefault(choice.claim.key, {})[holder] = choice
            self._recount(choice.claim.key)

    def forget(self, holder: Hashable, keys: Iterable[str]) -> None:
        for key in keys:
            if holder in self._assumed.get(key, ()):
                unfile(self._assumed, key, holder)
                if key not in self._assumed:
                    self._expected.discard(key)
                self._changes.keys.append((catalog.RESOURCE_CLAIMS, key))
                self._recount(key)

    def forget_once_seen(self, holder: Hashable, key: str, version: str) -> None:
        self._written.setdefault(key, {})[holder] = version
        self._forget_seen(key)

    def expect(self, keys: Iterable[str]) -> None:
        """Note assumed claims that are being created. Their absence does not mean they are gone."""
        self._expected.update(key for key in keys if key not in self.claims)

    def note_listed(self) -> None:
        """Expect no claim any more: it may have come and gone while the informer was away."""
        expected, self._expected = sorted(self._expected), set()
        for key in expected:
            self._changes.keys.append(catalog.RESOURCE_CLAIMS)
            self._forget_seen(key)

    def has_shown(self, key: str, version: str) -> bool:
        """Whether the informer has shown this version of a claim, a later one, or its deletion."""
        if (claim := self.claims.get(key)) is None:
            return key not in self._expected
        return not is_later_version(version, claim.version)

    def reserve(self, uid: str, choices: tuple[DeviceChoice, ...]) -> None:
        """Index the devices of a pod's reservation, in place of any that it had."""
        before = self.reserved.pop(uid, ())
        if choices:
            self.reserved[uid] = choices
        if before:
            former = {each.planned.allocation for each in before if each.planned}
            for allocation in former - {each.allocation for each in choices}:
                self._inventory.open(allocation.results)

    def note_departure(self, pod: Pod, row: int) -> None:
        """Note a pod that has gone. It has its devices until kube-controller-manager frees them."""
        claims = filter(None, map(self.claims.get, pod.claim_keys))
        if keys := {claim.key for claim in claims if claim.is_reserved_for(pod.uid)}:
            self._departed[pod.uid] = row, keys

    def note_earlier_departures(self, node_name: str, row: int, demand: Demand) -> None:
        """Note the consumers of this node's devices that left before we began to watch."""
        for claim in self.claims.values():
            known = {uid for uid, _ in demand.claimants(claim.key)}
            absent = [c.uid for c in claim.consumers if c.resource == "pods" and c.uid not in known]
            results = claim.allocation.results if absent and claim.allocation else ()
            devices = filter(None, map(self._inventory.device, results))
            for uid in absent if any(d.nodes.node_name == node_name for d in devices) else ():
                self._departed.setdefault(uid, (row, set()))[1].add(claim.key)

    def note_giving_back(self, uid: str, row: int, key: str) -> None:
        """Note a waiting pod's claim that is being deleted. The pod then counts as departed."""
        self._departed.setdefault(uid, (row, set()))[1].add(key)

    def note_arrival(self, uid: str) -> None:
        """Note a placed pod, which may have been taken for departed while it was on its way."""
        if uid in self._departed:
            self._changes.opened_rows.append(self._departed.pop(uid)[0])

    def has_departed(self, uid: str) -> bool:
        return uid in self._departed

    def draining(self) -> set[str]:
        return {key for _, keys in self._departed.values() for key in keys}

    def draining_rows(self) -> list[int]:
        return [row for row, _ in self._departed.values()]

    def freed_by(
        self, leaving: Container[str], keys: Iterable[str]
    ) -> Iterator[tuple[str, Allocation]]:
        """Of these claims, those that lose their devices once these pods have gone."""
        for key in keys:
            if (allocation := self._counted.get(key)) is None or not (claim := self.find(key)):
                continue
            is_cleared = (
                FINALIZER in claim.finalizers or claim.controller_uid or not claim.allocation
            )
            users = self.users(claim)
            if is_cleared and users and all(u in leaving or u in self._departed for u in users):
                yield key, allocation

    def suspend(self, key: str, is_suspended: bool) -> None:
        """Count a claim's devices as free, for a transaction that has removed its pods."""
        (self._suspended.add if is_suspended else self._suspended.discard)(key)
        self._recount(key)

    def is_suspended(self, key: str) -> bool:
        return key in self._suspended

    def start_release(self, claim: ResourceClaim, uid: str) -> None:
        self._releasing[claim.key] = claim.version, uid

    def end_release(self, claim: ResourceClaim, uid: str) -> None:
        """Note that the write that would release the claim has certainly failed."""
        if self._releasing.get(claim.key) == (claim.version, uid):
            del self._releasing[claim.key]
            self._changes.keys.append((catalog.RESOURCE_CLAIMS, claim.key))  # Its PodGroup waits.

    def releaser(self, key: str) -> str | None:
        """The pod whose reservation may be dropped at any moment."""
        return self._releasing[key][1] if key in self._releasing else None

    def _assumed_for(self, claim: ResourceClaim) -> PlannedAllocation | None:
        choices = self._assumed.get(claim.key, {}).values()
        own = (each for each in choices if each.claim.uid == claim.uid or not each.claim.exists)
        return next((each.planned for each in own if each.planned), None)

    def _see_claim(
        self, key: str, before: ResourceClaim | None, claim: ResourceClaim | None
    ) -> None:
        self._releasing.pop(key, None)  # Its write needed the version before.
        self._expected.discard(key)
        for uid in (each.uid for each in before.consumers) if before and self._departed else ():
            if uid in self._departed and not (claim and claim.is_reserved_for(uid)):
                row, keys = self._departed[uid]
                keys.discard(key)
                if not keys:
                    del self._departed[uid]
                    self._changes.opened_rows.append(row)
        self._forget_seen(key)
        self._recount(key)

    def _forget_seen(self, key: str) -> None:
        for holder, version in self._written.pop(key, {}).items():
            if not self.has_shown(key, version):
                self._written.setdefault(key, {})[holder] = version
            else:
                self.forget(holder, [key])

    def _recount(self, key: str) -> None:
        claim = None if key in self._suspended else self.find(key)
        choice = self.choice_for(claim) if claim else None
        before, after = self._counted.pop(key, None), choice.allocation if choice else None
        if after is not None:
            self._counted[key] = after
        if (before and before.results) != (after and after.results):
            self._inventory.count(before.results if before else (), -1)
            self._inventory.count(after.results if after else (), +1)
