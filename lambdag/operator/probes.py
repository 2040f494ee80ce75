"""Serves /healthz, /readyz and /metrics, from the scheduling loop so that a stuck one shows."""

import contextlib
from collections.abc import AsyncIterator, Callable

import prometheus_client
from aiohttp import web

from lambdag.model.errors import LambdagError


@contextlib.asynccontextmanager
async def serve(
    host: str,
    port: int,
    registry: prometheus_client.CollectorRegistry,
    not_ready_because: Callable[[], str | None],
) -> AsyncIterator[int]:
    """Yields the port, which the system chooses if `port` is 0."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readyz(_: web.Request) -> web.Response:
        reason = not_ready_because()
        return web.Response(text=reason or "ok", status=503 if reason else 200)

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
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise LambdagError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
