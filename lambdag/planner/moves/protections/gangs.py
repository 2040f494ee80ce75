"""Which members of a running gang can move alone. The others move only with the whole gang."""

from collections.abc import Hashable

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.sources import native
from lambdag.model.gangs.spec import Census, GangId, GangNotReady
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.protections.workloads import is_running


class MovingGang:
    """A gang's running members. It is read before a trial evicts any of them."""

    def __init__(self, cluster: Cluster, gang_id: GangId) -> None:
        gang = cluster.gangs[gang_id]
        self.placements = [each for each in gang.placements() if is_running(cluster, each.pod)]
        self.pods = [pod for pod, _ in self.placements]
        self.problem: str | None = None  # Why no member can move, in words that follow its name.
        self._counted = [pod for pod in self.pods if pod.ready] + gang.succeeded()
        self._spare: dict[Hashable, bool] = {}
        try:
            self._spec = gang.spec(self.pods)
        except GangNotReady as not_ready:
            self.problem = f"could not be placed again. {not_ready}".rstrip(".")
            return
        if self._spec.lack(self.pods + gang.succeeded()):
            self.problem = "is below its minimum"
        elif gang_id.source in native.SOURCES and not all(
            map(cluster.answers_to, gang.scheduler_names)
        ):
            self.problem = "has pods of another scheduler, and cannot mix them with lambdag's"
        self._spec = self._spec.once_running(self.pods)

    def can_spare(self, pod: Pod) -> bool:
        """Whether the gang, and the member's subgroups, have enough Ready members without it."""
        if self.problem or len(self._counted) <= self._spec.minimum:
            return False
        spec, path = self._spec, self._spec.path(pod)
        if (key := (pod.role, path, pod.ready)) not in self._spare:
            others = [each for each in self._counted if each.uid != pod.uid]
            left = Census(spec, others)
            # Nobody else is stopped by the loss of a subgroup whose only pod it is.
            breaks_subgroup = any(
                each not in left.complete and (each.policy.size > 1 or left.pods[each])
                for each in path
            )
            self._spare[key] = not (breaks_subgroup or spec.lack(others))
        return self._spare[key]
