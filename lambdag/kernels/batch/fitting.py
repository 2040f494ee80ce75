"""Searches, with backtracking, for a way to fit all of a few pods on a few nodes."""

from typing import NamedTuple

import numpy as np

from lambdag.kernels.jit import Ints, Mask, helper, kernel, zero

_NONE = -1


class Puzzle(NamedTuple):
    """The pods, with the largest first and equal ones together, and the nodes."""

    needs: Ints  # [pod, resource]
    allowed: Mask  # [pod, node]
    conflicts: Mask  # [pod, pod]: they may not share a node.
    is_like_last: Mask  # By pod: it could swap places with the one before it.
    free: Ints  # [node, resource]. The search changes it.


@helper
def _has_room(puzzle: Puzzle, pod: int, node: int) -> bool:
    fits = puzzle.allowed[pod, node]
    for resource in range(puzzle.needs.shape[1]):
        fits &= puzzle.needs[pod, resource] <= puzzle.free[node, resource]
    return bool(fits)


@helper
def _may_take(puzzle: Puzzle, nodes: Ints, pod: int, node: int) -> bool:
    is_clear = _has_room(puzzle, pod, node)
    for other in range(pod):
        is_clear &= nodes[other] != node or not puzzle.conflicts[pod, other]
    return is_clear


@helper
def _is_hopeless(puzzle: Puzzle, first: int) -> bool:
    """Whether the pods from `first` on need more than the nodes could take of them."""
    for resource in range(puzzle.needs.shape[1]):
        short = 0.0
        for pod in range(first, len(puzzle.needs)):
            short += puzzle.needs[pod, resource]
        for node in range(len(puzzle.free)):
            takes = 0.0
            for pod in range(first, len(puzzle.needs)):
                if takes < puzzle.free[node, resource] and _has_room(puzzle, pod, node):
                    takes += puzzle.needs[pod, resource]
            short -= min(takes, float(puzzle.free[node, resource]))
        if short > 0:
            return True
    return False


@kernel
def fit_all(puzzle: Puzzle, budget: int) -> Ints:
    """A node for each pod, or an empty array if none was found in `budget` steps."""
    nodes, pod = np.full(len(puzzle.needs), _NONE), zero()
    for _ in range(budget):
        node = nodes[pod]
        if node != _NONE:
            for resource in range(puzzle.needs.shape[1]):
                puzzle.free[node, resource] += puzzle.needs[pod, resource]
        # Equal pods take their nodes in order, so no arrangement is tried twice.
        node = nodes[pod - 1] if node == _NONE and puzzle.is_like_last[pod] else node + 1
        while node < len(puzzle.free) and not _may_take(puzzle, nodes, pod, node):
            node += 1
        if node == len(puzzle.free):
            nodes[pod], pod = _NONE, pod - 1
            if pod < 0:
                break
            continue
        nodes[pod] = node
        for resource in range(puzzle.needs.shape[1]):
            puzzle.free[node, resource] -= puzzle.needs[pod, resource]
        if pod + 1 == len(nodes):
            return nodes
        pod += not _is_hopeless(puzzle, pod + 1)
    return nodes[:0]
