"""Reads YAML from libyaml's events.

PyYAML's own loader holds a whole document as a tree of nodes, many times the size of a large
dump, and has no bound on nesting or aliases. This one hands over a list's items as they end.
"""

import functools
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, NoReturn

import yaml

from lambdag.inputs.files import limits
from lambdag.model.api import wire
from lambdag.model.errors import BadInput

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_MERGE_KEY = "<<"
_OPENING_KEYS = ("apiVersion", "kind")


class _Anchor(NamedTuple):
    value: Any
    size: int  # In values, with its own aliases expanded.
    height: int


def read_yaml(data: bytes, *, unique_keys: bool = False) -> Iterator[Any]:
    """Each document. Items that are whole objects come singly, and are left out of their list.

    A repeated key is an error at the top of a document, and with `unique_keys` at any depth.
    """
    try:
        yield from _Reader(data, unique_keys).documents()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or ""):  # libyaml scans ahead to a limit of its own.
            raise BadInput(limits.TOO_DEEP) from None
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise BadInput(
            f"{line}invalid YAML: {error.problem} {error.context or ''}".strip()
        ) from None
    except yaml.reader.ReaderError as error:
        raise BadInput(f"byte {error.position}: not UTF-8 or UTF-16 text: {error.reason}") from None


class _Reader:
    def __init__(self, data: bytes, unique_keys: bool) -> None:
        self._unique_keys = unique_keys
        self._next = _Loader(data).get_event
        self._anchors: dict[str, _Anchor] = {}
        self._values_read = 0
        self._values_aliased = 0
        self._deepest = 0

    def documents(self) -> Iterator[Any]:
        self._next()
        while isinstance(self._next(), yaml.DocumentStartEvent):
            first = self._next()
            if isinstance(first, yaml.MappingStartEvent):
                yield from self._root_mapping()
            else:
                yield self._value(first, 1)
            self._next()

    def _root_mapping(self) -> Iterator[Any]:
        root: dict[str, Any] = {}
        for key in self._keys(root):
            event = self._next()
            if key == "items" and isinstance(event, yaml.SequenceStartEvent):
                root[key] = []
                for item in self._elements(2):
                    if wire.is_whole_object(item):
                        yield item
                    else:
                        root[key].append(item)
            else:
                root[key] = self._value(event, 2)
        yield _merged(root)

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._aliased(event, depth)
        if event.anchor is None:
            return self._built(event, depth)
        before, deepest, self._deepest = self._values_read + self._values_aliased, self._deepest, 0
        value = self._built(event, depth)
        size = self._values_read + self._values_aliased - before
        self._anchors[event.anchor] = _Anchor(value, size, max(self._deepest - depth + 1, 0))
        self._deepest = max(deepest, self._deepest)
        return value

    def _built(self, event: Any, depth: int) -> Any:
        self._values_read += 1
        if type(event) is yaml.ScalarEvent:
            is_plain = event.implicit[0] or event.tag not in (None, "!", f"{_TAG}str")
            return _plain_scalar(event.value) if is_plain else event.value
        self._reach(depth, event)
        if type(event) is yaml.SequenceStartEvent:
            return list(self._elements(depth))
        mapping: dict[str, Any] = {}
        for key in self._keys(mapping if self._unique_keys else ()):
            mapping[key] = self._value(self._next(), depth + 1)
        return _merged(mapping)

    def _elements(self, depth: int) -> Iterator[Any]:
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            yield self._value(event, depth + 1)

    def _keys(self, taken: Container[str]) -> Iterator[str]:
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is yaml.ScalarEvent:
                key = event.value
                if event.anchor is not None:
                    self._anchors[event.anchor] = _Anchor(key, 1, 0)
            elif (
                type(event) is not yaml.AliasEvent or type(key := self._value(event, 1)) is not str
            ):
                _fail(event, "a key must be text; is this a template that was not rendered?")
            # Otherwise the last value wins, as it does for what Helm renders.
            if key in taken:
                hint = "; put a line of --- between documents" if key in _OPENING_KEYS else ""
                _fail(event, f"the key {key} appears twice{hint}")
            yield key

    def _aliased(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            _fail(event, f"the alias *{event.anchor} has no finished anchor before it")
        anchor = self._anchors[event.anchor]
        self._values_aliased += anchor.size
        earned = self._values_read * limits.ALIASED_VALUES_PER_WRITTEN_VALUE
        if self._values_aliased > limits.FREE_ALIASED_VALUES + earned:
            _fail(event, limits.TOO_MANY_ALIASES)
        self._reach(depth + anchor.height - 1, event)
        return anchor.value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > limits.MAX_DEPTH:
            _fail(event, limits.TOO_DEEP)
        self._deepest = max(self._deepest, depth)


def _merged(mapping: dict[str, Any]) -> dict[str, Any]:
    if _MERGE_KEY in mapping:
        sources = mapping.pop(_MERGE_KEY)
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise BadInput(f"the value of {_MERGE_KEY} must be a mapping or a list of them")
            mapping = source | mapping
    return mapping


@functools.lru_cache(maxsize=4096)
def _plain_scalar(text: str) -> Any:
    """As Kubernetes reads it: timestamps, and 1:30 in base 60, stay text."""
    tag = _SCALARS.resolve(yaml.ScalarNode, text, (True, False))
    if tag.removeprefix(_TAG) not in ("null", "bool", "int", "float") or ":" in text:
        return text
    try:
        return _SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text))
    except ValueError:
        return text


_SCALARS: Any = yaml.SafeLoader("")


def _fail(event: Any, problem: str) -> NoReturn:
    raise BadInput(f"line {event.start_mark.line + 1}: {problem}")
