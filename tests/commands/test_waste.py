"""What the audit counts as waste, and what it sets aside."""

import json

import pytest

from lambdag.config.config import Config
from lambdag.model.node import CONTROL_PLANE
from lambdag.model.values.quantity import DEVICES
from lambdag.offline.rebalance.planning import Wish, rebalance
from lambdag.sandbox.manifests import node, pod
from tests import gpus, networks, objects
from tests.audited import CARD, CORE, GIB, NIC, SIZE, TYPE, audit, filled, opposites
from tests.device_manifests import device_class, from_templates, template, want
from tests.helpers import GPU, anti_affinity
from tests.scattered import carried_out, scattered, tight

EIGHT = {"cpu": 96, "memory": "1Ti", GPU: 8, NIC: 8}
WISHES = Wish(), Wish("empty-nodes"), Wish("empty-nodes", max_moves=3), Wish("spare-gpu-nodes", 2)


@pytest.fixture
def findings(read):
    return lambda cluster: audit(read(json.dumps(cluster)), baselines=())


def using(*layout, pool="n", **spec):
    """8-GPU nodes with bare pods of these sizes. No plan may move those."""
    cluster = []
    for at, sizes in enumerate(layout):
        cluster.append(node(home := f"{pool}{at}", EIGHT, {TYPE: pool}))
        cluster += [
            card_pod(f"{home}-{n}", size, nodeName=home, **spec) for n, size in enumerate(sizes)
        ]
    return cluster


def card_pod(name, count, **spec):
    return pod(name, {"cpu": count, "memory": f"{count}Gi", GPU: count, NIC: 1}, **spec)


def stranded(found):
    return {name: each.stranded for name, each in found.resources.items() if each.stranded}


@pytest.mark.parametrize(
    ("cluster", "count"),
    [
        pytest.param([*using([4, 1], [4, 1], [4, 1]), card_pod("w", 8)], 8, id="one waits"),
        pytest.param(using([4, 1], [4, 1], [4, 1], [8]), 8, id="one runs"),
        pytest.param([*using([4, 2], [4, 2]), card_pod("w", 4)], 4, id="half a node"),
    ],
)
def test_gpus_that_are_too_scattered_are_priced_though_no_pod_may_move(findings, cluster, count):
    found = findings(cluster)
    assert (stranded(found), found.monthly_waste) == ({GPU: count}, count * CARD)
    assert sum(each.amount for each in found.unusable_gpus) >= count
    assert found.headline.startswith("No move helps")


def test_the_pod_that_they_are_too_scattered_for_is_named(findings):
    (found,) = findings([*using([1, 1, 2], [1, 1, 2]), card_pod("train", 8)]).unusable_gpus
    assert (found.amount, found.nodes) == (8, ["n0", "n1"])
    assert found.reason.endswith("for pods like default/train, which asks for 8")


@pytest.mark.parametrize(
    "cluster",
    [
        pytest.param(using([8], [4, 4], [4, 2, 1, 1]), id="all at work"),
        pytest.param(using([8], [4, 4], [4, 1], [], []), id="packed, beside empty nodes"),
        pytest.param(using([1] * 3, [1] * 4, [1] * 2), id="any free GPU will do"),
        pytest.param(using([5], [5], [5], [8]), id="no two share a node"),
        pytest.param([*using([5], [5], [5]), card_pod("w", 5)], id="no layout starts it"),
        pytest.param([*using([1] * 7, [1] * 7), card_pod("w", 8)], id="too few are free"),
        pytest.param([*using([1] * 4, [1] * 4), card_pod("w", 9)], id="no node is large enough"),
        pytest.param([*using([8], []), card_pod("w", 8)], id="it fits as things are"),
    ],
)
def test_these_gpus_are_no_waste(findings, cluster):
    found = findings(cluster)
    assert (stranded(found), found.monthly_waste) == ({}, 0)


def test_what_is_spare_beside_busy_accelerators_is_neither_waste_nor_an_alarm(findings):
    found = findings(using([8], [4, 4]))
    assert (found.monthly_waste, found.statuses["balanced"]) == (0, 2)
    (advice,) = found.shape_mismatch
    assert (advice.instance_type, advice.fullest, set(advice.left_over)) == (
        "n",
        GPU,
        {"cpu", "memory"},
    )


def test_spare_network_devices_make_no_gap(findings):
    cluster = [
        node("n", EIGHT),
        pod("p", {"cpu": 84, "memory": "896Gi", GPU: 7, NIC: 1}, nodeName="n"),
    ]
    (found,) = findings(cluster).nodes
    assert (found.gap, found.status) == (0, "balanced")


def test_gpus_that_pods_without_any_have_starved_are_waste(findings):
    hog = pod("hog", {"cpu": 96}, nodeName="n1")
    found = findings([*using([8], []), hog, node("plain", {"cpu": 96})])
    assert stranded(found) == {GPU: 8}
    assert [each.reason for each in found.unusable_gpus] == ["the node has run out of cpu"]


def test_a_small_pod_of_another_kind_does_not_turn_headroom_into_waste(findings):
    cluster = using(*[[1, 1]] * 4)
    assert findings([*cluster, pod("dns", {"cpu": "100m"}, nodeName="n0")]).monthly_waste == 0
    # At most the last pod's room on each node, of the 21 GPUs that are free.
    assert stranded(
        findings([*cluster, card_pod("two", 2, nodeName="n0"), card_pod("one", 1, nodeName="n1")])
    ) == {GPU: 8}


def test_room_that_terminating_pods_leave_to_a_waiting_pod_is_no_waste(findings):
    cluster = [*using([8], [1] * 7), card_pod("w", 8)]
    cluster[1]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    found = findings(cluster)
    assert (found.monthly_waste, found.advice.lacking_room) == (0, {})
    assert "no pod waits for room" in found.headline


