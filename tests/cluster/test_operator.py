import itertools
import json
import random

import pytest
import yaml

from lambdag.sandbox.client import NODES, PODS
from lambdag.sandbox.manifests import container, node, pod
from tests.helpers import (
    EXAMPLES,
    GPU,
    POOL,
    POOL_TAINT,
    anti_affinity,
    eventually,
    lambdag,
    node_affinity,
    term,
)
from tests.objects import mounts

SIZE = {"cpu": 4, "memory": "16Gi"}


def mixed_pod(chance, name):
    requests = {"cpu": f"{chance.randint(100, 3000)}m", "memory": f"{chance.randint(64, 9000)}Mi"}
    extras = [
        container({"cpu": "250m"}, "sidecar", restartPolicy="Always"),
        container({"cpu": 2}, "setup"),
    ]
    requests |= {GPU: 1} if chance.random() < 0.05 else {}
    return pod(name, requests, initContainers=extras[: chance.randint(0, 2)])


def test_a_thousand_pods_on_two_hundred_shared_nodes(cluster):
    chance = random.Random(0)
    shapes = [{"cpu": 16, "memory": "32Gi"}, {"cpu": 8, "memory": "64Gi"}]
    shapes.append({"cpu": 16, "memory": "64Gi", GPU: 2})
    cluster.client.create_all(node(f"n{i}", shapes[i % 3]) for i in range(200))
    cluster.client.create_all(
        node(f"foreign{i}", {"cpu": 64, "memory": "256Gi"}, {POOL: "volcano"}) for i in range(10)
    )
    others = [
        pod(f"other{i}", {"cpu": 6}, schedulerName=name, nodeName=f"n{i}" if i < 30 else "")
        for i, name in enumerate(["default-scheduler", "volcano", "lambda-gx"] * 12)
    ]
    cluster.create(*others)
    untouched = cluster.client.items(PODS)
    ours = [mixed_pod(chance, f"p{i}") for i in range(1000)]

    cluster.client.create_all(ours[:500])
    cluster.start()
    cluster.client.create_all(ours[500:])
    eventually(lambda: cluster.metric("scheduler_pod_scheduling_attempts_count") == 1000)

    placements = cluster.placements()
    assert len(placements) == 1030
    assert cluster.overcommitments() == []
    assert not [name for name in placements.values() if name.startswith("foreign")]
    pods = cluster.client.items(PODS)
    assert not [each for each in pods if "finalizers" in each["metadata"]]
    added = {key for each in pods for key in each["metadata"].get("annotations", ())}
    assert added == {"lambdag.io/reason"}
    assert [each for each in pods if each["spec"]["schedulerName"] != "lambda-g"] == untouched
    assert [entry for entry in cluster.logs() if entry["level"] != "info"] == []


def test_no_overcommit_after_a_kill_in_mid_burst(cluster, proxy):
    sent = itertools.count()
    # However late the kill comes, the burst is unfinished: later bindings wait until it has.
    proxy.handle_request_with = lambda request: (
        request.rfile.read() if request.is_binding and next(sent) > 600 else request.forward()
    )
    cluster.client.create_all(node(f"n{i}", {"cpu": 10}) for i in range(80))
    cluster.client.create_all(pod(f"p{i}", {"cpu": 1}) for i in range(900))
    watch = cluster.client.watch(
        PODS, cluster.client.version(PODS), fieldSelector="spec.nodeName!="
    )
    cluster.start(server=proxy.url)
    for _ in zip(range(100), watch, strict=False):
        pass
    cluster.operator.kill()
    assert 0 < len(cluster.placements()) < 800

    cluster.start()
    cluster.wait_until_all_decided()
    eventually(lambda: len(cluster.placements()) >= 800)
    assert cluster.overcommitments() == []


def add_node(cluster):
    cluster.create(node("new", SIZE))


def delete_pod(cluster):
    cluster.client.request("DELETE", f"{PODS}/hog")


def finish_pod(cluster):
    cluster.client.request("PATCH", f"{PODS}/hog/status", {"status": {"phase": "Succeeded"}})


def grow_node(cluster):
    cluster.client.request("PATCH", f"{NODES}/n/status", {"status": {"allocatable": {"cpu": "8"}}})


@pytest.mark.parametrize(
    ("make_room", "expected"),
    [(add_node, "new"), (delete_pod, "n"), (finish_pod, "n"), (grow_node, "n")],
)
def test_a_pending_pod_is_bound_once_there_is_room(cluster, make_room, expected):
    cluster.create(node("n", SIZE), pod("hog", SIZE, nodeName="n", schedulerName="other"))
    cluster.start()
    cluster.create(pod("p", {"cpu": 1}))
    cluster.wait_for_refusal("p", "Insufficient cpu")
    make_room(cluster)
    assert cluster.wait_for_node("p") == expected


