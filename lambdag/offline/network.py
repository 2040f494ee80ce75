"""The tree of network domains, with what each has and uses."""

import msgspec
import numpy as np

from lambdag.config.config import Config
from lambdag.inputs.skipped import Skipped
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.values import quantity
from lambdag.offline.api_server.server import load


class Domain(msgspec.Struct, rename="camel"):
    """A network domain, with the totals of all its nodes."""

    name: str
    tier: int
    tier_name: str
    nodes: list[str]  # Those that are in no child.
    node_count: int
    idle_node_count: int
    capacity: dict[str, int]
    used: dict[str, int]
    children: list["Domain"]


class Network(msgspec.Struct):
    """What `lambdag topology` finds. In JSON it is a contract: add to it, and change nothing."""

    cluster: Domain
    problems: dict[str, list[str]]  # By HyperNode.
    skipped: list[Skipped]


def describe(snapshot: Snapshot, config: Config) -> Network:
    cluster = load(snapshot, config).cluster
    own = cluster.extended.reported_capacity()
    tree, (capacity, used) = cluster.topology.tree, cluster.topology.totals()
    columns = cluster.tensors.columns
    resources = [name for name in (quantity.CPU, quantity.MEMORY) if name in columns]
    resources += sorted(n for n in columns if config.is_accelerator(n) and own[columns[n]].any())
    idle_counts = tree.totals((cluster.job_counts.pods(len(cluster.table)) == 0).astype(np.int64))
    domains = [
        Domain(
            each.name,
            each.tier,
            each.tier_name,
            [cluster.table.names[row] for row in tree.own_rows(index)],
            len(tree.rows(index)),
            int(idle_counts[index]),
            {name: int(capacity[columns[name], index]) for name in resources},
            {name: int(used[columns[name], index]) for name in resources},
            children=[],
        )
        for index, each in enumerate(tree.domains)
    ]
    for domain, children in zip(domains, tree.children, strict=True):
        domain.children += (domains[child] for child in children)
    return Network(domains[0], cluster.topology.problems(), snapshot.skipped)
