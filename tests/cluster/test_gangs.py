"""Gangs and the network, through the real operator and API server."""

import json
from collections import Counter

import pytest
import yaml

from lambdag.model import catalog
from lambdag.model.gangs.spec import TIER_KEY
from lambdag.model.workloads.job_set import JOB_SETS
from lambdag.sandbox.client import NODES, PODS, RequestFailed, object_path
from lambdag.sandbox.manifests import node, pod
from tests import networks, objects
from tests.cluster.live_cluster import EVENTS
from tests.cluster.replica import Replica
from tests.helpers import EXAMPLES, eventually, lambdag
from tests.networks import (
    WHOLE,
    definition,
    filling,
    gang,
    gang_controller,
    leaf_nodes,
    leaves_of,
    members,
)
from tests.unit.test_gangs import SOURCES
from tests.unit.test_label_domains import NVLINK, nodes
from tests.unit.test_other_groups import OF_THREE

HEADER = "apiVersion: lambdag.io/v1\nkind: SchedulerConfig\n"
HYPERNODES = definition(catalog.HYPERNODES.api_version, "HyperNode", "Cluster")
GROUPS = definition(networks.VOLCANO, "PodGroup")
STRICT = {"schedulerName": "lambda-g-strict"}


@pytest.fixture
def start(cluster, tmp_path):
    def with_labels(settings="", **options):
        path = tmp_path / "config.yaml"
        path.write_text(
            f"{HEADER}topology: {{labels: [{networks.LEAF}, {networks.SPINE}]}}\n{settings}"
        )
        cluster.start(f"--config={path}", **options)

    return with_labels


def install(cluster, *definitions):
    def is_served(spec):
        try:
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            return cluster.client.items(path) == []
        except RequestFailed:
            return False

    for each in definitions:
        cluster.create(each)
        eventually(lambda spec=each["spec"]: is_served(spec))


def run(cluster, pods):
    """Returns the leaves that the gang got, once it has them all or has been told why not."""
    name = pods[0]["metadata"]["name"][:-2]
    cluster.create(*pods)

    def is_decided():
        last = cluster.pod(pods[-1]["metadata"]["name"])["status"].get("conditions", [{}])[0]
        return last.get("reason") == "Unschedulable" or len(
            leaves_of(cluster.placements(), name)
        ) == len(pods)

    eventually(is_decided)
    return leaves_of(cluster.placements(), name)


def remove(cluster, manifests):
    for each in manifests:
        cluster.client.delete_now(object_path(each))


def test_an_nvlink_domain_over_two_leaves_with_no_topology_and_the_log_names_the_preset(cluster):
    first, *others = nodes(NVLINK, "xa0", "ya0", "yb0", preset="topograph")
    cluster.create(first)
    cluster.start()
    cluster.create(*gang("g", 2, "hard", NVLINK, **STRICT))
    assert cluster.wait_for_refusal("g-0", "the best has room for 1")["reason"] == "Unschedulable"
    cluster.create(*others)
    assert {cluster.wait_for_node("g-0"), cluster.wait_for_node("g-1")} == {"ya0", "yb0"}
    (line,) = Replica(cluster.operator, cluster.url).logs("the config names no topology")
    assert line["message"].endswith("set topology.preset to topograph.")


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_packing_with_hypernodes_that_are_installed_later(cluster, names):
    there, cases = networks.packing_cases(*names)
    cluster.create(*there)
    cluster.start()
    early = gang("early", 2, "hard", "leaf", **STRICT)
    cluster.create(*early)
    assert cluster.wait_for_refusal("early-0", "no tier is named")["reason"] == "InvalidGang"
    install(cluster, HYPERNODES)
    cluster.create(*networks.one_spine(*names), networks.hypernode("broken", 1, pattern="("))
    cluster.wait_for_node("early-0"), cluster.wait_for_node("early-1")
    (event,) = eventually(lambda: cluster.events("broken"))
    assert (event["reason"], event["regarding"]["kind"]) == ("InvalidHyperNode", "HyperNode")
    remove(cluster, early)

    for pods, expected in cases:
        assert Counter(run(cluster, pods)) == Counter(expected)
        assert not cluster.overcommitments()
        remove(cluster, pods)
    drawn = lambdag("topology", "-o", "json", "--kubeconfig", cluster.sandbox.kubeconfig)
    assert json.loads(drawn.stdout)["cluster"]["children"][1]["idleNodeCount"] == 24


