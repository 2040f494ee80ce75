"""Makes many like objects by putting copies straight into etcd, which is quicker than the API."""

import base64
import uuid
from collections.abc import Iterable, Sequence

import msgspec
import urllib3

from lambdag.model.api.wire import Json
from lambdag.sandbox.client import collection_path, object_path
from lambdag.sandbox.control_plane import Sandbox

_PER_TRANSACTION = 128  # etcd's limit.


def create(
    sandbox: Sandbox, first: Json, own: Sequence[str], others: Iterable[Sequence[str]]
) -> Json:
    """Creates `first` with its status, and returns it as stored.

    Each of `others` makes a copy, with those texts in place of the `own` ones. A text must be as
    long as the one that it replaces, so that the protobuf stays valid.
    """
    sandbox.client.create(first)
    status = {"status": first["status"]}
    made = sandbox.client.request("PATCH", f"{object_path(first)}/status", status)
    metadata, resource = made["metadata"], collection_path(first).rpartition("/")[2]
    names = "/registry", resource, metadata.get("namespace"), metadata["name"]
    key = "/".join(filter(None, names)).encode()
    (stored,) = _ask_etcd(sandbox, "range", {"key": key})["kvs"]
    original, puts = {"key": key, "value": base64.b64decode(stored["value"])}, []
    for texts in others:
        copy = original
        for old, new in zip((*own, metadata["uid"]), (*texts, str(uuid.uuid4())), strict=True):
            copy = {part: data.replace(old.encode(), new.encode()) for part, data in copy.items()}
        puts.append({"requestPut": copy})
    for start in range(0, len(puts), _PER_TRANSACTION):
        _ask_etcd(sandbox, "txn", {"success": puts[start : start + _PER_TRANSACTION]})
    return made


def _ask_etcd(sandbox: Sandbox, verb: str, request: Json) -> Json:
    body = msgspec.json.encode(request)  # Bytes become base64, as etcd wants them.
    reply = urllib3.request("POST", f"{sandbox.etcd_url}/v3/kv/{verb}", body=body, timeout=120)
    if reply.status != 200:
        raise SystemExit(f"etcd refused: {reply.data.decode()}")
    return reply.json()