def test_conditions_events_probes_and_metrics(cluster):
    cluster.create(node("n", SIZE))
    cluster.start()
    gates = [{"name": "example.com/quota"}]
    gated = cluster.client.create(pod("gated", {}, schedulingGates=gates))
    cluster.create(pod("small", {"cpu": 1}), pod("large", {"cpu": 9}))

    message = "0/1 nodes are available: 1 Insufficient cpu."
    condition = cluster.wait_for_refusal("large")
    assert (condition["reason"], condition["message"]) == ("Unschedulable", message)
    assert condition["lastTransitionTime"]
    for name, expected in {
        "large": ["Warning", "FailedScheduling", "Scheduling", message],
        "small": ["Normal", "Scheduled", "Binding", "Successfully assigned default/small to n"],
    }.items():
        (event,) = eventually(lambda name=name: cluster.events(name))
        assert [event[key] for key in ("type", "reason", "action", "note")] == expected
        assert event["reportingController"] == "lambda-g"
        assert event["regarding"]["uid"] == cluster.pod(name)["metadata"]["uid"]

    assert (cluster.probe("/healthz").status, cluster.probe("/readyz").status) == (200, 200)
    for result in ("scheduled", "unschedulable"):
        labels = {"result": result, "profile": "lambda-g"}
        assert cluster.metric("scheduler_schedule_attempts_total", **labels) == 1
        assert cluster.metric("scheduler_scheduling_attempt_duration_seconds_count", **labels) == 1
    assert cluster.metric("scheduler_pod_scheduling_sli_duration_seconds_count", attempts="1") == 1
    assert cluster.metric("scheduler_pending_pods", queue="unschedulable") == 1
    assert cluster.metric("scheduler_pending_pods", queue="gated") == 1

    assert cluster.pod("gated") == gated
    cluster.client.request("PATCH", f"{PODS}/gated", {"spec": {"schedulingGates": None}})
    assert cluster.wait_for_node("gated") == "n"


def test_an_unchanged_condition_is_not_rewritten_even_after_a_restart(cluster):
    cluster.create(node("n", SIZE), pod("large", {"cpu": 9}))
    cluster.start()
    cluster.wait_for_refusal("large")
    before = cluster.pod("large")
    eventually(lambda: cluster.probe("/readyz").status == 200 and cluster.events("large"))
    assert cluster.stop() == 0
    assert [entry["event"] for entry in cluster.logs()] == [
        "starting",
        "ready",
        "pending",
        "stopping",
    ]

    # The time in a rewritten condition would differ by now.
    cluster.start()
    cluster.create(pod("later", {"cpu": 9}))
    cluster.wait_for_refusal("later")
    assert cluster.metric("scheduler_schedule_attempts_total", result="unschedulable") == 2
    assert cluster.pod("large") == before


def test_an_exclusive_tainted_pool(cluster):
    cluster.create(
        node("shared", SIZE), node("ours", SIZE, {POOL: "lambda-g"}, taints=[POOL_TAINT])
    )
    cluster.start(f"--config={EXAMPLES / 'exclusive-pool.yaml'}")
    cluster.create(pod("p", {"cpu": 1}, schedulerName="lambda-g-strict"))
    advice = cluster.wait_for_refusal("p", "add the toleration")["message"]

    toleration = yaml.safe_load(advice[advice.index("{") : -1])
    tolerations = [*cluster.pod("p")["spec"]["tolerations"], toleration]
    cluster.client.request("PATCH", f"{PODS}/p", {"spec": {"tolerations": tolerations}})
    assert cluster.wait_for_node("p") == "ours"


def test_odd_pods_stop_no_others(cluster):
    cluster.create(node("n", SIZE), node("full", SIZE))
    cluster.create(pod("absurd", {"cpu": "1e30", "memory": "1e30"}, nodeName="full"))
    cluster.start()
    many_resources = {f"example.com/a-resource-that-no-node-has-{i}": 1 for i in range(40)}
    long_name = "a" * 229 + "-" + "b" * 23
    odd = {
        "huge": (pod("huge", {"memory": "1e40"}), "Insufficient memory"),
        "claim": (pod("claim", {}, volumes=mounts("data")), 'claim "data" not found'),
        "gang": (pod("gang", {}, {"labels": {"lambdag.io/gang": "g"}}), "lambdag.io/gang"),
        "text": (pod("text", {}, affinity=node_affinity(term("a", "Gt", "b"))), "didn't match"),
        long_name: (pod(long_name, many_resources), "Insufficient example.com"),
    }
    cluster.create(*(manifest for manifest, _ in odd.values()), pod("plain", {"cpu": 1}))
    assert cluster.wait_for_node("plain") == "n"
    for name, (_, cause) in odd.items():
        cluster.wait_for_refusal(name, cause)
        assert cause in eventually(lambda name=name: cluster.events(name))[0]["note"]


