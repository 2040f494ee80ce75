"""Moves of kube-scheduler's pods, with the chart's rights and webhook, and the real controllers."""

import contextlib
import signal

import pytest

from lambdag.sandbox.client import PODS
from lambdag.sandbox.control_plane import WORKLOAD_CONTROLLERS, open_sandbox
from lambdag.sandbox.manifests import node, pod
from tests import gpus, objects
from tests.cluster import rivals
from tests.cluster.departures import app_of
from tests.cluster.live_cluster import DEVICE_CLAIMS, SLICES, LiveCluster
from tests.cluster.release import QUICK, Release
from tests.cluster.scenario import MOVABLE, Scenario
from tests.device_manifests import device_class, from_templates, template
from tests.helpers import GPU, eventually

RACK = "example.com/rack"
CONFIG = {"topology": {"labels": [RACK]}, "rebalance": {"minPodAgeSeconds": 0}}
VALUES = QUICK | {"rebalance": {"enabled": True}, "config": CONFIG}
TINY = {"cpu": "10m"}


@pytest.fixture(scope="module")
def installation():
    with open_sandbox() as sandbox:
        cluster = LiveCluster(sandbox)
        cluster.create(objects.namespace(rivals.NAMESPACE))
        installed = Release(cluster, VALUES)
        replicas = installed.launch_replica(), installed.launch_replica()
        sandbox.start_kube_scheduler()
        sandbox.start_controller_manager([*WORKLOAD_CONTROLLERS, "resourceclaim-controller"])
        for each in replicas:
            each.wait_until_ready()
        installed.wait_for_webhook()
        yield sandbox, installed


@pytest.fixture
def scenario(installation, tmp_path):
    sandbox, installed = installation
    cluster = LiveCluster(sandbox)
    with contextlib.closing(Scenario(cluster, installed, tmp_path)) as opened:
        yield opened
    for replica in installed.replicas:
        print(replica.program.log.read_text()[-4000:])  # pytest shows it if the test failed.
    cluster.reset()
    eventually(lambda: not cluster.client.items(PODS))


def gpu_node(name, **labels):
    return node(name, {"cpu": 64, GPU: 8}, labels)


def strand_an_8_gpu_pod(scenario):
    """Each of three nodes has three GPUs free."""
    scenario.cluster.create(*map(gpu_node, "abc"))
    scenario.deploy("serve", 6, {"cpu": 8, GPU: 2})
    scenario.deploy("embed", 3, {"cpu": 4, GPU: 1})
    scenario.switch_to_lambdag()
    scenario.cluster.create(pod("train", {GPU: 8}))
    scenario.cluster.wait_for_refusal("train")


def send_gpu_rivals(scenario, too_many_for_a_gap):
    scenario.rivals.send(TINY)
    scenario.rivals.send({GPU: too_many_for_a_gap})
    scenario.rivals.send({GPU: 1}, once=scenario.has_evicted)


def test_an_8_gpu_pod_gets_its_room_and_nothing_moves_after_that(scenario):
    strand_an_8_gpu_pod(scenario)
    plan = scenario.plan()
    assert (len(plan["moves"]), list(plan["placements"])) == (3, ["default/train"])
    send_gpu_rivals(scenario, 4)
    scenario.apply()
    scenario.check_went_as_planned(plan)
    assert scenario.rivals.bound() and scenario.rivals.refused()

    assert scenario.plan()["moves"] == []
    assert len(scenario.departures()) == 3


def test_a_hard_gang_gets_a_rack_though_the_leader_is_killed(scenario):
    scenario.cluster.create(*(gpu_node(f"{r}{n}", **{RACK: r}) for r in "ab" for n in (1, 2)))
    scenario.deploy("serve", 4, {"cpu": 8, GPU: 3})
    scenario.switch_to_lambdag()
    annotations = {"gang-size": "2", "topology-mode": "hard", "highest-tier": "1"}
    gang = {
        "labels": {"lambdag.io/gang": "train"},
        "annotations": {f"lambdag.io/{key}": value for key, value in annotations.items()},
    }
    scenario.cluster.create(*(pod(f"train-{rank}", {GPU: 8}, gang) for rank in (0, 1)))
    scenario.cluster.wait_for_refusal("train-0")
    plan, leader = scenario.plan(), scenario.release.wait_for_leader()
    assert len(plan["moves"]) == 2
    assert sorted(plan["placements"].values()) in (["a1", "a2"], ["b1", "b2"])

    def kill_as_the_first_replacement_starts(started):
        if app_of(started) == "serve":
            leader.program.kill()
        return True

    scenario.kubelet.gets_ready = kill_as_the_first_replacement_starts
    send_gpu_rivals(scenario, 6)
    scenario.apply()
    assert leader not in scenario.release.running()
    scenario.check_went_as_planned(plan)
    assert scenario.rivals.bound() and scenario.rivals.refused()


