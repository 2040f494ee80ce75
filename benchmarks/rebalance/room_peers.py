"""Reimplementations of other rules that clear a node for a waiting pod."""

import random
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.quality.gpu_trace import Size
from benchmarks.rebalance.layout import GPUS, Layout, fits, tightest

KAI_POOL = 17


class Room(NamedTuple):
    """A node for the waiting pod, and a new node for each pod that must move."""

    node: int
    moves: dict[str, int]


def fewest_pods_first(layout: Layout, size: Size) -> Room | None:
    """Nodes by fewest pods to move, and each of those to the tightest node. No chains."""
    choices = ((layout.fewest_victims(size, node), node) for node in range(len(layout.nodes)))
    possible = [(victims, node) for victims, node in choices if victims is not None]
    for victims, node in sorted(possible, key=lambda each: len(each[0])):
        free, moves = layout.free.copy(), {}
        free[:, node] = -1
        for name in sorted(victims, key=lambda name: layout.sizes[name][::-1], reverse=True):
            if (destination := tightest(free, fits(free, layout.sizes[name]))) is None:
                break
            free[:, destination] -= layout.sizes[name]
            moves[name] = destination
        else:
            return Room(node, moves)
    return None


def kai(layout: Layout, size: Size, chance: random.Random | None) -> Room | None:
    """KAI's allocation and then its consolidation, among all jobs or 17 drawn by `chance`."""
    if (node := tightest(layout.free, fits(layout.free, size))) is not None:
        return Room(node, {})
    if layout.free[GPUS].sum() < size.gpus:
        return None
    jobs = [name for name in layout.sizes if name in layout.node_of]
    if chance and len(jobs) > KAI_POOL:
        jobs = [jobs[i] for i in sorted(chance.sample(range(len(jobs)), KAI_POOL))]
    tries = (_try(layout, size, victims) for victims in _scenarios(layout, size, jobs))
    return next(filter(None, tries), None)


def _scenarios(layout: Layout, size: Size, jobs: list[str]) -> Iterator[list[str]]:
    """Sets of victims, oldest first. Those that leave the pod no node are skipped."""
    pooled: dict[int, list[str]] = defaultdict(list)
    room: dict[int, list[int]] = {}  # By node, once its pooled jobs are gone.

    def takes_pod(amounts: list[int] | Size) -> bool:
        return all(has >= wanted for has, wanted in zip(amounts, size, strict=True))

    for name in reversed(jobs):
        node = layout.node_of[name]
        pooled[node].insert(0, name)
        before = room.get(node) or layout.free[:, node].tolist()
        room[node] = [a + b for a, b in zip(before, layout.sizes[name], strict=True)]
        if takes_pod(room[node]):
            yield pooled[node]

    nodes = [node for node in pooled if takes_pod(layout.nodes[node])]
    nodes.sort(key=lambda node: room[node][GPUS])
    length = int(np.searchsorted(np.cumsum([room[node][GPUS] for node in nodes]), size.gpus)) + 1
    growth = 1
    while True:
        prefix = set(nodes[:length])
        if any(takes_pod(room[node]) for node in prefix):
            yield [name for name in jobs if layout.node_of[name] in prefix]
        if length >= len(nodes):
            return
        length, growth = length + growth, 2 * growth


def _try(layout: Layout, size: Size, victims: list[str]) -> Room | None:
    """Packs the waiting pod and then the victims. One that can stay as tightly is spared."""
    free, is_destination = layout.free.copy(), layout.free[GPUS] > 0
    for name in victims:
        free[:, layout.node_of[name]] += layout.sizes[name]
        is_destination[layout.node_of[name]] = True
    node, moves = tightest(free, fits(free, size)), {}
    assert node is not None
    free[:, node] -= size
    for name in victims:
        source, allowed = layout.node_of[name], fits(free, layout.sizes[name]) & is_destination
        if (destination := tightest(free, allowed)) is None:
            return None
        if allowed[source] and free[GPUS, source] == free[GPUS, destination]:
            destination = source
        else:
            moves[name] = destination
        free[:, destination] -= layout.sizes[name]
    return Room(node, moves)
