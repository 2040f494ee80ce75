"""A batch places some pods again in another order, and odd nodes do not mislead the scores."""

from collections import Counter

import msgspec
import pytest

from lambdag.config.profiles import BUILT_IN
from lambdag.planner import actions
from lambdag.planner.placement import reordering
from lambdag.sandbox import manifests
from tests import objects
from tests.objects import HOSTNAME
from tests.unit import invariants
from tests.unit.harness import Harness, node, pod

WEB = {"app": "web"}
VIRTUAL = {"key": "virtual-kubelet.io/provider", "effect": "NoSchedule"}
GIANTS = [
    {"cpu": 10_000, "memory": "4Ti"},
    {"cpu": 1_000_000, "memory": "640Ti"},
    {"cpu": 2**63, "memory": 2**63},
]


def size(cpus):
    return {"cpu": cpus, "memory": f"{4 * cpus}Gi"}


def small_nodes(count):
    return [node(f"small-{index}", size(8)) for index in range(count)]


def one_large_node(profile="default"):
    replica_set = objects.workload("ReplicaSet", "web", manifests.pod("web", {}, {"labels": WEB}))
    return Harness(node("large", size(32)), *small_nodes(2), profile=profile).having(replica_set)


def replicas(count, cpus=2, **spec):
    """`default` spreads them over all nodes."""
    metadata = {"labels": WEB, **objects.owned_by("ReplicaSet", "web", "web")}
    return [pod(f"web-{index}", size(cpus), metadata, **spec) for index in range(count)]


def plan(harness, *pods):
    """Each pod's node, or None. The scheduler's state must be sound afterwards."""
    outcomes = harness.plan(*pods)
    invariants.check(harness.scheduler)
    bound = [each.pod.name for each in harness.actions if type(each) is actions.Bind]
    assert len(bound) == len(set(bound))
    return {each.name: outcomes[each.name] if each.name in bound else None for each in pods}


def test_a_left_over_pod_goes_first_and_replicas_share_the_other_nodes():
    outcomes = plan(one_large_node(), *replicas(4), pod("whole", size(32)))
    assert Counter(outcomes.values()) == {"large": 1, "small-0": 2, "small-1": 2}
    assert outcomes["whole"] == "large"


def test_a_pod_that_goes_first_preempts_nobody():
    harness = one_large_node().seeing(node("taken", size(32)))
    harness.running(pod("victim", size(32), nodeName="taken", priority=-1))
    assert plan(harness, *replicas(4), pod("whole", size(32)))["whole"] == "large"
    assert [type(each) for each in harness.actions] == [actions.Bind] * 5


def test_a_trial_that_would_cost_a_pod_its_place_changes_nothing():
    # The cluster has room for all in sum, but each small node holds only one of these replicas.
    pods = replicas(3, cpus=5)
    harness = one_large_node()
    assert plan(harness, *pods, pod("whole", size(32))) == {
        **plan(one_large_node(), *pods),
        "whole": None,
    }
    assert list(harness.scheduler.queue.entries) == ["whole"]
    assert harness.scheduler.cluster.demand.requested("pods") == 4


def test_a_hard_spread_outranks_a_left_over_pod():
    pods = replicas(3, topologySpreadConstraints=[objects.spread(WEB, HOSTNAME)])
    outcomes = plan(one_large_node(), *pods, pod("whole", size(32)))
    assert outcomes.pop("whole") is None
    assert sorted(outcomes.values()) == ["large", "small-0", "small-1"]


def test_a_profile_without_moves_keeps_the_order_of_the_queue():
    greedy = msgspec.structs.replace(BUILT_IN["default"], moves_per_pod=0)
    assert plan(one_large_node(greedy), *replicas(4), pod("whole", size(32)))["whole"] is None


def test_pods_without_requests_go_last_to_where_room_is_left(monkeypatch):
    def beside_the_full_pod():
        pods = [pod(f"job-{index}", {}) for index in range(6)]
        outcomes = plan(Harness(*small_nodes(2)), *pods, pod("full", size(8)))
        return Counter(outcomes.values())[outcomes["full"]] - 1

    assert beside_the_full_pod() == 0
    monkeypatch.setattr(reordering, "place_last", lambda *_: None)
    assert beside_the_full_pod() == 3


def test_a_pod_without_requests_stays_with_the_pod_that_requires_it():
    affinity = objects.required("podAffinity", objects.pod_term(WEB))
    pods = pod("web", {}, {"labels": WEB}), pod("full", size(8), affinity=affinity)
    outcomes = plan(Harness(*small_nodes(2)), *pods)
    assert outcomes["web"] == outcomes["full"] is not None


@pytest.mark.parametrize("profile", ["default", "pack"])
def test_pods_without_requests_avoid_a_node_without_capacity(profile):
    harness = Harness(node("none", {"cpu": 0, "memory": 0}), *small_nodes(2), profile=profile)
    outcomes = plan(harness, *(pod(f"job-{index}", {}) for index in range(20)))
    assert set(outcomes.values()) <= {"small-0", "small-1"}


@pytest.mark.parametrize("profile", ["default", "pack"])
@pytest.mark.parametrize("giant", GIANTS)
def test_a_virtual_node_does_not_change_the_choice_among_the_others(profile, giant):
    def one_at_a_time(*others):
        harness = Harness(node("large", size(32)), *small_nodes(4), *others, profile=profile)
        requests = [size(2), {"cpu": 1}, {"cpu": 1, "memory": "1Gi", "example.com/slot": 1}] * 6
        harness.seeing(node("slots", size(16) | {"example.com/slot": 100}))
        return [harness.outcome(pod(f"pod-{at}", each)) for at, each in enumerate(requests)]

    assert one_at_a_time(node("virtual", giant, taints=[VIRTUAL])) == one_at_a_time()


@pytest.mark.parametrize("profile", ["default", "pack"])
@pytest.mark.parametrize("giant", GIANTS)
def test_a_virtual_node_takes_the_pods_that_no_machine_has_room_for(profile, giant):
    harness = Harness(node("virtual", giant), *small_nodes(2), profile=profile)
    outcomes = plan(harness, *(pod(f"pod-{index}", size(4)) for index in range(6)))
    assert Counter(outcomes.values()) == {"small-0": 2, "small-1": 2, "virtual": 2}
