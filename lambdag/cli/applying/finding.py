"""Finds the journal of the installed release, with whatever rights the user has."""

from http import HTTPStatus

import msgspec

from lambdag.config.config import Config
from lambdag.kube import journal, rbac
from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.model.errors import BadInput, LambdagError

_RELEASE_KEY = "lambdag.io/release"
_REPLICAS = "app.kubernetes.io/name=lambda-g,app.kubernetes.io/component=scheduler"
_JOURNALS = ",".join(map("=".join, journal.LABELS.items()))


class NotEnabled(LambdagError):
    """There is no journal."""


class _Metadata(msgspec.Struct):
    namespace: str
    name: str
    labels: dict[str, str] = {}


class _Item(msgspec.Struct):
    metadata: _Metadata


class _List(msgspec.Struct):
    items: list[_Item] | None = None


async def find_journal(
    api: Api, namespace: str | None, name: str | None, context_namespace: str
) -> journal.Address:
    """A journal that exists, and that this account may use. The flags narrow the search."""
    default_name = name or Config().scheduler_name
    if namespace and name:
        candidates = [journal.Address(namespace, name)]
    else:
        found = sorted(
            each
            for each in await _installed(api)
            if namespace in (None, each.namespace) and name in (None, each.scheduler_name)
        )
        guesses = [namespace] if namespace else [context_namespace, default_name, "kube-system"]
        candidates = found or [
            journal.Address(each, default_name) for each in dict.fromkeys(guesses)
        ]
    usable, forbidden = [], []
    for each in candidates:
        if lacks := await rbac.missing(api, rbac.to_keep_journal(each.namespace, each.name)):
            forbidden.append(lacks)
        elif await journal.read(api, each) is not None:
            usable.append(each)
    if len(usable) > 1:
        raise BadInput(
            f"several schedulers take plans: {', '.join(map(str, usable))};"
            " choose with --namespace and --scheduler"
        )
    if usable:
        return usable[0]
    hint = "" if namespace else ", or name lambdag's namespace with --namespace"
    if forbidden:
        raise LambdagError(
            f"forbidden: this account needs the right to {forbidden[0]};"
            f" enable rebalancing and have the Role {candidates[0].name} bound to it{hint}"
        )
    raise NotEnabled(
        f"rebalancing is not enabled: there is no ConfigMap {' or '.join(map(str, candidates))};"
        f" set the chart's rebalance.enabled or apply manifests/optional/rebalance.yaml{hint}"
    )


async def _installed(api: Api) -> set[journal.Address]:
    """Where journals are, or else where the chart's replicas are: few may list all ConfigMaps."""
    if journals := await _labelled(api, "configmaps", _JOURNALS):
        names = ((each.namespace, each.name.removesuffix(journal.SUFFIX)) for each in journals)
    else:
        replicas = await _labelled(api, "pods", f"{_REPLICAS},{_RELEASE_KEY}")
        names = ((each.namespace, each.labels[_RELEASE_KEY]) for each in replicas)
    return set(map(journal.Address._make, names))


async def _labelled(api: Api, plural: str, selector: str) -> list[_Metadata]:
    try:
        # Version 0 is served from the API server's cache, which matters with many pods.
        params = {"labelSelector": selector, "resourceVersion": "0"}
        reply = await api.request("GET", f"/api/v1/{plural}", params=params)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return []
    return [each.metadata for each in decode_reply(reply, _List).items or ()]
