"""Looks for the cheapest nodes with which the real planner places the pods.

The integer program proposes, and a simulation decides. The planner takes the pods as they come, so
it can miss a packing that exists. Then nodes are added until it succeeds, and the program proposes
cheaper sets until its proposals or the simulations are used up.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lambdag.kernels.jit import Ints
from lambdag.offline.capacity import exclusive, manifests, proposals
from lambdag.offline.capacity.manifests import NewNode
from lambdag.offline.capacity.network import Network
from lambdag.offline.capacity.problem import Problem
from lambdag.offline.capacity.program import Packing
from lambdag.offline.simulate import Simulation

_MOST_ROUNDS = 14  # Of adding nodes. After each that does not help, twice as many are added.
_MOST_IN_VAIN = 3  # Rounds that do not help, although they leave nodes empty.
_MOST_DROPS = 6  # Of empty nodes. After one that costs a pod its place, half as many are dropped.
_WORTH_A_TRIAL = 0.002  # The least saving, as a share of the cost.
_MOST_SOLVER_WORK = 3 * 10**8  # For cheaper sets. Half of it is kept for those near the best.
_FEW_NODES = 12  # Beyond that there are too many sets to try them in order of cost.
_WASTED_PODS = (0.5, 2)  # For each further start: how much room the planner may leave on a node.


class Trial(NamedTuple):
    """A simulation with some new nodes."""

    nodes: list[NewNode]
    simulation: Simulation

    @property
    def left_out(self) -> list[str]:
        """The pods that got no node, or that got one at another pod's cost."""
        return list(self.simulation.unschedulable | self.simulation.preemptions)

    @property
    def empty_nodes(self) -> list[NewNode]:
        used = set(self.simulation.placements.values())
        return [each for each in self.nodes if each.name not in used]


