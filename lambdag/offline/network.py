"""The tree of network domains, with what each has and uses."""

from dataclasses import dataclass

import numpy as np

from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.values import quantity
from lambdag.offline.api_server.server import load


@dataclass(frozen=True)
class Domain:
    name: str
    tier: int
    tier_name: str
    parent: int | None  # Its position in the list.
    nodes: list[str]  # Those that are in no child.
    node_count: int
    idle_count: int
    capacity: dict[str, int]
    used: dict[str, int]


@dataclass(frozen=True)
class Network:
    resources: list[str]
    domains: list[Domain]  # Depth first, from the whole cluster.
    problems: dict[str, list[str]]


def describe(snapshot: Snapshot, config: Config) -> Network:
    cluster = load(snapshot, config).cluster
    tree, (capacity, used) = cluster.topology.tree, cluster.topology.totals()
    columns = cluster.tensors.columns
    resources = [name for name in (quantity.CPU, quantity.MEMORY) if name in columns]
    resources += sorted(filter(config.is_accelerator, columns))
    idle_counts = tree.totals((cluster.job_counts.pods(len(cluster.table)) == 0).astype(np.int64))
    domains = [
        Domain(
            branch.name,
            branch.tier,
            branch.tier_name,
            int(tree.parents[index]) if index else None,
            [cluster.table.names[row] for row in tree.own_rows(index)],
            len(tree.rows(index)),
            int(idle_counts[index]),
            {name: int(capacity[columns[name], index]) for name in resources},
            {name: int(used[columns[name], index]) for name in resources},
        )
        for index, branch in enumerate(tree.domains)
    ]
    return Network(resources, domains, cluster.topology.problems())
