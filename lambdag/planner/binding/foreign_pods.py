"""Other schedulers' pods that have no node yet, and so may be bound to one at any moment."""

import enum
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lambdag.model.pods.exclusive import ExclusiveUse
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values import selectors
from lambdag.model.values.indexes import unfile
from lambdag.model.values.quantity import Resources
from lambdag.planner.actions import UNSCHEDULABLE

# A pod is overdue once neither it nor any pod before it has been decided for this long.
OVERDUE_AFTER = 5.0

_ANY_NODE = ""


class Shape(NamedTuple):
    """All that we keep of a foreign pod. Replicas share one."""

    scheduler_name: str
    priority: int
    requests: Resources
    constraints: NodeConstraints
    ports: ExclusiveUse
    has_claims: bool  # ResourceClaims of its own.


class State(enum.Enum):
    """How far a foreign pod's scheduler has come with it."""

    UNDECIDED = enum.auto()  # Its Binding may be in flight.
    UNSCHEDULABLE = enum.auto()  # It is tried again when room opens.
    OVERDUE = enum.auto()  # Its scheduler does not run, or has set it aside.


@dataclass(slots=True)
class _Entry:
    uid: str
    shape: Shape
    state: State
    since: float
    decided_at: float = -math.inf


class ForeignPods:
    """Follows each such pod until it is bound or gone. A gated pod counts once its gates go."""

    def __init__(self, is_ours: Callable[[str], bool]) -> None:
        self._is_ours = is_ours  # Of a scheduler's name. The config can change the answer.
        self._entries: dict[str, _Entry] = {}
        # By state and node, then by shape and uid: since when. A DaemonSet's pods name their node.
        self._index: dict[tuple[State, str], dict[Shape, dict[str, float]]] = {}
        self._overdue: dict[str, dict[str, Shape]] = {}  # By scheduler and uid.
        self._known_to_run: set[str] = set()
        self._line: deque[_Entry] = deque()  # The pods that came undecided, oldest first.
        self._line_moved_at = -math.inf

    def __bool__(self) -> bool:
        return bool(self._index)

    def see_unbound(self, pod: Pod, now: float) -> Shape | None:
        """Returns the pod's shape if it is a new one."""
        if self._is_ours(pod.scheduler_name) or pod.gates or not pod.needs_node:
            self.see_gone(pod.uid)
            return None
        needs = pod.requests, pod.constraints, pod.ports, bool(pod.resource_claims)
        shape = Shape(pod.scheduler_name, pod.priority, *needs)
        is_refused = pod.failure is not None and pod.failure.reason == UNSCHEDULABLE
        before = self._entries.get(pod.uid)
        if before is None:
            self._add(pod.uid, shape, State.UNSCHEDULABLE if is_refused else State.UNDECIDED, now)
        elif shape != before.shape:  # An edit brings a new attempt, whatever the status says.
            self.see_gone(pod.uid)
            self._add(pod.uid, shape, State.UNDECIDED, now)
        elif is_refused and before.state is not State.UNSCHEDULABLE:
            self.see_decided(pod.uid, now)
            self._add(pod.uid, shape, State.UNSCHEDULABLE, now)
        return shape if before is None else None

    def list_unbound(self, pods: Sequence[Pod], now: float) -> None:
        for uid in self._entries.keys() - {pod.uid for pod in pods}:
            self.see_gone(uid)
        for pod in sorted(pods, key=lambda pod: pod.created):
            self.see_unbound(pod, now)

    def see_decided(self, uid: str, now: float) -> None:
        if (entry := self._entries.get(uid)) is None:
            return
        self.see_gone(uid)
        entry.decided_at, name = now, entry.shape.scheduler_name
        self._known_to_run.add(name)
        if entry.state is State.OVERDUE:  # Its scheduler is back, and the others may follow.
            for other, shape in self._overdue.pop(name, {}).items():
                self._add(other, shape, State.UNDECIDED, now)

    def see_gone(self, uid: str) -> None:
        if (entry := self._entries.pop(uid, None)) is None:
            return
        if entry.state is State.OVERDUE:
            unfile(self._overdue, entry.shape.scheduler_name, uid)
            return
        for node_name in _node_names(entry.shape):
            key = entry.state, node_name
            unfile(self._index[key], entry.shape, uid)
            if not self._index[key]:
                del self._index[key]

    def expire(self, now: float) -> None:
        """Stop counting the pods that are overdue. Those in a backlog that still moves are not."""
        while self._line:
            entry = self._line[0]
            if self._entries.get(entry.uid) is not entry:
                self._line_moved_at = max(self._line_moved_at, entry.decided_at)
            elif max(entry.since, self._line_moved_at) + OVERDUE_AFTER <= now:
                self.see_gone(entry.uid)
                self._add(entry.uid, entry.shape, State.OVERDUE, now)
            else:
                return
            self._line.popleft()

    def groups(self, state: State, node_name: str) -> Iterator[tuple[Shape, Iterable[float]]]:
        """The pods in this state that name this node or none, with their times, oldest first."""
        for name in (node_name, _ANY_NODE):
            for shape, times in self._index.get((state, name), {}).items():
                yield shape, times.values()

    def _add(self, uid: str, shape: Shape, state: State, now: float) -> None:
        name = shape.scheduler_name
        if state is State.UNDECIDED and name in self._overdue and name not in self._known_to_run:
            state = State.OVERDUE
        entry = self._entries[uid] = _Entry(uid, shape, state, now)
        if state is State.OVERDUE:
            self._overdue.setdefault(name, {})[uid] = shape
            return
        for node_name in _node_names(shape):
            self._index.setdefault((state, node_name), {}).setdefault(shape, {})[uid] = now
        if state is State.UNDECIDED:
            self._line.append(entry)


def _node_names(shape: Shape) -> Iterable[str]:
    names = selectors.named_nodes(shape.constraints.affinity)
    return (_ANY_NODE,) if names is None else names
