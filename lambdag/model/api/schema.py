"""Schemas that list the known fields of an object, and the search for the others."""

from collections.abc import Iterable, Iterator
from types import GenericAlias
from typing import Any, get_args, get_origin

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput

# By field: the schema of its value or items, or None where we look no deeper.
Schema = dict[str, "Schema | None"]
ANY_KEY = "*"  # The only field of a map's schema.


class MapKey(str):
    """A step of a path that is a key of a map, and no field."""

    __slots__ = ()


Path = tuple[str | int, ...]
_strict_shapes: dict[tuple[str, bool], Any] = {}


def of_wire_type(wire_type: Any) -> Schema | None:
    """All that the type decodes, at any depth."""
    if isinstance(wire_type, type) and issubclass(wire_type, msgspec.Struct):
        members = msgspec.structs.fields(wire_type)
        return {each.encode_name: of_wire_type(each.type) for each in members if each.encode_name}
    inner = next(filter(None, map(of_wire_type, get_args(wire_type))), None)
    return {ANY_KEY: inner} if inner and get_origin(wire_type) is dict else inner


def merged(first: Schema | None, second: Schema | None) -> Schema:
    first, second = first or {}, second or {}
    return {name: merged(first.get(name), second.get(name)) or None for name in first | second}


def unknown_paths(kind: str, schema: Schema, source: wire.Source) -> Iterable[Path]:
    """Most objects have none, which a strict decoder finds out much sooner than a walk."""
    is_parsed = isinstance(source, dict)
    if (kind, is_parsed) not in _strict_shapes:
        _strict_shapes[kind, is_parsed] = _strict(schema, Any if is_parsed else msgspec.Raw)
    try:
        wire.decode(source, _strict_shapes[kind, is_parsed])
    except BadInput:
        return walk(_parsed(source), schema, ())
    return ()


def walk(value: Any, schema: Schema, path: Path) -> Iterator[Path]:
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from walk(item, schema, (*path, position))
    elif isinstance(value, dict) and (of_values := schema.get(ANY_KEY)):
        for key, child in value.items():
            yield from walk(child, of_values, (*path, MapKey(key)))
    elif isinstance(value, dict):
        for name, child in value.items():
            if name not in schema:
                if child is not None:
                    yield (*path, str(name))
            elif (deeper := schema[name]) is not None:
                yield from walk(child, deeper, (*path, name))


def spelled(path: Path, *, positions: bool) -> str:
    """Without positions and keys, a field reads the same wherever it occurs."""
    steps = (
        f".{step[:100]}" if type(step) is str else f"[{step if positions else ''}]" for step in path
    )
    return "".join(steps).removeprefix(".")


def _strict(schema: Schema, leaf: Any) -> Any:
    def shape_of(deeper: Schema | None) -> Any:
        if deeper is None:
            return leaf
        if ANY_KEY in deeper:
            return GenericAlias(dict, (str, shape_of(deeper[ANY_KEY])))
        return (one := _strict(deeper, leaf)) | GenericAlias(list, one)

    members = [(name, shape_of(deeper), None) for name, deeper in schema.items()]
    return msgspec.defstruct("Strict", members, forbid_unknown_fields=True, gc=False)


def _parsed(source: wire.Source) -> dict[str, Any]:
    if isinstance(source, dict):
        return source
    parts = wire.decode(source, dict[str, msgspec.Raw])
    # Status is the bulk of an object, and asks nothing of a scheduler.
    return {name: msgspec.json.decode(part) for name, part in parts.items() if name != "status"}
