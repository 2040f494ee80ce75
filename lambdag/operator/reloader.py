"""Follows the config file. It polls, because a ConfigMap changes by a swap of symbolic links."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from lambdag.config.config import Config
from lambdag.inputs.config_file import load_config
from lambdag.inputs.files import documents
from lambdag.model.errors import BadInput
from lambdag.operator.status.metrics import Metrics

log = structlog.get_logger()
POLL_SECONDS = 1.0


class Reloader:
    def __init__(
        self, path: Path, config: Config, metrics: Metrics, apply: Callable[[Config], None]
    ) -> None:
        self._path = path
        self._config = config
        self._metrics = metrics
        self._apply = apply
        self._is_refused = False

    async def run(self) -> None:
        # A pipe can be read only once.
        if self._path == documents.STDIN or self._path.is_fifo() or self._path.is_char_device():
            return
        previous: bytes | str | None = None
        settled: bytes | str | None = None
        while True:
            content = await asyncio.to_thread(self._content)
            # Half of a file can be valid, so it must be the same twice and after it is parsed.
            if content == previous and content != settled:
                outcome = await asyncio.to_thread(self._load)
                if content == await asyncio.to_thread(self._content):
                    settled = content
                    self._settle(outcome)
            previous = content
            await asyncio.sleep(POLL_SECONDS)

    def _content(self) -> bytes | str:
        try:
            return self._path.read_bytes()
        except OSError as error:
            return str(error)

    def _load(self) -> Config | BadInput:
        try:
            config = load_config(self._path)
        except BadInput as error:
            return error
        if config.scheduler_name != self._config.scheduler_name:
            return BadInput(f"{self._path}: a new schedulerName needs a restart")
        return config

    def _settle(self, outcome: Config | BadInput) -> None:
        was_refused, self._is_refused = self._is_refused, isinstance(outcome, BadInput)
        self._metrics.note_config(is_current=not self._is_refused)
        if isinstance(outcome, BadInput):
            log.error("the config is refused; the previous one stays in use", error=str(outcome))
        elif outcome != self._config or was_refused:
            self._config = outcome
            self._apply(outcome)
            log.info("config reloaded", default_profile=outcome.default_profile, pool=outcome.pool)
