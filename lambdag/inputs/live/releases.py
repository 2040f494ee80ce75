"""Finds the releases of lambdag that are installed, with whatever rights the account has.

Any tenant can put our labels on a pod or a ConfigMap. What confirms a release is its
ClusterRoleBinding, which only an administrator can make, and whose subject names its namespace.
"""

import contextlib
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from lambdag.config.config import Config
from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.kube.rbac import Right
from lambdag.model.api import wire
from lambdag.model.errors import LambdagError
from lambdag.model.pods.groups import KUBE_SYSTEM

DEFAULT_NAME = Config().scheduler_name
CONFIG_MAPS = Right("list", "configmaps")
BINDINGS = Right("list", "clusterrolebindings", group="rbac.authorization.k8s.io")
_RELEASE_KEY = "lambdag.io/release"
_OF_A_RELEASE = f"app.kubernetes.io/name=lambda-g,{_RELEASE_KEY}"
_REPLICAS = f"{_OF_A_RELEASE},app.kubernetes.io/component=scheduler"
# Where the manual and manifests/ install it. These are no tenant's.
_USUAL_NAMESPACES = (DEFAULT_NAME, KUBE_SYSTEM)


class Release(NamedTuple):
    """A place where lambdag may be installed. Its objects are named after its `schedulerName`."""

    namespace: str
    name: str
    doubt: str = ""  # Why it could be a tenant's imitation.
    is_guess: bool = False  # Nothing was seen there.


class Forbidden(LambdagError):
    """The account may not read something."""

    def __init__(self, *rights: Right) -> None:
        super().__init__(f"this account needs the right to {', '.join(map(str, rights))}")


class _Subject(wire.Fields):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class Item(wire.Object):
    """What we read of a pod, a ConfigMap or a ClusterRoleBinding."""

    data: dict[str, str] = {}
    subjects: list[_Subject] = []


class _List(msgspec.Struct):
    items: list[Item] | None = None


async def find_releases(
    api: Api, namespace: str | None, name: str | None, context_namespace: str
) -> list[Release]:
    """Those in this namespace and of this name, if given. With no sign of any, the usual places."""
    if namespace and name:
        return [Release(namespace, name)]
    seen = await _seen(api)
    bindings, doubts = await _bindings(api, {name or DEFAULT_NAME, *(each.name for each in seen)})
    granted = {
        each.metadata.name: subject.namespace
        for each in filter(_has_its_name, bindings)
        for subject in each.subjects
        if (subject.kind, subject.name) == ("ServiceAccount", each.metadata.name)
    }

    def judged(place: Release) -> Release:
        if place.namespace in (namespace, *_USUAL_NAMESPACES):
            return place
        lacking = f"no ClusterRoleBinding {place.name} names that namespace"
        return place._replace(doubt=doubts.get(place.name, lacking))

    found = [Release(where, each) for each, where in granted.items()]
    found += (judged(each) for each in seen if each.name not in granted)
    guesses = [namespace] if namespace else [context_namespace, name, *_USUAL_NAMESPACES]
    return sorted(
        each for each in found if namespace in (None, each.namespace) and name in (None, each.name)
    ) or [
        judged(Release(each, name or DEFAULT_NAME, is_guess=True))
        for each in dict.fromkeys(filter(None, guesses))
    ]


async def labelled(api: Api, kind: Right, selector: str) -> list[Item]:
    """Empty if the account may not list them across the cluster."""
    with contextlib.suppress(Forbidden):
        return await _list(api, kind, labelSelector=selector)
    return []


async def named(api: Api, right: Right) -> Item | None:
    """The object that the right names. Either `list` or `get` will do, even for that name alone."""
    with contextlib.suppress(Forbidden):
        return next(
            iter(await _list(api, right, fieldSelector=f"metadata.name={right.name}")), None
        )
    try:
        reply = await api.get_if_present(f"{_collection(right)}/{right.name}")
    except ApiError as error:
        raise _as_forbidden(error, right) from None
    return None if reply is None else decode_reply(reply, Item)


async def _seen(api: Api) -> set[Release]:
    """Where our ConfigMaps are, or else the chart's replicas: few may list all ConfigMaps."""
    try:
        ours = await _list(api, CONFIG_MAPS, labelSelector=_OF_A_RELEASE)
        items = list(filter(_has_its_name, ours))
    except Forbidden:
        items = await labelled(api, Right("list", "pods"), _REPLICAS)
    places = ((each.metadata.namespace, each.metadata.labels.get(_RELEASE_KEY)) for each in items)
    return {Release(namespace, name) for namespace, name in places if name}


async def _bindings(api: Api, names: set[str]) -> tuple[list[Item], dict[str, str]]:
    """Ours, or else those of these names. Also why each of the others could not be read."""
    with contextlib.suppress(Forbidden):
        return await _list(api, BINDINGS, labelSelector=_OF_A_RELEASE), {}
    found, refusals = [], {}
    for name in sorted(names):
        try:
            found.append(await named(api, BINDINGS._replace(name=name)))
        except Forbidden as error:
            refusals[name] = f"to check it, {error}"
    return list(filter(None, found)), refusals


def _has_its_name(item: Item) -> bool:
    """The release's other objects have a suffix, such as `-standby`."""
    return item.metadata.labels.get(_RELEASE_KEY) == item.metadata.name


async def _list(api: Api, right: Right, **selectors: str) -> list[Item]:
    try:
        # Version 0 is served from the API server's cache, which matters with many pods.
        params = selectors | {"resourceVersion": "0"}
        reply = await api.request("GET", _collection(right), params=params)
    except ApiError as error:
        raise _as_forbidden(error, right) from None
    return decode_reply(reply, _List).items or []


def _collection(right: Right) -> str:
    version = f"/apis/{right.group}/v1" if right.group else "/api/v1"
    return f"{version}{right.namespace and f'/namespaces/{right.namespace}'}/{right.resource}"


def _as_forbidden(error: ApiError, right: Right) -> LambdagError:
    return Forbidden(right) if error.status == HTTPStatus.FORBIDDEN else error
