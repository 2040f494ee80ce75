"""Why a pod is where it is, from files."""

import pytest

from lambdag.config.config import Config
from lambdag.model.errors import BadInput
from lambdag.offline.explain.explanation import explain
from lambdag.offline.simulate import simulate
from lambdag.sandbox.manifests import node, pod
from tests import gpus, networks, objects
from tests.audited import SIZE, as_json, filled
from tests.device_manifests import (
    claim,
    claiming,
    device_class,
    from_templates,
    resource_slice,
    template,
    want,
)
from tests.helpers import EXAMPLES, ROOT, anti_affinity, lambdag

TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}
SSD = {"disk": "ssd"}


@pytest.fixture
def why(read):
    return lambda cluster, name="p", node=None: explain(read(cluster), Config(), name, node)


def crowded():
    return [
        *filled("far", 10, 99, labels=SSD),
        *filled("near", 8, 10, labels=SSD),
        node("small", {"cpu": 2, "memory": "8Gi"}, SSD),
        node("tainted", SIZE, SSD, taints=[TAINT]),
        node("hdd", SIZE, {"disk": "hdd"}, unschedulable=True),
        pod("p", {"cpu": 4, "memory": "2Gi"}, nodeSelector=SSD),
    ]


def test_a_pending_pod(write):
    path = write(crowded())
    found = as_json("explain", "default/p", path, "--node", "hdd")
    assert found["node"] is None
    assert found["message"] == as_json("simulate", path)["unschedulable"]["default/p"]
    assert {each["reason"]: each["nodes"] for each in found["filters"]} == {
        "were unschedulable": 1,
        "had untolerated taint(s)": 1,
        "Insufficient cpu": 3,
        "Insufficient memory": 1,
    }
    assert {each["node"]: each["lacks"] for each in found["nearestMisses"]} == {
        "near": ["needs 2 more cores"],
        "far": ["needs 4 more cores", "needs 1 GiB more memory"],
        "tainted": ["has the taint team=ml:NoSchedule, which the pod does not tolerate"],
    }
    assert found["wouldHelp"][:3] == [
        "Free 2 cores on near.",
        "Lower the pod's requests to cpu: 2, and it fits on near.",
        "Tolerate team=ml:NoSchedule: 1 node would then fit.",
    ]
    assert "Uncordon" not in str(found["wouldHelp"])  # That node lacks the label too.
    assert found["asked"]["lacks"] == ["is cordoned", "needs the label disk=ssd (it has hdd)"]
    text = lambdag("explain", "p", path, "--node", "small").stdout
    assert "small does not take the pod: needs 2 more cores (it has only 2 cores in all)." in text


def test_a_rule_between_pods_is_named_with_its_cure(why):
    labels = {"app": "web"}
    twin = pod("twin", {}, {"labels": labels}, nodeName="n")
    found = why([node("n", SIZE), twin, pod("p", {}, affinity=anti_affinity(labels))])
    assert found.nearest_misses[0].lacks == ["didn't match pod anti-affinity rules"]
    assert "anti-affinity: 1 node would then fit" in found.would_help[0]


def test_a_placed_pod_shows_its_record_and_the_tier_that_decided(why, write):
    record = {"annotations": {"lambdag.io/reason": "a long reason, " * 10}}
    prefers = {
        "weight": 1,
        "preference": {"matchExpressions": [{"key": "disk", "operator": "Exists"}]},
    }
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [prefers]}}
    cluster = [
        node("plain", SIZE),
        *filled("cpu-heavy", 6, 10, labels=SSD),
        *filled("memory-heavy", 1, 50, labels=SSD),
        pod("p", {"cpu": 4, "memory": "1Gi"}, record, nodeName="memory-heavy", affinity=affinity),
    ]
    found = why(cluster, node="plain")
    assert (found.node, found.choice_today, found.fitting_nodes) == ("memory-heavy",) * 2 + (3,)
    assert found.recorded == record["annotations"]["lambdag.io/reason"]
    ranking = found.ranking
    assert ranking.decided_by.scorers == ["usable-room", "stranding"]
    winner, second, third = ranking.contenders
    assert [(c.node, c.out_at_tier) for c in (winner, second, third)] == [
        ("memory-heavy", None),
        ("cpu-heavy", ranking.decided_by.tier),
        ("plain", 3),
    ]
    for each in (winner.scores[-1], second.scores[-1]):
        assert each.score == pytest.approx(
            (each.scorers["usable-room"] + 0.001 * each.scorers["stranding"]) / 31.001, abs=1e-3
        )
    assert winner.scores[-1].score > second.scores[-1].score
    assert "drops out at tier 3 (node-affinity)" in found.asked.message
    text = lambdag("explain", "default/p", write(cluster)).stdout
    assert (
        text.index("a long reason")
        < text.index("Recomputed on today's state")
        < text.index("(decided)")
    )


