"""The planner with no API server, beside a kube-scheduler that also scores every node."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.speed import backlogs, contenders, real_workload, throughput
from benchmarks.speed.figures import Setting, in_turn, medians, print_table
from benchmarks.target import Target
from lambdag.cli.app import tune_process
from lambdag.cluster.transaction import Transaction
from lambdag.config import document
from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.api.wire import Json
from lambdag.planner import actions, events
from lambdag.planner.scheduler import Scheduler
from lambdag.planner.warmup import warm_up
from tests.audit import overcommitments


class Rate(NamedTuple):
    """The result of one run."""

    pods_per_second: float


def plain(node_count: int) -> Rate:
    return _measure(Config(), workloads.make_nodes(node_count), workloads.make_pods(node_count))


def unlike(node_count: int, *, nodes_differ: bool = False) -> Rate:
    nodes = list(workloads.make_nodes(node_count))
    for number, node in enumerate(nodes if nodes_differ else ()):
        size = node["status"]["allocatable"]
        size["memory"] = f"{int(size['memory'].removesuffix('Gi')) * 2**20 - number}Ki"
    return _measure(Config(), nodes, workloads.make_unlike_pods(node_count))


def real(node_count: int) -> Rate:
    config = document.config_from_document(real_workload.CONFIG)
    sets, pods = real_workload.make_sets(node_count)
    return _measure(config, real_workload.make_nodes(node_count), pods, sets)


def _measure(
    config: Config, nodes: Iterable[Json], waiting: Iterable[Json], sets: Iterable[Json] = ()
) -> Rate:
    """By CPU time, from the first pod's arrival to the last pod's `Bind`."""
    nodes, pods = list(nodes), {pod["metadata"]["name"]: pod for pod in waiting}
    for name, pod in pods.items():
        pod["metadata"]["uid"] = name
    scheduler, arrivals = Scheduler(config), list(map(kinds.read_pod, pods.values()))
    scheduler.handle(events.NodesListed(list(map(kinds.read_node, nodes))), 0.0)
    for each in map(kinds.of(catalog.REPLICA_SETS).read, sets):
        scheduler.handle(events.ObjectSeen(catalog.REPLICA_SETS, *each), 0.0)

    begun_at, planned = time.process_time(), list[actions.Action]()
    for pod in arrivals:
        scheduler.handle(events.PendingPodSeen(pod), 0.0)
    while scheduler.next_plan() <= 0:
        planned += scheduler.handle(events.Plan(DEFAULT_BATCH), 0.0)
    seconds = time.process_time() - begun_at

    binds = [each for each in planned if isinstance(each, actions.Bind)]
    for bind in binds:
        pods[bind.pod.uid]["spec"]["nodeName"] = bind.node_name
    if len(binds) != len(pods) or overcommitments(nodes, pods.values()):
        raise SystemExit("the planner left a pod out, or overcommitted a node")
    return Rate(len(pods) / seconds)


def trial_moves(node_count: int) -> Rate:
    """Of a running pod to another node, each in a transaction that is then rolled back."""
    scheduler, nodes = Scheduler(Config()), list(workloads.make_nodes(node_count))
    scheduler.handle(events.NodesListed(list(map(kinds.read_node, nodes))), 0.0)
    for number, pod in enumerate(workloads.make_unlike_pods(node_count)):
        pod["metadata"]["uid"] = pod["metadata"]["name"]
        pod["spec"]["nodeName"] = nodes[number // 10]["metadata"]["name"]
        scheduler.handle(events.BoundPodSeen(kinds.read_pod(pod)), 0.0)
    uids, begun_at = list(scheduler.cluster.placements), time.perf_counter()
    for number, uid in enumerate(uids):
        with Transaction(scheduler.cluster) as transaction:
            transaction.move(uid, number % node_count)
    return Rate(len(uids) / (time.perf_counter() - begun_at))


def compare(setting: Setting) -> Iterator[Target]:
    tune_process()
    warm_up(with_devices=False)
    backlog = backlogs.unlike(setting, setting.nodes // 5)  # It is slow, and its rate is steady.

    def every_node() -> Rate:
        run = throughput.measure(contenders.kube_scheduler_on_every_node, backlog)
        return Rate(run.pods_per_second)

    trials = {
        "kube-scheduler, scoring every node": every_node,
        "lambdag's planner": lambda: unlike(setting.nodes),
        "The same, with no two nodes alike": lambda: unlike(setting.nodes, nodes_differ=True),
        "On plain pods": lambda: plain(setting.nodes),
        "On real pods": lambda: real(setting.nodes),
        "Trial moves, each rolled back": lambda: trial_moves(setting.nodes),
    }
    rates = {n: medians(r).pods_per_second for n, r in in_turn(setting.repeats, trials).items()}
    theirs, ours, _, on_plain, on_real, moves = rates.values()
    print_table(
        ["Scheduler", "Pods/s", "Ratio"],
        ([name, f"{rate:,.0f}", f"{rate / theirs:.0f}"] for name, rate in rates.items()),
    )
    yield Target("The planner alone, against kube-scheduler on every node", ours / theirs, 100)
    yield Target("The planner's CPU, real against plain", on_plain / on_real, 1.5, is_ceiling=True)
    yield Target("Trial moves, against the planner's placements", moves / ours, 1)
