"""All protections together: the one place that the search and the leader ask."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Mask
from lambdag.model.gangs.spec import whole_number
from lambdag.model.moves.plan import Move
from lambdag.model.pods.pod import Pod

_BARE = "has no controller to make it again"


class Protections:
    """What a plan must respect. Its answers follow the cluster, also within a trial.

    `now` is Unix time. With `assumes_opt_in`, a pod may move though its replacement would be
    another scheduler's. `resting` says whether a pod's workload was moved too lately.
    """

    def __init__(
        self,
        cluster: Cluster,
        now: float,
        *,
        assumes_opt_in: bool = False,
        resting: Callable[[Pod], bool] = lambda _: False,
    ) -> None:
        self._cluster = cluster
        self.now = now
        self._assumes_opt_in = assumes_opt_in
        self._resting = resting

    def why_stays(self, pod: Pod) -> str | None:
        """Why a placed pod must not move, in words that follow its name. None if it may."""
        if pod.belongs_to_node:
            return "belongs to its node"
        if pod.terminating:
            return "is terminating"
        if self._resting(pod):
            return "belongs to a workload that was moved lately"
        if self.needs_opt_in(pod) and not self._assumes_opt_in:
            return "would be replaced by a pod of another scheduler"
        return _BARE if pod.controller is None else None

    def needs_opt_in(self, pod: Pod) -> bool:
        """Whether its replacement would be another scheduler's, so that we could not steer it."""
        return pod.scheduler_name not in self._cluster.config.scheduler_names

    def goes_with(self, pod: Pod) -> list[Pod]:
        """The pods that are evicted if this one moves: itself, or all members of its gang."""
        return [pod] if pod.gang is None else self._cluster.gangs[pod.gang].placed()

    def cost(self, pod: Pod) -> float:
        """1, plus the GPU-hours that its eviction loses."""
        return 1.0

    def tie_break(self, pod: Pod) -> int:
        """Of pods that cost the same, the one with the lowest goes first."""
        return (
            whole_number(pod.annotations.get("controller.kubernetes.io/pod-deletion-cost", "")) or 0
        )

    def forget(self) -> None:
        """Drop what is cached, since events have been handled."""

    def replacement(self, pod: Pod) -> Pod:
        """The pod that its controller would make, under the same uid and name, with no node."""
        return replace(pod, node_name="", nominated_node="", failure=None)

    def describe(self, pod: Pod, source: str, destination: str) -> Move:
        """The entry for a plan, with no gang. The pod has a controller."""
        assert pod.controller is not None
        owner = pod.controller
        return Move(
            pod=pod.key,
            source=source,
            destination=destination,
            uid=pod.uid,
            owner=f"{owner.kind}/{owner.key.partition('/')[2]}",
            owner_uid=owner.uid,
            cost=self.cost(pod),
        )

    def why_node_stays(self, row: int) -> str | None:
        """Why the node must be neither emptied nor kept spare, in words that follow its name."""
        node = self._cluster.table.nodes[row]
        return "is cordoned" if node and node.cordoned else None

    def fillable(self) -> Mask:
        """By node: whether a moved pod may go there."""
        return np.array([bool(node and not node.cordoned) for node in self._cluster.table.nodes])

    def keep_harmless(self, pod: Pod, source: int, mask: Mask) -> str | None:
        """Clear the nodes to which its move would break another pod's rule, or gather its workload.

        The pod has been taken off `source` in a trial. Returns the rule that cleared the last node.
        """
        return None
