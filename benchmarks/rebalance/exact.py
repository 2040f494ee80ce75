"""The best plan for a small case, by integer programming. It shares nothing with the planner."""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import highspy
import numpy as np

from benchmarks.rebalance.cases import Case, SmallPod
from benchmarks.rebalance.solver import new_model

_SECONDS = 10.0
_PER_GPU = 10  # Over the number of waiting pods, so that GPUs count first.


class Score(NamedTuple):
    """More gain is better, and then fewer moves."""

    gain: int
    moves: int


def score(case: Case, nodes: Mapping[str, int]) -> Score:
    """Of an end state, given as each placed pod's node. Fails if it breaks a rule of the case."""
    for pod in case.running + case.waiting:
        if pod.name in nodes and not pod.may_use(case.nodes[nodes[pod.name]]):
            raise AssertionError(f"{pod.name} is on a node that it does not select")
    moved = [pod for pod in case.running if nodes[pod.name] != pod.node]
    if any(pod.is_pinned for pod in moved):
        raise AssertionError("a pinned pod has moved")
    placed = [pod for pod in case.waiting if pod.name in nodes]
    if case.kind == "gang" and placed:
        racks = {case.nodes[nodes[pod.name]].rack for pod in placed}
        if placed != case.waiting or (case.needs_one_rack and len(racks) > 1):
            raise AssertionError("the gang is not whole, or not in one rack")
    if case.kind == "empty":
        gain = sum(each.cents for n, each in enumerate(case.nodes) if n not in nodes.values())
    elif case.kind == "spare":
        used = {nodes[pod.name] for pod in case.running if pod.size.gpus}
        spare = sum(each.size.gpus > 0 and n not in used for n, each in enumerate(case.nodes))
        gain = min(spare, case.spare)
    else:
        gain = sum(map(_worth, placed))
    return Score(gain, len(moved))


def optimum(case: Case, reached: Score | None = None) -> tuple[Score, bool]:
    """Over plans in which each pod moves at most once, to a node that has room at its turn.

    Returns it and True, or an upper bound and False if the solver runs out of time.
    `reached` is the score of any such plan.
    """
    # The best end state can mostly be reached, and is far quicker to find without the order.
    nodes = _Program(case, is_ordered=False).solve()
    if (bound := score(case, nodes)) == reached or can_be_reached(case, nodes):
        return bound, True
    try:
        nodes = _Program(case, is_ordered=True).solve(bound.gain)
    except TimeoutError:
        return bound, False
    if not can_be_reached(case, nodes):
        raise AssertionError("the solver's moves cannot be made in any order")
    return score(case, nodes), True


def can_be_reached(case: Case, nodes: Mapping[str, int]) -> bool:
    """Whether the moves to this end state have an order in which each finds room."""

    @functools.cache
    def can_finish(left: frozenset[SmallPod]) -> bool:
        free = np.array([node.size for node in case.nodes])
        for pod in case.running:
            free[pod.node if pod in left else nodes[pod.name]] -= pod.size
        possible = (pod for pod in left if (free[nodes[pod.name]] >= pod.size).all())
        return not left or any(can_finish(left - {pod}) for pod in possible)

    return can_finish(frozenset(pod for pod in case.running if nodes[pod.name] != pod.node))


def _destinations(case: Case) -> dict[SmallPod, set[int]]:
    """Where each running pod could ever be: where it is, or in room that others can leave."""
    found = {pod: {pod.node} for pod in case.running}
    while True:
        room, count = np.array([node.size for node in case.nodes]), sum(map(len, found.values()))
        for pod in (pod for pod, nodes in found.items() if len(nodes) == 1):
            room[pod.node] -= pod.size
        for pod in (pod for pod in found if not pod.is_pinned):
            large_enough = np.flatnonzero((room >= pod.size).all(axis=1)).tolist()
            found[pod].update(n for n in large_enough if pod.may_use(case.nodes[n]))
        if sum(map(len, found.values())) == count:
            return found


def _worth(pod: SmallPod) -> int:
    return _PER_GPU * pod.size.gpus + 1


