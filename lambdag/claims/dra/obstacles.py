"""Finds the nodes on which a pod lacks devices only because some are kept out, and says why."""

import numpy as np

from lambdag.claims.dra.allocator import Allocator
from lambdag.claims.dra.match import DeviceMatch
from lambdag.cluster.state import Cluster
from lambdag.kernels.dra import state
from lambdag.kernels.jit import Ints
from lambdag.model.dra.devices import SKIP_FEATURE
from lambdag.model.pods.pod import Pod

_LACKS_FEATURE = f"their skipNodeOperations needs the node to declare the feature {SKIP_FEATURE}"
_MOST_NAMED = 8  # Each costs a search.


def may_concern(cluster: Cluster, pod: Pod) -> bool:
    if not (cluster.inventory.has_kernels and (pod.resource_claims or cluster.extended.of(pod))):
        return False
    return any(t.unsupported or t.skips_operations for t in cluster.inventory.tensors().types)


def find(allocator: Allocator, pod: Pod, rows: Ints) -> dict[str, Ints]:
    """By cause: the rows that would have devices for the pod but for it, and any earlier cause."""
    match, found = DeviceMatch(allocator, pod), {}
    causes = {name: f"lambdag does not support {name}" for name in match.unsupported_fields()}
    if allocator.cluster.inventory.layout().lacks_feature[rows].any():
        causes = {SKIP_FEATURE: _LACKS_FEATURE} | causes
    names = list(causes)[:_MOST_NAMED]
    for count in range(len(names) + 1 if names else 0):
        outcomes = match.despite(frozenset(names[:count])).search(rows).outcomes
        fits = np.equal(outcomes, state.FOUND)
        if count and fits.any():
            found[causes[names[count - 1]]] = rows[fits]
        rows = rows[~fits]
    return found
