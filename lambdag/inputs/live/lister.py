"""Lists what it may of a live cluster, and keeps track of the rest."""

import dataclasses
from http import HTTPStatus
from typing import TypeVar

from lambdag.inputs.blind_spots import OTHER_NAMESPACES
from lambdag.inputs.files import kinds as file_kinds
from lambdag.inputs.progress import Progress
from lambdag.kube.client import credentials
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.watch import kinds
from lambdag.kube.watch.discovery import Discovery
from lambdag.kube.watch.listing import list_all
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import Server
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
        self._discovery = Discovery(api, map(kinds.of, file_kinds.ALL))

    async def server(self) -> Server:
        return await self._discovery.server()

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
        if found is None and source.title not in self.unseen:
            self.unseen.append(source.title)
        return found or []

    async def if_allowed(self, kind: kinds.Kind[T]) -> list[T] | None:
        server = await self.server()
        # It lists even what discovery lacks: that is incomplete while a server starts.
        served = (found := kind.served_by(server)) or kind
        count = 0

        def read(source: wire.Source) -> T:
            nonlocal count
            self._progress(f"Reading {kind.name}", count := count + 1, None)
            return served.read(source)

        try:
            return (await list_all(self._api, dataclasses.replace(served, read=read)))[0]
        except ApiError as error:
            if found is None and error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                return []
            if error.status == HTTPStatus.FORBIDDEN:
                self._refusal = str(error)
                return None
            if kind.may_be_absent and error.status == HTTPStatus.NOT_FOUND:
                if server.served is None:
                    return []
                problem = f"only some of the API servers serve {served.path}; try again"
                raise ApiError(problem, error.status) from None
            raise
