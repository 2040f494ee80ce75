"""Placed pods' required anti-affinity, which binds a newcomer that has no affinity of its own."""

import numpy as np

from lambdag.cluster.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Mask
from lambdag.model import selectors
from lambdag.model.pod import Pod


def clear_repelling_nodes(cluster: Cluster, pod: Pod, mask: Mask) -> None:
    for term, rows in cluster.anti_affinity.items():
        in_scope = term.namespaces is None or pod.namespace in term.namespaces
        if in_scope and selectors.matches(term.selector, pod.labels):
            domains = cluster.attributes.label(term.topology_key).codes()
            occupied = domains[np.fromiter(rows, np.int64)]
            mask &= ~np.isin(domains, occupied[occupied != MISSING])
