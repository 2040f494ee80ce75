"""Lifts the move taints when a leader stops and none follows, since a taint cannot expire."""

import asyncio
import contextlib

import structlog

from lambdag.cluster.state import Cluster
from lambdag.kube import lease
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import move_writes
from lambdag.operator.election import candidate
from lambdag.operator.election.elector import LeaderElector
from lambdag.operator.election.timing import Timing
from lambdag.operator.options import Options

log = structlog.get_logger()
_LONGEST_WAIT_SECONDS = 5  # With the other steps of stopping, within a pod's default grace period.
_SECONDS_BETWEEN_LOOKS = 0.2
_SWEEP_SECONDS = 5


async def lift_taints(
    api: Api, options: Options, cluster: Cluster, elector: LeaderElector | None
) -> None:
    """Comes after stepping down. A late successor puts back those that it needs."""
    names = move_writes.with_move_taint(cluster.table.nodes, options.config.scheduler_name)
    if not names or (elector and await _has_successor(api, options, elector.identity)):
        return
    try:
        async with asyncio.timeout(_SWEEP_SECONDS):
            await move_writes.lift_move_taints(api, names)
    except (ApiError, TimeoutError) as error:
        log.warning("move taints are left", error=error, remedy="run lambdag apply --sweep")
    else:
        log.info("lifted the move taints, since no replica took over", nodes=len(names))


async def _has_successor(api: Api, options: Options, identity: str) -> bool:
    address = lease.Address(options.namespace, options.config.scheduler_name)
    with contextlib.suppress(ApiError, TimeoutError):
        async with asyncio.timeout(
            min(Timing(options.lease_seconds).released, _LONGEST_WAIT_SECONDS)
        ):
            while True:
                holder = (await lease.read(api, address) or lease.Lease()).spec.holder_identity
                if holder.startswith(candidate.OURS) and holder not in (
                    candidate.RELEASED,
                    identity,
                ):
                    return True
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    return False
