"""The work that an eviction throws away."""

from lambdag.cluster.state import Cluster
from lambdag.model.pods.mark_keys import CHECKPOINTED_AT
from lambdag.model.pods.pod import Pod
from lambdag.model.values import times
from lambdag.planner.moves.nodes import gpus_of
from lambdag.planner.moves.protections import marks


def gpu_hours_lost(cluster: Cluster, pod: Pod, now: float) -> float:
    """Since its start or last checkpoint. A service has no progress to lose."""
    is_job = pod.controller is not None and pod.controller.kind == "Job"
    if not (is_job or pod.member) or not (gpus := gpus_of(cluster, pod)):
        return 0.0
    moments = marks.running_since(pod), pod.annotations.get(CHECKPOINTED_AT, "")
    since = max(filter(None, map(times.unix_time, moments)), default=now)
    return round(gpus * max(now - since, 0) / 3600, 3)
