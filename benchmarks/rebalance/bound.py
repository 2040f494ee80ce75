"""A lower bound on the moves that let in so many 8-GPU pods. It owes nothing to the planner."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import highspy
import numpy as np

from benchmarks.quality.gpu_trace import Size
from benchmarks.rebalance.layout import Layout
from benchmarks.rebalance.solver import new_model

BIG = 4  # The GPUs from which a moved pod must be given a destination.


def fewest_moves(layout: Layout, waiting: Sequence[Size], placed: int) -> int:
    """No plan places `placed` of the waiting pods with fewer moves.

    In the end each big pod, old or new, is on some node, and the pods that were in its way there
    have moved. This is the linear relaxation of the cheapest such end. It ignores where the small
    pods would go, and in which order pods could move.
    """
    if not placed:
        return 0
    big = sorted({size for size in (*layout.sizes.values(), *waiting) if size.gpus >= BIG})
    alike = Counter(
        (node, tuple(sorted(layout.sizes[name] for name in names)))
        for node, names in zip(layout.nodes, layout.pods_on, strict=True)
    )
    model = new_model()
    # A row for each big size: as many arrive as leave or are let in. Then one for those let in.
    for bound in [0] * len(big) + [placed]:
        model.addRow(bound, bound, 0, [], [])

    def add_column(cost: int, most: int, entries: dict[int, int]) -> None:
        model.addCol(cost, 0, most, len(entries), list(entries), list(entries.values()))

    for size, count in Counter(waiting).items():
        add_column(0, count, {big.index(size): -1, len(big): 1})
    for row, ((node, pods), count) in enumerate(alike.items(), start=len(big) + 1):
        model.addRow(0, count, 0, [], [])
        for arriving, leaving, moves in _changes(node, pods, big):
            entries = defaultdict(int, {row: 1})
            for size, sign in itertools.chain(
                ((s, 1) for s in arriving), ((s, -1) for s in leaving)
            ):
                entries[big.index(size)] += sign
            add_column(moves, count, entries)
    model.minimize()
    if model.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        raise AssertionError(f"{placed} of these pods cannot be placed")
    return math.ceil(model.getObjectiveValue() - 1e-6)


def _changes(
    node: Size, pods: Sequence[Size], big: Sequence[Size]
) -> Iterator[tuple[Sequence[Size], Sequence[Size], int]]:
    """Each way for big pods to come to the node and leave it, with the fewest moves off it."""
    own = [size for size in pods if size.gpus >= BIG]
    small = [size for size in pods if size.gpus < BIG]
    is_kept = np.array(list(itertools.product([0, 1], repeat=len(small))), np.int64)
    loads = is_kept @ np.array(small, np.int64).reshape(len(small), len(node))
    for count in range(len(own) + 1):
        for leaving in set(itertools.combinations(own, count)):
            staying = (Counter(own) - Counter(leaving)).elements()
            room = np.array(node) - sum(map(np.array, staying))
            for arriving, load in _arrivals(tuple(big), int(room[-1])):
                if (has_room := (loads <= room - load).all(axis=1)).any():
                    yield (
                        arriving,
                        leaving,
                        count + len(small) - is_kept[has_room].sum(axis=1).max(),
                    )


@functools.cache
def _arrivals(big: tuple[Size, ...], gpus: int) -> list[tuple[Sequence[Size], np.ndarray]]:
    """The sets of big pods within so many GPUs, each with its requests."""
    sets = (itertools.combinations_with_replacement(big, n) for n in range(gpus // BIG + 1))
    return [
        (each, np.array(each, np.int64).reshape(len(each), len(Size._fields)).sum(axis=0))
        for each in itertools.chain.from_iterable(sets)
        if sum(size.gpus for size in each) <= gpus
    ]
