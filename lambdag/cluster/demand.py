"""What the cluster's running and waiting pods ask for."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from lambdag.model import dimensions, quantity
from lambdag.model.config import Config
from lambdag.model.pod import NodeConstraints, Pod
from lambdag.model.quantity import Resources

Key = TypeVar("Key", bound=Hashable)


def is_packed(resource: str) -> bool:
    """False for what every node has in plenty, which would swamp a measure of balance."""
    return not (
        resource in (quantity.PODS, quantity.EPHEMERAL_STORAGE)
        or resource.startswith(quantity.HUGEPAGES_PREFIX)
    )


class Shape(NamedTuple):
    requests: Resources
    constraints: NodeConstraints


@dataclass
class _Counts:
    pods_by_resource: dict[str, int] = field(default_factory=dict)
    pods_by_shape: dict[Shape, int] = field(default_factory=dict)  # Only those with accelerators.

    def add(self, other: "_Counts", sign: int) -> None:
        for name, count in other.pods_by_resource.items():
            _tally(self.pods_by_resource, name, sign * count)
        for shape, count in other.pods_by_shape.items():
            _tally(self.pods_by_shape, shape, sign * count)


class Demand:
    def __init__(self, config: Config) -> None:
        self.reset(config)

    def reset(self, config: Config) -> None:
        """Forget every pod."""
        self._config = config
        # Its shapes are only the changes to `_shapes`, so booking a waiting pod cancels out.
        self._heeded = _Counts()
        self._shapes: dict[Shape, int] = {}
        self._waiting: dict[int, _Counts] = {}  # By priority.
        self._floor = -math.inf

    def load(self, pod: Pod) -> Resources:
        """The pod's requests, and what it asks of the declared dimensions."""
        return pod.requests + dimensions.requested(self._config.dimensions, pod.annotations).amounts

    def counts_alike(self, first: Pod, second: Pod) -> bool:
        return first.constraints == second.constraints and self.load(first) == self.load(second)

    def add(self, pod: Pod, sign: int) -> None:
        self._count(pod, sign, self._heeded)

    def add_waiting(self, pod: Pod, sign: int) -> None:
        counts = self._waiting.setdefault(pod.priority, _Counts())
        self._count(pod, sign, counts)
        if not counts.pods_by_resource:
            del self._waiting[pod.priority]
        if pod.priority >= self._floor:
            self._count(pod, sign, self._heeded)

    def overlook_below(self, priority: int) -> None:
        """Waiting pods of lower priority must not steer a pod, or they could cost it its place."""
        if priority != self._floor:
            for each, counts in self._waiting.items():
                if change := (each >= priority) - (each >= self._floor):
                    self._heeded.add(counts, change)
            self._floor = priority

    def packed_resources(self) -> list[str]:
        """The resources that packing scorers count, in a fixed order."""
        return sorted(filter(is_packed, self._heeded.pods_by_resource))

    def accelerator_shapes(self) -> dict[Shape, int]:
        """The count of pods with each shape. It is the same object until a count changes."""
        if changes := self._heeded.pods_by_shape:
            self._shapes = dict(self._shapes)
            for shape, change in changes.items():
                _tally(self._shapes, shape, change)
            changes.clear()
        return self._shapes

    def _count(self, pod: Pod, sign: int, counts: _Counts) -> None:
        has_accelerator = False
        for name, _ in self.load(pod):
            _tally(counts.pods_by_resource, name, sign)
            has_accelerator |= self._config.is_accelerator(name)
        if has_accelerator:
            _tally(counts.pods_by_shape, Shape(pod.requests, pod.constraints), sign)


def _tally(counts: dict[Key, int], key: Key, change: int) -> None:
    counts[key] = counts.get(key, 0) + change
    if not counts[key]:
        del counts[key]