def test_the_examples_run_with_the_real_controllers(cluster):
    cluster.create(*yaml.safe_load((EXAMPLES / "basics/cluster.yaml").read_text())["items"])
    for manifest in yaml.safe_load_all((EXAMPLES / "basics/workloads.yaml").read_text()):
        manifest["metadata"]["namespace"] = "default"
        cluster.create(manifest)
    cluster.sandbox.start_controller_manager()
    eventually(lambda: len(cluster.client.items(PODS)) == 7)

    before = cluster.client.items(PODS)
    simulation = lambdag("simulate", "-o", "json", "--kubeconfig", cluster.sandbox.kubeconfig)
    predicted = json.loads(simulation.stdout)
    assert cluster.client.items(PODS) == before

    cluster.start()
    cluster.wait_until_all_decided()
    placed = {f"default/{name}": node_name for name, node_name in cluster.placements().items()}
    assert (len(placed), placed) == (6, predicted["placements"])
    message = cluster.wait_for_refusal("notebook")["message"]
    assert predicted["unschedulable"] == {"default/notebook": message}


def test_a_node_that_returns_under_its_name_keeps_its_pods_usage(cluster):
    cluster.create(node("n", SIZE), pod("running", {"cpu": 3}, nodeName="n"))
    cluster.start()
    cluster.client.delete_now(f"{NODES}/n")
    cluster.create(pod("large", {"cpu": 2}))
    cluster.wait_for_refusal("large", "no nodes")
    cluster.create(node("n", SIZE), pod("small", {"cpu": 1}))
    cluster.wait_for_refusal("large", "Insufficient cpu")
    assert cluster.wait_for_node("small") == "n"


def test_a_pod_that_returns_under_its_name_is_a_new_pod(cluster):
    cluster.create(node("n", SIZE), pod("p", {"cpu": 3}))
    cluster.start()
    assert cluster.wait_for_node("p") == "n"
    for cpu, verdict in [(5, cluster.wait_for_refusal), (4, cluster.wait_for_node)] * 2:
        cluster.client.delete_now(f"{PODS}/p")
        cluster.create(pod("p", {"cpu": cpu}))
        verdict("p")
    assert cluster.overcommitments() == []


def test_a_node_that_lost_gpus_still_takes_cpu_pods(cluster):
    cluster.create(node("n", SIZE | {GPU: 2}), pod("trainer", {GPU: 2}, nodeName="n"))
    cluster.client.request("PATCH", f"{NODES}/n/status", {"status": {"allocatable": {GPU: "1"}}})
    cluster.start()
    cluster.create(pod("gpu", {GPU: 1}), pod("cpu", {"cpu": 1}))
    assert cluster.wait_for_node("cpu") == "n"
    cluster.wait_for_refusal("gpu", f"Insufficient {GPU}")


def test_a_thousand_unschedulable_pods_cause_no_stream_of_status_writes(cluster):
    def stuck(index):
        obstacle = [
            {"containers": [container({"cpu": 5})]},
            {"affinity": anti_affinity({"app": "churn"}, "region")},
            {"volumes": mounts(f"missing{index}")},
        ][index % 3]
        return pod(f"stuck{index}", {"cpu": 1}, {"labels": {"index": str(index)}}, **obstacle)

    churn, region = {"labels": {"app": "churn"}}, {"region": "one"}
    cluster.create(node("n", SIZE, region), pod("anchor", {}, churn, nodeName="n"))
    cluster.client.create_all(map(stuck, range(1000)))
    cluster.start()
    cluster.wait_until_all_decided()
    before = cluster.client.items(PODS)

    # Room fills and opens, and nodes come and go, so a retry would find other counts to report.
    for index in range(10):
        cluster.create(node(f"extra{index}", SIZE, region), pod("churn", {"cpu": 4}, churn))
        cluster.wait_for_node("churn")
        cluster.client.delete_now(f"{PODS}/churn")
    # A pod that this woke is missing from that count until it has been tried again.
    eventually(lambda: cluster.metric("scheduler_pending_pods", queue="unschedulable") == 1000)
    assert cluster.client.items(PODS) == before
    assert cluster.metric("scheduler_schedule_attempts_total", result="unschedulable") == 1000


def test_fields_of_a_newer_release(cluster, proxy):
    def upgrade(line):
        line = line.replace(b'"hostname":"newer"', b'"warpFactor":9')
        return line.replace(b'"tolerationSeconds":77', b'"expression":"true"')

    proxy.handle_request_with = lambda request: request.forward(upgrade)
    toleration = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 77}
    cluster.create(node("n", SIZE), pod("listed", {}, hostname="newer"))
    cluster.start(server=proxy.url)
    cluster.create(pod("watched", {}, hostname="newer"), pod("picky", {}, tolerations=[toleration]))
    cluster.wait_for_refusal("picky", "does not support spec.tolerations[0].expression")
    assert cluster.wait_for_node("listed") == cluster.wait_for_node("watched") == "n"
    assert [entry["field"] for entry in cluster.logs() if "field" in entry] == [
        "Pod spec.warpFactor"
    ]
