"""Gives objects of resource.k8s.io/v1beta1 the shape that v1beta2 and v1 have.

What is malformed or unknown stays in them, for the reader of v1 to find.
"""

from collections.abc import Callable
from typing import Any

from lambdag.model.api.wire import Json


def resource_slice(manifest: Json) -> Json:
    return _edited(manifest, ("spec", "devices"), _device)


def claim(manifest: Json) -> Json:
    return _edited(manifest, ("spec", "devices", "requests"), _request)


def claim_template(manifest: Json) -> Json:
    return _edited(manifest, ("spec", "spec", "devices", "requests"), _request)


def _device(device: Json) -> Json:
    if not isinstance(basic := device.get("basic"), dict):
        return device
    return {name: value for name, value in device.items() if name != "basic"} | basic


def _request(request: Json) -> Json:
    # Beside `firstAvailable`, the server writes an empty `deviceClassName`.
    stated = {name: value for name, value in request.items() if value not in (None, "")}
    outer: Json = {name: stated.pop(name) for name in ("name", "firstAvailable") if name in stated}
    return outer | {"exactly": stated} if stated else outer


def _edited(parent: Json, path: tuple[str, ...], edit: Callable[[Json], Json]) -> Json:
    """A copy with each item of the list at `path` edited."""
    child: Any = parent.get(path[0])
    if path[1:] and isinstance(child, dict):
        return parent | {path[0]: _edited(child, path[1:], edit)}
    if not path[1:] and isinstance(child, list):
        return parent | {
            path[0]: [edit(each) if isinstance(each, dict) else each for each in child]
        }
    return parent
