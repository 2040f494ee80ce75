"""The journal: one ConfigMap with the latest rebalance plan, and how far it has come.

It has a fixed name, so that RBAC can name it. Every write carries a resourceVersion, so of two
plans only one gets in. Later releases must still read it.
"""

import base64
import functools
import gzip
import hashlib
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from lambdag.kube.client.api import Api, ApiError, Backoff, decode_reply
from lambdag.kube.watch.kinds import Kind
from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.moves.plan import API_VERSION
from lambdag.model.moves.progress import Progress

# Whoever hands in a plan writes these.
PLAN, ID, CHECKSUM = "plan", "id", "checksum"
OFFERED_AT = "offeredAt"  # Renewed until a leader answers, to show that someone still wants it.
CANCEL = "cancel"  # The id of the plan to stop.
# The leader writes these.
PROGRESS, HISTORY = "progress", "history"
HEARTBEAT = "heartbeat"  # In Unix seconds. Renewed while it works on a plan.

SUFFIX = "-rebalance"
LABELS = {"app.kubernetes.io/name": "lambda-g", "app.kubernetes.io/component": "journal"}
_LARGEST_PLAIN = 64 * 1024  # A larger value is compressed, under its key and this ending.
_GZIP = ".gz"
_LARGEST_UNPACKED = 16 * 2**20
_TRIES = 10

Changes = Mapping[str, bytes | None]  # By key. None removes it.
NO_PLAN: Changes = dict.fromkeys((PLAN, ID, CHECKSUM, OFFERED_AT, CANCEL, PROGRESS, HEARTBEAT))


class Address(NamedTuple):
    """Where a scheduler's journal is."""

    namespace: str
    scheduler_name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def name(self) -> str:
        return self.scheduler_name + SUFFIX

    @property
    def collection(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/configmaps"

    @property
    def kind(self) -> Kind["Journal"]:
        return Kind("journal", self.collection, _journal_from, f"metadata.name={self.name}")


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str
    resource_version: str


class _ConfigMap(msgspec.Struct, rename="camel"):
    metadata: _Metadata
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


@dataclass(frozen=True)
class Journal:
    """One version of the ConfigMap. Anyone may have written it, so reading can raise `BadInput`."""

    uid: str
    version: str
    stored: Mapping[str, bytes]

    def text(self, key: str) -> str:
        return self.stored.get(key, b"").decode(errors="replace")

    def unpacked(self, key: str) -> bytes:
        if key in self.stored or key + _GZIP not in self.stored:
            return self.stored.get(key, b"")
        reader = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            data = reader.decompress(self.stored[key + _GZIP], _LARGEST_UNPACKED)
        except zlib.error as error:
            raise BadInput(f"{key}{_GZIP}: {error}") from None
        if not reader.eof:
            raise BadInput(f"{key}{_GZIP} is cut short, or has over {_LARGEST_UNPACKED:,} bytes")
        return data

    @property
    def packed_plan(self) -> bytes:
        return self.stored.get(PLAN, self.stored.get(PLAN + _GZIP, b""))

    @functools.cached_property
    def plan_id(self) -> str:
        """Empty if there is no plan. One that is edited in place becomes another plan."""
        if not self.packed_plan:
            return ""
        checksum = _checksum(self.packed_plan)
        return (self.text(CHECKSUM) == checksum and self.text(ID)) or checksum

    @functools.cached_property
    def progress(self) -> Progress | None:
        """That of its plan. None until a leader has answered."""
        if not (self.plan_id and (data := self.unpacked(PROGRESS))):
            return None
        try:
            progress = msgspec.json.decode(data, type=Progress)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(f"{PROGRESS}: {error}") from None
        if progress.api_version != API_VERSION:
            raise BadInput(f"{PROGRESS}: expected {API_VERSION}, found {progress.api_version:.60}")
        return progress if progress.id == self.plan_id else None

    @property
    def is_free(self) -> bool:
        """Whether a new plan may take the place of what it has."""
        return not self.plan_id or (self.progress is not None and self.progress.has_ended)


def packed(data: bytes) -> bytes:
    """A value as it is stored."""
    return data if len(data) <= _LARGEST_PLAIN else gzip.compress(data, 6, mtime=0)


def new_plan(plan_id: str, packed_plan: bytes) -> Changes:
    checksum = _checksum(packed_plan).encode()
    return {**NO_PLAN, PLAN: packed_plan, ID: plan_id.encode(), CHECKSUM: checksum}


async def read(api: Api, address: Address) -> Journal | None:
    reply = await api.get_if_present(f"{address.collection}/{address.name}")
    return None if reply is None else _journal_from(reply)


async def create(api: Api, address: Address) -> None:
    metadata = {"name": address.name, "labels": LABELS}
    try:
        await api.request("POST", address.collection, {"kind": "ConfigMap", "metadata": metadata})
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise


async def update(api: Api, address: Address, decide: Callable[[Journal], Changes]) -> bool:
    """Writes the `packed` values that `decide` returns for the newest version of the journal.

    False if it returns none, or if there is no journal.
    """
    backoff = Backoff(0.02, 0.5)
    for tries_left in reversed(range(_TRIES)):
        if (found := await read(api, address)) is None or not (changes := decide(found)):
            break
        try:
            await api.request(
                "PATCH", f"{address.collection}/{address.name}", _patch(found, changes)
            )
        except ApiError as error:
            if not (error.stale and tries_left):
                raise
            await backoff.wait()
        else:
            return True
    return False


async def update_plan(api: Api, address: Address, plan_id: str, changes: Changes) -> bool:
    """False if the journal no longer has this plan."""
    return await update(api, address, lambda found: changes if found.plan_id == plan_id else {})


def _patch(found: Journal, changes: Changes) -> object:
    plain: dict[str, str | None] = {}
    binary: dict[str, str | None] = {}
    for key, value in changes.items():
        plain[key] = binary[key] = binary[key + _GZIP] = None
        if value is not None and value.startswith(b"\x1f\x8b"):
            binary[key + _GZIP] = base64.b64encode(value).decode()
        elif value is not None:
            plain[key] = value.decode()
    return {"metadata": {"resourceVersion": found.version}, "data": plain, "binaryData": binary}


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _journal_from(source: wire.Source) -> Journal:
    assert isinstance(source, bytes | msgspec.Raw)
    found = decode_reply(source, _ConfigMap)
    stored = {key: text.encode() for key, text in found.data.items()} | found.binary_data
    return Journal(found.metadata.uid, found.metadata.resource_version, stored)
