"""Sample pods: one more of each kind that the cluster has. They measure its free room."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.claims.dra import resource_claims
from lambdag.filters import signatures
from lambdag.kernels.jit import Ints, Mask
from lambdag.model import catalog
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.node import CONTROL_PLANE
from lambdag.model.pods.inter_pod import InterPodRules
from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod, ResourceClaimUse
from lambdag.model.pods.signature import Signature
from lambdag.model.values import units
from lambdag.offline.api_server.server import NOW
from lambdag.planner import events, queries
from lambdag.planner.scheduler import Scheduler

# The commonest kinds with accelerators, and as many without.
MOST_KINDS = 128
# A new pod has volumes of its own, and is not bound by its model's neighbours.
_NOT_COPIED = {*signatures.PER_REPLICA, "priority", "inter_pod"}


class SamplePod(NamedTuple):
    """A new pod like some of the cluster's own, and where it would fit."""

    pod: Pod
    alike: int  # How many of the cluster's pods it stands for.
    load: dict[str, int]  # With its DRA devices.
    slots: Ints  # By node: how many more such pods fit.


def sample_pods(scheduler: Scheduler, pods: Sequence[Pod]) -> list[SamplePod]:
    """Samples of the commonest kinds among these pods. Their claims are added to the cluster."""
    return [sample_pod(scheduler, each[0], len(each)) for each in commonest(scheduler, pods)]


def commonest(scheduler: Scheduler, pods: Iterable[Pod]) -> list[list[Pod]]:
    """The pods of each of the commonest kinds."""
    cluster, by_kind = scheduler.cluster, defaultdict[Hashable, list[Pod]](list)
    signature = Signature(
        signatures.READS - _NOT_COPIED,
        resource_claims=lambda pod: tuple(c.spec for c in resource_claims.found(cluster, pod)),
    )
    for pod in pods:
        is_orphan = pod.node_name and cluster.node(pod.node_name) is None
        if not (pod.belongs_to_node or pod.unsupported or pod.terminating or is_orphan):
            by_kind[signature(pod)].append(pod)
    kinds, taken = list[list[Pod]](), Counter[bool]()
    for alike in sorted(by_kind.values(), key=len, reverse=True):
        pod = alike[0]
        is_special = any(cluster.config.is_accelerator(name) for name, _ in pod.requests)
        taken[is_special := is_special or cluster.needs_devices(pod)] += 1
        if taken[is_special] <= MOST_KINDS:
            kinds.append(alike)
    return kinds


def sample_pod(scheduler: Scheduler, model: Pod, alike: int) -> SamplePod:
    """A new pod like `model`, without its volumes and inter-pod rules."""
    uid = f"like {model.key}"
    pod = replace(
        model.as_new(),
        uid=uid,
        priority=LOWEST_PRIORITY,
        labels={},
        pvcs=(),
        resource_claims=tuple(_own_claims(scheduler, model, uid)),
        inter_pod=InterPodRules(),
    )
    slots = queries.slots(scheduler, pod)
    return SamplePod(pod, alike, queries.load_of(scheduler, pod), slots)


def usable_room(
    scheduler: Scheduler, samples: list[SamplePod], resources: list[str]
) -> dict[str, float]:
    """What more pods of one kind could take. Kinds count by how much of it they ask for now."""
    room = {}
    for name in resources:
        if asking := [each for each in samples if each.load.get(name)]:
            free = free_of(scheduler, name)
            amounts = [np.minimum(p.slots * float(p.load[name]), free).sum() for p in asking]
            weights = [each.alike * float(each.load[name]) for each in asking]
            room[name] = units.in_units(name, float(np.average(amounts, weights=weights)))
    return room


def free_of(scheduler: Scheduler, resource: str) -> Ints:
    """By node: the amount that no pod requests."""
    tensors, size = scheduler.cluster.tensors, len(scheduler.cluster.table)
    capacity = scheduler.cluster.extended.reported_capacity()
    (column,) = tensors.request(((resource, 0),)).columns
    free: Ints = np.maximum(capacity[column, :size] - tensors.used[column, :size], 0)
    return free


def nodes_in_use(scheduler: Scheduler) -> Mask:
    """Those with more than DaemonSet and static pods, and those of the control plane."""
    table = scheduler.cluster.table
    pairs = zip(table.nodes, scheduler.cluster.job_counts.pods(len(table)).tolist(), strict=False)
    # A pod that is bound to a missing node has a row too.
    return np.array(
        [bool(n and (pods or CONTROL_PLANE in n.labels)) for n, pods in pairs], np.bool_
    )


def _own_claims(scheduler: Scheduler, model: Pod, uid: str) -> Iterator[ResourceClaimUse]:
    for claim in resource_claims.found(scheduler.cluster, model):
        key = f"{claim.key} {uid}"
        own = ResourceClaim(key=key, uid=key, controller_uid=uid, spec=claim.spec)
        scheduler.handle(events.ObjectSeen(catalog.RESOURCE_CLAIMS, key, own), NOW)
        yield ResourceClaimUse(key)
