"""Starts and stops the operator's process."""

import asyncio
import gc
import signal
from dataclasses import dataclass
from pathlib import Path

import structlog
import uvloop

from lambdag import __version__
from lambdag.kube import credentials, rights
from lambdag.kube.api import open_api
from lambdag.model.config import Config
from lambdag.operator import probes
from lambdag.operator.loop import Operator

log = structlog.get_logger()


@dataclass(frozen=True)
class Options:
    target: credentials.Target
    config: Config
    config_path: Path | None
    host: str
    port: int
    leader_elect: bool


def run(options: Options) -> None:
    # A burst allocates many objects and few cycles. By default the collector would keep
    # walking them, and all that the imports made.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    uvloop.run(_serve(options))


async def _serve(options: Options) -> None:
    async with open_api(options.target) as api:
        await rights.require_operator_rights(api)
        operator = Operator(api, options.target, options.config, options.config_path)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, operator.stop)
        async with probes.serve(
            options.host, options.port, operator.metrics.registry, operator.not_ready_because
        ) as port:
            log.info(
                "starting",
                version=__version__,
                server=api.server,
                scheduler_name=options.config.scheduler_name,
                pool=options.config.pool,
                default_profile=options.config.default_profile,
                listen=f"{options.host}:{port}",
            )
            if options.leader_elect:
                log.warning("this version takes no Lease: run one replica only")
            await operator.run()
