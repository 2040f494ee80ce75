"""Keeps a kopf operator running.

It gets a thread and loop of its own, because on exit it cancels every task of its loop.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import aiohttp
import kopf
import structlog

from lambdag.kube.client import credentials, sessions
from lambdag.model.values.text import one_line
from lambdag.operator import threads, waiting

log = structlog.get_logger()
_RESTART_SECONDS = 2.0

SetUp = Callable[[kopf.OperatorRegistry, kopf.OperatorSettings], None]


async def run(
    target: credentials.KubeConfig,
    set_up: SetUp,
    middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
    memories: Any = None,
) -> None:
    """Runs kopf until cancelled. `set_up` adds the handlers, anew each time that kopf starts."""

    async def log_in(**_: Any) -> kopf.AiohttpSession:
        session = sessions.open_session(target, [*middlewares, sessions.authenticating(target)])
        return kopf.AiohttpSession(server=target.server, aiohttp_session=session)

    async def keep_running(stop: asyncio.Event) -> None:
        while not stop.is_set():
            registry, settings = kopf.OperatorRegistry(), _settings()
            kopf.on.login(registry=registry, retries=1)(log_in)
            set_up(registry, settings)
            try:
                await kopf.operator(
                    registry=registry,
                    settings=settings,
                    clusterwide=True,
                    standalone=True,
                    identity="lambdag",  # type: ignore[arg-type]  # Its type is not public.
                    stop_flag=stop,
                    memories=memories,
                )
            except Exception as error:
                log.warning("kopf stopped; will restart it", error=one_line(error))
            await waiting.pause(stop, _RESTART_SECONDS)

    await threads.run_apart("kopf", keep_running)


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Following CRDs would need rights on them.
    settings.networking.connect_timeout = 10
    settings.networking.error_backoffs = (1, 1, 2)  # Its default would wait most of a minute.
    settings.process.ultimate_exiting_timeout = None  # It would SIGKILL the whole process.
    return settings