def test_a_pod_of_a_missing_node_adds_no_node_and_no_demand(read):
    found = audit(read([*using([1] * 4, [1] * 4), card_pod("ghost", 8, nodeName="gone")]))
    assert (found.monthly_waste, found.comparison.today.nodes_needed) == (0, 2)


def test_the_control_plane_is_never_freed(read):
    a, on_a, *rest = opposites()
    a["metadata"]["labels"][CONTROL_PLANE] = ""
    a["spec"] = {"taints": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}]}
    on_a["spec"]["tolerations"] = [{"operator": "Exists"}]
    found = audit(read([a, on_a, *rest]))
    assert (found.monthly_waste, found.comparison.repack.nodes_needed) == (0, 2)


def test_the_advised_size_holds_the_largest_pod(findings):
    cluster = [*using([8], [8], []), pod("large", {"cpu": 60, GPU: 8}, nodeName="n2")]
    (advice,) = findings(cluster).shape_mismatch
    assert (advice.better_size["cpu"], advice.left_over["cpu"]) == (60, 3 * 36)


def test_a_waiting_pod_does_not_make_waste_of_another_pools_headroom(findings):
    only = {pool: {"nodeSelector": {TYPE: pool}} for pool in "ab"}
    cluster = using([1] * 3, [1] * 3, pool="a", **only["a"]) + using([8], pool="b", **only["b"])
    assert findings([*cluster, card_pod("w", 8, **only["b"])]).monthly_waste == 0


def test_whole_nodes_that_are_too_far_apart_for_a_gang_are_waste(findings):
    leaves = [networks.leaf_nodes(name, 2) for name in "ab"]
    busy = networks.filling([leaves[0][0], leaves[1][0]])
    cluster = [*leaves[0], *leaves[1], *networks.one_spine("a", "b"), *busy]
    assert findings(cluster).monthly_waste == 0
    found = findings([*cluster, *networks.gang("job", 2, "hard", 1)])
    assert stranded(found) == {GPU: 16}
    assert found.unusable_gpus[0].reason == "they are too scattered for the gang default/job"


def test_scattered_dra_devices_are_priced_as_gpus_are(findings):
    cluster = [device_class(), template("one", want()), template("two", want(count=2))]
    for name in "ab":
        cluster += [node(name, SIZE), gpus.gpus(name, 2)]
        cluster.append(pod(f"on-{name}", {}, nodeName=name, resourceClaims=from_templates("one")))
    found = findings([*cluster, pod("big", {}, resourceClaims=from_templates("two"))])
    assert (stranded(found), found.monthly_waste) == ({DEVICES: 2}, 2 * CARD)


def test_pods_of_opposite_shapes_that_sit_apart_strand_a_node(findings):
    found = findings([*opposites(), *filled("c", 10, 100)])
    assert stranded(found) == {"cpu": 10, "memory": 100}
    assert (found.monthly_waste, found.shape_mismatch) == (10 * CORE + 100 * GIB, [])


def test_pods_that_do_not_suit_their_nodes_get_advice_and_no_waste(findings):
    found = findings([e for n in "abc" for e in filled(n, 10, 20, labels={TYPE: "r5.large"})])
    (advice,) = found.shape_mismatch
    assert (found.monthly_waste, advice.instance_type, advice.nodes) == (0, "r5.large", 3)
    assert (advice.fullest, advice.left_over) == ("cpu", pytest.approx({"memory": 240}))
    assert advice.better_size == pytest.approx({"cpu": 10, "memory": 20})
    assert advice.monthly_value == round(240 * GIB, 2)


def test_room_that_every_pod_can_use_is_headroom(findings):
    assert findings([each for n in "abcd" for each in filled(n, 3, 20)]).monthly_waste == 0


def test_replicas_that_must_stay_apart_leave_no_room_to_gain(findings):
    labels, cluster = {"app": "db"}, filled("big", 10, 100)
    for name in "abc":
        spec = {"nodeName": name, "affinity": anti_affinity(labels)}
        cluster += [node(name, SIZE), pod(name, {"cpu": 1}, {"labels": labels}, **spec)]
    assert findings(cluster).monthly_waste == 0


def test_room_beside_daemons_is_whole(findings):
    daemons = [
        pod(f"d{n}", {"cpu": 1}, objects.owned_by("DaemonSet", "agent"), nodeName=f"n{n}")
        for n in range(4)
    ]
    assert stranded(findings([*using([4], [4], [8], []), *daemons])) == {GPU: 8}


@pytest.mark.parametrize("first_seed", range(0, 40, 10))
def test_carrying_out_a_plan_never_raises_the_waste(read, findings, first_seed):
    changes = []
    for seed in range(first_seed, first_seed + 10):
        snapshot = read(json.dumps(cluster := scattered(seed)))
        before = findings(cluster).monthly_waste
        for wish in WISHES:
            plan, _ = rebalance(snapshot, Config(), wish, 0)
            if plan.moves or (plan.placements and wish.goal == "pending"):
                changes.append(findings(carried_out(cluster, plan)).monthly_waste - before)
                assert changes[-1] <= 0.01, (seed, wish.goal)
    assert min(changes) < 0


@pytest.mark.parametrize("seed", range(10))
def test_with_no_waiting_pod_and_no_room_to_gain_there_is_none(findings, seed):
    found = findings(tight(seed))
    assert (found.pending_pods, found.monthly_waste, found.advice.first) == (0, 0, None)
    assert any(each.requested < each.capacity for each in found.resources.values())