class Search:
    """One search. `trials` is about how many simulations it may take, once it has any answer."""

    def __init__(
        self,
        problem: Problem,
        network: Network,
        simulate: Callable[[list[NewNode]], Trial],
        as_it_is: Trial,
        trials: int,
    ) -> None:
        self._problem, self._network, self._simulate = problem, network, simulate
        self._best = self._as_it_is = as_it_is
        self._trials_left, self._solver_work = trials, 0
        self._bins = bins = problem.for_sale
        self._bin_of = {each: index for index, found in enumerate(bins) for each in found.templates}
        self._weights = np.array([each.weight for each in bins])
        classes = problem.classes
        self._class_of = {pod.key: n for n, each in enumerate(classes) for pod in each.pods}
        self._sizes = np.array([0 if each.is_settled else len(each.pods) for each in classes])
        self._given_up = np.zeros_like(self._sizes)  # By class.
        self._failed: list[Ints] = []
        self._domain_sizes = exclusive.domain_sizes(problem)

    def run(self, tightest: Packing) -> Trial:
        """The trial that leaves out the fewest pods, and among those the cheapest."""
        self._given_up, least = self._sizes - tightest.placed, tightest.counts @ self._weights
        self._start_from(tightest)
        starts = [tightest.counts.tolist()]
        for wasted in _WASTED_PODS:
            if self._trials_left > 0 and self._most_cost() > least:
                found = proposals.roomier(self._problem, tightest.placed, wasted)
                if found is not None and found.counts.tolist() not in starts:
                    starts.append(found.counts.tolist())
                    self._start_from(found)
        if (lacking := self._lacking(self._best)).any():
            counts = self._counts(self._best)
            more = proposals.of_every_kind(self._problem, lacking, counts)
            if more.any() and (trial := self._try(self._nodes(counts + more))) is self._best:
                self._drop_empty_nodes(trial)
        if tightest.counts.sum() <= _FEW_NODES:
            self._try_cheaper(None, self._trials_left // 2)
        self._given_up = self._left_out(self._best)
        if (cost := self._cost(self._best)) > least:
            reach = max(round((1 - least / cost) * len(self._best.nodes) / 4), 2)
            while reach > 1:
                reach = reach if self._try_cheaper(reach, 1 if reach > 2 else 6) else reach // 2
            self._try_cheaper(1, self._trials_left)
        return self._best

    def _start_from(self, packing: Packing) -> None:
        """Tries its nodes, and adds more until the planner places as many pods."""
        if packing.counts @ self._weights > self._most_cost():
            return
        trial = self._try(self._nodes(packing.counts)) if packing.counts.any() else self._as_it_is
        best, factor, in_vain = trial, 1, 0
        for _ in range(_MOST_ROUNDS):
            if not (lacking := self._lacking(trial)).any() or in_vain == _MOST_IN_VAIN:
                break
            counts = self._counts(trial)
            more = proposals.further(self._problem, factor * lacking, packing, counts)
            if not more.any() or (counts + more) @ self._weights > self._most_cost():
                break
            trial = self._try(self._nodes(counts + more))
            if len(trial.left_out) < len(best.left_out):
                best, factor, in_vain = trial, 1, 0
            else:
                factor *= 2
                in_vain += bool(trial.empty_nodes)
        self._drop_empty_nodes(best)

    def _drop_empty_nodes(self, trial: Trial) -> None:
        """It takes a simulation, since an empty node changes scores and can be a domain."""
        most = len(trial.nodes)
        for _ in range(_MOST_DROPS):
            if not (dropped := trial.empty_nodes[::-1][:most]):
                return
            names = {each.name for each in dropped}
            kept = [each for each in trial.nodes if each.name not in names]
            smaller = self._try(manifests.numbered(kept, self._network))
            if len(smaller.left_out) <= len(trial.left_out):
                trial = smaller
            else:
                most = len(dropped) // 2

    def _try_cheaper(self, reach: int | None, tries: int) -> bool:
        """Tries the cheapest sets that drop at most `reach` nodes of the best. True if one wins."""
        before, wanted = self._best, np.maximum(self._sizes - self._given_up, 0)
        for _ in range(min(tries, self._trials_left)):
            if self._solver_work > _MOST_SOLVER_WORK * (1 if reach else 0.5):
                break
            near = None if reach is None else (self._counts(self._best), reach)
            found = proposals.another(self._problem, wanted, self._failed, self._most_cost(), near)
            if found is None:
                break
            self._solver_work += found.work
            if (trial := self._try(self._nodes(found.counts))) is self._best:
                self._drop_empty_nodes(trial)
                if reach != 1:
                    break
        return self._best is not before

    def _try(self, nodes: list[NewNode]) -> Trial:
        trial = self._simulate(nodes)
        self._trials_left -= 1
        self._best = min(self._best, trial, key=lambda t: (len(t.left_out), self._cost(t)))
        if len(trial.left_out) > len(self._best.left_out) or self._lacking(trial).any():
            counts = self._counts(trial)
            self._failed = [each for each in self._failed if (each > counts).any()] + [counts]
        return trial

    def _most_cost(self) -> float:
        """Of a set that could be better than the best."""
        if self._lacking(self._best).any():
            return math.inf
        return self._cost(self._best) * (1 - _WORTH_A_TRIAL) - 1e-5

    def _nodes(self, counts: Ints) -> list[NewNode]:
        """Where zones are equally good, they take turns."""
        templates = [
            template
            for each, count in zip(self._bins, counts.tolist(), strict=True)
            for template in itertools.islice(itertools.cycle(each.templates), count)
        ]
        return manifests.new_nodes(templates, self._network, self._domain_sizes)

    def _counts(self, trial: Trial) -> Ints:
        return _tally([self._bin_of[each.template] for each in trial.nodes], len(self._bins))

    def _cost(self, trial: Trial) -> float:
        return float(self._counts(trial) @ self._weights)

    def _left_out(self, trial: Trial) -> Ints:
        """By class."""
        known = [self._class_of[key] for key in trial.left_out if key in self._class_of]
        return _tally(known, len(self._sizes))

    def _lacking(self, trial: Trial) -> Ints:
        """By class: the pods left out that are not given up, unless as many others fit instead."""
        beyond = self._left_out(trial) - self._given_up
        return np.where(beyond.sum() > 0, np.maximum(beyond, 0), 0)


def _tally(indexes: Sequence[int], size: int) -> Ints:
    return np.bincount(np.array(indexes, np.int64), minlength=size)
