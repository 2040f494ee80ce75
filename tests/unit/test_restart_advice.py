"""What a gang is told when it has lost a member, and its domain has no room for another."""

import pytest

from lambdag.config.network_settings import CLIQUE
from lambdag.planner import actions
from lambdag.sandbox import manifests
from tests import jobs
from tests.helpers import GPU, anti_affinity
from tests.networks import LEAF, SPINE, WHOLE, filling, gang, leaf_nodes
from tests.unit.gang_harness import Gangs, placed
from tests.unit.test_label_domains import nodes, sharded, used


def bound(pods, *node_names):
    """The first of the pods run on these nodes, and the others wait."""
    own = (each for each in pods if each["kind"] == "Pod")
    for pod, name in zip(own, node_names, strict=False):
        pod["spec"]["nodeName"] = name
    return pods


@pytest.mark.parametrize(("limit", "name"), [(1, "c"), (CLIQUE, f"{CLIQUE}=z")])
def test_the_advice_names_a_domain_and_the_pods_and_following_it_works(limit, name):
    cluster = nodes(CLIQUE, "xa0", "xa1", "yb0", "yb1", "zc0", "zc1", "zc2")
    harness = Gangs(*cluster)
    message = harness.settle(*bound(gang("g", 3, "hard", limit), "xa0", "xa1"))["g-2"]
    assert message.endswith(
        f"The domain {name} has room for all 3 pods: restart g-0 and g-1 together."
    )
    outcomes = harness.delete("g-0", "g-1").settle(*gang("g", 3, "hard", limit)[:2])
    assert used(outcomes) == ["zc0", "zc1", "zc2"]


def test_the_advice_follows_the_room_and_is_not_rewritten_otherwise():
    others = leaf_nodes("b", 3) + leaf_nodes("c", 2)
    harness = Gangs(*leaf_nodes("a", 1), *others, *filling(others))
    message = harness.settle(*bound(gang("g", 2, "hard", 1), "a-0"))["g-1"]
    assert message.endswith("No other domain has room for all 2 pods.")
    assert not harness.delete("on-c-0").settle()
    assert "The domain c has room" in harness.delete("on-c-1").settle()["g-1"]
    harness.delete("on-b-0", "on-b-1").settle()
    assert not harness.of(actions.MarkUnschedulable)
    harness.add(*filling(others[3:])).delete("on-b-2")
    assert "The domain b has room" in harness.settle()["g-1"]


def test_a_large_gang_gets_a_short_message():
    harness, names = Gangs(*leaf_nodes("a", 79), *leaf_nodes("b", 80)), range(79)
    message = harness.settle(*bound(gang("g", 80, "hard", 1), *(f"a-{n}" for n in names)))["g-79"]
    assert message.endswith("all 80 pods: restart the 79 that have nodes (g-0 to g-78) together.")


def test_no_restart_is_advised_for_a_domain_that_has_room_only_by_count():
    pods = gang("g", 2, "hard", 1, requests={GPU: 4}, affinity=anti_affinity({"app": "db"}))
    pods[0]["metadata"]["labels"] = pods[0]["metadata"]["labels"] | {"app": "db"}
    pods[0]["spec"].pop("affinity")
    harness = Gangs(*leaf_nodes("a", 1), *leaf_nodes("b", 1))
    assert harness.settle(*bound(pods, "a-0"))["g-1"].endswith("was found for all 2 pods.")
    assert (
        "The domain b has room"
        in Gangs(*leaf_nodes("a", 1), *leaf_nodes("b", 2)).settle(*pods)["g-1"]
    )


@pytest.mark.parametrize(
    ("spine", "advice"),
    [
        ("s", "The domain c has room for all 2 pods of the subgroup of q-1: restart q-0."),
        ("t", "The domain t has room for all 4 pods: restart p-0, p-1 and q-0 together."),
    ],
)
def test_a_subgroup_moves_alone_if_its_gangs_domain_has_the_room(spine, advice):
    cluster = [*leaf_nodes("a", 2), *leaf_nodes("b", 1), *leaf_nodes("c", 4, spine)]
    pods = bound(sharded("pq", SPINE, LEAF), "a-0", "a-1", "b-0")
    assert Gangs(*cluster).settle(*pods)["q-1"].endswith(advice)


def test_the_selector_for_a_leaders_domain_does_not_hide_the_others():
    job = jobs.leader_worker_set("g", 2, exclusive=LEAF)
    leader, worker = job.pods
    leader["spec"] = leader["spec"] | {"nodeName": "a-0"}
    worker["spec"] = worker["spec"] | {"nodeSelector": {LEAF: "a"}}
    harness = Gangs(*leaf_nodes("a", 1), *leaf_nodes("b", 2), job.owner)
    assert "The domain b has room for all 2 pods" in harness.settle(leader, worker)["g-0-1"]


def test_no_restart_is_advised_without_a_hard_limit_or_while_preemption_makes_room():
    soft = bound(gang("g", 2, "soft"), "a-0")
    assert "domain" not in Gangs(*leaf_nodes("a", 1)).settle(*soft)["g-1"]
    harness = Gangs(
        *leaf_nodes("a", 2), *leaf_nodes("b", 2), manifests.pod("low", WHOLE, nodeName="a-1")
    )
    outcomes = harness.settle(*bound(gang("g", 2, "hard", 1, priority=10), "a-0"))
    assert not placed(outcomes)
    assert outcomes["g-1"].endswith("Preemption is making room.")
