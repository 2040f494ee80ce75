"""Clusters with pods that wait. Each is set up once, and every run starts from a copy of it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.speed import contenders, real_workload, watcher
from benchmarks.speed.figures import Setting
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from lambdag.sandbox.client import ALL_PODS, NODES, Client, collection_path
from lambdag.sandbox.control_plane import Sandbox, open_sandbox
from tests import audit, device_manifests, gpus, objects
from tests.helpers import GPU, anti_affinity

_APPS = 50
_GPUS_PER_NODE = 8


class Backlog(NamedTuple):
    """A saved cluster with pods that wait."""

    saved: Path
    pods: int  # Those that can be bound.
    refused: int = 0
    are_apart: bool = False  # Whether the pods of an app must have a node each.


def empty(setting: Setting) -> Backlog:
    nodes = workloads.make_nodes(setting.nodes)
    return Backlog(_saved(setting, "empty", lambda sandbox: sandbox.client.create_all(nodes)), 0)


def plain(setting: Setting) -> Backlog:
    return _with_pods(setting, "plain", workloads.make_pods(setting.nodes), setting.nodes)


def unlike(setting: Setting, count: int) -> Backlog:
    return _with_pods(setting, "unlike", workloads.make_unlike_pods(count), count)


def spread(setting: Setting) -> Backlog:
    def pods() -> Iterator[Json]:
        for number, pod in enumerate(workloads.make_pods(setting.nodes)):
            labels = pod["metadata"]["labels"] = {"app": f"app-{number % _APPS}"}
            pod["spec"]["affinity"] = anti_affinity(labels)
            pod["spec"]["topologySpreadConstraints"] = [objects.spread(labels)]
            yield pod

    return _with_pods(setting, "spread", pods(), setting.nodes)._replace(are_apart=True)


def real_without_pods(setting: Setting) -> Backlog:
    made = [*real_workload.make_nodes(setting.nodes), *real_workload.make_sets(setting.nodes)[0]]
    return Backlog(_saved(setting, "real-empty", lambda it: it.client.create_all(made)), 0)


def real(setting: Setting) -> Backlog:
    base, (_, pods) = real_without_pods(setting).saved, real_workload.make_sets(setting.nodes)
    return Backlog(_saved(setting, "real", lambda it: it.client.create_all(pods), base), len(pods))


def claims(setting: Setting) -> Backlog:
    """A tenth of the nodes, and pods for half of their GPUs."""
    nodes = list(workloads.make_nodes(setting.nodes // 10))
    pods = list(workloads.make_pods(len(nodes) * _GPUS_PER_NODE // 2, scale=0.25))

    def set_up(sandbox: Sandbox) -> None:
        made = [device_manifests.device_class(), *nodes]
        made += [gpus.gpus(each["metadata"]["name"], _GPUS_PER_NODE) for each in nodes]
        for pod in pods:
            name = pod["metadata"]["name"]
            pod["spec"]["resourceClaims"] = device_manifests.claiming(name)
            made += [device_manifests.claim(name, device_manifests.want(gpus.at_least(8))), pod]
        sandbox.client.create_all(made)

    return Backlog(_saved(setting, "claims", set_up), len(pods))


def behind_unschedulable(setting: Setting) -> Backlog:
    """The plain pods, and as many older ones that have already been told why they wait."""

    def set_up(sandbox: Sandbox) -> None:
        client = sandbox.client
        client.create_all(map(_unschedulable, range(setting.nodes)))
        program = contenders.lambdag(sandbox)
        program.wait_until(lambda: watcher.count_events(client) >= setting.nodes)
        program.wait_until(client.all_pods_decided)
        program.kill()
        client.create_all(workloads.make_pods(setting.nodes))

    saved = _saved(setting, "behind", set_up, empty(setting).saved)
    return Backlog(saved, setting.nodes, refused=setting.nodes)


def problems(client: Client, backlog: Backlog) -> list[str]:
    """By code that shares nothing with the planner."""
    nodes, pods = client.items(NODES), client.items(ALL_PODS)
    slices = client.items(collection_path(gpus.gpus("any", 0)))
    made_claims = client.items(collection_path(device_manifests.claim("any")))
    spreading = [each for each in pods if "topologySpreadConstraints" in each["spec"]]
    found = audit.overcommitments(nodes, pods) + audit.untolerated(nodes, pods)
    found += audit.crowded_replicas(nodes, spreading, "app", may_share=not backlog.are_apart)
    found += gpus.overallocations(slices, made_claims) + gpus.leaks(pods, made_claims)
    if (waiting := sum("nodeName" not in pod["spec"] for pod in pods)) != backlog.refused:
        found.append(f"{waiting} pods wait, not {backlog.refused}")
    return found


def _unschedulable(number: int) -> Json:
    """No two are alike, and there are four kinds of reason."""
    requests: Json = {"cpu": 1, "memory": f"{1024 + number}Mi"}
    partner = objects.pod_term({"app": f"absent-{number % _APPS}"})
    extra_requests, spec = [
        ({"cpu": 64}, {}),
        ({GPU: 1}, {}),
        ({}, {"nodeSelector": {"pool": f"absent-{number % _APPS}"}}),
        ({}, {"affinity": objects.required("podAffinity", partner)}),
    ][number % 4]
    return manifests.pod(f"waiting-{number:05}", requests | extra_requests, **spec)


def _with_pods(setting: Setting, name: str, pods: Iterator[Json], count: int) -> Backlog:
    base = empty(setting).saved
    return Backlog(_saved(setting, name, lambda it: it.client.create_all(pods), base), count)


def _saved(
    setting: Setting, name: str, set_up: Callable[[Sandbox], None], base: Path | None = None
) -> Path:
    if not (folder := setting.folder / f"{name}-{setting.nodes}").exists():
        with open_sandbox(saved=base) as sandbox:
            set_up(sandbox)
            sandbox.stop_and_save(folder)
    return folder
