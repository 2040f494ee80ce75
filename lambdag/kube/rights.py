"""Checks at start that the operator may do its job, so that it does not fail pod by pod."""

from typing import NamedTuple

import msgspec

from lambdag.kube.api import Api, decode_reply
from lambdag.model import catalog
from lambdag.model.errors import LambdagError


class Right(NamedTuple):
    verb: str
    resource: str
    subresource: str = ""
    group: str = ""

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}".rstrip(".")
        return f"{self.verb} {resource}/{self.subresource}".rstrip("/")


OPERATOR_RIGHTS = (
    Right("list", "nodes"),
    Right("watch", "nodes"),
    Right("get", "pods"),
    Right("list", "pods"),
    Right("watch", "pods"),
    Right("delete", "pods"),
    Right("create", "pods", "binding"),
    Right("patch", "pods", "status"),
    Right("create", "events", group="events.k8s.io"),
    Right("patch", catalog.CLAIMS.plural),
    Right("patch", catalog.VOLUMES.plural),
    Right("patch", catalog.VOLCANO_GROUPS.plural, group=catalog.VOLCANO_GROUPS.group),
    Right("patch", catalog.VOLCANO_GROUPS.plural, "status", catalog.VOLCANO_GROUPS.group),
    Right("get", catalog.DEVICE_CLAIMS.plural, group=catalog.DEVICE_CLAIMS.group),
    *(
        Right("patch", catalog.DEVICE_CLAIMS.plural, part, catalog.DEVICE_CLAIMS.group)
        for part in ("", "status", "binding")
    ),
    *dict.fromkeys(
        Right(verb, kind.plural, group=kind.group)
        for kind in catalog.ALL
        if kind is not catalog.SUCCEEDED_MEMBERS
        for verb in ("list", "watch")
    ),
)


class _Decision(msgspec.Struct):
    allowed: bool


class _Review(msgspec.Struct):
    status: _Decision


async def require_operator_rights(api: Api) -> None:
    if missing := [right for right in OPERATOR_RIGHTS if not await _is_allowed(api, right)]:
        rights = ", ".join(map(str, missing))
        raise LambdagError(f"forbidden: this account needs the cluster-wide right to {rights}")


async def _is_allowed(api: Api, right: Right) -> bool:
    review = {"spec": {"resourceAttributes": right._asdict()}}
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    return decode_reply(await api.request("POST", path, review), _Review).status.allowed
