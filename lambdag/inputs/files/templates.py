"""Finds the pod templates inside a manifest, wherever its kind keeps them."""

from collections.abc import Iterator
from typing import Any

from lambdag.model.api import fields, wire


def has_pod_template(manifest: dict[str, Any]) -> bool:
    """For a kind that we do not know. Its containers give it away."""
    pending: list[Any] = [value for key, value in manifest.items() if key != "status"]
    while pending:
        if isinstance(value := pending.pop(), list):
            pending += value
        elif isinstance(value, dict):
            containers = value.get("containers")
            if isinstance(containers, list) and any(map(_is_container, containers)):
                return True
            pending += value.values()
    return False


def mark_unknown_constraints(decoded: Any, written: Any) -> Iterator[str]:
    """Notes in each template the unknown fields that keep its pods Pending. Yields the others."""
    if isinstance(decoded, wire.Pod):
        decoded.spec.unknown_constraints, others = fields.unknown_in_pod(written)
        yield from others
    elif isinstance(decoded, wire.Fields):
        if isinstance(decoded, wire.PodSpec):  # Extended by fields that are no pod's.
            decoded.unknown_constraints = fields.unknown_in_pod({"spec": written}).constraints
        names = zip(decoded.__struct_fields__, decoded.__struct_encode_fields__, strict=True)
        for name, key in names:
            if key not in ("metadata", "status") and written.get(key) is not None:
                yield from mark_unknown_constraints(getattr(decoded, name), written[key])
    elif isinstance(decoded, dict):
        for key in (each for each in written if each in decoded):
            yield from mark_unknown_constraints(decoded[key], written[key])
    elif isinstance(decoded, list):
        for item, source in zip(decoded, (w for w in written if w is not None), strict=False):
            yield from mark_unknown_constraints(item, source)


def _is_container(item: Any) -> bool:
    return isinstance(item, dict) and ("image" in item or "resources" in item)
