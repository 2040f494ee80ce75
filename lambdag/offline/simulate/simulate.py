"""Offers a snapshot's waiting pods to the real planner."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from lambdag.config.config import Config
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.dra.claims import Result
from lambdag.model.pods.pod import Pod
from lambdag.offline.api_server import provisioning, reserving
from lambdag.offline.loading import NOW, count_cards, load
from lambdag.planner import actions, events, queries
from lambdag.planner.scheduler import Scheduler


@dataclass(frozen=True)
class Simulation:
    """Keyed by namespace/name, in the order of the attempts."""

    placements: dict[str, str] = field(default_factory=dict)
    unschedulable: dict[str, str] = field(default_factory=dict)
    preemptions: dict[str, list[str]] = field(default_factory=dict)
    allocations: dict[str, tuple[Result, ...]] = field(default_factory=dict)  # By claim.
    claims: dict[str, list[str]] = field(default_factory=dict)  # Those of them, by pod.
    cards: dict[str, tuple[int, int]] = field(default_factory=dict)  # As `count_cards` gives them.
    warnings: list[tuple[str, str]] = field(default_factory=list)  # The object, and its fault.


def simulate(
    snapshot: Snapshot, config: Config, batch: int, progress: Progress = silent
) -> Simulation:
    scheduler, result = load(snapshot, config), Simulation()
    for node in snapshot.nodes:
        if problem := scheduler.cluster.declared_capacity(node).problem:
            result.warnings.append((f"node {node.name}", problem))
    waiting = sorted((pod for pod in snapshot.pods if pod.needs_node), key=lambda p: -p.priority)
    for pods in batches(waiting, batch):
        progress(f"Simulating {config.default_profile}", len(result.placements), len(waiting))
        offer(scheduler, pods, batch, result)
    _note_devices(scheduler, snapshot, result)
    return result


def offer(scheduler: Scheduler, pods: Iterable[Pod], batch: int, result: Simulation) -> None:
    """Returns once the planner has nothing more to do, for these pods or for earlier ones."""
    for pod in pods:
        scheduler.handle(events.PendingPodSeen(pod), NOW)
        if pod.gates:
            result.unschedulable[pod.key] = why_gated(pod)
    while planned := scheduler.handle(events.Plan(batch, skips_backoff=True), NOW):
        for action in planned:
            for event in _carry_out(action, scheduler, result):
                scheduler.handle(event, NOW)


def why_gated(pod: Pod) -> str:
    return f"Scheduling is blocked by spec.schedulingGates: {', '.join(pod.gates)}"


def _note_devices(scheduler: Scheduler, snapshot: Snapshot, result: Simulation) -> None:
    final = {}
    for pod in (each for each in snapshot.pods if each.key in result.placements):
        for key in (use.key for use in pod.resource_claims if use.key in result.allocations):
            final[key] = result.allocations[key]
            result.claims.setdefault(pod.key, []).append(key)
    result.allocations.clear()
    result.allocations.update(final)
    result.cards.update(count_cards(scheduler))


def batches(pods: list[Pod], size: int) -> Iterator[list[Pod]]:
    """A gang comes whole, in the place of its first member. The last batch can be empty."""
    arrivals: dict[object, list[Pod]] = {}
    for pod in pods:
        arrivals.setdefault(pod.gang or pod.uid, []).append(pod)
    batch: list[Pod] = []
    for together in arrivals.values():
        batch += together
        if len(batch) >= size:
            yield batch
            batch = []
    yield batch


def _carry_out(
    action: actions.Action, scheduler: Scheduler, result: Simulation
) -> Iterator[events.Event]:
    """Volumes and devices are taken to come, and victims to go at once."""
    match action:
        case actions.Bind(pod, node_name) | actions.ClaimVolumes(pod, node_name):
            result.placements[pod.key] = node_name
            result.unschedulable.pop(pod.key, None)
            if isinstance(action, actions.ClaimVolumes):
                yield from provisioning.bind_claims(action, scheduler.cluster)
        case actions.ClaimDevices(choices=choices):
            grants = ((each.claim.key, each.grant) for each in choices)
            result.allocations.update((key, g.allocation.results) for key, g in grants if g)
            yield from reserving.reserve(action, scheduler.cluster)
        case actions.ReleaseDevices():
            yield from reserving.release(action, scheduler.cluster)
        case actions.Withdraw(pod):
            result.placements.pop(pod.key, None)
            yield events.BindFailed(pod)
        case actions.Warn(Pod() as pod, message=message):
            result.warnings.append((pod.key, message))
        case actions.Warn(actions.ObjectRef("DevicePool", name), message=message):
            result.warnings.append((f"device pool {name}", f"it is skipped: {message}"))
        case actions.Warn(actions.ObjectRef(kind, name), message=message):
            result.warnings.append((f"{kind} {name}", message))
        case actions.MarkUnschedulable(pod):
            result.unschedulable[pod.key] = action.failure.message
            for victim in action.victims:
                result.preemptions.setdefault(pod.key, []).append(victim.key)
            for leaving in queries.remaining_victims(scheduler, pod.uid):
                yield events.BoundPodGone(leaving.uid)
                yield from reserving.clear_up_after(leaving, scheduler.cluster)
