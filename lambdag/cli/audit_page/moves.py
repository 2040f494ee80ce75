"""The geometry of the picture of a plan: each node as a bar, before and after, with its moves."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from lambdag.model.values import quantity, units
from lambdag.model.values.text import counted
from lambdag.offline.rebalance.report import Amounts, Move, Node, Rebalance

WIDTH, BAR_HEIGHT, GAP = 960, 84, 76  # The gap between the two rows has the arrows.
_MOST_NODES, _WIDEST_COLUMN, _MOST_ARROWS, _LONGEST_NAME = 32, 96, 80, 18


class Block(NamedTuple):
    """A part of a bar. Its role is `stays`, `moves` or `starts`."""

    role: str
    top: float
    height: float
    label: str


class Column(NamedTuple):
    """One node."""

    name: str
    short_name: str
    left: float
    before: list[Block]
    after: list[Block]
    is_emptied: bool


class Picture(NamedTuple):
    """The first nodes that a plan changes."""

    columns: list[Column]
    bar_width: float
    arrows: list[tuple[float, float, str]]  # From and to which x, and the label.
    resources: list[str]  # That the bars show.


def picture(
    plan: Rebalance, requests: Mapping[str, Amounts], accelerators: Container[str]
) -> Picture:
    """`requests` has those of each pod that moves or starts."""
    nodes = _first_nodes(plan)
    pitch = min(WIDTH / len(nodes), _WIDEST_COLUMN)
    leaving, arriving, starting = (defaultdict[str, list[str]](list) for _ in range(3))
    for move in plan.moves:
        leaving[move.source].append(move.pod)
        arriving[move.destination].append(move.pod)
    for pod, name in plan.placements.items():
        starting[name].append(pod)
    columns, resources = [], [_shown_resource(node, accelerators) for node in nodes]
    for at, (node, resource) in enumerate(zip(nodes, resources, strict=True)):
        name, capacity = node.name, node.capacity[resource]
        new = {"moves": arriving[name], "starts": starting[name]}
        before = _bar(resource, capacity, node.before, {"moves": leaving[name]}, requests)
        after = _bar(resource, capacity, node.after, new, requests)
        short = name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
        left, is_emptied = round(at * pitch, 1), name in plan.emptied_nodes
        columns.append(Column(name, short, left, list(before), list(after), is_emptied))
    width = round(0.72 * pitch, 1)
    middles = {each.name: round(each.left + width / 2, 1) for each in columns}
    routes = defaultdict[tuple[str, str], list[Move]](list)
    for move in plan.moves:
        if move.source in middles and move.destination in middles:
            routes[move.source, move.destination].append(move)
    arrows = [
        (middles[source], middles[to], f"{_pods(moves)}: from {source} to {to}")
        for (source, to), moves in itertools.islice(routes.items(), _MOST_ARROWS)
    ]
    return Picture(columns, width, arrows, list(dict.fromkeys(resources)))


def _first_nodes(plan: Rebalance) -> list[Node]:
    """Those of the first moves, so that a node stands near the ones that take its pods."""
    by_name = {node.name: node for node in plan.nodes}
    names = dict.fromkeys(name for move in plan.moves for name in (move.source, move.destination))
    return [by_name[name] for name in itertools.islice(names, _MOST_NODES)]


def _shown_resource(node: Node, accelerators: Container[str]) -> str:
    """Its accelerators if it has any, and else the fullest of its resources."""

    def rank(name: str) -> tuple[bool, bool, float]:
        share = max(node.before[name], node.after[name]) / node.capacity[name]
        return name != quantity.PODS, name in accelerators, share

    return max(node.capacity, key=rank)


def _bar(
    resource: str,
    capacity: float,
    used: Amounts,
    pods: Mapping[str, list[str]],
    requests: Mapping[str, Amounts],
) -> Iterator[Block]:
    """From the bottom up: the pods that stay as one block, and then one for each other pod."""
    parts = [(role, pod, requests[pod].get(resource, 0)) for role in pods for pod in pods[role]]
    staying = used[resource] - sum(amount for _, _, amount in parts)
    scale, top = BAR_HEIGHT / max(capacity, used[resource]), float(BAR_HEIGHT)
    for role, who, amount in [("stays", "The pods that stay", staying), *parts]:
        if (height := min(amount * scale, top)) > 0.01:
            top -= height
            label = f"{who}: {units.spelled(resource, units.rounded(amount))}"
            yield Block(role, round(top, 2), round(height, 2), label)


def _pods(moves: list[Move]) -> str:
    return moves[0].pod if len(moves) == 1 else counted(len(moves), "pod")
