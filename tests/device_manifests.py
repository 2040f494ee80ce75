"""Short ways to write the objects of Dynamic Resource Allocation."""

from collections.abc import Mapping, Sequence
from typing import Any

from lambdag.model.api.wire import Json

API_VERSION = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
CLASS = "gpu"
_TYPES = {bool: "bool", int: "int", str: "string"}


def selectors(*expressions: str) -> list[Json]:
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name: str = CLASS, *expressions: str, **spec: Any) -> Json:
    spec["selectors"] = selectors(*(expressions or [f'device.driver == "{DRIVER}"']))
    return _object("DeviceClass", {"name": name}, spec)


def device(
    name: str,
    capacity: Mapping[str, object] | None = None,
    attributes: Mapping[str, Any] | None = None,
    **fields: Any,
) -> Json:
    """A capacity or an attribute that is a dict stays as it is."""
    return {
        "name": name,
        "capacity": {
            key: each if isinstance(each, dict) else {"value": str(each)}
            for key, each in (capacity or {}).items()
        },
        "attributes": {
            key: each if isinstance(each, dict) else {_TYPES[type(each)]: each}
            for key, each in (attributes or {}).items()
        },
        **fields,
    }


def resource_slice(node_name: str, devices: Sequence[Json], name: str = "", **spec: Any) -> Json:
    """A pool of its own. With no node's name, `spec` must say where it is."""
    name = name or node_name
    defaults = {"driver": DRIVER, "pool": {"name": name, "generation": 1, "resourceSliceCount": 1}}
    where = {"nodeName": node_name} if node_name else {}
    return _object("ResourceSlice", {"name": name}, defaults | where | {"devices": devices} | spec)


def want(*expressions: str, share: Mapping[str, object] | None = None, **fields: Any) -> Json:
    """The body of a request, or with a name, one of its alternatives."""
    if share is not None:
        fields["capacity"] = {"requests": {key: str(each) for key, each in share.items()}}
    return {"deviceClassName": CLASS, "selectors": selectors(*expressions), **fields}


def claim(name: str, *requests: Json | Sequence[Json], **fields: Any) -> Json:
    """A request is a `want`, or a list of them in order of preference. They are r0, r1, ..."""
    listed = [
        {"name": f"r{index}", "exactly": each}
        if isinstance(each, dict)
        else {
            "name": f"r{index}",
            "firstAvailable": [{"name": f"a{i}"} | w for i, w in enumerate(each)],
        }
        for index, each in enumerate(requests or [want()])
    ]
    metadata = {"name": name, "namespace": "default"}
    return _object("ResourceClaim", metadata, {"devices": {"requests": listed, **fields}})


def template(name: str, *requests: Json | Sequence[Json], **fields: Any) -> Json:
    made = claim(name, *requests, **fields)
    return _object("ResourceClaimTemplate", made["metadata"], {"spec": made["spec"]})


def claiming(*names: str) -> list[Json]:
    """For a pod's `resourceClaims`."""
    return [{"name": name, "resourceClaimName": name} for name in names]


def from_templates(*names: str) -> list[Json]:
    return [{"name": name, "resourceClaimTemplateName": name} for name in names]


def _object(kind: str, metadata: Json, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
