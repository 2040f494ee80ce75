"""Writes the objects of resource.k8s.io/v1 as the releases before 1.34 serve them."""

from tests.device_manifests import API_VERSION


def as_of_release(manifest, release):
    if manifest["apiVersion"] != API_VERSION or release >= 34:
        return manifest
    if release == 33:
        return manifest | {"apiVersion": "resource.k8s.io/v1beta2"}
    spec = _SPECS.get(manifest["kind"], dict)(manifest["spec"])
    return manifest | {"apiVersion": "resource.k8s.io/v1beta1", "spec": spec}


def _slice(spec):
    devices = map(dict, spec["devices"])
    return spec | {"devices": [{"name": each.pop("name"), "basic": each} for each in devices]}


def _claim(spec):
    requests = [{"name": each["name"], **each["exactly"]} for each in spec["devices"]["requests"]]
    return {"devices": spec["devices"] | {"requests": requests}}


_SPECS = {
    "ResourceSlice": _slice,
    "ResourceClaim": _claim,
    "ResourceClaimTemplate": lambda spec: {"spec": _claim(spec["spec"])},
}
