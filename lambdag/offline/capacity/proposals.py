"""Asks the integer program for sets of nodes to try. A set is a count for each bin for sale."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lambdag.kernels.jit import Floats, Ints
from lambdag.offline.capacity.constraints import program_for
from lambdag.offline.capacity.problem import Apart, Gang, Problem
from lambdag.offline.capacity.program import Packing
from lambdag.offline.capacity.solver import times

_MOST_NODES_ON_TRIAL = 500


def tightest(problem: Problem) -> Packing | None:
    """The cheapest packing of as many pods as can be placed."""
    has_room = np.sum([each.slots for each in problem.bins], axis=0) > 0
    wanted = has_room * [0 if each.is_settled else len(each.pods) for each in problem.classes]
    if (found := program_for(problem, wanted).cheapest()) is not None:
        return found
    if (fullest := program_for(problem, wanted).fullest()) is None:
        return None
    return program_for(problem, fullest.placed).cheapest() or fullest


def roomier(problem: Problem, wanted: Ints, wasted_pods: float) -> Packing | None:
    """The cheapest packing, if each node cost more by the room of so many of its typical pods."""
    weights = []
    for each in problem.for_sale:
        shares = each.shares(problem.needs).max(axis=1) * (each.slots > 0)
        typical = (wanted @ shares**2) / max(wanted @ shares, 1e-9)  # Large pods take more nodes.
        weights.append(each.weight * (1 + wasted_pods * typical))
    return program_for(problem, wanted).cheapest(weights)


def further(problem: Problem, pods: Ints, like: Packing, bought: Ints) -> Ints:
    """The cheapest nodes for these pods alone, besides those that are bought."""
    bins = problem.for_sale
    can_buy = np.sum([each.slots for each in bins], axis=0) > 0
    if not (pods * can_buy).any():  # They need the existing nodes, so other pods must make way.
        pods = np.minimum([len(each.pods) for each in problem.classes], pods.sum())
    pods = pods * can_buy
    # In place of the rules about domains, their pods go where that packing has them, in proportion.
    shares: Floats = like.pods[:, : len(bins)] * _has_domains(problem)[:, None]
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)
    least = np.ceil(pods[:, None] * shares - 1e-6).astype(np.int64)
    local = [each for each in problem.rules if isinstance(each, Apart) and each.codes is None]
    problem = dataclasses.replace(problem, bins=bins, rules=[*local])
    program = program_for(problem, np.maximum(pods, least.sum(axis=1)), bought)
    for index, at in np.argwhere(least).tolist():
        program.model.require(times(program.placed([index], [at])), least=least[index, at])
    if (found := program.cheapest()) is None:  # A type's maximum is in the way.
        fullest = program_for(problem, pods, bought).fullest()
        found = fullest and program_for(problem, fullest.placed, bought).cheapest()
    return np.zeros_like(bought) if found is None else found.counts


def of_every_kind(problem: Problem, pods: Ints, bought: Ints) -> Ints:
    """Enough of each bin for these pods. The program may not know why the cheapest do not help."""
    bins, more = problem.for_sale, np.zeros_like(bought)
    names = np.array([each.templates[0].type_name for each in bins])
    for index, each in enumerate(bins):
        more[index] = np.ceil(pods[each.slots > 0] / each.slots[each.slots > 0]).sum()
        if (most := each.templates[0].maximum) is not None:
            more[index] -= max((bought + more)[names == names[index]].sum() - most, 0)
    # A long list of types must not swamp the cluster.
    return np.where(np.cumsum(more) - more < _MOST_NODES_ON_TRIAL, more, 0)


def another(
    problem: Problem,
    wanted: Ints,
    failed: Sequence[Ints],
    most_cost: float,
    near: tuple[Ints, int] | None,
) -> Packing | None:
    """The cheapest packing that has more of something than each set that failed.

    `near` is a set, and how many of its nodes may be dropped or exchanged.
    """
    program = program_for(problem, wanted)
    model, nodes = program.model, program.bought
    model.require(program.cost(), most=most_cost)
    for counts in failed:
        has_more = [model.variable(1) for _ in nodes]
        model.require(times(has_more), least=1)
        for node, flag, count in zip(nodes, has_more, counts.tolist(), strict=True):
            model.require([(node, 1), (flag, -count - 1)], least=0)
    if near is not None:
        counts, reach = near
        dropped = [model.variable(reach) for _ in nodes]
        model.require(times(dropped), most=reach)
        for node, fewer, count in zip(nodes, dropped, counts.tolist(), strict=True):
            model.require(times([node, fewer]), least=count)
    return program.cheapest()


def _has_domains(problem: Problem) -> Ints:
    """By class: 1 if a rule about domains concerns it."""
    found = np.zeros(len(problem.classes), np.int64)
    for rule in problem.rules:
        if not isinstance(rule, Gang) and rule.codes is not None:
            found[rule.avoiding + rule.avoided if isinstance(rule, Apart) else rule.classes] = 1
    return found
