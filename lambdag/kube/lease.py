"""Reads and writes the Lease that we share with kube-scheduler."""

from typing import Any, NamedTuple

import msgspec

from lambdag.kube.client.api import Api, decode_reply

GROUP = "coordination.k8s.io"


class Spec(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """A Lease's spec."""

    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(msgspec.Struct, frozen=True):
    """A Lease. The empty one stands for one that does not exist yet."""

    metadata: dict[str, Any] = {}  # Whole, so that a write keeps what others have added.
    spec: Spec = Spec()

    @property
    def exists(self) -> bool:
        return "resourceVersion" in self.metadata

    @property
    def annotations(self) -> dict[str, str]:
        return dict(self.metadata.get("annotations") or {})


class Address(NamedTuple):
    """Where a Lease is."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def collection(self) -> str:
        return f"/apis/{GROUP}/v1/namespaces/{self.namespace}/leases"


async def read(api: Api, address: Address) -> Lease | None:
    reply = await api.get_if_present(f"{address.collection}/{address.name}")
    return None if reply is None else decode_reply(reply, Lease)


async def write(api: Api, address: Address, lease: Lease) -> Lease:
    """Creates or updates it. Fails with a conflict if another has written it since it was read."""
    body = {
        "apiVersion": f"{GROUP}/v1",
        "kind": "Lease",
        "metadata": lease.metadata | {"name": address.name},
        "spec": lease.spec,
    }
    method, suffix = ("PUT", f"/{address.name}") if lease.exists else ("POST", "")
    return decode_reply(await api.request(method, address.collection + suffix, body), Lease)
