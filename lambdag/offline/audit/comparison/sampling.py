"""Picks a part of a large cluster that is like the whole, for the replays to run on."""

import dataclasses

from lambdag.inputs.snapshot import Snapshot
from lambdag.model.node import ZONE
from lambdag.model.values.text import natural_order
from lambdag.offline.audit.today import Today

_FEWEST_DOMAINS = 10  # A part with fewer would not be like the whole.


def one_in(step: int, snapshot: Snapshot, today: Today) -> Snapshot:
    """One node in `step` of each sort, with its pods, and one waiting pod or gang in `step`."""
    table, tree = today.scheduler.cluster.table, today.scheduler.cluster.topology.tree
    nodes = {node.name: node for node in snapshot.nodes}
    # Whole domains if there are enough, since gangs need them.
    groups = [
        [table.names[row] for row in tree.own_rows(at).tolist()] for at in range(1, len(tree))
    ]
    groups = list(filter(None, groups))
    if len(groups) < step * _FEWEST_DOMAINS:
        groups = []
    grouped = {name for names in groups for name in names}
    groups += [[name] for name in nodes if name not in grouped]

    def sort(names: list[str]) -> tuple[object, ...]:
        first = nodes[names[0]]
        taints, zone = sorted(each.key for each in first.taints), first.labels.get(ZONE, "")
        has_cards = first.name in today.with_cards
        return has_cards, len(names), taints, first.allocatable, zone, natural_order(first.name)

    chosen = {name for names in sorted(groups, key=sort)[step // 2 :: step] for name in names}
    by_size = sorted((pod for pod in snapshot.pods if not pod.node_name), key=lambda p: p.requests)
    waiting = set(list(dict.fromkeys(pod.gang or pod.uid for pod in by_size))[step // 2 :: step])
    return dataclasses.replace(
        snapshot,
        nodes=[node for name, node in nodes.items() if name in chosen],
        pods=[
            pod
            for pod in snapshot.pods
            if pod.node_name in chosen or (not pod.node_name and (pod.gang or pod.uid) in waiting)
        ],
    )
