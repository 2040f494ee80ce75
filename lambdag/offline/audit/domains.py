"""The network's domains, and which have their free room in pieces."""

from collections.abc import Iterator

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints
from lambdag.offline.audit import report


def domains(cluster: Cluster, resources: list[str]) -> Iterator[report.Domain]:
    """The domains, depth first. Each is rated by its accelerators, or else its fullest resource."""
    tree, tensors = cluster.topology.tree, cluster.tensors
    columns = tensors.request(tuple((name, 0) for name in resources)).columns
    capacity = cluster.extended.reported_capacity()[columns].astype(np.float64)
    used = np.minimum(tensors.used[columns], capacity)
    is_accelerator = np.array(list(map(cluster.config.is_accelerator, resources)), np.bool_)
    has_pods = cluster.job_counts.pods(len(cluster.table)) > 0
    for index, domain in enumerate(tree.domains[1:], start=1):
        rows = tree.rows(index)
        sizes = capacity[:, rows].sum(axis=1)
        if not sizes.any():
            continue
        shares = used[:, rows].sum(axis=1) / np.maximum(sizes, 1)
        has_cards = is_accelerator & (sizes > 0)
        key = int(np.argmax(np.where(has_cards if has_cards.any() else sizes > 0, shares, -1)))
        is_taken = used[key] > 0 if has_cards.any() else has_pods
        parts: list[Ints] = [tree.rows(child) for child in tree.children[index]]
        parts = [each for each in parts or rows[:, None] if capacity[key, each].any()]
        worth = int(round((1 - shares[key]) * len(parts), 9))
        whole = sum(not is_taken[each].any() for each in parts)
        parent = int(tree.parents[index])
        yield report.Domain(
            domain.name,
            domain.tier,
            domain.tier_name,
            tree.domains[parent].name if parent else None,
            len(rows),
            resources[key],
            float(shares[key]),
            len(parts),
            "domain" if tree.children[index] else "node",
            worth,
            whole,
            fragmented=2 * whole < worth,
        )
