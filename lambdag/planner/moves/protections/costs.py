"""The work that an eviction throws away."""

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.model.dra.devices import accelerator_name
from lambdag.model.pods.mark_keys import CHECKPOINTED_AT
from lambdag.model.pods.pod import Pod
from lambdag.model.values import times
from lambdag.planner.moves.protections import marks


def gpu_hours_lost(cluster: Cluster, pod: Pod, now: float) -> float:
    """Since its start or last checkpoint. A service has no progress to lose."""
    is_job = pod.controller is not None and pod.controller.kind == "Job"
    if not (is_job or pod.member) or not (gpus := _gpus(cluster, pod)):
        return 0.0
    moments = marks.running_since(pod), pod.annotations.get(CHECKPOINTED_AT, "")
    since = max(filter(None, map(times.unix_time, moments)), default=now)
    return round(gpus * max(now - since, 0) / 3600, 3)


def _gpus(cluster: Cluster, pod: Pod) -> float:
    is_accelerator = cluster.config.is_accelerator
    count = float(sum(min(amount, 2**31) for name, amount in pod.requests if is_accelerator(name)))
    for claim in resource_claims.found(cluster, pod) if pod.resource_claims else ():
        results = claim.allocation.results if claim.allocation else ()
        drivers = (each.pool.driver for each in results if not each.is_admin)
        devices = sum(is_accelerator(accelerator_name(each)) for each in drivers)
        count += devices / max(len(claim.consumers), 1)
    return count
