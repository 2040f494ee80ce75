"""Assumed pods whose volume claims are being bound or provisioned."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lambdag.cluster.changes import Change, ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.pod import is_later_version
from lambdag.model.storage.storage import VolumeChoice

PATIENCE_SECONDS = 600.0


class Ended(NamedTuple):
    """A pod whose wait is over."""

    uid: str
    error: str | None  # None if the claims are bound.


@dataclass(slots=True)
class _Wait:
    choices: tuple[VolumeChoice, ...]
    deadline: float
    change_keys: frozenset[ChangeKey]
    # By claim: the version that our write gave the claim or its volume. None until it is done.
    written: Mapping[str, str] | None = None
    unreviewed: bool = False


class VolumeWaits:
    """Follows each pod's claims until all are bound, one fails, or time runs out."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._storage = cluster.storage
        self._waits: dict[str, _Wait] = {}  # Oldest first.
        self._has_unreviewed = False

    def __contains__(self, uid: str) -> bool:
        return uid in self._waits

    def __iter__(self) -> Iterator[str]:
        return iter(self._waits)

    def start(self, uid: str, choices: tuple[VolumeChoice, ...], now: float) -> None:
        change_keys: set[ChangeKey] = {
            Change.NODES,
            catalog.VOLUMES,
            *((catalog.PVCS, c.claim.key) for c in choices),
        }
        self._waits[uid] = _Wait(choices, now + PATIENCE_SECONDS, frozenset(change_keys))

    def is_for(self, uid: str, choices: tuple[VolumeChoice, ...]) -> bool:
        """Whether the pod waits for these choices. An outcome can arrive after a later attempt."""
        return uid in self._waits and self._waits[uid].choices is choices

    def note_written(
        self, uid: str, choices: tuple[VolumeChoice, ...], versions: Mapping[str, str]
    ) -> None:
        if self.is_for(uid, choices):
            self._waits[uid].written = versions
            self._waits[uid].unreviewed = self._has_unreviewed = True

    def end(self, uid: str) -> None:
        if (wait := self._waits.pop(uid, None)) is not None:
            self._storage.forget(uid, wait.choices)

    def next_deadline(self) -> float:
        if self._has_unreviewed:
            return -math.inf
        return next((wait.deadline for wait in self._waits.values()), math.inf)

    def review(self, change_keys: set[ChangeKey], now: float) -> Iterator[Ended]:
        """The waits that are over. The caller must end them."""
        self._has_unreviewed = False
        for uid, wait in list(self._waits.items()):
            if wait.deadline <= now:
                names = ", ".join(choice.claim.name for choice in wait.choices)
                yield Ended(uid, f"no volume for claim {names} after {PATIENCE_SECONDS:.0f} s")
            elif wait.written is not None and (
                wait.unreviewed or not wait.change_keys.isdisjoint(change_keys)
            ):
                wait.unreviewed = False
                problems = (self._problem(c, wait.written[c.claim.key]) for c in wait.choices)
                if problem := next(filter(None, problems), None):
                    yield Ended(uid, problem)
                elif all(map(self._is_bound, wait.choices)):
                    yield Ended(uid, None)

    def _is_bound(self, choice: VolumeChoice) -> bool:
        claim = self._storage.claims[choice.claim.key]
        return claim.bound and claim.volume_name in self._storage.volumes

    def _problem(self, choice: VolumeChoice, written: str) -> str | None:
        name, claim = choice.claim.name, self._storage.claims.get(choice.claim.key)
        if self._cluster.node(choice.node_name) is None:
            return f"node {choice.node_name} was deleted"
        if claim is None or claim.uid != choice.claim.uid or claim.terminating:
            return f"claim {name} was deleted"
        if claim.bound:
            return None
        # What the informer shows counts only once it has caught up with our write.
        if choice.volume is None:
            caught_up = not is_later_version(written, claim.version)
            if caught_up and claim.selected_node != choice.node_name:
                return f"provisioning for claim {name} on node {choice.node_name} failed"
            return None
        volume = self._storage.volumes.get(choice.volume.name)
        if volume is None:
            return f"volume {choice.volume.name} was deleted"
        if not is_later_version(written, volume.version) and not volume.is_reserved_for(claim):
            return f"volume {volume.name} is no longer reserved for claim {name}"
        return None
