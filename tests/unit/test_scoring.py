import pytest

from lambdag.config.profiles import Profile, tier
from lambdag.config.scorers import Alignment, Balance, ScarceResources
from lambdag.kube.watch.kinds import read_node
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests.helpers import GPU, term
from tests.objects import HOSTNAME, preferred, service
from tests.unit.harness import Harness, node, pod

WEB = {"labels": {"app": "web"}}


def test_a_pod_goes_where_it_leaves_the_node_balanced():
    harness = Harness(
        node("compute", {"cpu": 16, "memory": "32Gi"}),
        node("memory", {"cpu": 8, "memory": "128Gi"}),
    )
    assert harness.outcome(pod("cache", {"cpu": 1, "memory": "16Gi"})) == "memory"
    assert harness.outcome(pod("encode", {"cpu": 4, "memory": "6Gi"})) == "compute"


def two_near_nodes(*tiers):
    """For this pod balance is 100 against 99, and alignment 93.1 against 94.0."""
    size = {"cpu": 100, "memory": 100}
    harness = Harness(node("balanced", size), node("aligned", size), profile=Profile(tiers))
    harness.running(
        pod("a", {"cpu": 10, "memory": 30}, nodeName="balanced"),
        pod("b", {"cpu": 10, "memory": 32}, nodeName="aligned"),
    )
    return harness.outcome(pod("new", {"cpu": 30, "memory": 10}))


def test_a_later_tier_decides_only_within_the_tolerance():
    assert two_near_nodes(tier(Balance(), tolerance=0.9), tier(Alignment())) == "balanced"
    assert two_near_nodes(tier(Balance(), tolerance=1), tier(Alignment())) == "aligned"


def test_one_tier_is_a_weighted_sum():
    assert two_near_nodes(tier(Balance(5), Alignment(1))) == "balanced"
    assert two_near_nodes(tier(Balance(1), Alignment(5))) == "aligned"


def test_the_best_of_thousands_of_nodes_is_found():
    nodes = [node(f"n{number}", {"cpu": 8, "memory": "64Gi"}) for number in range(5000)]
    nodes[4321] = node("best", {"cpu": 8, "memory": "8Gi"})
    assert Harness(*nodes).outcome(pod("p", {"cpu": 4, "memory": "4Gi"})) == "best"


def test_ties_go_to_the_first_node():
    assert Harness(node("z"), node("a")).outcome(pod("p")) == "z"


def test_plentiful_and_unrequested_resources_do_not_count():
    size = {"cpu": 4, "memory": "4Gi", "ephemeral-storage": "2Gi", "hugepages-2Mi": "4Mi"}
    odd = size | {"ephemeral-storage": "1Ti", "hugepages-2Mi": "1Gi", "example.com/idle": 8}
    wanted = {"cpu": 2, "memory": "2Gi", "ephemeral-storage": "1Gi", "hugepages-2Mi": "2Mi"}
    assert Harness(node("odd", odd), node("even", size)).outcome(pod("p", wanted)) == "odd"


def test_a_resource_counts_once_a_waiting_pod_requests_it():
    size = {"cpu": 4, "memory": "4Gi"}
    nodes = node("gpu", size | {GPU: 1}), node("plain", size)
    first = pod("first", {"cpu": 2, "memory": "2Gi"})
    profile = Profile((tier(ScarceResources(packed_only=True)),))
    assert Harness(*nodes, profile=profile).plan(first) == {"first": "gpu"}
    placed = Harness(*nodes, profile=profile).plan(first, pod("later", {GPU: 1}))
    assert placed == {"first": "plain", "later": "gpu"}


def test_a_preference_outranks_replica_spreading_which_outranks_balance():
    harness = Harness(
        node("even", {"cpu": 8, "memory": "8Gi"}), node("odd", {"cpu": 8, "memory": "800Gi"})
    )
    harness.having(service("web", WEB["labels"]))
    size = {"cpu": 1, "memory": "1Gi"}
    assert harness.plan(pod("a", size, WEB), pod("b", size, WEB)) == {"a": "even", "b": "odd"}
    preference = preferred("nodeAffinity", (1, term(HOSTNAME, "In", "odd")))
    outcomes = harness.plan(*(pod(name, size, WEB, affinity=preference) for name in "cde"))
    assert set(outcomes.values()) == {"odd"}


@pytest.mark.parametrize(
    ("resource", "config", "node_count"),
    [
        (GPU, {}, 1),
        ("nvidia.com/mig-1g.5gb", {}, 1),
        ("example.com/fpga", {}, 2),
        ("example.com/fpga", {"accelerators": ("example.com/fpga",)}, 1),
    ],
)
def test_replicas_with_accelerators_are_not_spread(resource, config, node_count):
    harness = Harness(node("a", {resource: 8}), node("b", {resource: 8}), **config)
    harness.having(service("web", WEB["labels"]))
    outcomes = harness.plan(*(pod(name, {resource: 1}, WEB) for name in "pq"))
    assert len(set(outcomes.values())) == node_count


def test_a_soft_taint_deters_but_never_refuses():
    taints = [{"key": "k", "effect": "PreferNoSchedule"}]
    harness = Harness(node("tainted", taints=taints), node("clean"))
    assert harness.plan(pod("a", {"cpu": 3}), pod("b", {"cpu": 3})) == {
        "a": "clean",
        "b": "tainted",
    }


def test_an_image_that_a_node_has_just_pulled_breaks_a_tie():
    harness = Harness(node("a"), node("b"))
    assert harness.outcome(pod("first", {})) == "a"
    manifest = manifests.node("b", {"cpu": 4, "memory": "16Gi"})
    manifest["status"]["images"] = [{"names": ["pause:latest"], "sizeBytes": 2**29}]
    harness.send(events.NodeSeen(read_node(manifest)))
    assert harness.outcome(pod("second", {})) == "b"
