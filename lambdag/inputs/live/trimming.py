"""Cuts an object down to the fields that scheduling reads."""

import functools
from typing import Any

import msgspec.inspect

from lambdag.config.config import Config
from lambdag.inputs.controllers.volume_claims import DEFAULT_MARKS
from lambdag.model.api import device_wire, wire
from lambdag.model.api.fields import CONSTRAINTS, unsupported_in
from lambdag.model.api.schema import Path
from lambdag.model.dra.claims import EXTENDED_ANNOTATION
from lambdag.model.gangs import jobs, membership
from lambdag.model.pods import eviction_mark, foreign_needs, mark_keys, pod
from lambdag.model.storage import storage
from lambdag.model.workloads import adapters

# Other annotations can hold secrets.
_ANNOTATIONS = (
    *(*membership.ANNOTATIONS, *storage.ANNOTATIONS, *DEFAULT_MARKS),
    *adapters.ANNOTATIONS,
    *mark_keys.OF_OTHER_PROJECTS,
    pod.MIRROR_POD,
    EXTENDED_ANNOTATION,
)
# A driver's parameters can be secret, and a version says nothing once the cluster has moved on.
# A provider's ID can name a cloud account.
_LEFT_OUT = ("config", "resourceVersion", "providerID")
_CONDITIONS = (
    "PodScheduled",
    "Ready",
    *jobs.ENDINGS,
    "PodResizePending",
    "DisruptionTarget",
    "Unschedulable",
    eviction_mark.CONDITION,
)

_type_of = functools.cache(msgspec.inspect.type_info)


class Trimmer:
    """Keeps the fields that an object's wire type declares, which leaves out env and commands."""

    def __init__(self, *configs: Config) -> None:
        dimensions = (each for config in configs for each in config.dimensions)
        declared = (key for d in dimensions for key in (d.pod_annotation, d.node_annotation))
        self._annotations = {*_ANNOTATIONS, *declared}

    def trimmed(self, manifest: dict[str, Any], wire_type: type[wire.Object]) -> dict[str, Any]:
        kept: dict[str, Any] = self._walk(manifest, _type_of(wire_type))
        for path in unsupported_in(wire_type, manifest):
            kept = _with_field(kept, path)
        return kept

    def _walk(self, value: Any, kind: msgspec.inspect.Type) -> Any:
        match kind, value:
            case msgspec.inspect.StructType(cls=wire_type, fields=fields), dict():
                return {
                    name: self._field(wire_type, name, value[name], field.type)
                    for field in fields
                    if value.get(name := field.encode_name) is not None and name not in _LEFT_OUT
                }
            case msgspec.inspect.ListType(item_type=item), list():
                return [self._walk(each, item) for each in value]
            case msgspec.inspect.DictType(value_type=item), dict():
                return {key: self._walk(each, item) for key, each in value.items()}
            case msgspec.inspect.UnionType(types=[first, *_]), _:
                return self._walk(value, first)
            case msgspec.inspect.AnyType(), _:
                return value
            case (
                _,
                dict() | list(),
            ):  # A malformed object stays so, but what it holds may be secret.
                return type(value)()
        return value

    def _field(self, wire_type: type, name: str, value: Any, kind: msgspec.inspect.Type) -> Any:
        if name == "annotations" and isinstance(value, dict):
            return {key: text for key, text in value.items() if self._is_read(key)}
        # A device may name any condition, so all of those are read.
        if name == "conditions" and wire_type is not device_wire.DeviceStatus:
            value = [each for each in value if each.get("type") in _CONDITIONS]
        if name == "volumeMounts" and isinstance(value, list):
            value = [m for m in value if not isinstance(m, dict) or m.get("bindMountOptions")]
        is_claim_spec = name == "spec" and isinstance(kind, msgspec.inspect.DictType)
        if is_claim_spec and isinstance(devices := value.get("devices"), dict):
            return value | {"devices": {k: v for k, v in devices.items() if k not in _LEFT_OUT}}
        # A field that a newer release adds to these keeps the pod pending, so it must survive.
        is_whole = name == "resources" or (wire_type is wire.PodSpec and name in CONSTRAINTS)
        return value if is_whole else self._walk(value, kind)

    def _is_read(self, annotation: str) -> bool:
        is_listed = annotation in self._annotations or foreign_needs.is_read(annotation)
        return is_listed or annotation.startswith("lambdag.io/")


def _with_field(value: Any, path: Path) -> Any:
    """A copy that has the field. If trimming took it, it is empty: its value may be secret."""
    if not path:
        return {} if value is None else value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return (value or {}) | {str(step): _with_field((value or {}).get(step), rest)}
    items = [*(value or ())]
    items += [{}] * (step + 1 - len(items))
    items[step] = _with_field(items[step], rest)
    return items
