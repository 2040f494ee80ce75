"""Runs a profile's tiers over the feasible nodes."""

import numpy as np

from lambdag.cluster.nodes import widened
from lambdag.cluster.state import Cluster
from lambdag.cluster.tensors import Request
from lambdag.kernels import alignment, balance, candidates
from lambdag.kernels.jit import Mask
from lambdag.model.pod import Pod
from lambdag.scoring.profiles import Profile

SCORERS = {"balance": balance.add_balance, "alignment": alignment.add_alignment}


class Ranking:
    def __init__(self, cluster: Cluster, profile: Profile) -> None:
        self._cluster = cluster
        self._profile = profile
        self._rows = np.zeros(0, np.int64)
        self._scores = np.zeros(0, np.float64)

    def best_row(self, pod: Pod, feasible: Mask) -> int | None:
        """None only if no node is feasible: scores never refuse. Ties go to the lowest row."""
        self._rows = widened(self._rows, len(feasible))
        self._scores = widened(self._scores, len(feasible))
        count = candidates.list_rows(feasible, self._rows)
        if not count:
            return None
        tensors, request = self._cluster.tensors, self._packed_request(pod)
        for tier in self._profile:
            if count == 1:
                break
            rows, scores = self._rows[:count], self._scores[:count]
            scores.fill(0.0)
            total_weight = sum(tier.weights.values())
            for name, weight in tier.weights.items():
                share = weight / total_weight
                SCORERS[name](tensors.allocatable, tensors.used, *request, rows, share, scores)
            count = candidates.keep_near_best(scores, float(tier.tolerance), rows)
        return int(self._rows[0])

    def _packed_request(self, pod: Pod) -> Request:
        """The pod's amount of every packed resource, zeros included."""
        amounts = dict(pod.requests)
        names = self._cluster.demand.packed_resources()
        return self._cluster.tensors.request(tuple((name, amounts.get(name, 0)) for name in names))
