"""Offers a snapshot's waiting pods to the real planner, and sums up what it did."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from lambdag.config.config import Config
from lambdag.inputs.creation_order import Wait, jobs_out_of_order
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.skipped import Skipped
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.dra.claims import Result
from lambdag.model.pods.pod import SchedulingFailure
from lambdag.offline.api_server.server import SimulatedApiServer, batches
from lambdag.offline.later_pods import LaterPods
from lambdag.offline.usage import NodeDevices, Usage, count_devices, measure
from lambdag.planner import actions


@dataclass(frozen=True)
class Simulation:
    """What became of each waiting pod. Keyed by namespace/name, in the order of the attempts."""

    placements: dict[str, str]
    unschedulable: dict[str, str]
    preemptions: dict[str, list[str]]
    allocations: dict[str, tuple[Result, ...]]  # The new ones of placed pods, by claim.
    claims: dict[str, list[str]]  # The keys of `allocations`, by pod.
    devices: dict[str, NodeDevices]
    warnings: list[actions.Warn]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Outcome:
    """The figures by which ways of scheduling the same pods are compared."""

    placed: int
    pending: int
    preempted: int
    usage: Usage


def simulate(
    snapshot: Snapshot, config: Config, batch: int, progress: Progress = silent
) -> Simulation:
    # A job's pods arrive together, which keeps the order of priority. If that places one that
    # could not exist yet, the run is repeated with that job's pods in their controller's order.
    server, stepwise = _run(snapshot, config, batch, (), progress), set[str]()
    while jobs := jobs_out_of_order(snapshot.waits, server.placements) - stepwise:
        stepwise |= jobs
        waits = [each for each in snapshot.waits if each.job in stepwise]
        server = _run(snapshot, config, batch, waits, progress)
    claims = {
        pod.key: [key for key in server.as_bound(pod).claim_keys if key in server.allocations]
        for pod in snapshot.pods
        if (pod.resource_claims or pod.key in server.device_choices)
        and pod.key in server.placements
    }
    return Simulation(
        server.placements,
        {key: failure.message for key, failure in server.failures.items()},
        server.victims,
        {key: server.allocations[key] for keys in claims.values() for key in keys},
        claims,
        count_devices(server.scheduler),
        server.warnings,
        snapshot.skipped,
    )


def _run(
    snapshot: Snapshot, config: Config, batch: int, waits: Sequence[Wait], progress: Progress
) -> SimulatedApiServer:
    later = LaterPods(snapshot.pods, waits)
    server = SimulatedApiServer(dataclasses.replace(snapshot, pods=later.others), config)
    waiting = server.waiting_in_order(server.snapshot.pods)
    for pods in batches(waiting, batch):
        progress(f"Simulating {config.default_profile}", len(server.placements), len(waiting))
        server.schedule(pods, batch)
        while created := later.take_created(server.placements):
            for pod in later.take_started(server.placements):
                server.confirm(pod)
            server.schedule(created, batch)
    for key, message in later.messages(server.placements).items():
        server.failures[key] = SchedulingFailure("NotCreated", message)
    return server


def outcome_of(snapshot: Snapshot, config: Config, result: Simulation) -> Outcome:
    evicted = {victim: "" for victims in result.preemptions.values() for victim in victims}
    usage = measure(snapshot, config, result.placements | evicted, result.devices)
    return Outcome(len(result.placements), len(result.unschedulable), len(evicted), usage)
