"""Reads the node types that a user can buy, from YAML or CSV."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

import msgspec

from lambdag.inputs.files import documents
from lambdag.inputs.prices import node_type, node_type_manifests, node_type_table, price_file
from lambdag.inputs.prices.node_type import NodeType, NodeTypes
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at

_NAME_KEYS = ("type", "instanceType")


class _Taint(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    effect: str
    value: str = ""


class _Entry(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    name: str
    cpu: Any = None
    memory: Any = None
    gpu: Any = None
    pods: Any = None
    resources: dict[str, Any] = {}
    price: Any = None
    monthly_price: Any = None
    hourly_price: Any = None
    zones: list[str] = []
    labels: dict[str, str] = {}
    taints: list[str | _Taint] = []
    max: wire.Count | None = None


class _Document(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    currency: str = ""
    per: Literal["month", "hour"] = "month"
    node_types: list[dict[str, Any]] = []


def load_node_types(path: Path) -> NodeTypes:
    source = documents.source_name(path)
    with errors_at(source):
        data = documents.read_utf8(path)
        found = (_from_yaml if price_file.is_yaml(path, data) else node_type_table.read)(data)
        if not found.types:
            raise BadInput("it has no node types")
        by_name: dict[str, NodeType] = {}
        for each in found.types:
            first = by_name.setdefault(each.name, each)
            if each != dataclasses.replace(first, place=each.place):
                raise BadInput(f"{each.place}: {each.name} is also the name at {first.place}")
    types = [dataclasses.replace(e, place=f"{source}: {e.place}") for e in by_name.values()]
    return dataclasses.replace(found, types=types)


def _from_yaml(data: bytes) -> NodeTypes:
    found = list(documents.parse(data))
    if any(isinstance(each, dict) and "kind" in each for each in found):
        return node_type_manifests.read(found)
    found = [{"nodeTypes": each} if isinstance(each, list) else each for each in found]
    if len(found) != 1 or not isinstance(found[0], dict):
        raise BadInput("expected one document, with the key nodeTypes")
    document, types = price_file.decode(found[0], _Document), []
    for index, written in enumerate(document.node_types):
        with errors_at(place := f"nodeTypes[{index}]"):
            entry = price_file.decode(_respelled(wire.without_nulls(written)), _Entry)
            types.append(_node_type(place, entry, document.per))
    return NodeTypes(types, document.currency[:8])


def _respelled(written: dict[str, Any]) -> dict[str, Any]:
    """An entry may name its type and its resources as a table's columns do."""
    entry = dict(written)
    if "name" not in entry and (key := next((k for k in _NAME_KEYS if k in entry), None)):
        entry["name"] = entry.pop(key)
    loose = [
        k for k in entry if k not in _Entry.__struct_fields__ and node_type.is_resource(str(k))
    ]
    if loose and "resources" not in entry:
        entry["resources"] = {key: entry.pop(key) for key in loose}
    return entry


def _price(entry: _Entry, per: str) -> float | None:
    stated = ((entry.price, per), (entry.monthly_price, "month"), (entry.hourly_price, "hour"))
    prices = [
        price_file.per_month("price", price_file.number("price", written), period == "hour")
        for written, period in stated
        if written is not None
    ]
    if len(prices) > 1:
        raise BadInput("give only one of price, monthlyPrice and hourlyPrice")
    return prices[0] if prices else None


def _node_type(place: str, entry: _Entry, per: str) -> NodeType:
    stated = {"cpu": entry.cpu, "memory": entry.memory, "gpu": entry.gpu, "pods": entry.pods}
    resources = {name: each for name, each in stated.items() if each is not None}
    if twice := resources.keys() & entry.resources.keys():
        raise BadInput(f"{min(twice)} is also in resources")
    price = _price(entry, per)
    taints = (
        node_type.taint_from_text(e) if isinstance(e, str) else wire.Taint(e.key, e.effect, e.value)
        for e in entry.taints
    )
    amounts = node_type.allocatable(resources | entry.resources)
    zones, labels = tuple(entry.zones), entry.labels
    return node_type.check(
        NodeType(place, entry.name, amounts, price, zones, labels, tuple(taints), entry.max)
    )