def test_a_placed_pod_keeps_its_node_when_today_differs(why):
    cluster = [node("a", SIZE), node("b", SIZE), pod("p", {"cpu": 1}, nodeName="b")]
    assert why(cluster).choice_today == "b"  # A tie.
    cluster[1]["spec"]["taints"] = [TAINT]
    found = why(cluster)
    assert (found.node, found.choice_today, found.recorded) == ("b", "a", None)
    assert "b does not take the pod: has the taint" in found.message
    assert "is not in the cluster" in why(cluster[2:]).message


def test_no_scheduler_places_a_static_pod(why):
    static = {"annotations": {"kubernetes.io/config.mirror": "hash"}}
    found = why(
        [node("a", SIZE, taints=[TAINT]), node("b", SIZE), pod("p", {}, static, nodeName="a")]
    )
    assert (found.node, found.choice_today, "static pod" in found.message) == ("a", None, True)


def test_a_snapshot_makes_up_no_claim(why):
    header = {"apiVersion": "lambdag.io/v1", "kind": "Snapshot", "metadata": {"name": "cluster"}}
    waiting = pod("p", {}, {"uid": "1"}, priority=0, resourceClaims=from_templates("gpu"))
    cluster = [node("n", SIZE), gpus.gpus("n", 1), device_class(), template("gpu"), waiting]
    assert why(cluster).node == "n"
    assert "waiting for the ResourceClaim" in why([header, *cluster]).message
    with pytest.raises(BadInput, match=r"reads only lambdag\.io/v1"):
        why([header | {"apiVersion": "lambdag.io/v2"}])


def test_preemption(why):
    def cluster(priority, **spec):
        return [*filled("n", 9, 1), pod("p", {"cpu": 2}, priority=priority, **spec)]

    found = why(cluster(5))
    assert (found.node, found.preemption.node, found.preemption.victims) == (
        None,
        "n",
        ["default/on-n"],
    )
    assert found.message.endswith("Preemption is making room on n.")
    assert "no running pod has a priority below" in why(cluster(0)).preemption.message
    assert "Never" in why(cluster(5, preemptionPolicy="Never")).preemption.message


def test_gangs(why, read):
    nodes = networks.fragments("abcd") + networks.one_spine(*"abcd")
    fitting, too_large = networks.gang("job", 3, "hard", 1), networks.gang("job", 5, "hard", 1)
    found = why(nodes + fitting, "job-1", node="a-0")
    placements = simulate(read(nodes + fitting), Config(), 256).placements
    assert (found.node, found.gang.placements) == (placements["default/job-1"], placements)
    assert found.message == "gang default/job: 3 pods on 3 nodes at once, within c (tier 1)"
    assert "its gang is kept together elsewhere" in found.asked.message

    found = why(nodes + too_large, "job-1")
    assert (
        found.message
        == simulate(read(nodes + too_large), Config(), 256).unschedulable["default/job-1"]
    )
    assert (found.node, found.gang.members, found.fitting_nodes) == (None, 5, 10)
    assert found.would_help[:2] == [
        "Make room for 1 more pod like job-1: c has room for 4 members.",
        "Allow tier 2: spine has the room.",
    ]

    for number, member in enumerate(fitting):
        member["spec"]["nodeName"] = f"d-{number}"
    found = why(nodes + fitting, "job-1")
    assert (found.node, found.gang.domain, found.gang.bound) == ("d-1", "d", 3)


