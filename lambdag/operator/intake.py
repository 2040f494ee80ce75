"""kopf watches the pods that wait for us.

It runs on a thread and loop of its own, because on exit it cancels every task of its loop.
Only `on.event` is used, and the handler returns nothing: kopf then never writes to a pod.
"""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Collection
from typing import Any

import kopf
import structlog
import uvloop

from lambdag.kube import credentials, kinds, listing
from lambdag.model.text import one_line
from lambdag.planner import events

log = structlog.get_logger()
_RESTART_SECONDS = 2.0
_STOP_SECONDS = 5.0


class _NoDiffBase(kopf.DiffBaseStorage):
    """Saves kopf a deep copy and a diff of every pod, which event handlers never use."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class Intake:
    """`deliver` is called on kopf's thread."""

    def __init__(
        self,
        target: credentials.Target,
        scheduler_names: Collection[str],
        deliver: Callable[[events.Event], object],
    ) -> None:
        self._target = target
        self._scheduler_names = scheduler_names
        self._deliver = deliver

    async def run(self) -> None:
        """Until cancelled."""
        loop, stop = uvloop.new_event_loop(), asyncio.Event()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._keep_running(stop))

        thread = threading.Thread(target=serve, name="kopf", daemon=True)
        thread.start()
        try:
            while thread.is_alive():  # noqa: ASYNC110 (a thread offers nothing to await)
                await asyncio.sleep(1)
        except asyncio.CancelledError:
            # kopf closes its session under its own requests, and would report each as a fault.
            logging.getLogger("kopf").setLevel(logging.CRITICAL)
            loop.call_soon_threadsafe(stop.set)
            await asyncio.to_thread(thread.join, _STOP_SECONDS)
            raise
        raise RuntimeError("kopf's thread has died")

    async def _keep_running(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            try:
                await kopf.operator(
                    registry=self._registry(),
                    settings=_settings(),
                    clusterwide=True,
                    standalone=True,
                    identity="lambdag",  # type: ignore[arg-type]  # Its type is not public.
                    stop_flag=stop,
                )
            except Exception as error:
                log.warning("kopf stopped; will restart it", error=one_line(error))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RESTART_SECONDS)

    def _registry(self) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry, retries=1)
        async def log_in(**_: Any) -> kopf.AiohttpSession:
            connection = await credentials.connect(self._target)
            return kopf.AiohttpSession(server=connection.server, aiohttp_session=connection.session)

        @kopf.on.event("", "v1", "pods", registry=registry)
        async def pod_changed(event: kopf.RawEvent, **_: Any) -> None:
            body: dict[str, Any] = dict(event["object"])
            if body["spec"].get("schedulerName") not in self._scheduler_names:
                return
            if event["type"] == "DELETED":
                self._deliver(events.PendingPodGone(body["metadata"]["uid"]))
            else:
                self._deliver(events.PendingPodSeen(kinds.read_pod(body)))

        return registry


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.watching.field_selectors["", "v1", "pods"] = kinds.PENDING_PODS.field_selector
    settings.watching.chunk_size = listing.PAGE_SIZE
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Following CRDs would need rights on them.
    settings.queueing.idle_timeout = 0.2  # Each pod keeps a task for this long.
    settings.networking.connect_timeout = 10
    settings.networking.error_backoffs = (1, 1, 2)  # Its default would wait most of a minute.
    settings.process.ultimate_exiting_timeout = None  # It would SIGKILL the whole process.
    return settings
