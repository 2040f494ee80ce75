"""A lower bound on the moves that let in so many 8-GPU pods. It owes nothing to the planner."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import highspy

from benchmarks.quality.gpu_trace import LARGE, Size
from benchmarks.rebalance.layout import Layout
from benchmarks.rebalance.solver import new_model


def fewest_moves(layout: Layout, waiting: Sequence[Size], placed: int) -> int:
    """No plan places `placed` of the waiting pods with fewer moves.

    In the end each 8-GPU pod, old or new, has a node to itself, and the pods that were in its way
    there have moved. This is the cheapest such assignment. It ignores where they would go.
    """
    if not placed:
        return 0
    model = new_model()
    on_node, new, moves = defaultdict(list), [], []

    def assignments(size: Size, home: int | None = None) -> list[highspy.highs_var]:
        found = []
        for node in range(len(layout.nodes)):
            victims = [] if node == home else layout.fewest_victims(size, node)
            if victims is not None:
                found.append(chosen := model.addVariable(0, 1))
                on_node[node].append(chosen)
                moves.append(len(victims) * chosen)
        return found

    for size, count in Counter(waiting).items():
        if choices := assignments(size):
            new += choices
            model.addConstr(model.qsum(choices) <= count)
    for name, home in layout.node_of.items():
        if layout.sizes[name].gpus == LARGE:
            model.addConstr(model.qsum(assignments(layout.sizes[name], home)) == 1)
    for choices in on_node.values():
        model.addConstr(model.qsum(choices) <= 1)
    model.addConstr(model.qsum(new) == placed)
    model.minimize(model.qsum(moves))  # A flow problem, so the optimum is a whole number.
    if model.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise AssertionError(f"{placed} of these pods cannot be placed")
    return round(model.getObjectiveValue())
