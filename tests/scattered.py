"""Seeded clusters whose pods sit at random, and carrying out a plan on their manifests."""

import copy
import random
from collections import Counter

from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.audited import TYPE
from tests.helpers import GPU, anti_affinity

TYPES = {
    "gpu-8": {"cpu": 64, "memory": 512, GPU: 8},
    "gpu-4": {"cpu": 32, "memory": 256, GPU: 4},
    "general": {"cpu": 16, "memory": 64},
    "compute": {"cpu": 32, "memory": 64},
}
MIXES = (["gpu-8"], ["gpu-8", "gpu-4"], ["gpu-8", "general"], ["general"], ["general", "compute"])


def scattered(seed):
    """Some pods are protected, select a type of node, or avoid each other. Some may wait."""
    chance = random.Random(seed)
    mix = chance.choice(MIXES)
    types = {f"n{at}": chance.choice(mix) for at in range(chance.randint(4, 14))}
    free = {name: Counter(TYPES[each]) for name, each in types.items()}
    cluster = [node(name, _stated(TYPES[each]), {TYPE: each}) for name, each in types.items()]
    apps = [_app(chance, mix) for _ in range(chance.randint(3, 8))]
    waiting, hosts = chance.choice((0, 0, 2, 6)), set()
    for number in range(round(len(types) * chance.uniform(1, 6))):
        requests, kind, is_apart = apps[app := chance.randrange(len(apps))]
        fitting = [
            name
            for name, room in free.items()
            if Counter(requests) <= room
            and kind in (None, types[name])
            and not (is_apart and (app, name) in hosts)
        ]
        labels = {"app": f"app{app}"}
        spec = {"nodeSelector": {TYPE: kind}} if kind else {}
        spec |= {"affinity": anti_affinity(labels)} if is_apart else {}
        if fitting and not (waiting and chance.random() < 0.1):
            spec["nodeName"] = home = chance.choice(fitting)
            free[home].subtract(requests)
            hosts.add((app, home))
        elif (waiting := max(waiting - 1, 0)) == 0:
            continue
        movable = {"lambdag.io/movable": "false" if chance.random() < 0.1 else "true"}
        metadata = {"labels": labels, "annotations": movable}
        metadata |= objects.owned_by("ReplicaSet", f"app{app}")
        cluster.append(pod(f"p{number}", _stated(requests), metadata, **spec))
    return cluster


def tight(seed):
    """Nodes of one type, with less free room in all than one of them has. Some are empty."""
    chance, size = random.Random(seed), TYPES[kind := ("gpu-8", "general")[seed % 2]]
    scarce, count = GPU if GPU in size else "cpu", chance.randint(3, 10)
    gaps = Counter(chance.choices(range(count), k=chance.randint(1, size[scarce] - 1)))
    cluster = [node(f"n{at}", _stated(size), {TYPE: kind}) for at in range(count + seed % 3)]
    for at in range(count):
        left = size[scarce] - gaps[at]
        while left:
            amount = chance.choice([each for each in (1, 2, 4, 8) if each <= left])
            requests = {"cpu": amount, "memory": amount * chance.randint(1, 4), scarce: amount}
            metadata = objects.owned_by("ReplicaSet", name := f"p{len(cluster)}")
            metadata["annotations"] = {"lambdag.io/movable": "true"}
            cluster.append(pod(name, _stated(requests), metadata, nodeName=f"n{at}"))
            left -= amount
    return cluster


def carried_out(cluster, plan):
    """The manifests once each pod of the plan is on its node."""
    homes = plan.placements | {move.pod: move.destination for move in plan.moves}
    cluster = copy.deepcopy(cluster)
    for each in (each for each in cluster if each["kind"] == "Pod"):
        if home := homes.get(f"default/{each['metadata']['name']}"):
            each["spec"]["nodeName"] = home
    return cluster


def _app(chance, mix):
    kind = chance.choice(mix)
    if cards := TYPES[kind].get(GPU) and chance.choice((0, 1, 1, 2, 2, 3, 4, TYPES[kind][GPU])):
        requests = {"cpu": cards * chance.randint(2, 8), "memory": cards * 32, GPU: cards}
    else:
        requests = {"cpu": chance.choice((1, 2, 4, 8)), "memory": chance.choice((2, 4, 16, 32))}
    return requests, kind if chance.random() < 0.15 else None, chance.random() < 0.15


def _stated(amounts):
    return amounts | {"memory": f"{amounts['memory']}Gi"}
