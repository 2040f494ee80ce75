"""What the cluster's running and waiting pods ask for."""

from collections.abc import Hashable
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


class Demand:
    def __init__(self, config: Config) -> None:
        self.reset(config)

    def reset(self, config: Config) -> None:
        """Forget every pod."""
        self._config = config
        self._pod_counts: dict[str, int] = {}
        self._shapes: dict[Shape, int] = {}
        # Booking a waiting pod cancels out here, and so changes nothing that is built on `_shapes`.
        self._shape_changes: dict[Shape, int] = {}

    def load(self, pod: Pod) -> Resources:
        """The pod's requests, and what it asks of the declared dimensions."""
        return pod.requests + dimensions.requested(self._config.dimensions, pod.annotations).amounts

    def counts_alike(self, first: Pod, second: Pod) -> bool:
        return first.constraints == second.constraints and self.load(first) == self.load(second)

    def add(self, pod: Pod, sign: int) -> None:
        has_accelerator = False
        for name, _ in self.load(pod):
            _tally(self._pod_counts, name, sign)
            has_accelerator |= self._config.is_accelerator(name)
        if has_accelerator:
            _tally(self._shape_changes, Shape(pod.requests, pod.constraints), sign)

    def packed_resources(self) -> list[str]:
        """The resources that packing scorers count, in a fixed order."""
        return sorted(filter(is_packed, self._pod_counts))

    def accelerator_shapes(self) -> dict[Shape, int]:
        """The count of pods with each shape. It is the same object until a count changes."""
        if self._shape_changes:
            self._shapes = dict(self._shapes)
            for shape, change in self._shape_changes.items():
                _tally(self._shapes, shape, change)
            self._shape_changes = {}
        return self._shapes


def _tally(counts: dict[Key, int], key: Key, change: int) -> None:
    counts[key] = counts.get(key, 0) + change
    if not counts[key]:
        del counts[key]
