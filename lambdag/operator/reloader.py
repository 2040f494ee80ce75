"""Follows the config file. It polls, because a ConfigMap changes by a swap of symbolic links."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import structlog

from lambdag.config.config import Config
from lambdag.inputs.config_file import load_config
from lambdag.inputs.files import documents
from lambdag.model.errors import BadInput
from lambdag.operator.status.metrics import Metrics

log = structlog.get_logger()
POLL_SECONDS = 1.0


@dataclass
class Reloader:
    """Applies each new version of the config file, or keeps the last if the new one is invalid."""

    path: Path
    config: Config
    metrics: Metrics
    apply: Callable[[Config], None]
    _is_refused: bool = False

    async def run(self) -> None:
        # A pipe can be read only once.
        if self.path == documents.STDIN or self.path.is_fifo() or self.path.is_char_device():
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
            return self.path.read_bytes()
        except OSError as error:
            return str(error)

    def _load(self) -> Config | BadInput:
        try:
            config = load_config(self.path)
        except BadInput as error:
            return error
        if config.scheduler_name != self.config.scheduler_name:
            return BadInput(f"{self.path}: a new schedulerName needs a restart")
        return config

    def _settle(self, outcome: Config | BadInput) -> None:
        was_refused, self._is_refused = self._is_refused, isinstance(outcome, BadInput)
        self.metrics.config_is_current.set(not self._is_refused)
        if isinstance(outcome, BadInput):
            log.error("the config is refused; the previous one stays in use", error=str(outcome))
        elif outcome != self.config or was_refused:
            self.config = outcome
            self.apply(outcome)
            log.info("config reloaded", default_profile=outcome.default_profile, pool=outcome.pool)
