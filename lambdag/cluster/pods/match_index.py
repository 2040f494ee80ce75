"""Finds which of many selectors match a pod, without trying them all."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import unfile
from lambdag.model.values.selectors import PodMatch

Item = TypeVar("Item", bound=Hashable)
_Bucket = tuple[str | None, str, str]  # Namespace or None for any, label key, label value.
_ANY_LABEL = ("", "")
_ANY_LABELS = dict([_ANY_LABEL])


class MatchIndex(Generic[Item]):
    """Files each item under one label that a matching pod must have."""

    def __init__(self) -> None:
        self._buckets: dict[_Bucket, dict[Item, None]] = {}
        self._filed_in: dict[Item, set[_Bucket]] = {}

    def add(self, item: Item, match: PodMatch) -> None:
        scopes = match.namespaces if match.namespace_selector is None else [None]
        choices: list[set[_Bucket]] = [
            {(scope, each.key, value) for scope in scopes for value in each.values}
            for each in match.selector
            if each.operator == "In"
        ] or [{(scope, *_ANY_LABEL) for scope in scopes}]
        buckets = min(
            choices, key=lambda buckets: sum(len(self._buckets.get(b, ())) for b in buckets)
        )
        self._filed_in[item] = buckets
        for bucket in buckets:
            self._buckets.setdefault(bucket, {})[item] = None

    def discard(self, item: Item) -> None:
        for bucket in self._filed_in.pop(item, ()):
            unfile(self._buckets, bucket, item)

    def candidates(self, pod: Pod) -> list[Item]:
        """Every item that matches, once, and some that do not."""
        found: list[Item] = []
        if buckets := self._buckets:
            for key, value in (_ANY_LABELS | pod.labels).items():
                found += buckets.get((pod.namespace, key, value), ())
                found += buckets.get((None, key, value), ())
        return found
