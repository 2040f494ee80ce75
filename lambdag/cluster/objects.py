"""The objects of every kind in the catalog."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from lambdag.cluster.changes import Changes
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind

T = TypeVar("T")
MADE_UP = "~"  # In the name of an object that only the planner has. No real name has a tilde.


class Objects:
    """A store for each kind, by key, which tells its followers of each change."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._stores: dict[ObjectKind[Any], dict[str, Any]] = {kind: {} for kind in catalog.ALL}
        self._followers: dict[ObjectKind[Any], list[Callable[[str, Any, Any], None]]] = {
            kind: [] for kind in catalog.ALL
        }

    def of(self, kind: ObjectKind[T]) -> Mapping[str, T]:
        """A live view."""
        return self._stores[kind]

    def follow(
        self, kind: ObjectKind[T], on_change: Callable[[str, T | None, T | None], None]
    ) -> None:
        """Call `on_change` with the key, the old value and the new one of each change."""
        self._followers[kind].append(on_change)

    def put(self, kind: ObjectKind[T], key: str, value: T | None) -> None:
        """Store an object. None removes it."""
        store = self._stores[kind]
        if (before := store.get(key)) == value:
            return
        if value is None:
            del store[key]
        else:
            store[key] = value
        self._changes.keys.extend((kind, (kind, key)))
        for on_change in self._followers[kind]:
            on_change(key, before, value)

    def replace_all(self, kind: ObjectKind[T], values: Mapping[str, T | None]) -> None:
        for key in sorted(self._stores[kind].keys() - values.keys()):
            if MADE_UP not in key:
                self.put(kind, key, None)
        for key, value in values.items():
            self.put(kind, key, value)
