"""Makes the sandbox look like a newer release, through the proxy.

The real server drops the fields that it lacks. So a test stores them in an annotation, and the
proxy merges them into every list, watch event and reply.
"""

import json

ADDED = "test.example.com/added"


def adding(manifest, fields):
    """The manifest, with fields that only the proxy shows. Lists are merged by position."""
    return merged(manifest, edit_adding(fields))


def edit_adding(fields):
    """A merge patch that replaces an object's added fields."""
    return {"metadata": {"annotations": {ADDED: json.dumps(fields)}}}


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

    def __call__(self, request):
        request.forward(self._version if request.path == "/version" else with_added_fields)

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
