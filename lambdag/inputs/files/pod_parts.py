"""Lets the pods of the input share their equal parts: all are held until the last file is read."""

from typing import Any, TypeVar

import msgspec

from lambdag.model.api import wire
from lambdag.model.values.sharing import key_of

T = TypeVar("T")
_MAX_PARTS = 8192
_NESTED = (list, dict, msgspec.Struct)


class PodParts:
    """The parts of the latest pods. Nobody may change a pod that has them: use `with_own_spec`."""

    def __init__(self) -> None:
        self._known: dict[bytes, Any] = {}

    def share(self, pod: wire.Pod) -> None:
        self._share_fields(pod.metadata)
        pod.spec, pod.status = self._shared(pod.spec), self._shared(pod.status)

    def _shared(self, part: T) -> T:
        known: T | None = self._known.get(key := key_of(part))
        if key and known is not None and known == part:  # Two types can have one encoding.
            return known
        if isinstance(part, wire.PodSpec | wire.PodStatus):
            self._share_fields(part)
        if len(self._known) >= _MAX_PARTS:
            self._known.clear()
        self._known[key] = part
        return part

    def _share_fields(self, whole: msgspec.Struct) -> None:
        for name in whole.__struct_fields__:
            if isinstance(part := getattr(whole, name), _NESTED):
                setattr(whole, name, self._shared(part))


def with_own_spec(pod: wire.Pod) -> wire.Pod:
    """A copy whose spec admission can fill in."""
    spec = msgspec.convert(msgspec.to_builtins(pod.spec), wire.PodSpec)
    return wire.Pod(pod.metadata, spec, pod.status)
