"""A node, reduced to what scheduling reads."""

import bisect
import functools

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.server import release_of
from lambdag.model.values import quantity
from lambdag.model.values.sharing import shared

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"
# The key of both the node label and the node taint that make a pool.
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
POOL_KEY = "lambdag.io/scheduler"
_ZERO_IS_ABSENT_FROM = 35
_MAX_IMAGE_BYTES = 2**50  # Keeps sums within int64.


class Node(msgspec.Struct, frozen=True, gc=False):
    """A node's labels, taints and allocatable resources."""

    name: str
    labels: dict[str, str]
    taints: tuple[wire.Taint, ...]
    cordoned: bool
    allocatable: quantity.Resources
    created: str = ""
    images: tuple[tuple[str, int], ...] = ()  # Name and size, sorted.
    annotations: dict[str, str] = {}
    has_provider: bool = False  # It has a `providerID`, which every autoscaler needs.
    features: frozenset[str] = frozenset()  # Those that its kubelet declares.
    release: int | None = None  # Of its kubelet, which may be older than the cluster.
    listed_as_zero: frozenset[str] = frozenset()  # Such as those of a device plugin that has gone.

    def counts_itself(self, resource: str) -> bool:
        """Whether its kubelet admits by its own amount, and so would not let devices back it."""
        is_old = self.release is not None and self.release < _ZERO_IS_ABSENT_FROM
        return resource in dict(self.allocatable) or (is_old and resource in self.listed_as_zero)

    def image_size(self, name: str) -> int:
        """0 if the node lacks the image."""
        position = bisect.bisect_left(self.images, (name,))
        return dict(self.images[position : position + 1]).get(name, 0)


def node_from_wire(node: wire.Node) -> Node:
    if node.status.allocatable is None:
        amounts = quantity.parse_resource_list(node.status.capacity, "status.capacity")
    else:
        amounts = quantity.parse_resource_list(node.status.allocatable, "status.allocatable")
    return Node(
        name=node.metadata.name,
        labels=node.metadata.labels,
        taints=tuple(node.spec.taints),
        cordoned=node.spec.unschedulable,
        allocatable=quantity.round_up(amounts),
        created=node.metadata.creation_timestamp or "",
        has_provider=bool(node.spec.provider_id),
        features=shared(frozenset(node.status.declared_features)),
        release=release_of(node.status.node_info.kubelet_version),
        listed_as_zero=shared(frozenset(name for name, amount in amounts.items() if not amount)),
        annotations=quantity.brief(node.metadata.annotations),
        images=tuple(
            sorted(
                _shared_image(name, image.size_bytes)
                for image in node.status.images
                for name in image.names or ()
            )
        ),
    )


@functools.lru_cache(maxsize=16384)
def _shared_image(name: str, size: int) -> tuple[str, int]:
    """Most nodes hold the same images, so they share one copy of each name."""
    return name, min(max(size, 0), _MAX_IMAGE_BYTES)
