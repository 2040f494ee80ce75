"""Labels and annotations with which a pod asks another scheduler for something that we lack.

Queues, quotas and preferences are not among them, since a pod runs as it should without those.
"""

import functools
import re
from collections.abc import Callable, Iterator

import msgspec

from lambdag.model.api import wire
from lambdag.model.gangs.sources import koordinator

_KOORDINATOR = "scheduling.koordinator.sh"
# KAI takes these for requests, and has the container's or the MIG profile's name in the key.
_REQUEST = re.compile(r"nvidia\.com/(mig-[0-9]+g\..+|container\..+\.gpu-(memory|compute)\..+)")


def _unless_field_is(name: str, *harmless: str) -> Callable[[str], bool]:
    """For a value in JSON. One that is malformed may be a need."""

    def is_need(text: str) -> bool:
        try:
            return msgspec.json.decode(text, type=dict).get(name) not in (None, "", *harmless)
        except msgspec.DecodeError:
            return bool(text)

    return is_need


# By key, whether a value is a hard need.
_ANNOTATIONS: dict[str, Callable[[str], bool]] = {
    "gpu-fraction": bool,
    "gpu-memory": bool,
    "gpu-fraction-num-devices": bool,
    f"{_KOORDINATOR}/resource-spec": _unless_field_is("requiredCPUBindPolicy"),
    f"{_KOORDINATOR}/numa-topology-spec": _unless_field_is("numaTopologyPolicy", "BestEffort"),
    f"{_KOORDINATOR}/device-allocate-hint": bool,
    f"{_KOORDINATOR}/device-joint-allocate": bool,
    f"{_KOORDINATOR}/gpu-partition-spec": bool,
    f"{_KOORDINATOR}/reservation-affinity": bool,
    "volcano.sh/numa-topology-policy": lambda text: text not in ("", "none", "best-effort"),
}
_LABELS: dict[str, Callable[[str], bool]] = {
    "koordinator.sh/qosClass": lambda text: text in ("LSE", "LSR"),  # Its scheduler picks the CPUs.
    "kai.scheduler/node-pool": lambda text: text not in ("", "default"),
}
_KEYS = frozenset((*_ANNOTATIONS, *koordinator.ANNOTATIONS))


@functools.lru_cache(maxsize=1024)
def is_read(annotation: str) -> bool:
    return annotation in _KEYS or _REQUEST.fullmatch(annotation) is not None


def found_in(metadata: wire.Metadata) -> Iterator[str]:
    for key, is_need in _LABELS.items():
        if key in metadata.labels and is_need(metadata.labels[key]):
            yield f"the label {key}"
    if stated := {key: text for key, text in metadata.annotations.items() if is_read(key)}:
        own = (key for key in stated if key not in koordinator.ANNOTATIONS)
        keys = [key for key in own if _ANNOTATIONS.get(key, bool)(stated[key])]
        yield from (f"the annotation {key}" for key in (*keys, *koordinator.unsupported(stated)))
