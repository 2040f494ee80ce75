"""A node, reduced to what scheduling reads."""

import msgspec

from lambdag.model import quantity, wire


class Node(msgspec.Struct, frozen=True, gc=False):
    name: str
    labels: dict[str, str]
    taints: tuple[wire.Taint, ...]
    cordoned: bool
    allocatable: quantity.Resources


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
    )