@pytest.mark.parametrize("leaves", ["abcd", "dbca"])
def test_a_fill_job_leaves_whole_leaves(cluster, start, leaves):
    cluster.create(*networks.fragments(leaves))
    start()
    assert set(run(cluster, gang("fill", 2))) == set(leaves[:2])
    assert set(run(cluster, gang("big", 8, "soft"))) == set(leaves[2:])


def test_a_rack_of_cpu_nodes_stays_whole_between_two_gangs(cluster, start):
    size = {"cpu": 8}
    cluster.create(*(node(f"{x}-{n}", size, {networks.LEAF: x}) for n in (0, 1) for x in "abc"))
    start()
    first = gang("first", 2, "hard", 1, requests=size)
    assert run(cluster, first)
    remove(cluster, first)
    assert len(set(run(cluster, members("web", 4, {}, {"cpu": 5})))) == 2
    assert len(run(cluster, gang("next", 2, "hard", 1, requests=size))) == 2


def test_two_gangs_that_do_not_fit_together_never_deadlock(cluster, start):
    cluster.create(*leaf_nodes("a", 6))
    start()
    first, second = gang("first", 4, **STRICT), gang("second", 4, **STRICT)
    cluster.create(*(each for pair in zip(first[:3], second[:3], strict=True) for each in pair))
    assert cluster.wait_for_refusal("first-0", "it needs 4")["reason"] == "WaitingForGang"
    cluster.wait_for_refusal("second-2")
    assert not cluster.placements()
    cluster.create(first[3])
    eventually(lambda: len(cluster.placements()) == 4)
    cluster.create(second[3])
    assert cluster.wait_for_refusal("second-0", "has room for 2")["reason"] == "Unschedulable"
    remove(cluster, first)
    eventually(lambda: len(leaves_of(cluster.placements(), "second")) == 4)


@pytest.mark.parametrize("room_is_taken", [False, True])
def test_a_kill_between_bindings_ends_with_the_gang_whole_or_released(
    cluster, start, proxy, room_is_taken
):
    nodes = leaf_nodes("a", 4) + leaf_nodes("b", 4)
    stateful_set = gang_controller("StatefulSet", "g", 4, **STRICT)
    stateful_set["spec"]["template"]["metadata"]["annotations"][TIER_KEY] = "1"
    cluster.create(*nodes, stateful_set)
    cluster.sandbox.start_controller_manager()

    def stall_two(request):
        if not (request.is_binding and (b"g-2" in request.body or b"g-3" in request.body)):
            return request.forward()
        return request.rfile.read()  # Until the operator is dead.

    proxy.handle_request_with = stall_two
    start(server=proxy.url)
    eventually(lambda: len(cluster.placements()) == 2)
    cluster.operator.kill()
    free = [
        each for each in nodes[:4] if each["metadata"]["name"] not in cluster.placements().values()
    ]
    cluster.create(*filling(free[:1] if room_is_taken else []))
    start("gangs: {releaseAfterSeconds: 3}")
    if not room_is_taken:
        eventually(lambda: leaves_of(cluster.placements(), "g") == ["a"] * 4)
        return
    eventually(lambda: leaves_of(cluster.placements(), "g") == ["b"] * 4)
    assert eventually(
        lambda: [e for e in cluster.client.items(EVENTS) if e["reason"] == "GangReleased"]
    )


def test_a_gang_that_ran_keeps_its_pods_after_a_drain_and_a_restart(cluster, start):
    def warnings():
        found = cluster.client.items(EVENTS)
        return [each["note"] for each in found if each["reason"] == "GangNotReleased"]

    cluster.create(*leaf_nodes("a", 3), gang_controller("ReplicaSet", "g", 4, size=3))
    cluster.sandbox.start_controller_manager()
    eventually(lambda: len(cluster.client.items(PODS)) == 4)
    start("gangs: {releaseAfterSeconds: 1}")
    eventually(lambda: len(cluster.placements()) == 3)
    survivors = cluster.placements()
    lost, node = survivors.popitem()
    cluster.client.request("PATCH", f"{NODES}/{node}", {"spec": {"unschedulable": True}})
    cluster.client.delete_now(f"{PODS}/{lost}")
    assert "it has had its minimum before" in eventually(warnings)[0]
    cluster.operator.kill()
    start("gangs: {releaseAfterSeconds: 1}")
    eventually(lambda: any("may have had its minimum" in each for each in warnings()))
    assert cluster.placements() == survivors


