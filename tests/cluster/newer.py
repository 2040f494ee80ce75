"""Makes the sandbox look like a newer release, through the proxy.

The real server drops the fields that it lacks. So a test stores them in an annotation, and the
proxy merges them into every list, watch event and reply.
"""

import json

import yaml

from tests.helpers import ROOT
from tests.networks import definition

_RBAC = ROOT / "manifests/rbac.yaml"
ADDED = "test.example.com/added"
# The built-in group answers 404 for a custom kind, so PodGroups and Workloads are kept in another.
NATIVE, STORED = "scheduling.k8s.io", "scheduling.example.com/v1"


def adding(manifest, fields):
    """The manifest, with fields that only the proxy shows. Lists are merged by position."""
    return merged(manifest, edit_adding(fields))


def edit_adding(fields):
    """A merge patch that replaces an object's added fields."""
    return {"metadata": {"annotations": {ADDED: json.dumps(fields)}}}


def definitions():
    """For PodGroups and Workloads, which `NewerServer.group_versions` then serves."""
    found = [definition(STORED, kind) for kind in ("PodGroup", "Workload")]
    found[0]["spec"]["versions"][0]["subresources"] = {"status": {}}
    return found


def stored(native):
    """A PodGroup or Workload, as the sandbox takes it."""
    return native | {"apiVersion": STORED}


def rights_to_stored():
    """Gives the operator the same rights to those as manifests/ gives it to the real kinds."""
    role, binding = (
        next(e for e in yaml.safe_load_all(_RBAC.read_text()) if e["kind"] == kind)
        for kind in ("ClusterRole", "ClusterRoleBinding")
    )
    own = (each for each in role["rules"] if NATIVE in each["apiGroups"])
    role["rules"] = [each | {"apiGroups": [STORED.partition("/")[0]]} for each in own]
    role["metadata"] = binding["metadata"] = {"name": "stored-groups"}
    binding["roleRef"]["name"] = "stored-groups"
    return role, binding


def merged(base, added):
    if isinstance(base, dict) and isinstance(added, dict):
        return base | {name: merged(base.get(name), value) for name, value in added.items()}
    if isinstance(base, list) and isinstance(added, list):
        return [*map(merged, base, added), *base[len(added) :], *added[len(base) :]]
    return added


class NewerServer:
    """A handler for `Proxy`. Setting `release` upgrades the cluster."""

    def __init__(self, release):
        self.release = release
        self.group_versions = ()  # Those in which it serves `definitions`.

    def __call__(self, request):
        for version in self.group_versions:
            request.path = request.path.replace(f"/{NATIVE}/{version}", f"/{STORED}")
        edits = {"/version": self._version, "/apis": self._api_groups}
        request.forward(edits.get(request.path, with_added_fields))

    def _api_groups(self, line):
        if not self.group_versions:
            return line
        reply = json.loads(line)
        (own,) = (each for each in reply["groups"] if each["name"] == NATIVE)
        own["versions"] += [
            {"groupVersion": f"{NATIVE}/{each}", "version": each} for each in self.group_versions
        ]
        return json.dumps(reply).encode()

    def _version(self, line):
        return line.replace(b'"34"', b'"%d"' % self.release).replace(
            b"1.34", b"1.%d" % self.release
        )


def with_added_fields(line):
    if ADDED.encode() not in line:
        return line
    reply = json.loads(line)
    if "items" in reply:
        reply["items"] = list(map(_shown, reply["items"]))
    elif "object" in reply:
        reply["object"] = _shown(reply["object"])
    else:
        reply = _shown(reply)
    return json.dumps(reply).encode() + b"\n"


def _shown(found):
    added = (found.get("metadata", {}).get("annotations") or {}).get(ADDED)
    return merged(found, json.loads(added)) if added else found
