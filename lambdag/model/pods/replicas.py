"""Works out once what all the replicas of a pod have in common."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from lambdag.model.api import wire
from lambdag.model.values.sharing import key_of

T = TypeVar("T")
_MAX_SPECS = 2048
_ANY_NODE = "any"
_OF_NO_INTEREST = wire.Volume()


def once_per_spec(read: Callable[[wire.Pod], T]) -> Callable[[str, wire.PodSpec], T]:
    """Caches `read` by namespace and spec. It is given a pod that has nothing else.

    Replicas also differ in their node, and in the random name of their token's volume. So `read`
    learns only whether there is a node, and gets no volume of which only the name was decoded.
    """
    known: dict[bytes, T] = {}

    def cached(namespace: str, spec: wire.PodSpec) -> T:
        volumes = [each for each in spec.volumes if replace(each, name="") != _OF_NO_INTEREST]
        spec = replace(spec, node_name=spec.node_name and _ANY_NODE, volumes=volumes)
        key = key_of((namespace, spec))
        if (found := known.get(key)) is None:
            found = read(wire.Pod(wire.Metadata(namespace=namespace), spec))
            if len(known) >= _MAX_SPECS:
                known.clear()
            if key:
                known[key] = found
        return found

    return cached