def test_devices(why):
    cluster = [
        *(node(name, SIZE) for name in ("large", "small", "none")),
        resource_slice("large", [gpus.gpu("big", 80)]),
        resource_slice("small", [gpus.gpu("little", 4)]),
        device_class(),
    ]
    found = why([*cluster, claim("c"), pod("p", {}, resourceClaims=claiming("c"))])
    assert (found.node, [each.device for each in found.devices]) == ("small", ["little"])
    assert found.ranking.decided_by.scorers == ["device-waste"]

    held = gpus.allocated(claim("held"), "large", "big", pod="holder")
    cluster += [held, pod("holder", {}, nodeName="large", resourceClaims=claiming("held"))]
    found = why(cluster, "holder")
    assert (found.devices[0].device, found.choice_today) == ("big", "small")

    needy = [claim("c", want(gpus.at_least(40))), pod("p", {}, resourceClaims=claiming("c"))]
    lacks = {each.node: each.lacks[0] for each in why(cluster + needy).nearest_misses}
    assert "too many of them are allocated" in lacks["large"]
    assert "too few devices that suit c" in lacks["small"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"schedulingGates": [{"name": "quota"}]}, "schedulingGates: quota"),
        ({"volumes": objects.mounts("data")}, '"data" not found'),
        ({"schedulingGroup": {"tree": "t"}}, "does not support spec.schedulingGroup.tree"),
    ],
)
def test_what_stops_a_pod_on_every_node(why, spec, words):
    found = why([node("n", SIZE), pod("p", {}, **spec)], node="n")
    assert (found.node, found.nearest_misses) == (None, [])
    assert words in found.message


def test_a_wrong_name_is_bad_input(why):
    cluster = [node("node-1", SIZE), pod("web", {}), pod("web", {}, {"namespace": "other"})]
    for name, asked, cause in [
        ("default/wbe", None, "no pod default/wbe.*did you mean default/web"),
        ("web", None, "name the namespace"),
        ("other/web", "node1", "no node node1; did you mean node-1"),
    ]:
        with pytest.raises(BadInput, match=cause):
            why(cluster, name, asked)


def test_the_manual_shows_what_the_example_prints():
    printed = lambdag("explain", "default/report", EXAMPLES / "explain.yaml").stdout
    shown = (ROOT / "docs" / "explain.md").read_text().split("explain.yaml\n")[1].split("```")[0]
    assert shown.split() == printed.split()


def test_an_answer_that_differs_from_the_record_points_to_the_config(write):
    record = {"annotations": {"lambdag.io/reason": "the only node that fit"}}
    nodes = node("a", SIZE), node("b", SIZE, {"lambdag.io/scheduler": "research"})
    path = write([*nodes, pod("p", {"cpu": 1}, record, nodeName="b")])
    header = {"apiVersion": "lambdag.io/v1", "kind": "SchedulerConfig"}
    config = write([header | {"schedulerName": "research"}], "config.yaml")
    assert "--config" in lambdag("explain", "p", path).stderr
    assert "--config" not in lambdag("explain", "p", path, "--config", config).stderr


@pytest.mark.parametrize("is_recorded", [True, False])
def test_the_reservation_that_a_waiting_pods_status_names_is_seen(why, read, is_recorded):
    sentence = " Room that opens on a is reserved for it."
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    condition["message"] = "0/1 nodes are available: 1 Insufficient cpu." + sentence * is_recorded
    cluster = [
        node("a", {"cpu": 4}),
        pod("job", {"cpu": 1}, nodeName="a"),
        pod("large", {"cpu": 4}) | {"status": {"conditions": [condition]}},
        pod("p", {"cpu": 1}),
    ]
    assert why(cluster, "large").message == condition["message"]
    found = why(cluster, node="a")
    assert ("holds room for default/large" in found.asked.lacks) is is_recorded
    note = "Reserved room counts as used. Room on a is held for pod default/large."
    assert (note in found.notes) is is_recorded
    assert ("Room on a is held for pod default/large." in found.message) is is_recorded
    assert ("default/p" in simulate(read(cluster), Config(), 1).placements) is not is_recorded
