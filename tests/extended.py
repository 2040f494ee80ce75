"""Clusters whose GPUs come from a device plugin, from DRA devices, or from both."""

import random

from lambdag.sandbox.manifests import node, pod
from tests import gpus, networks, objects
from tests.device_manifests import CLASS, device_class
from tests.helpers import GPU

BACKING = device_class(extendedResourceName=GPU)
IMPLICIT = f"deviceclass.resource.kubernetes.io/{CLASS}"
_MOVABLE = {"lambdag.io/movable": "true"}


def gpu_node(name, count, is_dra, cpu=64, labels=None):
    """Its manifests."""
    if not is_dra:
        return [node(name, {"cpu": cpu, "memory": "256Gi", GPU: count}, labels)]
    return [node(name, {"cpu": cpu, "memory": "256Gi"}, labels), gpus.gpus(name, count)]


def replica(name, requests, **spec):
    """The one pod of a ReplicaSet, which may be moved."""
    metadata = {"labels": {"app": name}, "annotations": _MOVABLE, "uid": f"uid-{name}"}
    return pod(name, requests, metadata | objects.owned_by("ReplicaSet", name), **spec)


def seeded(seed, is_dra, *, gangs=0, waiting=0, priorities=(0,), fullness=0.6):
    """`is_dra` says it for a node's number. Nothing else depends on it."""
    rng, manifests = random.Random(seed), [BACKING] * any(map(is_dra, range(6)))
    for at in range(6):
        free = rng.choice([4, 8, 8])
        manifests += gpu_node(f"n{at}", free, is_dra(at))
        for number in range(5):
            size, cpu = rng.choice([0, 1, 1, 2, 4]), rng.choice([1, 2, 8])
            if rng.random() < fullness and size <= free:
                free -= size
                requests = {"cpu": cpu} | ({GPU: size} if size else {})
                spec = {"nodeName": f"n{at}", "priority": rng.randrange(3)}
                manifests.append(replica(f"r{at}-{number}", requests, **spec))
    for number in range(waiting):
        requests = {"cpu": rng.choice([1, 4, 16]), GPU: rng.choice([1, 1, 2, 3, 4, 8])}
        manifests.append(replica(f"w{number}", requests, priority=rng.choice(priorities)))
    for number in range(gangs):
        size, priority = rng.randint(2, 4), rng.choice(priorities)
        members = networks.gang(f"g{number}", size, requests={}, priority=priority)
        sizes = [rng.choice([1, 2, 4]), rng.choice([2, 3, 5])]
        for at, member in enumerate(members):
            made = pod("", {"cpu": 2, GPU: sizes[at % 2 * (number % 2)]})
            member["spec"]["containers"] = made["spec"]["containers"]
        manifests += members
    return manifests
