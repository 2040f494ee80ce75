"""What the built-in profiles do, who picks them, and how a new config takes over."""

import pytest

from lambdag.config.config import Config, Expression, NodeSelector
from lambdag.config.profiles import PROFILE_KEY
from lambdag.planner import actions, events
from tests import objects
from tests.helpers import GPU, POOL, term
from tests.unit.harness import Harness, node, pod

EIGHT = {"cpu": 96, "memory": 384, GPU: 8}


def small(name, **spec):
    return pod(name, {"cpu": 8, "memory": 32, GPU: 1}, **spec)


@pytest.mark.parametrize(
    ("profile", "fits"),
    [("default", True), ("pack", True), ("fgd", True), ("kube-default", False)],
)
def test_small_gpu_pods_leave_a_node_whole(profile, fits):
    harness = Harness(node("a", EIGHT), node("b", EIGHT), profile=profile)
    for index in range(4):
        harness.outcome(small(f"p{index}"))
    assert (harness.outcome(pod("large", EIGHT)) == "b") == fits


def test_the_node_that_alone_suits_a_running_shape_is_kept_for_more_of_it():
    big = EIGHT | {"cpu": 128}
    nodes = node("big", big), node("usual", EIGHT | {"memory": 1000}), node("taken", big)
    assert Harness(*nodes).outcome(pod("p", EIGHT | {"cpu": 90, "memory": 130})) == "big"
    harness = Harness(*nodes).running(pod("r", big, nodeName="taken"))
    assert harness.outcome(pod("p", EIGHT | {"cpu": 90, "memory": 130})) == "usual"


def test_a_node_is_not_kept_whole_for_pods_whose_selector_excludes_it():
    nodes = [node(name, EIGHT, {"model": name[:-1]}) for name in ("h1", "h2", "a1")]
    harness = Harness(*nodes).running(pod("r", EIGHT, nodeName="h1", nodeSelector={"model": "h"}))
    assert harness.outcome(small("p")) == "a1"


@pytest.mark.parametrize("profile", ["default", "pack", "fit-plus"])
def test_a_cpu_pod_stays_off_gpu_nodes_while_it_can(profile):
    harness = Harness(node("gpu", EIGHT), node("plain", {"cpu": 8, "memory": 999}), profile=profile)
    harness.running(pod("r", {"cpu": 1, GPU: 8}, nodeName="gpu"))
    assert [harness.outcome(pod(name, {"cpu": 8, "memory": 8})) for name in "pq"] == [
        "plain",
        "gpu",
    ]


def test_pack_leaves_nodes_empty_and_default_spreads_replicas():
    def nodes_used(profile):
        harness = Harness(
            *(node(name, {"cpu": 8, "memory": "32Gi"}) for name in "abcdef"), profile=profile
        )
        harness.having(objects.service("web", {"app": "web"}))
        size, web = {"cpu": 1, "memory": "2Gi"}, {"labels": {"app": "web"}}
        return len(set(harness.plan(*(pod(name, size, web) for name in "pqrstu")).values()))

    assert (nodes_used("pack"), nodes_used("default")) == (3, 6)


def test_prefer_ranks_nodes_above_the_pods_own_preferences_and_never_refuses():
    prefer = (
        NodeSelector({"kind": "reserved"}),
        NodeSelector(match_expressions=(Expression("kind", "Exists"),)),
    )
    nodes = (
        node("bare"),
        node("spot", labels={"kind": "spot"}),
        node("r", labels={"kind": "reserved"}),
    )
    harness = Harness(*nodes, prefer=prefer)
    preference = objects.preferred("nodeAffinity", (100, term(objects.HOSTNAME, "In", "bare")))
    outcomes = harness.plan(*(pod(name, {"cpu": 4}, affinity=preference) for name in "abc"))
    assert outcomes == {"a": "r", "b": "spot", "c": "bare"}


def half_full(**config):
    harness = Harness(node("empty"), node("used"), default_profile="least-allocated", **config)
    return harness.running(pod("r", {"cpu": 1, "memory": "4Gi"}, nodeName="used"))


def picking(profile, name="p", cpu=1):
    return pod(name, {"cpu": cpu, "memory": "4Gi"}, {"annotations": {PROFILE_KEY: profile}})


def warnings(harness):
    return [each.message for each in harness.actions if type(each) is actions.Warn]


@pytest.mark.parametrize(
    ("profile", "node_name", "warning"),
    [
        ("pack", "used", None),
        ("least-allocated", "empty", None),
        ("most-allocated", "empty", "'most-allocated' in lambdag.io/profile is not in allowedProf"),
        (
            "best",
            "empty",
            "'best' in lambdag.io/profile does not exist, so least-allocated is used",
        ),
        ("", "empty", "'' in lambdag.io/profile does not exist"),
        ("x" * 5000, "empty", "xxx...' in lambdag.io/profile does not exist"),
    ],
)
def test_a_pod_picks_among_the_allowed_profiles(profile, node_name, warning):
    harness = half_full(allowed_profiles=("pack",))
    assert harness.outcome(picking(profile)) == node_name
    assert [warning in each for each in warnings(harness)] == ([True] if warning else [])


def test_a_waiting_pod_is_warned_once():
    harness = half_full()
    harness.plan(picking("best", cpu=99))
    assert len(warnings(harness)) == 1
    assert "Insufficient cpu" in harness.plan(after=600)["p"]
    assert not warnings(harness)


def test_a_new_config_decides_the_next_placement():
    harness = half_full()
    harness.send(events.Reconfigured(Config(default_profile="most-allocated")))
    assert harness.outcome(pod("p")) == "used"
    for name in ("empty", "used"):
        harness.send(events.Reconfigured(Config(prefer=(NodeSelector({objects.HOSTNAME: name}),))))
        assert harness.outcome(pod(f"for-{name}")) == name


def test_a_new_pool_setting_wakes_waiting_pods_and_stops_bindings_outside_it():
    harness = Harness(
        node("shared"), node("ours", {"cpu": 1}, {POOL: "lambda-g"}), pool="exclusive"
    )
    assert "exclusive pool" in harness.outcome(pod("p", {"cpu": 2}))
    harness.send(events.Reconfigured(Config()))
    assert harness.plan() == {"p": "shared"}
    harness.send(events.Reconfigured(Config(pool="exclusive")))
    assert not harness.scheduler.recheck.assumption_holds("p")


def test_a_new_accelerator_is_counted_in_the_pods_that_already_run_and_wait():
    fpga = "example.com/fpga"
    harness = Harness(node("a", {fpga: 8}), node("b", {fpga: 8}))
    harness.running(pod("r", {fpga: 1}, nodeName="b")).plan(pod("huge", {fpga: 9}))
    harness.send(events.Reconfigured(Config(accelerators=(fpga,))))
    assert harness.outcome(pod("p", {fpga: 1})) == "b"
    for uid in ("r", "p", "huge"):
        harness.send(events.BoundPodGone(uid))
    demand = harness.scheduler.cluster.demand
    assert not (demand.accelerator_shapes() or demand.packed_resources())
