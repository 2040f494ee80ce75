"""What real clusters have: ReplicaSets, GPUs, a network, and pods that spread."""

import itertools
import random
from collections.abc import Iterator

from benchmarks import workloads
from lambdag.config import document
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from tests import objects
from tests.helpers import GPU

RACK, ROW = "example.com/rack", "example.com/row"
CONFIG = document.HEADER | {"topology": {"labels": [RACK, ROW]}}
FEWEST_NODES = 320  # Five rows, so that there are GPUs, and each zone has nodes without.
_PER_RACK, _PER_ROW, _ZONES = 16, 64, 3
_REPLICAS = (2, 3, 3, 5, 10, 40)
_KINDS = {"gpus": 15, "avoids hosts": 20, "zone spread": 15, "plain": 50}


def make_nodes(count: int) -> Iterator[Json]:
    """A fifth of the rows have nodes with 8 GPUs, which are tainted."""
    for number, node in enumerate(workloads.make_nodes(count)):
        row = number // _PER_ROW
        labels = {RACK: f"rack-{number // _PER_RACK}", ROW: f"row-{row}"}
        labels[objects.ZONE] = f"z{row % _ZONES}"
        if row % 5 == 0:
            size, taint = (
                {"cpu": 96, "memory": "768Gi", GPU: 8},
                {"key": GPU, "effect": "NoSchedule"},
            )
            node = manifests.node(node["metadata"]["name"], size, taints=[taint])
        node["metadata"]["labels"] |= labels
        yield node


def make_sets(pod_count: int) -> tuple[list[Json], list[Json]]:
    """ReplicaSets that each have amounts of their own, and their pods."""
    chance, sets, pods = random.Random(0), list[Json](), list[Json]()
    for number in itertools.count():
        if not (replicas := min(chance.choice(_REPLICAS), pod_count - len(pods))):
            break
        name = f"app-{number:04}"
        requests, spec = _template(chance, number, labels := {"app": name})
        metadata = {"labels": labels} | objects.owned_by("ReplicaSet", name, uid=name)
        template = manifests.pod(name, requests, {"labels": labels}, **spec)
        sets.append(manifests.workload("ReplicaSet", template, replicas))
        pods += (
            manifests.pod(f"{name}-{n:02}", requests, metadata, **spec) for n in range(replicas)
        )
    return sets, pods


def _template(chance: random.Random, number: int, labels: Json) -> tuple[Json, Json]:
    ((cores, gibibytes),) = chance.choices(workloads.POD_SHAPES, workloads.POD_WEIGHTS)
    requests = {
        "cpu": f"{int(1000 * cores) + number}m",
        "memory": f"{int(1024 * gibibytes) + number}Mi",
    }
    match chance.choices(list(_KINDS), list(_KINDS.values()))[0]:
        case "gpus":
            toleration = {"key": GPU, "operator": "Exists"}
            return requests | {GPU: chance.choice([1, 2, 4])}, {"tolerations": [toleration]}
        case "avoids hosts":
            term = 100, objects.pod_term(labels)
            return requests, {"affinity": objects.preferred("podAntiAffinity", term)}
        case "zone spread":
            return requests, {"topologySpreadConstraints": [objects.spread(labels)]}
    return requests, {}
