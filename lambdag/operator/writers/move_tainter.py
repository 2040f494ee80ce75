"""Writes the taint that keeps other pods off a node while a rebalance plan clears it."""

import asyncio

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import move_writes
from lambdag.operator.writers.guard import WriteGuard
from lambdag.planner import actions

log = structlog.get_logger()
_CONCURRENT_NODES = 8


class MoveTainter:
    """Keeps only the latest value for each node, and writes one at a time to it."""

    def __init__(self, api: Api, guard: WriteGuard) -> None:
        self._api = api
        self._guard = guard
        self._slots = asyncio.Semaphore(_CONCURRENT_NODES)
        self._wanted: dict[str, str | None] = {}
        self._writing: set[str] = set()
        self._last_error = ""

    async def set(self, taint: actions.SetMoveTaint) -> None:
        name = taint.node_name
        self._wanted[name] = taint.value
        if name in self._writing:
            return
        self._writing.add(name)
        try:
            async with self._slots:
                while name in self._wanted:
                    await self._guard.until_open()
                    await self._write(name, self._wanted.pop(name))
        finally:
            self._writing.remove(name)

    async def _write(self, name: str, value: str | None) -> None:
        try:
            await move_writes.set_move_taint(self._api, name, value)
        except ApiError as error:
            if str(error) != self._last_error:  # The planner asks again every few seconds.
                log.warning("cannot write a node's move taint", node=name, error=error)
            self._last_error = str(error)
        else:
            log.info("tainted a node" if value else "lifted a node's taint", node=name)
