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
from tests.cluster.stage import MOVABLE, Stage
from tests.device_manifests import device_class, from_templates, template
from tests.helpers import GPU, eventually

RACK = "example.com/rack"
CONFIG = {"topology": {"labels": [RACK]}, "rebalance": {"minPodAgeSeconds": 0}}
VALUES = QUICK | {"rebalance": {"enabled": True}, "config": CONFIG}
TINY = {"cpu": "10m"}


@pytest.fixture(scope="module")
def release():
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
def stage(release, tmp_path):
    sandbox, installed = release
    cluster = LiveCluster(sandbox)
    with contextlib.closing(Stage(cluster, installed, tmp_path)) as opened:
        yield opened
    for replica in installed.replicas:
        print(replica.program.log.read_text()[-4000:])  # pytest shows it if the test failed.
    cluster.reset()
    eventually(lambda: not cluster.client.items(PODS))


def gpu_node(name, **labels):
    return node(name, {"cpu": 64, GPU: 8}, labels)


def strand_an_8_gpu_pod(stage):
    """Each of three nodes has three GPUs free."""
    stage.cluster.create(*map(gpu_node, "abc"))
    stage.deploy("serve", 6, {"cpu": 8, GPU: 2})
    stage.deploy("embed", 3, {"cpu": 4, GPU: 1})
    stage.switch_to_lambdag()
    stage.cluster.create(pod("train", {GPU: 8}))
    stage.cluster.wait_for_refusal("train")


def send_gpu_rivals(stage, too_many_for_a_gap):
    stage.rivals.send(TINY)
    stage.rivals.send({GPU: too_many_for_a_gap})
    stage.rivals.send({GPU: 1}, once=stage.has_evicted)


def test_an_8_gpu_pod_gets_its_room_and_nothing_moves_after_that(stage):
    strand_an_8_gpu_pod(stage)
    plan = stage.plan()
    assert (len(plan["moves"]), list(plan["placements"])) == (3, ["default/train"])
    send_gpu_rivals(stage, 4)
    stage.apply()
    stage.check_went_as_planned(plan)
    assert stage.rivals.bound() and stage.rivals.refused()

    assert stage.plan()["moves"] == []
    assert len(stage.departures()) == 3


def test_a_hard_gang_gets_a_rack_though_the_leader_is_killed(stage):
    stage.cluster.create(*(gpu_node(f"{r}{n}", **{RACK: r}) for r in "ab" for n in (1, 2)))
    stage.deploy("serve", 4, {"cpu": 8, GPU: 3})
    stage.switch_to_lambdag()
    annotations = {"gang-size": "2", "topology-mode": "hard", "highest-tier": "1"}
    gang = {
        "labels": {"lambdag.io/gang": "train"},
        "annotations": {f"lambdag.io/{key}": value for key, value in annotations.items()},
    }
    stage.cluster.create(*(pod(f"train-{rank}", {GPU: 8}, gang) for rank in (0, 1)))
    stage.cluster.wait_for_refusal("train-0")
    plan, leader = stage.plan(), stage.release.wait_for_leader()
    assert len(plan["moves"]) == 2
    assert sorted(plan["placements"].values()) in (["a1", "a2"], ["b1", "b2"])

    def kill_as_the_first_replacement_starts(started):
        if app_of(started) == "serve":
            leader.program.kill()
        return True

    stage.kubelet.gets_ready = kill_as_the_first_replacement_starts
    send_gpu_rivals(stage, 6)
    stage.apply()
    assert leader not in stage.release.running()
    stage.check_went_as_planned(plan)
    assert stage.rivals.bound() and stage.rivals.refused()


def test_a_node_is_emptied_of_a_stateful_set_and_of_device_claims(stage):
    cluster = stage.cluster
    cluster.create(*(node(name, {"cpu": 8}) for name in "abc"), device_class(), template("gpu"))
    cluster.create(*(gpus.gpus(name, 2) for name in "abc"))
    stage.deploy("serve", 3, {"cpu": 1}, resourceClaims=from_templates("gpu"))
    stage.deploy("store", 3, {"cpu": 2}, "StatefulSet", MOVABLE)
    stage.switch_to_lambdag()
    plan = stage.plan("--goal=empty-nodes")
    (emptied,) = plan["emptiedNodes"]
    assert len(plan["moves"]) == 2

    stage.rivals.send(TINY, once=stage.has_evicted)  # kube-scheduler prefers the emptiest node.
    stage.apply()
    stage.check_went_as_planned(plan)
    rivals_nodes = {each["spec"]["nodeName"] for each in stage.rivals.bound()}
    assert rivals_nodes and emptied not in {*cluster.placements().values(), *rivals_nodes}
    read = cluster.client.items
    assert gpus.overallocations(read(SLICES), read(DEVICE_CLAIMS)) == []
    eventually(lambda: not gpus.leaks(read(PODS), read(DEVICE_CLAIMS)))

    # The taint gives way to a pod that fits nowhere else.
    stage.rivals.send({"cpu": 6})
    eventually(lambda: any(each["spec"]["nodeName"] == emptied for each in stage.rivals.bound()))


def test_a_replacement_that_is_not_ready_holds_the_plan_up_until_it_is_cancelled(stage):
    stage.cluster.create(*map(gpu_node, "abc"))
    stage.deploy("serve", 6, {"cpu": 8, GPU: 2})
    stage.switch_to_lambdag()
    stage.cluster.create(pod("train", {GPU: 8}))
    stage.cluster.wait_for_refusal("train")
    assert len(stage.plan()["moves"]) == 2

    stage.kubelet.gets_ready = lambda _: False
    applying = stage.start_applying()
    applying.wait_until(lambda: "is starting on" in applying.log.read_text())
    (victim,) = stage.departures()
    eventually(lambda: victim.name not in stage.cluster.placements())
    assert stage.cluster.pod("train")["status"]["nominatedNodeName"]
    applying.process.send_signal(signal.SIGINT)
    stage.finish(applying, code=1)
    assert "the plan was cancelled" in applying.log.read_text()
    assert stage.departures() == [victim]
    stage.check_no_harm()
    # An autoscaler may buy a node for it again.
    eventually(lambda: not stage.cluster.pod("train")["status"].get("nominatedNodeName"))
