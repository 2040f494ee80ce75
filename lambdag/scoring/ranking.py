"""Runs a profile's tiers over the feasible nodes."""

import numpy as np

from lambdag.cluster.nodes import widened
from lambdag.cluster.state import Cluster
from lambdag.kernels import candidates
from lambdag.kernels.jit import Mask
from lambdag.model.config import Config
from lambdag.model.pod import Pod
from lambdag.scoring import nodes, peers, resources
from lambdag.scoring.profiles import Profile
from lambdag.scoring.subject import NodeMeasures, Scorer, Subject

SCORERS: dict[str, Scorer] = {
    "soft-taints": nodes.soft_taints,
    "node-affinity": nodes.node_affinity,
    "pod-affinity": peers.pod_affinity,
    "topology-spread": peers.topology_spread,
    "replica-spread": peers.replica_spread,
    "cpu-replica-spread": peers.cpu_replica_spread,
    "balance": resources.balance,
    "cpu-memory-balance": resources.cpu_memory_balance,
    "least-allocated": resources.least_allocated,
    "alignment": resources.alignment,
    "image-locality": nodes.image_locality,
}


class Ranking:
    def __init__(self, cluster: Cluster, config: Config, profile: Profile) -> None:
        self._cluster = cluster
        self._config = config
        self._profile = profile
        self._measures = NodeMeasures(cluster)
        self._rows = np.zeros(0, np.int64)
        self._scores = np.zeros(0, np.float64)

    def subject(self, pod: Pod) -> Subject:
        return Subject(self._cluster, self._config, self._measures, pod)

    def best_row(self, pod: Pod, feasible: Mask) -> int | None:
        """None only if no node is feasible: scores never refuse. Ties go to the lowest row."""
        self._rows = widened(self._rows, len(feasible))
        self._scores = widened(self._scores, len(feasible))
        count = candidates.list_rows(feasible, self._rows)
        if not count:
            return None
        subject = self.subject(pod)
        for tier in self._profile:
            if count == 1:
                break
            rows, scores = self._rows[:count], self._scores[:count]
            scores.fill(0.0)
            total_weight = sum(tier.weights.values())
            scored = False
            for name, weight in tier.weights.items():
                scored |= SCORERS[name](subject, rows, weight / total_weight, scores)
            if scored:
                count = candidates.keep_near_best(scores, float(tier.tolerance), rows)
        return int(self._rows[0])
