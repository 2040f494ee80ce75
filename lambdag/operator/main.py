"""Starts and stops the operator's process."""

import asyncio
import gc
import signal
import sys

import structlog
import uvloop

from lambdag import __version__
from lambdag.kube import rbac
from lambdag.kube.client.api import Api, open_api
from lambdag.model.errors import LambdagError
from lambdag.operator import kernel_log
from lambdag.operator.admission import webhook
from lambdag.operator.options import Options
from lambdag.operator.replica import Replica
from lambdag.operator.status import probes

log = structlog.get_logger()


def run(options: Options) -> None:
    gc.freeze()  # The collector need never walk what the imports made.
    # Every collection stops the loop, so they are small. A full one is rare, but must come: kopf
    # leaves a reference cycle for each pod, and some of those reach the oldest generation.
    gc.set_threshold(10_000, 5, 30)
    gc.enable()
    # A new pod passes between kopf's thread and the loop's many times. If one is busy, the other
    # waits this long each time, and the default is 5 ms.
    sys.setswitchinterval(0.001)
    try:
        with kernel_log.progress_logged():
            uvloop.run(_serve(options))
    except* LambdagError as errors:
        raise _first(errors) from None


async def _serve(options: Options) -> None:
    if options.webhook is not None:
        webhook.check(options.webhook)
    async with open_api(options.target) as api:
        await _require_rights(api, options)
        replica = Replica(api, options)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, replica.stop)
        async with probes.serve(options.listen, replica.metrics.registry, replica.health) as port:
            log.info(
                "starting",
                version=__version__,
                server=api.server,
                scheduler_name=options.config.scheduler_name,
                pool=options.config.pool,
                default_profile=options.config.default_profile,
                listen=f"{options.listen.host}:{port}",
                **({"dry_run": True} if options.dry_run else {}),
            )
            kernel_log.log_prebuilt()
            await replica.run()


async def _require_rights(api: Api, options: Options) -> None:
    if options.dry_run:
        await rbac.require_reading(api)
        return
    needed = list(rbac.REQUIRED_RIGHTS)
    if options.leader_elect:
        needed += rbac.to_elect(options.namespace, options.config.scheduler_name)
    if options.webhook is not None and options.webhook.certificates is None:
        needed += rbac.to_make_certificates(options.namespace, options.webhook.object_name)
    await rbac.require(api, needed)
    if not await rbac.may_hold(api, options.hold_namespace):
        log.warning(
            "kube-scheduler can take the room that preemption makes on shared nodes",
            lacks=f"the right to create pods in {options.hold_namespace}",
            remedy="apply manifests/holds.yaml, and pass its namespace as --hold-namespace",
        )


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