class _Program:
    """`on[pod][node]` is 1 if the pod ends up there."""

    def __init__(self, case: Case, is_ordered: bool) -> None:
        self.case, self.model = case, new_model()
        model = self.model
        if is_ordered:
            model.setOptionValue("time_limit", _SECONDS)
        destinations = _destinations(case)
        self.on = {
            pod: {
                number: model.addBinary()
                for number, node in enumerate(case.nodes)
                if (pod.may_use(node) if pod.node is None else number in destinations[pod])
            }
            for pod in case.running + case.waiting
        }
        for pod in case.running:
            model.addConstr(model.qsum(self.on[pod].values()) == 1)
        self.gain = self._freed() if case.kind in ("spare", "empty") else self._placed()
        if is_ordered:
            self._order()

    def solve(self, most_gain: int | None = None) -> dict[str, int]:
        model = self.model
        if most_gain is not None:
            model.addConstr(self.gain <= most_gain + 0.5)
        model.maximize(self.gain)
        model.addConstr(self.gain >= round(self._objective()) - 0.5)
        model.maximize(model.qsum(self.on[pod][pod.node] for pod in self.case.running))
        self._objective()
        return {
            pod.name: number
            for pod, nodes in self.on.items()
            for number, chosen in nodes.items()
            if model.val(chosen) > 0.5
        }

    def _objective(self) -> float:
        if self.model.getModelStatus() == highspy.HighsModelStatus.kTimeLimit:
            raise TimeoutError
        if self.model.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            raise AssertionError(f"the solver ended with {self.model.getModelStatus()}")
        return self.model.getObjectiveValue()

    def _fit(self, number: int, resource: int, closed: highspy.highs_var | int = 0) -> None:
        capacity = self.case.nodes[number].size[resource]
        if capacity and (here := [pod for pod in self.on if number in self.on[pod]]):
            used = self.model.qsum(pod.size[resource] * self.on[pod][number] for pod in here)
            self.model.addConstr(used + capacity * closed <= capacity)

    def _placed(self) -> highspy.highs_linear_expression:
        case, model = self.case, self.model
        for number, resource in itertools.product(range(len(case.nodes)), range(3)):
            self._fit(number, resource)
        placed = {pod: model.addBinary() for pod in case.waiting}
        for pod, is_placed in placed.items():
            model.addConstr(model.qsum(self.on[pod].values()) - is_placed == 0)
        if case.kind == "gang":
            for one, other in itertools.pairwise(placed.values()):
                model.addConstr(one == other)
        if case.needs_one_rack:
            racks = {rack: model.addBinary() for rack in sorted({each.rack for each in case.nodes})}
            model.addConstr(model.qsum(racks.values()) == 1)
            for pod in case.waiting:
                for number, chosen in self.on[pod].items():
                    model.addConstr(chosen <= racks[case.nodes[number].rack])
        return model.qsum(_worth(pod) * is_placed for pod, is_placed in placed.items())

    def _freed(self) -> highspy.highs_linear_expression:
        case, model, gains = self.case, self.model, []
        is_emptying = case.kind == "empty"
        for number, node in enumerate(case.nodes):
            freed = model.addIntegral(0, int(is_emptying or node.size.gpus > 0))
            gains.append((node.cents if is_emptying else 1) * freed)
            for resource in range(3):
                self._fit(number, resource, freed if is_emptying or resource == 2 else 0)
            for pod, nodes in self.on.items():
                if number in nodes and (is_emptying or pod.size.gpus):
                    model.addConstr(nodes[number] + freed <= 1)
        if not is_emptying:
            model.addConstr(model.qsum(gains) <= case.spare)
        return model.qsum(gains)

    def _order(self) -> None:
        """Gives each move a turn, at which its destination must have room."""
        case, model, on = self.case, self.model, self.on
        pods = [pod for pod in case.running if len(on[pod]) > 1]
        free = np.array([node.size for node in case.nodes])
        for pod in case.running:
            free[pod.node] -= pod.size
        turn = {pod: model.addVariable(0, len(pods) - 1) for pod in pods}
        before = {}
        for one, other in itertools.combinations(pods, 2):
            before[one, other] = model.addBinary()
            before[other, one] = 1 - before[one, other]
        for (one, other), is_before in before.items():
            model.addConstr(turn[one] + 1 <= turn[other] + len(pods) * (1 - is_before))
        for pod in pods:
            goes = {number: chosen for number, chosen in on[pod].items() if number != pod.node}
            # By other pod: 1 if it has left this one's destination by then, -1 if it has come.
            change = {other: model.addVariable(-1, 1) for other in pods if other != pod}
            for other, each in change.items():
                model.addConstr(each <= before[other, pod])
                model.addConstr(each <= 1 - on[other][other.node])
                model.addConstr(each <= goes.get(other.node, 0))
                for number in goes.keys() & on[other].keys() - {other.node}:
                    has_come = goes[number] + on[other][number] + before[other, pod] - 2
                    model.addConstr(each <= goes.get(other.node, 0) - has_come)
            for resource, wanted in enumerate(pod.size):
                room = [int(free[n, resource] - wanted) * chosen for n, chosen in goes.items()]
                room += [other.size[resource] * each for other, each in change.items()]
                model.addConstr(model.qsum(room) >= 0)
