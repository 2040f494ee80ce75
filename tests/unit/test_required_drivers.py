"""A CSI driver can ask that its volumes go only to nodes on which it is installed."""

import pytest

from tests import objects
from tests.networks import gang
from tests.objects import DRIVER, claim, csi_node, mounts, required_driver, storage_class, volume
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import Harness, gone, node, pod

EBS = "ebs.csi.aws.com"
NEW = storage_class("s"), claim("c", "s")
BOUND = volume("v"), claim("c", bound_to="v")
MISSING = f"0/1 nodes are available: 1 {DRIVER} CSI driver is not installed on the node."


@pytest.mark.parametrize(
    ("driver", "storage", "volumes"),
    [
        (DRIVER, NEW, mounts("c")),
        (DRIVER, BOUND, mounts("c")),
        (EBS, (), [{"name": "v", "awsElasticBlockStore": {"volumeID": "vol-1"}}]),
    ],
    ids=["new", "bound", "in-tree"],
)
def test_the_node_must_list_the_driver(driver, storage, volumes):
    listed = csi_node("other", {"other.example.com": 9}), csi_node("ready", {driver: None})
    harness = Harness(node("no-csi-node"), node("other"), node("ready"))
    harness.having(required_driver(driver), *storage, *listed)
    assert harness.outcome(pod("p", volumes=volumes)) == "ready"


def test_it_is_checked_before_the_limit_and_evicts_nobody():
    harness = Harness(node("n"), node("full")).running(pod("low", nodeName="n"))
    harness.having(required_driver(), *BOUND, csi_node("full", {DRIVER: 0}))
    assert harness.outcome(pod("p", volumes=mounts("c"), priority=9)) == (
        f"0/2 nodes are available: 1 {DRIVER} CSI driver is not installed on the node,"
        " 1 node(s) exceed max volume count."
    )
    assert not harness.actions[0].victims


@pytest.mark.parametrize(
    "cure",
    [
        lambda harness: harness.having(csi_node("n", {DRIVER: None})),
        lambda harness: harness.having(objects.csi_driver(DRIVER, False)),
        lambda harness: harness.send(gone(required_driver())),
        lambda harness: harness.having(storage_class("s", "other.example.com")),
    ],
    ids=["installed", "not required", "deleted", "another provisioner"],
)
def test_what_wakes_a_pod_or_a_gang(cure):
    harness = Harness(node("n")).having(required_driver(), *NEW, csi_node("n", {}))
    assert harness.outcome(pod("p", volumes=mounts("c"))) == MISSING
    cure(harness)
    assert harness.plan(after=11) == {"p": "n"}

    gangs = Gangs(required_driver(), *NEW).seeing(node("n"))
    assert not placed(gangs.settle(*gang("g", 2, requests={"cpu": 1}, volumes=mounts("c"))))
    cure(gangs)
    assert set(gangs.settle().values()) == {"n"}


def test_a_binding_is_not_written_once_the_driver_has_left():
    installed = csi_node("n", {DRIVER: None})
    harness = Harness(node("n")).having(required_driver(), *BOUND, installed)
    assert harness.outcome(pod("p", volumes=mounts("c"))) == "n"
    harness.send(gone(installed))
    assert not harness.scheduler.recheck.assumption_holds("p")
