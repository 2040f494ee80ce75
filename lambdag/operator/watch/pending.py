"""Brings the planner its pending pods: those that the informer has, then kopf's watch."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future

import structlog
from msgspec.structs import replace

from lambdag.kube.client import credentials
from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.watch import kinds, listing
from lambdag.model.pods.pod import Pod
from lambdag.operator.watch import intake
from lambdag.operator.watch.watch_filter import Echoes, WatchFilter
from lambdag.planner import events

log = structlog.get_logger()
LIST_EVERY_SECONDS = 60.0  # In case a watch has missed something without failing.


class PendingPods:
    """The list and watch of the pods that name this scheduler and have no node."""

    def __init__(
        self, api: Api, is_ours: Callable[[str], bool], handle: Callable[[events.Event], None]
    ) -> None:
        self._api = api
        self._is_ours = is_ours  # Of a scheduler's name.
        self.echoes = Echoes()
        self._handle = handle
        self._first_version = Future[str]()
        self._requests = asyncio.Queue[Future[str]]()
        self._filter: WatchFilter | None = None

    @property
    def cannot_begin(self) -> bool:
        return self._filter is not None and self._filter.was_only_refused

    def ask_for_list(self) -> None:
        self._requests.put_nowait(Future())

    def begin_with(self, unbound: list[Pod], version: str, *, rewrites_failures: bool) -> None:
        """Takes the pods that had no node as of this version, whatever their scheduler."""
        pods = map(_with_outdated_failure, unbound) if rewrites_failures else unbound
        self._offer(pods, time.monotonic())
        self._first_version.set_result(version)

    async def watch(
        self, target: credentials.KubeConfig, on_event: Callable[[events.Event], None]
    ) -> None:
        """Watches until cancelled. kopf has its own thread, but `on_event` runs on this one."""
        loop, requests = asyncio.get_running_loop(), self._requests

        def ask_for_list() -> Future[str]:
            loop.call_soon_threadsafe(requests.put_nowait, request := Future[str]())
            return request

        def deliver(event: events.Event) -> None:
            loop.call_soon_threadsafe(on_event, event)

        self._filter = WatchFilter(self._is_ours, self._first_version, ask_for_list, self.echoes)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(intake.run(target, self._filter, deliver))
            while True:
                request = Future[str]()  # Nobody waits for the periodic list.
                with contextlib.suppress(TimeoutError):
                    request = await asyncio.wait_for(requests.get(), LIST_EVERY_SECONDS)
                request.set_result(await self._list())

    async def _list(self) -> str:
        """Lists until it succeeds, and returns the resource version to watch from."""
        backoff = Backoff(0.5, 15)
        while True:
            begun_at = time.monotonic()
            try:
                pods, version = await listing.list_all(self._api, kinds.PENDING_PODS)
            except ApiError as error:
                log.warning("cannot list pending pods", error=error)
                await backoff.wait(error)
            else:
                self._offer(pods, begun_at)
                return version

    def _offer(self, pods: Iterable[Pod], begun_at: float) -> None:
        ours = [pod for pod in pods if self._is_ours(pod.scheduler_name)]
        self._handle(events.PendingPodsListed(ours, begun_at))


def _with_outdated_failure(pod: Pod) -> Pod:
    """Forces a status write. That moves the pod's version, so the last leader cannot bind it."""
    return replace(pod, failure=pod.failure and replace(pod.failure, message=""))
