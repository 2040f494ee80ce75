import msgspec
import pytest

from lambdag.config.config import Config
from lambdag.config.dimensions import Dimension
from lambdag.planner import actions, events
from tests.unit.harness import Harness, node, pod

KEY = "example.com/iops"
IOPS = (Dimension("iops", pod_annotation=KEY, node_label=KEY, node_annotation=KEY),)


def disk(name, iops):
    return node(name, labels={KEY: iops})


def reader(name, iops, **spec):
    return pod(name, {"cpu": "100m"}, {"annotations": {KEY: iops}}, **spec)


def declared_use(harness, node_name):
    return harness.used(node_name, "iops (declared)") / 1000


@pytest.mark.parametrize("profile", ["default", "pack", "lambda-g-v3", "lambda-g-phi", "fit-plus"])
def test_a_pod_goes_where_the_dimension_has_room(profile):
    nodes = node("none"), disk("busy", "10k"), disk("free", "3000")
    harness = Harness(*nodes, dimensions=IOPS, profile=profile)
    harness.running(reader("r", "9000", nodeName="busy"))
    assert harness.outcome(reader("p", "2k")) == "free"


def test_it_never_blocks_and_overflow_is_shared_out():
    harness = Harness(disk("a", "100"), disk("b", "100"), dimensions=IOPS)
    outcomes = harness.plan(*(reader(f"p{i}", "100") for i in range(6)))
    assert sorted(outcomes.values()) == list("aaabbb")


def test_it_blocks_nothing_where_no_node_has_it():
    harness = Harness(node("a"), node("b"), dimensions=IOPS)
    assert set(harness.plan(reader("p", "1e30"), reader("q", "5")).values()) <= {"a", "b"}


def test_it_counts_in_balance():
    size = {"cpu": 1, "memory": "4Gi"}
    harness = Harness(disk("vast", "9000"), disk("matched", "400"), dimensions=IOPS)
    assert harness.outcome(pod("p", size, {"annotations": {KEY: "100"}})) == "matched"


def test_capacity_can_be_an_annotation_and_can_change():
    def annotated(name, iops):
        return msgspec.structs.replace(node(name), annotations={KEY: iops})

    harness = Harness(annotated("a", "0.5"), annotated("b", "2.5"), dimensions=IOPS)
    assert harness.outcome(reader("p", "1.5")) == "b"
    assert harness.seeing(annotated("a", "9")).outcome(reader("q", "1.5")) == "a"


def test_edits_of_the_annotation_are_followed():
    harness = Harness(disk("a", "100"), dimensions=IOPS)
    harness.running(reader("r", "10", nodeName="a"), reader("r", "30", nodeName="a", version=2))
    assert declared_use(harness, "a") == 30
    harness.plan(reader("waits", "1", nodeSelector={"no": "node"}))
    harness.plan(pod("waits", {"cpu": "100m"}, version=2, nodeSelector={"no": "node"}))
    harness.send(events.BoundPodGone("r"))
    assert declared_use(harness, "a") == 0
    assert harness.scheduler.cluster.demand.packed_resources() == ["cpu"]


def test_a_dimension_declared_later_counts_the_pods_that_already_run():
    harness = Harness(disk("busy", "100"), disk("free", "100"))
    harness.running(reader("r", "90", nodeName="busy"))
    harness.send(events.Reconfigured(Config(dimensions=IOPS)))
    assert harness.outcome(reader("p", "20")) == "free"
    harness.send(events.Reconfigured(Config()))
    assert declared_use(harness, "busy") == declared_use(harness, "free") == 0


@pytest.mark.parametrize(("text", "fault"), [("lots", "is not a quantity"), ("-5", "is negative")])
def test_a_bad_amount_is_reported_and_counts_as_absent(text, fault):
    harness = Harness(dimensions=IOPS)
    (of_node,) = harness.send(events.NodeSeen(disk("a", text)))
    assert not harness.send(events.NodeSeen(disk("a", text)))
    assert harness.outcome(reader("p", text)) == "a"
    (of_pod,) = (each for each in harness.actions if type(each) is actions.Warn)
    assert of_node.message.startswith(f"label {KEY}: ")
    assert of_pod.message.startswith(f"annotation {KEY}: ")
    assert fault in of_node.message
    assert fault in of_pod.message
