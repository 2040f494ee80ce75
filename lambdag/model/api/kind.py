"""A kind of API object: where it is served, and how it is read."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from lambdag.model.api import wire
from lambdag.model.errors import BadInput

T = TypeVar("T")
W = TypeVar("W", bound=wire.Object)
Reshape = Callable[[wire.Json], wire.Json]


@dataclass(frozen=True, eq=False)
class ObjectKind(Generic[T]):
    """A kind that is watched. Its objects are keyed by `namespace/name`, or by name alone."""

    name: str
    group: str = field(repr=False)
    wire_type: type[wire.Object] = field(repr=False)
    convert: Callable[[Any], T | None] = field(repr=False)
    namespaced: bool = field(default=True, repr=False)
    version: str = field(default="v1", repr=False)
    field_selector: str = field(default="", repr=False)
    is_custom: bool = field(default=False, repr=False)  # Its definition may not be installed.
    is_optional: bool = field(default=False, repr=False)  # Built in, but not in every cluster.
    # If set, it gives the value of an object that cannot be read, from the cause.
    unreadable: Callable[[str], T] | None = field(default=None, repr=False)
    # If set, it gives what can be told of a live object that cannot be read, from it and the cause.
    read_in_part: Callable[[wire.Source, str], T] | None = field(default=None, repr=False)
    # The versions that other releases serve it in, best first. Each has the function that gives
    # its objects the shape of `version`, or None if they have it.
    other_versions: Mapping[str, Reshape | None] = field(default_factory=dict, repr=False)
    reshape: Reshape | None = field(default=None, repr=False)  # Set in one of `versions`.

    @functools.cached_property
    def versions(self) -> "tuple[ObjectKind[T], ...]":
        """Itself, and then a copy for each of its other versions."""
        others = self.other_versions.items()
        return self, *(replace(self, version=v, reshape=f, other_versions={}) for v, f in others)

    def reshaped(self, source: wire.Source) -> wire.Source:
        """An object of this version, in the shape of the wire type."""
        return self.reshape(wire.decode(source, wire.Json)) if self.reshape else source

    @property
    def may_be_absent(self) -> bool:
        return self.is_custom or self.is_optional

    @property
    def plural(self) -> str:
        name = self.name.lower()
        return (
            f"{name[:-1]}ies" if name.endswith("y") else name + ("es" if name[-1] == "s" else "s")
        )

    @property
    def title(self) -> str:
        """Its name, as kubectl and RBAC write it."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def path(self) -> str:
        return f"{self._root}/{self.plural}"

    def path_of(self, key: str) -> str:
        namespace, _, name = key.rpartition("/")
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{self._root}{scope}/{self.plural}/{name}"

    @property
    def _root(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}"


def custom_kind(
    name: str,
    api_version: str,
    wire_type: type[W],
    convert: Callable[[W], T],
    unreadable: Callable[[str], T],
) -> ObjectKind[T]:
    """Another project's kind. If `convert` raises `BadInput`, the object is `unreadable`."""

    def read(found: W) -> T:
        try:
            return convert(found)
        except BadInput as error:
            return unreadable(str(error))

    group, version = api_version.split("/")
    return ObjectKind(
        name, group, wire_type, read, version=version, is_custom=True, unreadable=unreadable
    )
