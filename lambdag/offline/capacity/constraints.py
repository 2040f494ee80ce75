"""Adds the rules between pods to the integer program."""

from collections import defaultdict
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from lambdag.kernels.jit import Ints
from lambdag.offline.capacity.problem import Apart, Gang, Near, Problem, Spread, Together
from lambdag.offline.capacity.program import Program
from lambdag.offline.capacity.solver import Terms, times


def program_for(problem: Problem, wanted: Ints, besides: Ints | None = None) -> Program:
    """The program with all the problem's rules."""
    program = Program(problem, wanted, besides)
    for rule in problem.rules:
        match rule:
            case Apart():
                _apart(program, rule)
            case Near():
                _near(program, rule)
            case Together():
                _together(program, rule)
            case Spread():
                _spread(program, rule)
            case Gang():
                _gang(program, rule)
            case _:
                assert_never(rule)
    return program


def _domains(program: Program, codes: Ints | None) -> dict[int, list[int]]:
    """The bins of each domain. With no codes, each bin by itself."""
    found = defaultdict[int, list[int]](list)
    for index, each in enumerate(program.problem.bins):
        if (code := index if codes is None else int(codes[each.row])) >= 0:
            found[code].append(index)
    return found


def _count(program: Program, classes: Sequence[int]) -> int:
    return int(program.wanted[list(classes)].sum())


def _apart(program: Program, rule: Apart) -> None:
    """A domain has one pod that both avoids and is avoided, or pods of only one side."""
    model, both = program.model, sorted(set(rule.avoiding) & set(rule.avoided))
    sides = [sorted(set(each).difference(both)) for each in (rule.avoiding, rule.avoided)]
    for bins in _domains(program, rule.codes).values():
        room, taken = program.problem.bins[bins[0]], program.placed(both, bins)
        present = [(side, pods) for side in sides if (pods := program.placed(side, bins))]
        if not taken and len(present) < 2:
            continue
        for side, pods in present:
            most = _count(program, side)
            most = min(most, int(room.slots[side].sum())) if rule.codes is None else most
            taken.append(model.variable(program.most_pods))
            model.require([*times(pods), (taken[-1], -most)], most=0)
        if rule.codes is None:
            model.require([*times(taken), (program.nodes[bins[0]], -room.node_count)], most=0)
        else:
            model.require(times(taken), most=1)


def _near(program: Program, rule: Near) -> None:
    problem = program.problem
    for bins in _domains(program, rule.codes).values():
        if rule.is_met[(room := problem.bins[bins[0]]).row]:
            continue
        for each in rule.classes:
            terms: Terms = times(program.placed([each], bins))
            for partner in rule.partners if terms else ():
                beside = float(program.wanted[each])
                if rule.codes is None:
                    own, other = room.shares(problem.needs)[[each, partner]]
                    beside = min([beside, *((1 + 1e-9 - other[own > 0]) // own[own > 0])])
                terms += times(program.placed([partner], bins), -beside)
            program.model.require(terms, most=0)


def _together(program: Program, rule: Together) -> None:
    model, problem, chosen = program.model, program.problem, []
    for bins in _domains(program, rule.codes).values():
        if not (pods := program.placed(rule.classes, bins)):
            continue
        chosen.append(model.variable(1))
        model.require([*times(pods), (chosen[-1], -_count(program, rule.classes))], most=0)
        rooms = [problem.bins[each] for each in bins]
        sizes = [rule.most_nodes.get(each.templates[0]) for each in rooms if each.templates]
        if rule.codes is None:
            _within(program, rule.classes, bins, 1)
        elif sizes and all(sizes):
            _within(program, rule.classes, bins, max(filter(None, sizes)))
    model.require(times(chosen), most=1)


def _within(program: Program, classes: Sequence[int], bins: Sequence[int], nodes: int) -> None:
    """These pods must fit on that many nodes of these bins."""
    problem, by_resource = program.problem, defaultdict[int, Terms](list)
    for each in classes:
        own = [(at, problem.bins[at]) for at in bins if at in program.pods[each]]
        pods = [(program.pods[each][at], 1 / room.slots[each]) for at, room in own]
        program.model.require(pods, most=nodes)
        for at, room in own:
            shares = room.shares(problem.needs)[each]
            for resource in np.flatnonzero(shares).tolist():
                by_resource[resource].append((program.pods[each][at], shares[resource]))
    for terms in by_resource.values():
        program.model.require(terms, most=nodes)


def _spread(program: Program, rule: Spread) -> None:
    """A domain that gets pods ends within the skew of the emptiest. A first node adds a domain."""
    model, domains, added = program.model, _domains(program, rule.codes), []
    most = _count(program, rule.classes) + max(rule.running.values(), default=0)
    lowest = model.variable(most)
    for code in sorted({*domains, *rule.running}):
        bins, running = domains.get(code, []), rule.running.get(code, 0)
        pods = program.placed(rule.classes, bins)
        if code in rule.running:
            model.require([(lowest, 1), *times(pods, -1)], most=running)
        else:
            added.append(exists := model.variable(1))
            nodes = [program.nodes[each] for each in bins]
            model.require([*times(nodes), (exists, -program.most_pods)], most=0)
            model.require([*times(nodes), (exists, -1)], least=0)
            model.require([(lowest, 1), *times(pods, -1), (exists, most)], most=most)
        if pods:
            gets_any = model.variable(1, lower=running <= rule.max_skew)
            model.require([*times(pods), (gets_any, -most)], most=0)
            model.require([*times(pods), (lowest, -1), (gets_any, running)], most=rule.max_skew)
    if (lacking := rule.min_domains - len(rule.running)) > 0:
        has_enough = model.variable(1)
        model.require([*times(added), (has_enough, -lacking)], least=0)
        model.require([(lowest, 1), (has_enough, -most)], most=0)


def _gang(program: Program, rule: Gang) -> None:
    starts, pods = program.model.variable(1), times(program.placed(rule.classes))
    program.model.require([*pods, (starts, -rule.needed)], least=0)
    program.model.require([*pods, (starts, -_count(program, rule.classes))], most=0)
