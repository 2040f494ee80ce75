"""Serves /healthz, /readyz and /metrics, from the scheduling loop so that a stuck one shows."""

import contextlib
from collections.abc import AsyncIterator

import prometheus_client
from aiohttp import web

from lambdag.model.errors import LambdagError
from lambdag.operator.options import Endpoint
from lambdag.operator.status.health import Health


@contextlib.asynccontextmanager
async def serve(
    endpoint: Endpoint, registry: prometheus_client.CollectorRegistry, health: Health
) -> AsyncIterator[int]:
    """Yields the port, which the system chooses if that of `endpoint` is 0."""

    async def healthz(_: web.Request) -> web.Response:
        return _answer(health.not_alive_because())

    async def readyz(_: web.Request) -> web.Response:
        problem = health.not_alive_because() or health.not_ready_because()
        return _answer(problem or health.still_starting_because())

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=prometheus_client.generate_latest(registry),
            headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
        )

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *endpoint).start()
        except OSError as error:
            raise LambdagError(f"cannot listen on {endpoint}: {error.strerror}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _answer(problem: str | None) -> web.Response:
    return web.Response(text=problem or "ok", status=503 if problem else 200)
