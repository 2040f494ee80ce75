"""Which members stay out of their gang's hard domain, since they may be tied to a CPU pool."""

import functools
from collections.abc import Sequence

import msgspec

from lambdag.cluster.state import Cluster
from lambdag.model.api import wire
from lambdag.model.gangs.spec import GangSpec
from lambdag.model.pods.pod import Pod, pod_from_wire


def outside(cluster: Cluster, spec: GangSpec, members: Sequence[Pod]) -> set[str]:
    """The uids of the coordinators with no accelerator, if other members have or will have some."""

    def has_accelerator(pod: Pod) -> bool:
        return cluster.needs_devices(pod) or cluster.demand.has_accelerator(*dict(pod.requests))

    found = [pod for pod in members if pod.role in spec.coordinators and not has_accelerator(pod)]
    if not found:
        return set()
    stage = found[0].stage
    templates = (each.template.packed for each in stage.layout.pod_sets) if stage else ()
    others = *members, *(_made_from(each) for each in set(templates) if each)
    return {pod.uid for pod in found} if any(map(has_accelerator, others)) else set()


@functools.lru_cache(maxsize=256)
def _made_from(packed: bytes) -> Pod:
    return pod_from_wire(msgspec.json.decode(packed, type=wire.Pod))
