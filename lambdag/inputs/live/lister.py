"""Lists what it may of a live cluster, and keeps track of the rest."""

import dataclasses
from http import HTTPStatus
from typing import TypeVar

from lambdag.inputs.blind_spots import OTHER_NAMESPACES
from lambdag.inputs.progress import Progress
from lambdag.kube.client import credentials
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.watch import kinds
from lambdag.kube.watch.discovery import served
from lambdag.kube.watch.listing import list_all
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.errors import LambdagError

T = TypeVar("T")


class Lister:
    """Lists objects, and notes in `unseen` the kinds that the account may not list.

    It fails without the nodes, or without the pods of at least one namespace.
    """

    def __init__(self, api: Api, target: credentials.KubeConfig, progress: Progress) -> None:
        self._api = api
        self._target = target
        self._progress = progress
        self.unseen: list[str] = []
        self._refusal = ""

    async def nodes(self, kind: kinds.Kind[T]) -> list[T]:
        if (found := await self.if_allowed(kind)) is None:
            raise LambdagError(f"nothing can be said without the nodes: {self._refusal}")
        return found

    async def pods(self, kind: kinds.Kind[T]) -> list[T]:
        if (found := await self.if_allowed(kind)) is not None:
            return found
        refusal, listed = self._refusal, await self.if_allowed(kinds.of(catalog.NAMESPACES))
        names = [name for name, _ in listed or ()] or [credentials.own_namespace(self._target)]
        found, seen = [], 0
        for name in names:
            own = dataclasses.replace(kind, path=f"/api/v1/namespaces/{name}/pods")
            if (pods := await self.if_allowed(own)) is not None:
                found += pods
                seen += 1
        if not seen:
            raise LambdagError(f"without the pods, every node would look empty: {refusal}")
        if listed is None or seen < len(names):
            self.unseen.append(OTHER_NAMESPACES)
        return found

    async def objects(self, source: ObjectKind[object], kind: kinds.Kind[T]) -> list[T]:
        try:
            found = await self.if_allowed(kind)
        except ApiError as error:
            if not source.is_custom or error.status is None:
                raise
            found = None  # Its conversion webhook may be down, which says nothing of the rest.
        if found is None and source.title not in self.unseen and await self._exists(source):
            self.unseen.append(source.title)
        return found or []

    async def if_allowed(self, kind: kinds.Kind[T]) -> list[T] | None:
        count = 0

        def read(source: wire.Source) -> T:
            nonlocal count
            self._progress(f"Reading {kind.name}", count := count + 1, None)
            return kind.read(source)

        try:
            return (await list_all(self._api, dataclasses.replace(kind, read=read)))[0]
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                self._refusal = str(error)
                return None
            if kind.may_be_absent and error.status == HTTPStatus.NOT_FOUND:
                return []
            raise

    async def _exists(self, kind: ObjectKind[object]) -> bool:
        """Whether the kind is served. RBAC comes first, so one that is not can be forbidden too."""
        return not kind.may_be_absent or bool(await served(self._api, [kind.path]))
