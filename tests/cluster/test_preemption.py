import json

import pytest

from lambdag.model.pods.eviction_mark import CONDITION
from lambdag.sandbox.client import PODS
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.helpers import eventually, lambdag
from tests.networks import gang

BUDGET = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web"
SLOW_TO_STOP = {"finalizers": ["example.com/slow-to-stop"]}
WEB = {"labels": {"app": "web"}}
READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


@pytest.fixture(autouse=True)
def priority_classes(cluster):
    cluster.create(objects.priority_class("middle", 50), objects.priority_class("high", 100))
    # Admission reads the classes from a cache.
    eventually(lambda: cluster.accepts(pod("probe", {}, priorityClassName="high")))


def urgent(name="urgent", cpu=4, **spec):
    return pod(name, {"cpu": cpu}, priorityClassName="high", **spec)


def leaving(cluster):
    pods = cluster.client.items(PODS)
    return {each["metadata"]["name"] for each in pods if "deletionTimestamp" in each["metadata"]}


def test_a_large_pod_that_never_preempts_gets_the_room_that_opens(cluster, tmp_path):
    def finish(name):
        cluster.client.delete_now(f"{PODS}/{name}")

    config = tmp_path / "config.yaml"
    config.write_text(
        "apiVersion: lambdag.io/v1\nkind: SchedulerConfig\ngangs: {reserveAfterSeconds: 1}"
    )
    patient = objects.priority_class("patient", 100) | {"preemptionPolicy": "Never"}
    jobs = (pod(name, {"cpu": 2}, nodeName="a") for name in ("first", "second"))
    cluster.create(patient, node("a", {"cpu": 4}), *jobs)
    cluster.create(pod("large", {"cpu": 4}, priorityClassName="patient"))
    cluster.start(f"--config={config}")
    cluster.wait_for_refusal("large", "Room that opens on a is reserved for it.")
    eventually(lambda: any("is reserved" in each["note"] for each in cluster.events("large")))
    assert "nominatedNodeName" not in cluster.pod("large")["status"]
    finish("first")
    cluster.create(pod("small", {"cpu": 2}))
    cluster.wait_for_refusal("small", "Room on a is held for pod default/large.")

    cluster.stop()
    cluster.create(pod("later", {"cpu": 2}))
    cluster.start()  # By default it would wait for two hours, were its reservation lost.
    cluster.wait_for_refusal("later", "Room on a is held for pod default/large.")
    finish("second")
    assert cluster.wait_for_node("large") == "a"
    assert cluster.placements() == {"large": "a"}


def test_preemption_under_a_disruption_budget(cluster):
    cluster.create(*(node(name, {"cpu": 4}) for name in "abc"))
    cluster.create(
        pod("web-a", {"cpu": 4}, WEB | SLOW_TO_STOP, nodeName="a"),
        pod("web-b", {"cpu": 4}, WEB | SLOW_TO_STOP, nodeName="b"),
        pod("batch", {"cpu": 4}, SLOW_TO_STOP, nodeName="c", priorityClassName="middle"),
        objects.budget("web", WEB["labels"], minAvailable=1),
    )
    for name in ("web-a", "web-b"):
        cluster.client.request("PATCH", f"{PODS}/{name}/status", READY)
    cluster.sandbox.start_controller_manager(["disruption"])
    eventually(lambda: cluster.client.request("GET", BUDGET)["status"]["disruptionsAllowed"] == 1)

    cluster.create(urgent("first"), urgent("second"), urgent("hopeless", nodeSelector={"a": "b"}))
    predicted = lambdag("simulate", "-o", "json", "--kubeconfig", cluster.sandbox.kubeconfig).stdout
    assert json.loads(predicted)["preemptions"] == {
        "default/first": ["default/web-a"],
        "default/second": ["default/batch"],
    }
    cluster.start()
    eventually(lambda: len(leaving(cluster)) == 2)
    assert leaving(cluster) == {"web-a", "batch"}

    for name, victim, host in (("first", "web-a", "a"), ("second", "batch", "c")):
        assert cluster.pod(name)["status"]["nominatedNodeName"] == host
        conditions = {each["type"]: each for each in cluster.pod(victim)["status"]["conditions"]}
        mark = conditions["DisruptionTarget"]
        assert (mark["status"], mark["reason"]) == ("True", "PreemptionByScheduler")
        (event,) = eventually(lambda victim=victim: cluster.events(victim))
        assert (event["reason"], event["related"]["name"]) == ("Preempted", name)
    assert cluster.metric("scheduler_preemption_victims_sum") == 2
    assert cluster.metric("scheduler_preemption_attempts_total") == 3

    # A successor finds the nominations, and evicts nobody else.
    cluster.operator.kill()
    cluster.start()
    cluster.create(pod("opportunist", {"cpu": 4}))
    cluster.wait_for_refusal("opportunist")
    assert leaving(cluster) == {"web-a", "batch"}
    cluster.release("web-a")
    cluster.release("batch")
    eventually(lambda: cluster.placements() == {"web-b": "b", "first": "a", "second": "c"})