def test_a_gang_evicts_a_whole_gang(cluster, start):
    cluster.create(*leaf_nodes("a", 3), objects.priority_class("urgent", 10))
    start()
    assert len(run(cluster, gang("victim", 3))) == 3
    cluster.create(*gang("urgent", 2, "hard", 1, priorityClassName="urgent"))
    eventually(lambda: sorted(cluster.placements()) == ["urgent-0", "urgent-1"])
    assert not cluster.overcommitments()


def test_a_starving_gang_gets_the_room_that_opens(cluster, start):
    nodes = leaf_nodes("a", 4)
    running = filling(nodes)
    cluster.create(*nodes, *running, *gang("g", 4))
    start("gangs: {reserveAfterSeconds: 1}")
    cluster.wait_for_refusal("g-0", "is reserved for it")
    remove(cluster, running[:2])
    cluster.create(pod("small", WHOLE))
    cluster.wait_for_refusal("small", "is held for gang default/g")
    remove(cluster, running[2:])
    eventually(lambda: len(leaves_of(cluster.placements(), "g")) == 4)


def test_the_examples_with_the_real_job_controller(cluster):
    install(cluster, GROUPS)
    for name in ("cluster", "job", "volcano-podgroup"):
        for manifest in yaml.safe_load_all((EXAMPLES / f"gangs/{name}.yaml").read_text()):
            manifest["metadata"] |= {} if manifest["kind"] == "Node" else {"namespace": "default"}
            cluster.create(manifest)
        if name == "job":
            cluster.sandbox.start_controller_manager()
            cluster.start(f"--config={EXAMPLES / 'gangs/topology.yaml'}")
            eventually(lambda: len(cluster.placements()) == 3)
    eventually(lambda: len(cluster.placements()) == 6)
    by_job = Counter(
        (name.partition("-")[0], node[0]) for name, node in cluster.placements().items()
    )
    assert by_job == {("serving", "a"): 1, ("pretrain", "b"): 2, ("finetune", "a"): 3}


