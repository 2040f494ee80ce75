"""What the cluster's running and waiting pods ask for."""

import functools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from lambdag.config import dimensions
from lambdag.config.config import Config
from lambdag.model.catalog import REPLICA_CONTROLLERS
from lambdag.model.dra import extended
from lambdag.model.dra.requests import ClaimSpec, FirstAvailable
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES, Resources

Key = TypeVar("Key", bound=Hashable)
_MOST_UNSETTLED = 1024


@functools.lru_cache(1024)
def is_packed(resource: str) -> bool:
    """Whether packing counts a resource. What every node has in plenty would swamp the others."""
    return not (
        resource in (quantity.PODS, quantity.EPHEMERAL_STORAGE)
        or resource.startswith(quantity.HUGEPAGES_PREFIX)
    )


class Shape(NamedTuple):
    """What a pod that needs accelerators asks of a node."""

    requests: Resources
    constraints: NodeConstraints
    options: FirstAvailable | None = None  # One of its requests for devices.


@dataclass
class _Counts:
    pods: int = 0  # Only of those that wait.
    # Changes that `settled` has yet to add to the rest, by load and by whether they are replicas.
    # A pod that goes from waiting to placed cancels out here.
    unsettled: dict[tuple[Resources, bool], int] = field(default_factory=dict)
    # By the resources that they ask for, whatever the amounts.
    pods_by_names: dict[tuple[str, ...], int] = field(default_factory=dict)
    pods_by_shape: dict[Shape, int] = field(default_factory=dict)  # With accelerators or devices.
    amounts: dict[str, int] = field(default_factory=dict)  # By resource.
    replicas: int = 0  # The pods of ReplicaSets and their like.

    def settled(self) -> "_Counts":
        for (load, are_replicas), count in self.unsettled.items():
            self.replicas += count * are_replicas
            _tally(self.pods_by_names, tuple(dict(load)), count)
            for name, amount in load:
                _tally(self.amounts, name, count * amount)
        self.unsettled.clear()
        return self

    def add(self, other: "_Counts", sign: int) -> None:
        for names, count in other.settled().pods_by_names.items():
            _tally(self.pods_by_names, names, sign * count)
        for shape, count in other.pods_by_shape.items():
            _tally(self.pods_by_shape, shape, sign * count)
        for name, amount in other.amounts.items():
            _tally(self.amounts, name, sign * amount)
        self.replicas += sign * other.replicas