def test_a_nomination_is_cleared_when_its_node_goes(cluster):
    cluster.create(
        node("n", {"cpu": 4}), pod("low", {"cpu": 4}, SLOW_TO_STOP, nodeName="n"), urgent()
    )
    cluster.start()
    cluster.wait_for_refusal("urgent", "Preemption is making room on n.")
    cluster.client.delete_now("/api/v1/nodes/n")
    cluster.wait_for_refusal("urgent", "no nodes")
    assert "nominatedNodeName" not in cluster.pod("urgent")["status"]


def test_no_victim_goes_while_another_cannot(cluster, proxy):
    def protect(request):
        is_denied = request.command == "DELETE" and request.path.endswith("/a")
        request.fail(403, "a is protected") if is_denied else request.forward()

    proxy.handle_request_with = protect
    cluster.create(node("n", {"cpu": 4}), *(pod(name, {"cpu": 1}, nodeName="n") for name in "zaq"))
    before = cluster.client.items(PODS)
    cluster.create(urgent())
    cluster.start(server=proxy.url)
    cluster.wait_for_refusal("urgent", "a is protected")
    assert cluster.client.items(PODS, fieldSelector="spec.nodeName=n") == before

    proxy.handle_request_with = lambda request: request.forward()
    eventually(lambda: cluster.placements() == {"urgent": "n"})


def test_nobody_is_evicted_for_a_pod_that_has_gone(cluster, proxy):
    def delete_first(request):
        if request.command == "PATCH" and "/urgent/" in request.path:
            cluster.client.delete_now(f"{PODS}/urgent")
        request.forward()

    proxy.handle_request_with = delete_first
    cluster.create(node("n", {"cpu": 4}), pod("low", {"cpu": 3}, nodeName="n"), urgent())
    cluster.create(pod("small", {"cpu": 1}))
    cluster.start(server=proxy.url)
    cluster.wait_for_node("small")
    assert cluster.placements() == {"low": "n", "small": "n"}


def test_a_pod_that_took_a_victims_name_is_not_deleted(cluster, proxy):
    replaced = []

    def replace(request):
        if request.command == "PATCH" and "/low/" in request.path and not replaced:
            cluster.client.delete_now(f"{PODS}/low")
            replaced.append(cluster.client.create(pod("low", {}, nodeName="elsewhere")))
        request.forward()

    proxy.handle_request_with = replace
    cluster.create(node("n", {"cpu": 4}), pod("low", {"cpu": 3}, nodeName="n"), urgent())
    cluster.start(server=proxy.url)
    assert cluster.wait_for_node("urgent") == "n"
    assert [cluster.pod("low")] == replaced


def test_kube_schedulers_nomination_is_honoured(cluster):
    cluster.create(node("n", {"cpu": 4}), pod("low", {"cpu": 2}, SLOW_TO_STOP, nodeName="n"))
    cluster.start()
    cluster.sandbox.start_kube_scheduler()
    cluster.create(urgent("theirs", 3, schedulerName="default-scheduler"))
    eventually(lambda: cluster.pod("theirs")["status"].get("nominatedNodeName"))
    cluster.create(pod("ours", {"cpu": 2}))
    cluster.wait_for_refusal("ours", "Insufficient cpu")
    cluster.release("low")
    assert cluster.wait_for_node("theirs") == "n"
    cluster.create(pod("small", {"cpu": 1}))
    cluster.wait_for_node("small")
    assert cluster.placements() == {"theirs": "n", "small": "n"}


def test_a_successor_finishes_the_eviction_that_had_begun_and_calls_off_the_other(cluster, proxy):
    deleted, stalled = [], set()

    def stall(request):
        name = request.path.rpartition("/")[2]
        if request.command != "DELETE" or b'"All"' in request.body:
            return request.forward()
        if name.startswith("begun") and len(deleted) < 3:
            deleted.append(name)
            return request.forward()
        stalled.add(name.partition("-")[0])
        return request.rfile.read()  # Until the operator is dead.

    def marked():
        pods = cluster.client.items(PODS)
        return [
            each["metadata"]["name"] for each in pods if CONDITION in json.dumps(each["status"])
        ]

    for name, size in (("begun", 40), ("whole", 3)):
        cluster.create(node(name, {"cpu": size}))
        cluster.client.create_all(gang(name, size, requests={"cpu": 1}, nodeName=name))
        cluster.create(urgent(f"for-{name}", size, nodeSelector={objects.HOSTNAME: name}))
    proxy.handle_request_with = stall
    cluster.start(server=proxy.url)
    eventually(lambda: len(stalled) == 2 and len(marked()) == 40 - 3 + 3)
    cluster.operator.kill()

    for name in ("for-begun", "for-whole"):
        cluster.client.delete_now(f"{PODS}/{name}")
    again = gang("begun", 40, requests={"cpu": 1})
    cluster.create(*(each for each in again if each["metadata"]["name"] in deleted))
    cluster.start()
    eventually(lambda: not marked())
    left = {each["metadata"]["name"] for each in cluster.client.items(PODS)}
    assert left == {*deleted, "whole-0", "whole-1", "whole-2"}
    assert set(cluster.placements().values()) == {"whole"} and not leaving(cluster)