def test_the_status_is_written_only_on_our_pod_groups_and_succeeded_members_count(cluster):
    def owned(name, scheduler_name):
        template = {"spec": pod("", {}, schedulerName=scheduler_name)["spec"]}
        spec = {"schedulerName": "volcano", "tasks": [{"template": template}]}
        job = cluster.client.create(
            objects.manifest("batch.volcano.sh/v1alpha1", "Job", name, "default", spec=spec)
        )
        owner = {key: job[key] for key in ("apiVersion", "kind")} | {
            "name": name,
            "uid": job["metadata"]["uid"],
        }
        return networks.volcano_group(name, 2, {"ownerReferences": [owner]})

    def status(group):
        return cluster.client.request("GET", object_path(group)).get("status", {})

    def finish(name):
        cluster.client.request("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}})

    install(cluster, GROUPS, definition("batch.volcano.sh/v1alpha1", "Job"))
    others = owned("theirs", "volcano"), networks.volcano_group("nobodys", 2)
    ours = owned("ours", "lambda-g")
    cluster.create(*leaf_nodes("a", 1), *others, ours)
    cluster.start()
    eventually(lambda: status(ours).get("phase") == "Inqueue")
    first, second, third = members("p", 3, networks.in_volcano_group("ours"))
    cluster.create(first, second)
    eventually(
        lambda: any("has room for 1" in each["message"] for each in status(ours)["conditions"])
    )
    cluster.create(*leaf_nodes("b", 1))
    eventually(lambda: (status(ours)["phase"], status(ours)["running"]) == ("Running", 2))

    finish("p-0")
    remove(cluster, [second])
    cluster.create(third)
    cluster.wait_for_node("p-2")
    finish("p-2")
    eventually(lambda: (status(ours)["phase"], status(ours)["succeeded"]) == ("Completed", 2))
    assert [status(each) for each in others] == [{}, {}]


def test_the_other_kinds_of_group(cluster):
    install(
        cluster,
        definition(networks.PLUGINS, "PodGroup"),
        definition(JOB_SETS.api_version, "JobSet"),
    )
    cluster.create(*leaf_nodes("a", 9))
    cluster.start()
    for source in ("plugins", "job set", "kueue"):
        definitions, metadata = SOURCES[source]
        name = source.replace(" ", "")
        *some, last = members(name, 3, metadata)
        cluster.create(*definitions, *some)
        assert cluster.wait_for_refusal(f"{name}-0", "it needs 3")["reason"] == "WaitingForGang"
        cluster.create(last)
        eventually(lambda name=name: len(leaves_of(cluster.placements(), name)) == 3)


def test_the_groups_of_kai_grove_and_koordinator(cluster):
    sources = {name: OF_THREE[name] for name in ("KAI", "Grove", "its PodGroup")}
    groups = [each for _, (each,) in sources.values()]
    install(cluster, *(definition(each["apiVersion"], each["kind"]) for each in groups))
    pods = [members(f"g{n}", 3, metadata) for n, (metadata, _) in enumerate(sources.values())]
    cluster.create(*leaf_nodes("a", 9), *groups, *(each for own in pods for each in own[:2]))
    cluster.start()
    for n in range(3):
        assert cluster.wait_for_refusal(f"g{n}-0", "it needs 3")["reason"] == "WaitingForGang"
    cluster.create(*(own[2] for own in pods))
    eventually(lambda: all(len(leaves_of(cluster.placements(), f"g{n}")) == 3 for n in range(3)))


def test_a_custom_kind_that_cannot_be_listed_stops_no_other_pod(cluster, start, proxy):
    proxy.handle_request_with = lambda request: (
        request.fail(500, "conversion failed") if "/jobsets" in request.path else request.forward()
    )
    install(cluster, definition(JOB_SETS.api_version, "JobSet"))
    cluster.create(*leaf_nodes("a", 2))
    start(server=proxy.url)
    assert run(cluster, gang("g", 2)) == ["a", "a"]
    assert any("conversion failed" in str(line) for line in cluster.logs())
    kubeconfig = cluster.sandbox.write_kubeconfig(cluster.token(), server=proxy.url)
    saved = lambdag("snapshot", "--kubeconfig", kubeconfig)
    assert saved.returncode == 0
    assert "Could not list jobsets.jobset.x-k8s.io." in saved.stderr


def test_a_victim_gang_goes_whole_though_a_deletion_fails(cluster, start, proxy):
    deletions = []

    def fail_the_second(request):
        is_victim = "/namespaces/default/pods/" in request.path
        if request.command == "DELETE" and is_victim and b"All" not in request.body:
            deletions.append(request.path)
            if len(deletions) == 2:
                return request.fail(500, "etcd is busy")
        return request.forward()

    proxy.handle_request_with = fail_the_second
    cluster.create(*leaf_nodes("a", 4), objects.priority_class("urgent", 10))
    start(server=proxy.url)
    assert len(run(cluster, gang("victim", 4))) == 4
    cluster.create(pod("urgent", WHOLE, priorityClassName="urgent"))
    eventually(lambda: list(cluster.placements()) == ["urgent"])
    assert len(deletions) == 5


def test_a_pod_group_has_its_class_and_an_evicted_member_has_not_succeeded(cluster, tmp_path):
    install(cluster, GROUPS)
    nodes, group = leaf_nodes("a", 2), networks.volcano_group("g", 2, priorityClassName="urgent")
    old, *new = members("g", 3, networks.in_volcano_group("g"))
    old["spec"]["nodeName"] = "a-0"
    cluster.create(
        *nodes, *filling(nodes[1:]), objects.priority_class("urgent", 10), group, old, *new
    )
    evicted = {"phase": "Succeeded", "conditions": [{"type": "DisruptionTarget", "status": "True"}]}
    cluster.client.request("PATCH", f"{PODS}/g-0/status", {"status": evicted})

    saved = tmp_path / "snapshot.json"
    saved.write_text(lambdag("snapshot", "--kubeconfig", cluster.sandbox.kubeconfig).stdout)
    predicted = json.loads(lambdag("simulate", "-o", "json", saved).stdout)
    assert len(predicted["placements"]) == 2 and len(predicted["preemptions"]) == 1
    cluster.start()
    eventually(lambda: cluster.placements().keys() == {"g-0", "g-1", "g-2"})
