"""The operator's RBAC rights. They are checked at start, so that it does not fail pod by pod."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from lambdag.kube import lease
from lambdag.kube.client.api import Api, ApiError, Backoff, decode_reply
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.errors import LambdagError
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.gangs.sources.volcano import VOLCANO_GROUPS

_TRIES = 6


class Right(NamedTuple):
    """The `resourceAttributes` of an access review."""

    verb: str
    resource: str
    subresource: str = ""
    group: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}".rstrip(".")
        words = [self.verb, f"{resource}/{self.subresource}".rstrip("/"), self.name]
        return " ".join(filter(None, [*words, self.namespace and f"in {self.namespace}"]))


def _to(verb: str, kind: ObjectKind[Any], subresource: str = "") -> Right:
    return Right(verb, kind.plural, subresource, kind.group)


def _to_read(*, custom: bool) -> list[Right]:
    chosen = (kind for kind in catalog.ALL if kind.is_custom == custom)
    return [_to(verb, kind) for kind in chosen for verb in ("list", "watch")]


_REQUIRED = (
    *(Right(verb, "nodes") for verb in ("list", "watch")),
    *(Right(verb, "pods") for verb in ("get", "list", "watch", "delete")),
    Right("create", "pods", "binding"),
    Right("patch", "pods", "status"),
    Right("create", "events", group="events.k8s.io"),
    *(_to("patch", kind) for kind in (catalog.PVCS, catalog.VOLUMES, VOLCANO_GROUPS)),
    _to("patch", VOLCANO_GROUPS, "status"),
    _to("get", catalog.RESOURCE_CLAIMS),
    # Kubernetes asks for `binding` from 1.36.
    *(_to("patch", catalog.RESOURCE_CLAIMS, part) for part in ("", "status", "binding")),
    *_to_read(custom=False),
)
REQUIRED_RIGHTS = tuple(dict.fromkeys(_REQUIRED))
# Without these, only the pods that need them wait: so an older role does not stop an upgrade.
EXTENDED_CLAIM_RIGHTS = tuple(_to(verb, catalog.RESOURCE_CLAIMS) for verb in ("create", "delete"))
CLAIM_UPDATE_RIGHTS = tuple(
    _to("update", catalog.RESOURCE_CLAIMS, part) for part in ("", "status", "binding")
)
# The chart's ClusterRole is generated from these. A custom kind that is forbidden counts as empty.
OPERATOR_RIGHTS = (
    *REQUIRED_RIGHTS,
    *EXTENDED_CLAIM_RIGHTS,
    *CLAIM_UPDATE_RIGHTS,
    *_to_read(custom=True),
    _to("patch", POD_GROUPS, "status"),
)
# Granted only where rebalancing is enabled, along with those to the journal.
MOVE_RIGHTS = (Right("create", "pods", "eviction"), Right("get", "nodes"), Right("patch", "nodes"))


class _Decision(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Decision


def to_elect(namespace: str, name: str) -> list[Right]:
    names = {"get": name, "update": name, "create": ""}
    return [Right(verb, "leases", "", lease.GROUP, namespace, each) for verb, each in names.items()]


def to_make_certificates(namespace: str, name: str) -> list[Right]:
    webhooks = "mutatingwebhookconfigurations", "", "admissionregistration.k8s.io", ""
    places = (("secrets", "", "", namespace), webhooks)
    return [Right(verb, *place, name) for place in places for verb in ("get", "patch")]


def to_keep_journal(namespace: str, name: str) -> list[Right]:
    """The leader and `lambdag apply` need the same."""
    verbs = "get", "list", "watch", "patch"
    return [Right(verb, "configmaps", namespace=namespace, name=name) for verb in verbs]


def to_make_journal(namespace: str) -> Right:
    """Needed only without the chart, which makes the journal itself."""
    return Right("create", "configmaps", namespace=namespace)


async def has_all(api: Api, rights: Iterable[Right]) -> bool:
    """Stops asking at the first that is missing."""
    for right in rights:
        if not await _is_allowed(api, right):
            return False
    return True


async def missing(api: Api, rights: Iterable[Right]) -> str:
    """Those that this account lacks, as a list to print. Empty if it has them all."""
    return ", ".join([str(right) for right in rights if not await _is_allowed(api, right)])


async def require(api: Api, rights: Iterable[Right]) -> None:
    if listed := await missing(api, rights):
        raise LambdagError(f"forbidden: this account needs the right to {listed}")


async def may_hold(api: Api, namespace: str) -> bool:
    """Whether we can make stand-ins there. Scheduling works without them."""
    return await _is_allowed(api, Right("create", "pods", namespace=namespace))


async def require_reading(api: Api) -> None:
    """Checks the rights to list by trying them, since a dry run sends nothing but reads."""
    built_in = (kind for kind in catalog.ALL if not kind.is_custom)
    for path in (kinds.NODES.path, *(kind.path for kind in built_in)):
        try:
            await _patiently(partial(api.request, "GET", path, params={"limit": "1"}))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND or path == kinds.NODES.path:
                raise


async def _is_allowed(api: Api, right: Right) -> bool:
    review = {"spec": {"resourceAttributes": right._asdict()}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    reply = await _patiently(partial(api.request, "POST", path, review, is_harmless=True))
    return decode_reply(reply, _Review).status.allowed


async def _patiently(request: Callable[[], Awaitable[bytes]]) -> bytes:
    """Retries while the server is busy. One that cannot be reached is likely the wrong one."""
    backoff = Backoff(0.2, 2)
    for _ in range(_TRIES - 1):
        try:
            return await request()
        except ApiError as error:
            if error.status is None or not error.transient:
                raise
            await backoff.wait(error)
    return await request()
