"""Offers a snapshot's waiting pods to the real planner."""

from dataclasses import dataclass, field

from lambdag.model.config import Config
from lambdag.offline.snapshot import Snapshot
from lambdag.planner import actions, events
from lambdag.planner.scheduler import Scheduler
from lambdag.scoring.profiles import Profile


@dataclass(frozen=True)
class Simulation:
    """Keyed by namespace/name, in the order of the attempts."""

    placements: dict[str, str] = field(default_factory=dict)
    unschedulable: dict[str, str] = field(default_factory=dict)


def simulate(snapshot: Snapshot, config: Config, profile: Profile, batch: int) -> Simulation:
    # The clock stands still and no room is ever freed, so each pod gets exactly one attempt.
    now = 0.0
    scheduler = Scheduler(config, profile)
    scheduler.handle(events.NodesListed(snapshot.nodes), now)
    bound = [pod for pod in snapshot.pods if pod.node_name]
    scheduler.handle(events.BoundPodsListed(bound, now), now)

    result = Simulation()
    waiting = sorted((pod for pod in snapshot.pods if pod.needs_node), key=lambda p: -p.priority)
    for start in range(0, len(waiting), batch):
        for pod in waiting[start : start + batch]:
            scheduler.handle(events.PendingPodSeen(pod), now)
            if pod.gates:
                result.unschedulable[pod.key] = (
                    f"Scheduling is blocked by spec.schedulingGates: {', '.join(pod.gates)}"
                )
        for action in scheduler.handle(events.Plan(batch), now):
            if isinstance(action, actions.Bind):
                result.placements[action.pod.key] = action.node_name
            elif isinstance(action, actions.Refuse):
                result.unschedulable[action.pod.key] = action.refusal.message
    return result
