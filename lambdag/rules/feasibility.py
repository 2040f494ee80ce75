"""All hard rules together: where a pod may go."""

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.config import Config
from lambdag.model.pod import Pod
from lambdag.rules.anti_affinity import clear_repelling_nodes
from lambdag.rules.eligibility import Eligibility, Verdict


class Rules:
    def __init__(self, cluster: Cluster, config: Config) -> None:
        self.cluster = cluster
        self.eligibility = Eligibility(cluster, config)

    def feasible(self, pod: Pod, verdict: Verdict = Verdict.ELIGIBLE) -> Mask:
        """The nodes with this verdict that have room for the pod, and no pod that repels it."""
        mask = self.with_verdict(pod, verdict)
        self.keep_fitting(pod, mask)
        clear_repelling_nodes(self.cluster, pod, mask)
        return mask

    def with_verdict(self, pod: Pod, verdict: Verdict) -> Mask:
        return np.equal(self.eligibility.verdicts(pod.constraints), verdict.value)

    def keep_fitting(self, pod: Pod, mask: Mask) -> None:
        tensors = self.cluster.tensors
        fit.keep_fitting(tensors.allocatable, tensors.used, *tensors.request(pod.requests), mask)

    def worth_retrying(self, pod: Pod, rows: Ints) -> bool:
        """Whether one of `rows` may take the pod, or give it advice on the pool's taint.

        It reads only the pod's constraints and requests, so one answer serves a whole shape.
        """
        mask = self.with_verdict(pod, Verdict.ELIGIBLE)
        mask |= self.with_verdict(pod, Verdict.ONLY_POOL_TAINT)
        self.keep_fitting(pod, mask)
        return bool(mask[rows].any())

    def still_allowed(self, uid: str) -> bool:
        """Whether a pod that already holds its room could be given that room today."""
        pod, row = self.cluster.placements[uid]
        node = self.cluster.table.nodes[row]
        if node is None:
            return False
        mask = self.with_verdict(pod, Verdict.ELIGIBLE)
        clear_repelling_nodes(self.cluster, pod, mask)
        used, capacity = self.cluster.tensors.usage(row), dict(node.allocatable)
        return bool(mask[row]) and all(
            used[name] <= capacity.get(name, 0) for name, _ in pod.requests
        )
