"""The sets of one node's pods whose leaving would let another pod in, the cheapest first."""

import itertools
import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lambdag.filters.filter import NodeDryRun, SlackWhatIf
from lambdag.filters.plugins.devices import DeviceFit
from lambdag.filters.plugins.resources import Fit
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Ints
from lambdag.kernels.moves.covers import cheapest_covers
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.search.prospects import Prospects
from lambdag.planner.moves.search.repellers import repellers
from lambdag.planner.moves.search.state import SearchState, Unit

_WORK_PER_NODE = 20
_WORK_PER_WHAT_IF = 5
_ORDERS = 6  # In which pods are put back, for a filter that is no simple sum.
# Among sets of equal cost, smaller pods are easier to place. Then the deletion cost decides.
_PER_SIZE, _PER_DELETION_COST = 1e-5, 1e-8


class Cover(NamedTuple):
    """Pods whose leaving makes room on a node."""

    row: int
    units: list[Unit]
    chain_moves: float  # The fewest further moves that make room for them in turn.

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.units)


class NodeLack:
    """What a node lacks for a pod: amounts that other pods' leaving adds up to, and the rest."""

    def __init__(self, state: SearchState, pod_filters: PodFilters, row: int) -> None:
        tensors, reserved = state.cluster.tensors, pod_filters.reserved_on(row)
        columns, amounts = tensors.request(pod_filters.pod.requests)
        used = state.cluster.reservations.added_to(tensors.used, pod_filters.pod.priority)
        lack = used[columns, row] - (tensors.allocatable[columns, row] - amounts)
        self._index, self._columns = state.index, columns[lack > 0]
        self.amounts: list[int] = lack[lack > 0].tolist()
        self._loads: list[Callable[[Pod], int]] = []
        others = []
        for filter_ in pod_filters.filters:
            if isinstance(filter_, Fit) or NodeDryRun([filter_], row, reserved).passes():
                continue
            if isinstance(filter_, DeviceFit) and self.amounts and filter_.is_only_a_count(row):
                continue
            if isinstance(what_if := filter_.what_if(row), SlackWhatIf):
                taken = sum(map(what_if.load, reserved)) if filter_.counts_reserved else 0
                self.amounts.append(taken - what_if.slack)
                self._loads.append(what_if.load)
            else:
                others.append(filter_)
        self.dry_run = NodeDryRun(others, row, reserved) if others else None

    def relief(self, pods: Sequence[Pod], here: Container[Pod] | None = None) -> Ints:
        """[pod, amount]. If only some of the pods are `here`, the others free no resources."""
        numbers = [self._index.shape_of(pod) for pod in pods]
        relief = self._index.shapes().requests[np.ix_(np.array(numbers, np.int64), self._columns)]
        if here is not None:
            relief[[pod not in here for pod in pods]] = 0
        if self._loads:
            loads = np.array([[load(pod) for load in self._loads] for pod in pods], np.int64)
            relief = np.hstack([relief, loads.reshape(len(pods), len(self._loads))])
        useful: Ints = np.minimum(relief, np.array(self.amounts, np.int64))
        return useful

    def concerned(self, pods: Iterable[Pod]) -> list[tuple[Pod, Ints]]:
        """The pods whose leaving may help, each with its relief."""
        relief = self.relief(pods := list(pods))
        return [
            (pod, own)
            for pod, own, helps in zip(pods, relief, relief.sum(axis=1).tolist(), strict=True)
            if helps or (self.dry_run is not None and _holds_claims(pod))
        ]


def covers_on(
    state: SearchState, pod_filters: PodFilters, prospects: Prospects, row: int, most: int
) -> list[Cover]:
    lack, pods = NodeLack(state, pod_filters, row), list(state.cluster.placed.on(row))
    state.work += _WORK_PER_NODE + len(pods)
    if (repelling := _repelling(state, pod_filters, lack, row)) is None:
        return []
    found: dict[str, _Option] = {}  # By the uid of its unit's first pod.
    for pod, relief in lack.concerned(pods):
        if isinstance(unit := state.unit_of(pod), str) or unit.pods[0].uid in repelling:
            continue
        if (option := found.get(unit.pods[0].uid)) is not None:
            found[unit.pods[0].uid] = option._replace(
                pods=[*option.pods, pod], relief=option.relief + relief
            )
        elif (chain := prospects.chain_moves(pod)) < np.inf:
            ties = _PER_SIZE * state.size_of(pod) + _PER_DELETION_COST * _deletion_cost(state, pod)
            found[unit.pods[0].uid] = _Option(unit, [pod], relief, chain, unit.cost + chain + ties)
    options, amounts = list(found.values()), np.array(lack.amounts, np.int64)
    sets: list[list[_Option]] = []
    for forced in [[]] if lack.dry_run is None else _enough_for(state, lack.dry_run, options):
        rest = [each for each in options if not any(each is other for other in forced)]
        needed = [*repelling.values(), *forced]
        left = amounts - sum(each.relief for each in needed)
        sets += (needed + each for each in _cheapest(rest, left, most))
    sets.sort(key=lambda chosen: sum(each.rank for each in chosen))
    return [
        Cover(row, [each.unit for each in chosen], max(each.chain_moves for each in chosen))
        for chosen in sets[:most]
        if chosen
    ]


