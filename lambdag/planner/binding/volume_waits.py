"""Assumed pods whose volume claims are being bound or provisioned."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lambdag.cluster.changes import Change, ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.pod import is_later_version
from lambdag.model.storage.storage import VolumeChoice
from lambdag.model.values.indexes import unfile

PATIENCE_SECONDS = 600.0


class Ended(NamedTuple):
    """A pod whose wait is over."""

    uid: str
    error: str | None  # None if it may be bound.
    blames_node: bool = True  # Whether its next attempt should go elsewhere.


@dataclass(slots=True)
class _Wait:
    choices: tuple[VolumeChoice, ...]
    deadline: float
    change_keys: frozenset[ChangeKey] = frozenset()
    # By claim: the version that our write gave the claim or its volume. None until it is done.
    written: Mapping[str, str] | None = None


class VolumeWaits:
    """Follows each pod's claims until all are bound, one fails, or time runs out."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._storage = cluster.storage
        self._waits: dict[str, _Wait] = {}  # Oldest first.
        self._by_change_key: dict[ChangeKey, dict[str, None]] = {}
        self._unreviewed: dict[str, None] = {}

    def __contains__(self, uid: str) -> bool:
        return uid in self._waits

    def __iter__(self) -> Iterator[str]:
        return iter(self._waits)

    def start(self, uid: str, choices: tuple[VolumeChoice, ...], now: float) -> None:
        self._waits[uid] = wait = _Wait(choices, now + PATIENCE_SECONDS)
        self._subscribe(uid, wait)

    def is_for(self, uid: str, choices: tuple[VolumeChoice, ...]) -> bool:
        """Whether the pod waits for these choices. An outcome can arrive after a later attempt."""
        return uid in self._waits and self._waits[uid].choices is choices

    def note_written(
        self, uid: str, choices: tuple[VolumeChoice, ...], versions: Mapping[str, str]
    ) -> None:
        if self.is_for(uid, choices):
            self._waits[uid].written = versions
            self._unreviewed[uid] = None

    def end(self, uid: str) -> None:
        if (wait := self._waits.pop(uid, None)) is not None:
            self._storage.forget(uid, wait.choices)
            self._unreviewed.pop(uid, None)
            self._unsubscribe(uid, wait)

    def next_deadline(self) -> float:
        if self._unreviewed:
            return -math.inf
        return next((wait.deadline for wait in self._waits.values()), math.inf)

    def review(self, change_keys: set[ChangeKey], now: float) -> Iterator[Ended]:
        """The waits that are over. The caller must end them."""
        overdue = itertools.takewhile(lambda uid: self._waits[uid].deadline <= now, self._waits)
        concerned, self._unreviewed = dict.fromkeys(overdue) | self._unreviewed, {}
        for key in change_keys:
            concerned |= self._by_change_key.get(key, {})
        # A set has no fixed order, and results must repeat.
        for uid in sorted(concerned, key=lambda uid: (self._waits[uid].deadline, uid)):
            if (wait := self._waits.get(uid)) is None:
                continue
            if wait.deadline <= now:
                names = ", ".join(choice.claim.name for choice in wait.choices)
                late = f"no volume for claim {names} after {PATIENCE_SECONDS:.0f} s"
                yield Ended(uid, f"Binding volumes: {late}")
            elif wait.written is not None:
                problems = (self._problem(c, wait.written[c.claim.key]) for c in wait.choices)
                if problem := next(filter(None, problems), None):
                    yield Ended(uid, f"Binding volumes: {problem}")
                elif all(map(self._is_bound, wait.choices)):
                    yield Ended(uid, None)
                else:
                    self._subscribe(uid, wait)  # A claim may now name a volume that is new to us.

    def _subscribe(self, uid: str, wait: _Wait) -> None:
        keys: set[ChangeKey] = {Change.NODES}
        for choice in wait.choices:
            claim = self._storage.claims.get(choice.claim.key, choice.claim)
            keys.add((catalog.PVCS, claim.key))
            if claim.volume_name:
                keys.add((catalog.VOLUMES, claim.volume_name))
            if choice.volume is not None:
                keys.add((catalog.VOLUMES, choice.volume.name))
        self._unsubscribe(uid, wait)
        wait.change_keys = frozenset(keys)
        for key in keys:
            self._by_change_key.setdefault(key, {})[uid] = None

    def _unsubscribe(self, uid: str, wait: _Wait) -> None:
        for key in wait.change_keys:
            unfile(self._by_change_key, key, uid)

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