class Demand:
    """Counts the pods by what they ask for, so that scorers know what to keep room for."""

    def __init__(self, config: Config) -> None:
        self._specs: dict[str, ClaimSpec] = {}  # By claim.
        self._as_cards: dict[str, str] = {}
        self.reset(config)

    def reset(self, config: Config) -> None:
        """Forget every pod."""
        self._config = config
        self.has_accelerator = functools.lru_cache(1024)(
            lambda *names: any(map(config.is_accelerator, names))
        )
        # The pods that scorers see. Its shapes are changes that `_apply_changes` has yet to add
        # to `_shapes`, so a pod that goes from waiting to placed cancels out.
        self._counted = _Counts()
        self._shapes: dict[Shape, int] = {}
        self._device_shapes: dict[Shape, int] = {}
        self._extended_shapes: dict[Shape, int] = {}
        self._card_shapes: dict[Shape, int] | None = None
        self._claimants: dict[str, dict[tuple[str, bool], Pod]] = {}
        self._waiting: defaultdict[int, _Counts] = defaultdict(_Counts)  # By priority.
        self._floor = -math.inf

    def load(self, pod: Pod) -> Resources:
        """The pod's requests, and what it asks of the declared dimensions."""
        if not self._config.dimensions:
            return pod.requests
        return pod.requests + dimensions.requested(self._config.dimensions, pod.annotations).amounts

    def device_requests(self, pod: Pod) -> list[FirstAvailable]:
        specs = [self._specs[use.key] for use in pod.resource_claims if use.key in self._specs]
        return [options for spec in specs for options in spec.options]

    def claimants(self, claim_key: str) -> Iterable[tuple[str, bool]]:
        """The uid of each pod that names the ResourceClaim, and whether it waits."""
        return self._claimants.get(claim_key, ())

    def set_claim_spec(self, claim_key: str, spec: ClaimSpec | None) -> None:
        if spec == self._specs.get(claim_key):
            return
        claimants = self._claimants.get(claim_key, {}).items()
        adders = [(self.add_waiting if waits else self.add, pod) for (_, waits), pod in claimants]
        for add, pod in adders:
            add(pod, -1)
        if spec is None:
            del self._specs[claim_key]
        else:
            self._specs[claim_key] = spec
        for add, pod in adders:
            add(pod, +1)

    def add(self, pod: Pod, sign: int) -> None:
        if pod.resource_claims or pod.extended_claim:
            self._file(pod, sign, waits=False)
        self._count(pod, sign, (self._counted,))

    def add_waiting(self, pod: Pod, sign: int) -> None:
        if pod.resource_claims:
            self._file(pod, sign, waits=True)
        counts = self._waiting[pod.priority]
        self._count(
            pod, sign, (counts, self._counted) if pod.priority >= self._floor else (counts,)
        )
        counts.pods += sign
        if not counts.pods:
            del self._waiting[pod.priority]

    def ignore_waiting_below(self, priority: int) -> None:
        """Leave out waiting pods of lower priority, which could cost a pod its place."""
        if priority != self._floor:
            for each, counts in self._waiting.items():
                if change := (each >= priority) - (each >= self._floor):
                    self._counted.add(counts, change)
            self._floor = priority

    def packed_resources(self) -> list[str]:
        """The resources that packing scorers count, in a fixed order."""
        names: set[str] = set().union(*self._counted.settled().pods_by_names)
        if not names.isdisjoint(self._as_cards):
            names.add(DEVICES)
        return sorted(filter(is_packed, names))

    def requested(self, resource: str) -> int:
        """By all the pods that scorers see."""
        return self._counted.settled().amounts.get(resource, 0)

    def share_of_replicas(self) -> float:
        """Among the pods that scorers see."""
        return self._counted.settled().replicas / max(self.requested(quantity.PODS), 1)

    def resource_names(self) -> list[str]:
        """All that any pod asks for, whatever its priority."""
        counts = [each.settled() for each in (self._counted, *self._waiting.values())]
        return sorted(set[str]().union(*(names for c in counts for names in c.pods_by_names)))

    def claimed_requests(self) -> Iterator[FirstAvailable]:
        """Those of the pods' own ResourceClaims."""
        self._apply_changes()
        return (shape.options for shape in self._device_shapes if shape.options)

    def count_as_cards(self, classes: dict[str, str]) -> None:
        """Take a request for one of these extended resources for a claim on its class."""
        if classes != self._as_cards:
            self._as_cards, self._card_shapes = classes, None

    def accelerator_shapes(self) -> dict[Shape, int]:
        """The count of pods with each shape. It is the same object until a count changes."""
        self._apply_changes()
        return self._shapes

    def device_shapes(self) -> dict[Shape, int]:
        """The count of pods with each shape, for the requests of ResourceClaims."""
        self._apply_changes()
        if not self._as_cards:
            return self._device_shapes
        if self._card_shapes is None:
            self._card_shapes = dict(self._device_shapes)
            for shape, count in self._extended_shapes.items():
                for name, amount in (each for each in shape.requests if each[0] in self._as_cards):
                    options = extended.as_request(self._as_cards[name], amount)
                    _tally(self._card_shapes, shape._replace(options=options), count)
        return self._card_shapes

    def _apply_changes(self) -> None:
        if not (changes := self._counted.pods_by_shape):
            return
        plain = {shape: change for shape, change in changes.items() if shape.options is None}
        accelerated = [shape for shape in plain if self.has_accelerator(*dict(shape.requests))]
        if accelerated:
            self._shapes = dict(self._shapes)
        if len(plain) < len(changes):
            self._device_shapes = dict(self._device_shapes)
        for shape, change in changes.items():
            _tally(self._device_shapes if shape.options else self._extended_shapes, shape, change)
        for shape in accelerated:
            _tally(self._shapes, shape, plain[shape])
        self._card_shapes = None
        changes.clear()

    def _file(self, pod: Pod, sign: int, *, waits: bool) -> None:
        for key in set(filter(None, pod.claim_keys)):
            claimants = self._claimants.setdefault(key, {})
            if sign > 0:
                claimants[pod.uid, waits] = pod
            elif claimants.pop((pod.uid, waits)) and not claimants:
                del self._claimants[key]

    def _count(self, pod: Pod, sign: int, into: tuple[_Counts, ...]) -> None:
        load, owner = self.load(pod), pod.controller
        key = load, owner is not None and owner.kind in REPLICA_CONTROLLERS
        has_shape = pod.extended_requests or self.has_accelerator(*dict(load))
        for counts in into:
            _tally(counts.unsettled, key, sign)
            if len(counts.unsettled) > _MOST_UNSETTLED:
                counts.settled()
            if has_shape:
                _tally(counts.pods_by_shape, Shape(pod.requests, pod.constraints), sign)
            for options in self.device_requests(pod) if pod.resource_claims else ():
                _tally(counts.pods_by_names, (DEVICES,), sign)
                _tally(counts.pods_by_shape, Shape(pod.requests, pod.constraints, options), sign)


def _tally(counts: dict[Key, int], key: Key, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        counts.pop(key, None)
