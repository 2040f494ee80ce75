"""How small new domains must be, for pods or gangs that each want one to themselves."""

import math

import numpy as np

from lambdag.offline.capacity.problem import Apart, Bin, Problem, Together
from lambdag.offline.capacity.templates import Template


def domain_sizes(problem: Problem) -> dict[Template, dict[str, int]]:
    """By the level's label: no more nodes than the largest gang needs, or else one."""
    apart = [each for each in problem.rules if isinstance(each, Apart) and each.level]
    together = [each for each in problem.rules if isinstance(each, Together)]
    found: dict[Template, dict[str, int]] = {}
    for level in dict.fromkeys(each.level for each in apart):
        classes = {n for e in apart if e.level == level for n in e.avoiding + e.avoided}
        gangs = [e for e in together if e.most_nodes or not classes.isdisjoint(e.classes)]
        for room in (each for each in problem.for_sale if each.slots[list(classes)].any()):
            size = max([1, *(_nodes_for(each.classes, room, problem) for each in gangs)])
            for template in room.templates:
                found.setdefault(template, {})[level] = size
    return found


def _nodes_for(classes: list[int], room: Bin, problem: Problem) -> int:
    """How many such nodes the pods of these classes take, of those that fit there."""
    classes = [each for each in classes if room.slots[each]]
    counts = np.array([len(problem.classes[each].pods) for each in classes])
    by_resource = counts @ room.shares(problem.needs)[classes]
    return math.ceil(max([0, *by_resource, *(counts / room.slots[classes])]) - 1e-9)