def test_a_node_is_emptied_of_a_stateful_set_and_of_device_claims(scenario):
    cluster = scenario.cluster
    cluster.create(*(node(name, {"cpu": 8}) for name in "abc"), device_class(), template("gpu"))
    cluster.create(*(gpus.gpus(name, 2) for name in "abc"))
    scenario.deploy("serve", 3, {"cpu": 1}, resourceClaims=from_templates("gpu"))
    scenario.deploy("store", 3, {"cpu": 2}, "StatefulSet", MOVABLE)
    scenario.switch_to_lambdag()
    plan = scenario.plan("--goal=empty-nodes")
    (emptied,) = plan["emptiedNodes"]
    assert len(plan["moves"]) == 2

    scenario.rivals.send(
        TINY, once=scenario.has_evicted
    )  # kube-scheduler prefers the emptiest node.
    scenario.apply()
    scenario.check_went_as_planned(plan)
    rivals_nodes = {each["spec"]["nodeName"] for each in scenario.rivals.bound()}
    assert rivals_nodes and emptied not in {*cluster.placements().values(), *rivals_nodes}
    read = cluster.client.items
    assert gpus.overallocations(read(SLICES), read(DEVICE_CLAIMS)) == []
    eventually(lambda: not gpus.leaks(read(PODS), read(DEVICE_CLAIMS)))

    # The taint gives way to a pod that fits nowhere else.
    scenario.rivals.send({"cpu": 6})
    eventually(lambda: any(each["spec"]["nodeName"] == emptied for each in scenario.rivals.bound()))


def test_a_replacement_that_is_not_ready_holds_the_plan_up_until_it_is_cancelled(scenario):
    scenario.cluster.create(*map(gpu_node, "abc"))
    scenario.deploy("serve", 6, {"cpu": 8, GPU: 2})
    scenario.switch_to_lambdag()
    scenario.cluster.create(pod("train", {GPU: 8}))
    scenario.cluster.wait_for_refusal("train")
    assert len(scenario.plan()["moves"]) == 2

    scenario.kubelet.gets_ready = lambda _: False
    applying = scenario.start_applying()
    applying.wait_until(lambda: "is starting on" in applying.log.read_text())
    (victim,) = scenario.departures()
    eventually(lambda: victim.name not in scenario.cluster.placements())
    assert scenario.cluster.pod("train")["status"]["nominatedNodeName"]
    applying.process.send_signal(signal.SIGINT)
    scenario.finish(applying, code=1)
    assert "the plan was cancelled" in applying.log.read_text()
    assert scenario.departures() == [victim]
    scenario.check_no_harm()
    # An autoscaler may buy a node for it again.
    eventually(lambda: not scenario.cluster.pod("train")["status"].get("nominatedNodeName"))


def test_the_pods_that_the_audit_promises_start(scenario):
    strand_an_8_gpu_pod(scenario)
    before = scenario.do_as_the_audit_says()
    assert before["headline"] == "Move 3 pods, and 1 waiting pod starts."
    scenario.check_went_as_planned(before["rebalance"])
    after = scenario.audit()
    assert after["pendingPods"] == before["pendingPods"] - 1  # The chart's own pods have no node.
    assert after["monthlyWaste"] < before["monthlyWaste"]


def test_the_nodes_that_the_audit_promises_are_empty(scenario):
    scenario.cluster.create(*map(gpu_node, "abcd"))
    scenario.deploy("serve", 4, {"cpu": 8, GPU: 2})
    scenario.switch_to_lambdag()
    before = scenario.do_as_the_audit_says()
    assert before["headline"] == "Move 2 pods, and 2 nodes can go."
    scenario.check_went_as_planned(plan := before["emptyNodes"])
    assert {*"abcd"} - {*scenario.cluster.placements().values()} == {*plan["emptiedNodes"]}
