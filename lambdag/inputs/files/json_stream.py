"""Reads JSON, parsing the items of a list one at a time so that a large dump fits in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from lambdag.inputs.files import limits
from lambdag.model.api import wire
from lambdag.model.errors import BadInput

_SPACE = re.compile(r"\s*")


class NotJson(BadInput):
    """The text is not JSON, though it may be YAML."""

    pass


def read_json(data: bytes) -> Iterator[Any]:
    """As `read_yaml`. `NotJson` is raised by this call, before any document is handed over."""
    try:
        try:
            root = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        except msgspec.DecodeError as error:
            if "truncated" in str(error):  # Spare a cut-off dump the slower parsers.
                raise BadInput("invalid JSON: the file ends in the middle of a value") from None
            return iter([_checked(document, 1) for document in _concatenated(data)])
    except RecursionError:
        raise BadInput(limits.TOO_DEEP) from None
    except ValueError as error:
        raise NotJson(f"invalid JSON: {error}") from None
    return _with_items_first(root)


def _with_items_first(root: dict[str, msgspec.Raw]) -> Iterator[Any]:
    document: dict[str, Any] = {}
    for key, raw in root.items():
        if key == "items" and memoryview(raw)[0] == ord("["):
            document[key] = []
            for raw_item in msgspec.json.decode(raw, type=list[msgspec.Raw]):
                item = _parsed(raw_item, 3)
                if wire.is_whole_object(item):
                    yield item
                else:
                    document[key].append(item)
        else:
            document[key] = _parsed(raw, 2)
    yield document


def _concatenated(data: bytes) -> Iterator[Any]:
    """Several values in a row, as jq writes them. This parser also gives errors a line."""
    text, position, decoder = data.decode(), 0, json.JSONDecoder()
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        document, position = decoder.raw_decode(text, space.end())
        yield document


def _parsed(raw: msgspec.Raw, depth: int) -> Any:
    try:
        return _checked(msgspec.json.decode(raw), depth)
    except RecursionError:
        raise BadInput(limits.TOO_DEEP) from None
    except (msgspec.DecodeError, ValueError) as error:
        raise BadInput(f"invalid JSON: {error}") from None


def _checked(value: Any, depth: int) -> Any:
    level = [value] if isinstance(value, dict | list) else []
    while level:
        if depth > limits.MAX_DEPTH:
            raise BadInput(limits.TOO_DEEP)
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        depth += 1
    return value