class _Option(NamedTuple):
    """A unit that could be part of a cover."""

    unit: Unit
    pods: list[Pod]  # Those on this node.
    relief: Ints
    chain_moves: float
    rank: float  # Its cost, with what breaks ties.


def _repelling(
    state: SearchState, pod_filters: PodFilters, lack: NodeLack, row: int
) -> dict[str, _Option] | None:
    """What anti-affinity drives out of the node's domains, by first uid. None if a pod stays."""
    found: dict[str, _Option] = {}
    for pod, domain in (
        repellers(state.cluster, pod_filters.pod, row) if pod_filters.filters[1:] else ()
    ):
        if isinstance(unit := state.unit_of(pod), str):
            return None
        here = [each for each in unit.pods if each.uid in state.cluster.placed.by_row.get(row, ())]
        relief = lack.relief(unit.pods, here).sum(axis=0)
        found[unit.pods[0].uid] = _Option(unit._replace(shunned=domain), here, relief, 0, unit.cost)
    return found


def _cheapest(options: list[_Option], lack: Ints, most: int) -> list[list[_Option]]:
    if not (is_lacking := lack > 0).any():
        return [[]]
    if not options:
        return []
    lack = lack[is_lacking]
    relief = np.minimum(np.array([each.relief for each in options])[:, is_lacking], lack)
    ranks = np.array([each.rank for each in options])
    order = np.lexsort((ranks, -(relief / lack).sum(axis=1) / ranks.round(2)))
    relief, ranks, options = (
        np.ascontiguousarray(relief[order]),
        ranks[order],
        [options[at] for at in order.tolist()],
    )
    is_repeat = np.array([False, *(_are_alike(*pair) for pair in itertools.pairwise(options))])
    sets, totals = np.zeros((most, len(options)), np.bool_), np.full(most, np.inf)
    cheapest_covers(relief, lack, ranks, is_repeat, sets, totals)
    return [list(itertools.compress(options, each)) for each in sets[totals < np.inf].tolist()]


def _are_alike(one: _Option, other: _Option) -> bool:
    """Whether they free the same, and the same nodes would take either."""
    pod, twin = one.pods[0], other.pods[0]
    is_plain = len(one.unit.pods) == len(other.unit.pods) == 1 and not _has_claims(pod)
    return (
        is_plain
        and one.rank == other.rank
        and (pod.controller, pod.requests) == (twin.controller, twin.requests)
    )


def _enough_for(
    state: SearchState, dry_run: NodeDryRun, options: list[_Option]
) -> list[list[_Option]]:
    """Some sets with no pod to spare, without which the dry run passes."""

    def shift(options: Iterable[_Option], sign: int) -> None:
        for pod in (pod for each in options for pod in each.pods):
            dry_run.shift(pod, sign)

    holders = [each for each in options if any(map(_holds_claims, each.pods))]
    holders.sort(key=lambda each: state.size_of(each.pods[0]) / each.rank)
    turns = range(0, len(holders), math.ceil(len(holders) / (_ORDERS - 1)) or 1)
    found: dict[frozenset[int], list[_Option]] = {}
    for order in (*(holders[at:] + holders[:at] for at in turns), holders[::-1]):
        state.work += _WORK_PER_WHAT_IF * len(order)
        shift(order, -1)
        if not dry_run.passes():
            return []
        leaving = []
        for option in order:
            shift([option], +1)
            if not dry_run.passes():
                shift([option], -1)
                leaving.append(option)
        shift(leaving, +1)
        found[frozenset(map(id, leaving))] = leaving
    return list(found.values())


def _has_claims(pod: Pod) -> bool:
    return bool(pod.resource_claims or pod.pvcs or pod.inline_attachables)


def _holds_claims(pod: Pod) -> bool:
    return _has_claims(pod) or bool(pod.extended_claim)


def _deletion_cost(state: SearchState, pod: Pod) -> float:
    """On a scale of about -22 to 22."""
    return math.asinh(state.protections.tie_break(pod)) if pod.annotations else 0.0
