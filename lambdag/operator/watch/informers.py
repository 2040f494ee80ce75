"""One list-and-watch for each kind that the planner reads, turned into its events."""

import asyncio
from collections.abc import Callable
from typing import Any

import structlog

from lambdag.kube import clock
from lambdag.kube.client.api import Api
from lambdag.kube.watch import kinds
from lambdag.kube.watch.discovery import Discovery
from lambdag.kube.watch.informer import Informer, all_watching
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import Server
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.planner import daemons, events

log = structlog.get_logger()

_LISTED_AGAIN = (
    catalog.SUCCEEDED_MEMBERS,
    catalog.PVCS,
    catalog.VOLUMES,
    catalog.RESOURCE_CLAIMS,
)


class Informers:
    """The informers of nodes, of unfinished pods, and of every kind in the catalog.

    `is_ours` tells the names of the schedulers whose waiting pods kopf will bring.
    """

    def __init__(
        self, api: Api, handle: Callable[[events.Event], None], is_ours: Callable[[str], bool]
    ) -> None:
        self._api = api
        self._handle = handle
        self._discovery = Discovery(api, map(kinds.of, catalog.ALL), self._see_server)
        self._caveats: set[str] = set()
        self._unbound: dict[str, Pod] | None = {}  # By uid, until `hand_over_unbound`.
        nodes = Informer(
            api,
            kinds.NODES,
            on_list=self._list_nodes,
            on_change=lambda node: handle(events.NodeSeen(node)),
            on_delete=lambda node: handle(events.NodeGone(node.name)),
            discovery=self._discovery,
        )
        self._pods = pods = Informer(
            api,
            kinds.pods_beside(lambda name: self._unbound is None and is_ours(name)),
            on_list=self._list_pods,
            on_change=self._see_pod,
            on_delete=self._forget_pod,
            discovery=self._discovery,
        )
        self._others = others = {kind: self._informer_of(kind) for kind in catalog.ALL}
        self._all: list[Informer[Any]] = [nodes, pods, *others.values()]
        self._written: list[Informer[Any]] = [pods, *(others[each] for each in _LISTED_AGAIN)]

    @property
    def synced(self) -> bool:
        return all(informer.synced for informer in self._all)

    @property
    def is_connected(self) -> bool:
        return all(informer.watching.is_set() for informer in self._all)

    async def connected(self) -> None:
        await all_watching(*self._all)

    def start_from_cache(self) -> None:
        """Lets the first lists be stale where `catch_up_with_schedulers` will repeat them."""
        for informer in self._written:
            informer.may_list_stale = True

    async def catch_up_with_schedulers(self) -> None:
        """Lists pods, volumes and claims, since a watch may lag behind the last leader's writes."""
        await asyncio.gather(*(informer.list_again() for informer in self._written))

    def ask_for_list_of_pods(self) -> None:
        self._pods.ask_for_list()

    def hand_over_unbound(self) -> tuple[list[Pod], str]:
        """Gives, once, the pods that have no node and the version from which to watch them.

        A list of only those would make an API server that reads from etcd decode every pod again.
        """
        assert self._unbound is not None
        pods, self._unbound = list(self._unbound.values()), None
        return pods, self._pods.version

    async def run(self) -> None:
        # We plan though a custom kind's first list fails, and its objects must not seem deleted.
        for kind in self._others:
            if kind.is_custom:
                self._handle(events.ObjectsListed(kind, {}, is_forbidden=True))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._discovery.run())
            for informer in self._all:
                tasks.create_task(informer.run())

    def _see_server(self, server: Server) -> None:
        """It comes before any list, since every informer first asks discovery."""
        if (caveat := server.caveat()) and caveat not in self._caveats:
            self._caveats.add(caveat)
            log.warning("unknown release of Kubernetes", message=caveat)
        self._handle(events.ServerSeen(server))

    def _list_nodes(self, nodes: list[Node], _: float) -> None:
        self._handle(events.NodesListed(nodes, new_since=clock.timestamp(daemons.RESERVE_SECONDS)))

    def _list_pods(self, pods: list[Pod], begun_at: float) -> None:
        unbound = [pod for pod in pods if not pod.node_name]
        if self._unbound is not None:
            self._unbound = {pod.uid: pod for pod in unbound}
        self._handle(events.BoundPodsListed([pod for pod in pods if pod.node_name], begun_at))
        self._handle(events.UnboundPodsListed(unbound))

    def _see_pod(self, pod: Pod) -> None:
        if self._unbound is not None:
            if pod.node_name:
                self._unbound.pop(pod.uid, None)
            else:
                self._unbound[pod.uid] = pod
        self._handle(events.BoundPodSeen(pod) if pod.node_name else events.UnboundPodSeen(pod))

    def _forget_pod(self, pod: Pod) -> None:
        if self._unbound is not None:
            self._unbound.pop(pod.uid, None)
        self._handle(events.BoundPodGone(pod.uid))

    def _informer_of(self, kind: ObjectKind[Any]) -> Informer[tuple[str, Any]]:
        return Informer(
            self._api,
            kinds.of(kind),
            on_list=lambda found, _: self._handle(
                events.ObjectsListed(kind, dict(found), self._others[kind].is_forbidden)
            ),
            on_change=lambda found: self._handle(events.ObjectSeen(kind, *found)),
            on_delete=lambda found: self._handle(events.ObjectSeen(kind, found[0], None)),
            discovery=self._discovery,
        )
