"""What the parts of one search share: its trial, its work so far, and what it has learned."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Checkpoint
from lambdag.kernels import fit
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.kernels.moves.bounds import PodShapes
from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod
from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES
from lambdag.planner.moves import replay
from lambdag.planner.moves.replay import PlanRefused
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.planner.moves.search.shapes import ShapeIndex
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change, MoveTrial
from lambdag.planner.steps import Steps

# A search may do this much work, and some more for each running pod.
_BASE_WORK, _WORK_PER_POD = 900_000, 4
_WORK_BETWEEN_PAUSES = 2000
_WORK_PER_PROTECTION = 2
_ACCELERATOR_WEIGHT = 10


class Outdated(Exception):
    """The cluster has changed too much while the search was suspended."""


class Unit(NamedTuple):
    """Pods that are evicted together: one pod, or a whole gang."""

    pods: list[Pod]
    cost: float
    shunned: Mask | None = None  # Nodes from which they would still keep the waiting pod out.


class SearchState:
    """One search. Leaving its `with` block leaves the cluster as it was."""

    def __init__(self, trial: MoveTrial, index: ShapeIndex, request: MoveRequest) -> None:
        self.trial = trial
        self.cluster = cluster = trial.cluster
        self.protections = trial.protections
        self.index = index
        self.request = request
        self.work = 0
        self.work_limit = _BASE_WORK + _WORK_PER_POD * len(cluster.placements)
        self.is_cut_short = False
        self.was_suspended = False
        self.closed: Mask = np.zeros(len(cluster.table), np.bool_)  # No moved pod may go there.
        # By node: how much a later clearing would lose if a pod were moved there.
        self.penalties: Floats = np.zeros(len(cluster.table))
        self.highest_priority = MAX_AMOUNT  # That a moved pod may have.
        self.worth = _worth(cluster)
        # By resource: the share of a request that is surely needed. Cards are only estimated.
        self.certainty: Floats = np.ones(len(self.worth))
        if DEVICES in cluster.tensors.columns:
            self.certainty[cluster.tensors.columns[DEVICES]] = 0.5
        # What failures have taught. A plan only fills the cluster, so it mostly stays true.
        self.chain_moves: dict[int, float] = {}  # By shape: the fewest that make room for it.
        self.least_costs: dict[int, dict[int, float]] = {}  # By a waiting pod's shape, and by row.
        self._size = self._current_size()
        self._unplaced = [pod.uid for pod in request.waiting if pod.uid not in cluster.placements]
        self._units: dict[str, Unit] = {}
        self._staying: dict[str, str] = {}  # By uid: why.
        self._rows_with_staying: set[int] = set()
        self._marks: dict[int, tuple[Checkpoint, int]] = {}
        self._paused_at = 0
        self._waiter: Sequence[Pod] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.trial.restart()
        self.index.outdate(list(self._rows_with_staying))

    def __contains__(self, uid: object) -> bool:
        """Whether the pod is known to stay where it is."""
        return uid in self._staying or uid in self.trial.transaction.assignments

    @property
    def is_spent(self) -> bool:
        """Whether it has done all the work that it may. Ask only if there is more to do."""
        self.is_cut_short |= self.work >= self.work_limit
        return self.work >= self.work_limit

    @property
    def moves_left(self) -> int:
        return self.request.max_moves - self.trial.move_count

    def shapes(self, among: Mask) -> PodShapes:
        """They are up to date on these nodes."""
        self.work += sum(self.index.catch_up(among, hidden=self))
        return self.index.shapes()

    def used(self) -> Ints:
        """The usage with all reserved room, which no move may take, whatever its priority."""
        if self.cluster.cards.are_claimed:
            self.cluster.cards.refresh()
        return self.cluster.reservations.added_to(self.cluster.tensors.used, LOWEST_PRIORITY)

    def free(self) -> Ints:
        """[resource, node]."""
        size = len(self.closed)
        free: Ints = np.maximum(
            self.cluster.tensors.allocatable[:, :size] - self.used()[:, :size], 0
        )
        return free

    def destinations(self) -> Mask:
        return self.protections.fillable() & ~self.closed

    def keep_unreserved(self, pod: Pod, mask: Mask) -> None:
        """The filters let a pod take the room of a less important nominee. A move must not."""
        if self.cluster.reservations.by_uid:
            tensors = self.cluster.tensors
            fit.keep_fitting(tensors.allocatable, self.used(), *tensors.request(pod.requests), mask)

    def size_of(self, pod: Pod) -> float:
        return float(self.worth @ self.index.request_of(pod))

    def unit_of(self, pod: Pod) -> Unit | str:
        """What moves if this pod does, or else why it stays."""
        if pod.uid in self.trial.transaction.assignments:
            return "gets that node in this plan"
        if (known := self._units.get(pod.uid) or self._staying.get(pod.uid)) is None:
            self.work += _WORK_PER_PROTECTION
            if known := self.protections.why_stays(pod):
                self._staying[pod.uid], row = known, self.cluster.placements[pod.uid].row
                self._rows_with_staying.add(row)
                self.index.outdate([row])
            else:
                pods = self.protections.goes_with(pod)
                known = Unit(pods, sum(map(self.protections.cost, pods)))
                self._units |= dict.fromkeys((each.uid for each in pods), known)
        if isinstance(known, Unit) and pod.priority > self.highest_priority:
            return "has a higher priority"
        return known

    def cost_of(self, changes: Iterable[Change]) -> float:
        return sum(self.protections.cost(each.victim.pod) for each in changes if each.victim)

    def unlearn(self) -> None:
        self.chain_moves.clear()
        self.least_costs.clear()

    def mark(self) -> int:
        """A point to go `back_to`. Unlike a checkpoint, it outlasts a pause."""
        count = len(self.trial.changes)
        self._marks.setdefault(count, self.trial.checkpoint())
        return count

    def work_for(self, waiter: Sequence[Pod]) -> None:
        """Let these waiting pods have the room that is reserved for them. No moved pod gets it."""
        self._waiter = waiter
        if waiter:
            self.closed[self.trial.lift_reservations(waiter)] = True

    def back_to(self, mark: int) -> list[Change]:
        """Returns the changes that it undoes."""
        undone = self.trial.changes[mark:]
        self.work += len(undone) * WORK_PER_CHANGE // 4
        self.trial.rollback(self._marks[mark])
        while next(reversed(self._marks)) > mark:
            self._marks.popitem()
        self.work_for(self._waiter)
        return undone

    def redo(self, changes: Sequence[Change]) -> None:
        """Make changes again that were undone. Raises `Outdated` if they no longer work."""
        try:
            for together in replay.made_together(changes):
                self.mark()
                replay.redo(self.trial, together)
        except PlanRefused:
            raise Outdated from None
        self.mark()
        self.work += len(changes) * WORK_PER_CHANGE

    def pause(self) -> Steps[None]:
        """Let events be handled, if it is time. The trial is undone meanwhile."""
        work, changes = self.work - self._paused_at, self.trial.changes
        if not self.request.is_suspendable:
            return
        if work < max(_WORK_BETWEEN_PAUSES, 3 * WORK_PER_CHANGE * len(changes)):
            return
        self.trial.restart()
        yield work
        self.trial.restart()
        self.was_suspended = True
        self.cluster.cards.refresh()
        placements = self.cluster.placements
        if self._current_size() != self._size or not placements.keys().isdisjoint(self._unplaced):
            raise Outdated
        self._units.clear()
        self.protections.forget()
        self._paused_at = self.work
        self._marks.clear()
        self.redo(changes)
        self.work_for(self._waiter)

    def _current_size(self) -> tuple[int, int]:
        return len(self.cluster.table), len(self.cluster.tensors.used)


def _worth(cluster: Cluster) -> Floats:
    """By resource: one unit, as a share of what a node has of it. Accelerators count more."""
    allocatable, worth = cluster.tensors.allocatable, np.zeros(len(cluster.tensors.used))
    for name, column in cluster.tensors.columns.items():
        is_accelerator = cluster.config.is_accelerator(name)
        is_wanted = is_accelerator or cluster.tensors.used[column].any()
        if is_wanted and name != quantity.PODS and (count := np.count_nonzero(allocatable[column])):
            mean = allocatable[column].sum(dtype=np.float64) / count
            worth[column] = (_ACCELERATOR_WEIGHT if is_accelerator else 1) / mean
    return worth
