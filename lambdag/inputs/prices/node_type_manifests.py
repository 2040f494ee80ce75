"""Reads node types from Node manifests, one of each type."""

from collections.abc import Sequence
from typing import Any

from lambdag.inputs.prices import node_type
from lambdag.inputs.prices.node_type import NodeType, NodeTypes
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.node import HOSTNAME, node_from_wire
from lambdag.model.prices import instance_type


def read(documents: Sequence[Any]) -> NodeTypes:
    types = []
    for number, manifest in enumerate((m for each in documents for m in _items(each)), 1):
        with errors_at(place := f"object {number}"):
            if not isinstance(manifest, dict) or manifest.get("kind", "Node") != "Node":
                raise BadInput("it is no Node, and only Nodes can stand for types")
            types.append(_node_type(place, wire.decode(wire.without_nulls(manifest), wire.Node)))
    return NodeTypes(types)


def _items(document: Any) -> list[Any]:
    items = document.get("items") if isinstance(document, dict) else None
    return items if isinstance(items, list) else [document]


def _node_type(place: str, written: wire.Node) -> NodeType:
    if written.metadata.uid:
        # Its rack, its instance's ID and its passing taints would go to every new node.
        raise BadInput("this Node is from a cluster; pass it as a PATH, and its type is known")
    node = node_from_wire(written)
    amounts = node_type.allocatable(written.status.allocatable or written.status.capacity)
    labels = {key: value for key, value in node.labels.items() if key != HOSTNAME}
    name = instance_type(node) or node.name
    return node_type.check(NodeType(place, name, amounts, labels=labels, taints=node.taints))
