"""The room that a running plan holds, and trials that see the cluster as one of its turns does."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment
from lambdag.model.choices import Choices
from lambdag.model.dra import extended
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.moves.running.turns import Arrival, Replacement, Stage, Turn
from lambdag.planner.moves.trial import Change, MoveTrial
from lambdag.planner.preemption.node_victims import free_on

_HIGHEST_PRIORITY = 2**31 - 1


def depends_on_pods(cluster: Cluster, pod: Pod) -> bool:
    """Whether pods on other nodes can keep it off a node."""
    has_remote_devices = not all(each.is_countable for each in cluster.extended.of(pod))
    return bool(pod.inter_pod.hard_matches or pod.pvcs or pod.resource_claims or has_remote_devices)


class HeldRoom:
    """A reservation for each pod that has yet to land, all made before the first eviction.

    Each has a placeholder pod, since a replacement does not exist yet. Together they keep other
    pods out of all that the plan needs, in whatever order the victims leave.
    """

    def __init__(self, parts: Parts, stages: list[Stage]) -> None:
        self._parts = parts
        self._cluster = parts.cluster
        self._stages = stages
        self._moves = [(t.number, each) for s in stages for t in s.moves for each in t.arrivals]
        turns: list[Turn[Arrival]] = [t for stage in stages for t in (*stage.moves, stage.waiting)]
        self._numbers = {each.hold_uid: turn.number for turn in turns for each in turn.arrivals}

    def hold_all(self) -> None:
        """Play what is left of the plan through, unchecked, to learn each pod's devices."""
        found: list[tuple[Arrival, Assignment, int]] = []
        with self._parts.trial() as trial:
            for stage in self._stages:
                pods = [pod for each in stage.waiting.open() if (pod := self.waiting_pod(each))]
                priorities = [pod.priority for pod in pods]
                for turn in stage.moves:
                    for each, pod in self._vacate(trial, turn):
                        priority = max(pod.priority, each.progress.priority, *priorities)
                        found += [(each, at, priority) for at in self._add(trial, each, pod)]
                for waiting in stage.waiting.open():
                    if (queued := self.waiting_pod(waiting)) is not None:
                        added = self._add(trial, waiting, queued)
                        found += [(waiting, at, queued.priority) for at in added]
        for arrival, assignment, priority in found:
            self.hold(arrival, assignment, priority)

    def hold(self, arrival: Arrival, assignment: Assignment, priority: int) -> None:
        name = arrival.key.partition("/")[2]
        pod = replace(assignment.pod, uid=arrival.hold_uid, name=name, priority=priority)
        arrival.placeholder = assignment._replace(pod=pod)
        self._cluster.set_reservation(Reservation(Purpose.MOVE, *arrival.placeholder))

    def restore(self, arrival: Arrival) -> None:
        """Hold the room again, if the pod that was filling it has been deleted."""
        cluster = self._cluster
        if arrival.placeholder and arrival.hold_uid not in cluster.reservations.by_uid:
            pod, _, choices = arrival.placeholder
            row = cluster.row_for(arrival.node_name)
            cluster.set_reservation(Reservation(Purpose.MOVE, pod, row, _devices_of(choices)))

    def fill(self, arrival: Arrival) -> None:
        """Give the room to its pod. The stand-in stays until the informer shows that bound."""
        reservations = self._cluster.reservations
        if (held := reservations.by_uid.get(arrival.hold_uid)) is not None:
            self._cluster.end_reservation(arrival.hold_uid)
            reservations.filling[arrival.uid] = held._replace(choices=_devices_of(held.choices))

    def release(self, arrival: Arrival) -> None:
        arrival.placeholder = None
        self._cluster.reservations.end_filling(arrival.uid)
        self._cluster.end_reservation(arrival.hold_uid)

    def waiting_pod(self, arrival: Arrival) -> Pod | None:
        queued = self._parts.queue.entries.get(arrival.uid)
        return None if queued is None else queued.pod

    def placeholders_on(self, node_names: Iterable[str]) -> list[Pod]:
        return [each.pod for each in self._holds_on(node_names)]

    def has_holds_before(self, number: int) -> bool:
        held = self._cluster.reservations.by_uid
        return any(turn < number and uid in held for uid, turn in self._numbers.items())

    def is_needed_later(self, stage: Stage, first_turn: int) -> bool:
        """Whether a later stage counts on room that this one's moves from that turn on free."""
        last, placements = stage.waiting.number, self._cluster.placements
        moves = [(n, each) for n, each in self._moves if each.planned_uid in placements]
        own = [each for n, each in moves if first_turn <= n <= last and each.awaits_eviction]
        for name in {each.move.source for each in own}:
            holds = [(self._numbers[each.pod.uid], each) for each in self._holds_on([name])]
            if not (later := [each for number, each in holds if number > last]):
                continue
            coming = [each.pod for number, each in holds if not first_turn <= number <= last]
            going = [
                placements[each.planned_uid].pod
                for _, each in moves
                if each.move.source == name and each not in own
                if each.awaits_eviction or self._is_leaving(each)
            ]
            free = free_on(self._cluster, later[0].row, coming, going)
            if any(free[resource] < 0 for each in later for resource, _ in each.pod.requests):
                return True
        return False

    def leaving(self, before: float = math.inf) -> list[Replacement]:
        """The moves of earlier turns whose victims have yet to give up their room or devices."""
        placements, has_departed = self._cluster.placements, self._cluster.allocations.has_departed
        return [
            each
            for number, each in self._moves
            if number < before
            and (
                has_departed(each.planned_uid)
                or (each.planned_uid in placements and self._is_leaving(each))
            )
        ]

    @contextlib.contextmanager
    def trial(
        self,
        pods: Sequence[Pod],
        node_names: Iterable[str] | None,
        number: int,
        until: float = math.inf,
    ) -> Iterator[MoveTrial]:
        """A trial for these pods and nodes, without the holds of the turns from `number` on.

        Those from `until` on stay, like the earlier ones, and then hold against any priority.
        """
        reservations = self._cluster.reservations
        is_local = not (
            reservations.anti_affinity_terms()
            or any(depends_on_pods(self._cluster, pod) for pod in pods)
        )
        if node_names is not None and is_local:
            holds = self._holds_on(node_names)
        else:
            holds = [each for uid in self._numbers if (each := reservations.by_uid.get(uid))]
        priority = max((pod.priority for pod in pods), default=0)
        with self._parts.trial() as trial:
            for each in holds:
                if number <= self._numbers[each.pod.uid] < until:
                    trial.transaction.unreserve([each.pod.uid])
                elif not each.holds_against(priority):
                    raised = replace(each.pod, priority=_HIGHEST_PRIORITY)
                    trial.transaction.reserve(each._replace(pod=raised))
            yield trial

    def remove_leaving(self, trial: MoveTrial) -> None:
        placements = self._cluster.placements
        uids = [each.planned_uid for each in self.leaving()]
        trial.transaction.remove([placements[uid].pod for uid in uids if uid in placements])

    def _is_leaving(self, move: Replacement) -> bool:
        is_evicted = move.progress.state in ("Evicted", "Bound", "Done", "Failed")
        return is_evicted or self._cluster.placements[move.planned_uid].pod.terminating

    def _holds_on(self, node_names: Iterable[str]) -> list[Reservation]:
        cluster = self._cluster
        rows = (cluster.table.rows.get(name) for name in dict.fromkeys(node_names))
        found = (each for row in rows if row is not None for each in cluster.reservations.on(row))
        return [each for each in found if each.purpose is Purpose.MOVE]

    def _vacate(self, trial: MoveTrial, turn: Turn[Replacement]) -> list[tuple[Replacement, Pod]]:
        """Remove the turn's victims. Returns the pod to expect for each move that lacks one."""
        placements = self._cluster.placements
        victims = [
            placements[each.planned_uid].pod
            for each in turn.arrivals
            if each.planned_uid in placements and (each.is_open or self._is_leaving(each))
        ]
        made = {pod.uid: pod for pod in trial.evict(victims)}
        return [
            (each, self.waiting_pod(each) or made.get(each.planned_uid) or _from_journal(each))
            for each in turn.open()
            if each.uid not in placements
        ]

    def _add(self, trial: MoveTrial, arrival: Arrival, pod: Pod) -> list[Assignment]:
        """Nothing if its node has gone, or the journal names a pod twice. That stops the plan."""
        if self._cluster.node(arrival.node_name) is None or pod.uid in self._cluster.placements:
            return []
        assignment = Assignment(pod, self._cluster.table.rows[arrival.node_name])
        if self._cluster.needs_devices(pod) or pod.pvcs:
            pod_filters = trial.filters.for_pod(pod)
            if pod_filters.feasible()[assignment.row]:
                assignment = trial.assign(pod_filters, assignment.row)
        trial.add(Change(assignment))
        return [assignment]


def _from_journal(move: Replacement) -> Pod:
    """The placeholder for a move whose victim left under an earlier leader."""
    namespace, _, name = move.key.partition("/")
    requests = tuple(move.progress.requests.items())
    priority = move.progress.priority
    return Pod(
        uid=move.planned_uid,
        namespace=namespace,
        name=name,
        priority=priority,
        requests=requests,
        extended_requests=extended.of_one_container(requests),
    )


def _devices_of(choices: Choices) -> Choices:
    """Volumes that were chosen once may have been bound since."""
    return Choices((), choices.devices) if choices.volumes else choices
