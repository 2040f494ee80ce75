"""Work that could stall a scheduler: how each kind is set up, let loose and checked.

It is all in the default namespace, and on tainted GPU nodes. Pods that should start together are
made first, and held back by a running pod whose anti-affinity keeps them off every such node.
Deleting that pod lets them loose with one write. Pods with volumes wait for their StorageClass
instead, so that no search for volumes comes before the measurement.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from benchmarks.speed import copies
from lambdag.model.api.wire import Json
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.sandbox import manifests
from lambdag.sandbox.client import NODES, PODS, Client, collection_path, object_path
from lambdag.sandbox.control_plane import Sandbox
from tests import audit, device_manifests, gpus, objects
from tests.helpers import GPU

_GPUS = 8  # Of a node.
_POOL = "example.com/pool"
_URGENT, _GATE = objects.priority_class("urgent", 1000), objects.priority_class("gate", 2000)
_VOLUMES_PER_NODE = 16
_REPLICAS = 100  # Under one disruption budget.


class Work(NamedTuple):
    """Heavy work whose objects are in the cluster."""

    size: str
    held: int  # The pods that wait until it is let loose.
    let_loose: Callable[[], None]
    pods: int  # It is over once the operator has logged `outcome` for this many.
    problems: Callable[[], list[str]]  # By what the API server then holds.
    outcome: str = "bound"


def large_victim(sandbox: Sandbox, scale: float) -> Work:
    """One pod preempts a gang that fills every node."""
    client, nodes = sandbox.client, _scaled(300, scale)
    _make_nodes(client, nodes)
    _fill(sandbox, range(nodes * _GPUS), _gang(nodes * _GPUS))
    preemptor = _pod("preemptor", _GPUS, priorityClassName="urgent")
    return Work(
        f"{nodes * _GPUS:,} members",
        held=0,
        let_loose=lambda: client.create_all([preemptor]),
        pods=1,
        problems=lambda: _problems(client, left=1),
    )


def spent_budgets(sandbox: Sandbox, scale: float) -> Work:
    """Equal pods each preempt half a node, where no budget allows a disruption."""
    client, count = sandbox.client, _scaled(100, scale)
    running = 4 * count * _GPUS
    _make_nodes(client, 4 * count)
    apps = math.ceil(running / _REPLICAS)
    for app in range(apps):
        labels = {"app": f"app-{app}"}
        client.create(objects.budget(f"app-{app}", labels, maxUnavailable=0))
        _fill(sandbox, range(app, running, apps), {"labels": labels})
    pods = (_pod(f"pod-{n}", _GPUS // 2, priorityClassName="urgent") for n in range(count))
    return Work(
        f"{count:,} pods, {4 * count:,} nodes",
        held=count,
        let_loose=_hold(client, pods),
        pods=count,
        problems=lambda: _problems(client, left=running - count * _GPUS // 2 + count),
    )


def first_claims(sandbox: Sandbox, scale: float) -> Work:
    """The first devices and claims of a cluster, with a pod for each claim."""
    client, count = sandbox.client, _scaled(1, scale)
    _make_nodes(client, count)
    made = [device_manifests.device_class()]
    for number in range(count):
        name = f"pod-{number}"
        made += [gpus.gpus(_node(number), _GPUS), device_manifests.claim(name)]
        made.append(_pod(name, 0, resourceClaims=device_manifests.claiming(name)))

    def let_loose() -> None:
        for each in made:
            client.create(each)

    def problems() -> list[str]:
        claims = client.items(collection_path(device_manifests.claim("any")))
        allocated = sum("allocation" in each["status"] for each in claims)
        return _problems(client, left=count) + _unless_equal("allocated claims", allocated, count)

    return Work(f"{count:,} claim{'s' * (count > 1)}", 0, let_loose, count, problems)


def local_volumes(sandbox: Sandbox, scale: float) -> Work:
    """Each pod claims one of many local volumes. Binding them is left to the volume controller."""
    client, count = sandbox.client, _scaled(250, scale)
    _make_nodes(client, count)
    own, *others = (
        (f"disk-{n:06}", _node(n // _VOLUMES_PER_NODE)) for n in range(count * _VOLUMES_PER_NODE)
    )
    first = objects.volume(own[0], "local", 100, {objects.HOSTNAME: own[1]})
    copies.create(sandbox, first, own, others)
    names = [f"pod-{number}" for number in range(count)]
    client.create_all(objects.claim(name, "local", 50) for name in names)
    client.create_all(_pod(name, 1, volumes=objects.mounts(name)) for name in names)
    storage_class = objects.storage_class("local", objects.NO_PROVISIONER)

    def problems() -> list[str]:
        references = (each["spec"].get("claimRef") for each in client.items(collection_path(first)))
        claimed = sorted(each["name"] for each in references if each)
        return [] if claimed == sorted(names) else ["not every claim has exactly one volume"]

    return Work(
        f"{count:,} pods, {count * _VOLUMES_PER_NODE:,} volumes",
        held=count,
        let_loose=lambda: client.create_all([storage_class]),
        pods=count,
        problems=problems,
        outcome="waiting for volumes",
    )


def exclusive_jobs(sandbox: Sandbox, scale: float) -> Work:
    """Jobs of one pod, each with the anti-affinity `job Exists, job NotIn [its own]`."""
    client, count = sandbox.client, _scaled(500, scale)
    _make_nodes(client, count)

    def pods() -> Iterator[Json]:
        for name in (f"pod-{number}" for number in range(count)):
            others = [
                {"key": "job", "operator": "Exists"},
                {"key": "job", "operator": "NotIn", "values": [name]},
            ]
            term = {"labelSelector": {"matchExpressions": others}, "topologyKey": objects.HOSTNAME}
            affinity = objects.required("podAntiAffinity", term)
            yield _pod(name, 1, {"labels": {"job": name}}, affinity=affinity)

    def problems() -> list[str]:
        used = {pod["spec"].get("nodeName") for pod in client.items(PODS)}
        return _problems(client, left=count) + _unless_equal("nodes in use", len(used), count)

    return Work(f"{count:,} pods", count, _hold(client, pods()), count, problems)


def arriving_gang(sandbox: Sandbox, scale: float) -> Work:
    """A gang whose members are created one after another."""
    client, nodes = sandbox.client, _scaled(200, scale)
    _make_nodes(client, nodes)
    count = nodes * _GPUS

    def let_loose() -> None:
        for number in range(count):
            client.create(_pod(f"pod-{number}", 1, _gang(count)))

    return Work(f"{count:,} members", 0, let_loose, count, lambda: _problems(client, left=count))


def _scaled(count: int, scale: float) -> int:
    return max(round(count * scale), 1)


def _node(number: int) -> str:
    return f"node-{number:05}"


def _make_nodes(client: Client, count: int) -> None:
    size = {"cpu": 64, "memory": "512Gi", GPU: _GPUS}
    taints = [{"key": GPU, "effect": "NoSchedule"}]
    nodes = (manifests.node(_node(n), size, {_POOL: "gpu"}, taints=taints) for n in range(count))
    client.create_all([_URGENT, _GATE, *nodes])


def _pod(name: str, gpu_count: int, metadata: Json | None = None, **spec: Any) -> Json:
    """It has no grace period, since no kubelet is there to finish its deletion."""
    spec |= {"tolerations": [{"key": GPU, "operator": "Exists"}], "nodeSelector": {_POOL: "gpu"}}
    requests = {"cpu": 4, "memory": "16Gi"} | ({GPU: gpu_count} if gpu_count else {})
    return manifests.pod(name, requests, metadata, terminationGracePeriodSeconds=0, **spec)


def _gang(size: int) -> Json:
    return {"labels": {GANG_KEY: "training"}, "annotations": {SIZE_KEY: str(size)}}


def _fill(sandbox: Sandbox, gpu_numbers: range, metadata: Json) -> None:
    """Runs a pod on each of these GPUs."""
    own, *others = ((f"running-{number:06}", _node(number // _GPUS)) for number in gpu_numbers)
    first = _pod(own[0], 1, metadata, nodeName=own[1]) | {"status": {"phase": "Running"}}
    copies.create(sandbox, first, own, others)


def _hold(client: Client, pods: Iterable[Json]) -> Callable[[], None]:
    """Creates the pods, and returns what lets them loose."""
    term = objects.pod_term({}, _POOL, namespaces=["default"])
    spec = {"nodeName": _node(0), "affinity": objects.required("podAntiAffinity", term)}
    gate = _pod("gate", 0, {"namespace": "kube-system"}, priorityClassName="gate", **spec)
    client.create_all([gate, *pods])
    return lambda: client.delete_now(object_path(gate))


def _problems(client: Client, left: int) -> list[str]:
    """Unless just `left` pods are left, all bound and all within their nodes' room."""
    pods = client.items(PODS)
    bound = sum("nodeName" in pod["spec"] for pod in pods)
    found = _unless_equal("pods", len(pods), left) + _unless_equal("bound pods", bound, left)
    return found + audit.overcommitments(client.items(NODES), pods)


def _unless_equal(what: str, found: int, wanted: int) -> list[str]:
    return [] if found == wanted else [f"{found} {what}, not {wanted}"]
