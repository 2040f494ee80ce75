"""The one simulated API server behind simulate, explain and the audit's replay."""

from collections.abc import Iterable, Iterator
from typing import assert_never

from msgspec.structs import replace

from lambdag.cluster.origin import Origin
from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.dra.claims import DeviceChoice, Result
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.offline.api_server import provisioning, reserving
from lambdag.offline.gangs import with_gangs
from lambdag.planner import actions, events, queries
from lambdag.planner.scheduler import Scheduler

NOW = 0.0  # The clock stands still: nothing expires, and no pod is retried without a cause.


class SimulatedApiServer:
    """Loads a snapshot into the real planner, carries out its actions, and records the results.

    Every write succeeds, volumes are provisioned at once, and victims leave at once. The records
    are keyed by the pod's namespace/name, in the order of the attempts.
    """

    def __init__(self, snapshot: Snapshot, config: Config) -> None:
        self.snapshot = snapshot = with_gangs(snapshot, config)
        self.scheduler = Scheduler(config)
        self.scheduler.cluster.origin = Origin(snapshot.is_live, frozenset(snapshot.unseen))
        self.scheduler.cluster.owners.adopt(snapshot.adopted or ())
        self.placements: dict[str, str] = {}
        self.failures: dict[str, SchedulingFailure] = {}
        self.victims: dict[str, list[str]] = {}
        self.device_choices: dict[str, tuple[DeviceChoice, ...]] = {}
        self.allocations: dict[str, tuple[Result, ...]] = {}  # Those that it wrote, by claim.
        self.warnings: list[actions.Warn] = []
        self.send(events.ServerSeen(snapshot.server))
        self.send(events.NodesListed(snapshot.nodes, snapshot.nodes_new_since))
        for kind, values in snapshot.objects.items():
            self.send(events.ObjectsListed(kind, values, kind.title in snapshot.unseen))
        bound = [pod for pod in snapshot.pods if pod.node_name]
        self.send(events.BoundPodsListed(bound, NOW))
        for event in () if snapshot.is_live else reserving.allocate_in_place(bound, self.scheduler):
            self.send(event)
        self.send(events.UnboundPodsListed([pod for pod in snapshot.pods if not pod.node_name]))
        self.scheduler.cluster.extended.refresh()

    def waiting_in_order(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those that need a node, whatever their scheduler: by priority, and then as given."""
        expected = self.scheduler.cluster.priorities.expected
        return sorted((pod for pod in pods if pod.needs_node), key=lambda p: -expected(p).value)

    def schedule(self, pods: Iterable[Pod], batch: int) -> None:
        """Returns once the planner has nothing more to do, for these pods or for earlier ones."""
        for pod in pods:
            self.send(events.PendingPodSeen(pod))
            if pod.gates:
                self.failures[pod.key] = SchedulingFailure("SchedulingGated", why_gated(pod))
        while self.send(events.Plan(batch, skips_backoff=True)):
            pass

    def confirm(self, pod: Pod) -> None:
        """Shows a placed pod as bound. From then on it loses its node only as a victim."""
        self.send(events.BoundPodSeen(self.as_bound(pod)))

    def as_bound(self, pod: Pod) -> Pod:
        """A placed pod with its node, and with any claim that was made for it in its status."""
        placement = self.scheduler.cluster.placements.get(pod.uid)
        claim = placement.pod.extended_claim if placement else ""
        return replace(pod, node_name=self.placements[pod.key], extended_claim=claim)

    def send(self, event: events.Event, *, replies: bool = True) -> bool:
        """Gives the planner an event, and says whether it asked for anything.

        Without `replies` its actions are only recorded: victims and claims stay as they are.
        """
        planned = self.scheduler.handle(event, NOW)
        for action in planned:
            outcomes = self.apply(action)
            for outcome in outcomes if replies else ():
                self.send(outcome)
        return bool(planned)

    def apply(self, action: actions.Action) -> Iterable[events.Event]:
        """Records the action at once. Each event is made from the state that the last one left."""
        cluster = self.scheduler.cluster
        match action:
            case actions.Bind(pod, node_name) | actions.ClaimVolumes(pod, node_name):
                self.placements[pod.key] = node_name
                self.failures.pop(pod.key, None)
                if isinstance(action, actions.ClaimVolumes):
                    return provisioning.bind_claims(action, cluster)
            case actions.Nominate():
                return [events.NominationWritten(action)]
            case actions.ClaimDevices(pod, choices=choices):
                self.device_choices[pod.key] = choices
                for choice in choices:
                    if choice.planned:
                        self.allocations[choice.claim.key] = choice.planned.allocation.results
                return reserving.reserve(action, cluster)
            case actions.ReleaseDevices():
                return reserving.release(action, cluster)
            case actions.Withdraw(pod):
                self.placements.pop(pod.key, None)
                return [events.BindFailed(pod)]
            case actions.MarkUnschedulable(pod, failure):
                self.failures[pod.key] = failure
                for victim in action.victims:
                    self.victims.setdefault(pod.key, []).append(victim.key)
                return self._remove_victims(pod)
            case actions.Warn():
                self.warnings.append(action)
            case actions.Verify() | actions.EvictStaleGang() | actions.MarkStarted():
                pass  # They matter only after a timeout, and no time passes.
            case actions.FinishEviction() | actions.CancelEviction():
                pass  # Pods that must go count as leaving, and do once a preemptor waits for them.
            case (
                actions.Evict()
                | actions.WriteProgress()
                | actions.WriteHistory()
                | actions.SetMoveTaint()
            ):
                pass  # They follow only `MovesAllowed`, which is never sent.
            case _:
                assert_never(action)
        return ()

    def _remove_victims(self, preemptor: Pod) -> Iterator[events.Event]:
        for victim in queries.remaining_victims(self.scheduler, preemptor.uid):
            yield events.BoundPodGone(victim.uid)
            yield from reserving.clear_up_after(victim, self.scheduler.cluster)


def load(snapshot: Snapshot, config: Config) -> Scheduler:
    """A planner that knows the cluster, and has been offered no pod."""
    return SimulatedApiServer(snapshot, config).scheduler


def why_gated(pod: Pod) -> str:
    return f"Scheduling is blocked by spec.schedulingGates: {', '.join(pod.gates)}"


def batches(pods: Iterable[Pod], size: int) -> Iterator[list[Pod]]:
    """Groups pods for `schedule`. A gang stays whole, at its first member. One can be empty."""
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
