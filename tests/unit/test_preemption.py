from collections import Counter

import pytest

from lambdag.planner import actions, events
from lambdag.sandbox.manifests import container
from tests.helpers import anti_affinity
from tests.objects import (
    NO_PROVISIONER,
    ZONE,
    budget,
    claim,
    mounts,
    pod_term,
    required,
    spread,
    storage_class,
    volume,
)
from tests.unit.harness import Harness, node, pod

WEB = {"labels": {"app": "web"}}
LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
MARKED = {
    "conditions": [
        {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    ]
}


def running(name, node_name, cpu=4, priority=0, day=1, metadata=None, **spec):
    status = {"startTime": f"2026-01-{day:02}T00:00:00Z"}
    return pod(
        name, {"cpu": cpu}, metadata, status=status, nodeName=node_name, priority=priority, **spec
    )


def urgent(name="urgent", cpu=4, metadata=None, **spec):
    return pod(name, {"cpu": cpu}, metadata, **({"priority": 100} | spec))


def cluster(*pods):
    return Harness(*map(node, dict.fromkeys(each.node_name for each in pods))).running(*pods)


def preemptions(harness, *pods, after=0):
    """For each refused pod, its nominated node and the victims."""
    harness.plan(*pods, after=after)
    return {
        each.pod.name: (each.failure.nominated_node, [victim.name for victim in each.victims])
        for each in harness.actions
        if type(each) is actions.MarkUnschedulable
    }


def test_only_as_many_go_as_needed_and_the_least_important_first():
    harness = cluster(
        running("precious", "n", 1, priority=5),
        running("young", "n", 1, day=9),
        running("old", "n", 1),
        running("lowly", "n", 1, priority=-1),
    )
    assert preemptions(harness, urgent(cpu=2)) == {"urgent": ("n", ["young", "lowly"])}


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ([{"metadata": WEB}], [{"priority": 9}]),
        ([{"priority": 2}], [{"priority": 1}, {"priority": 1}]),
        ([{"priority": -5}, {"priority": -5}], [{"priority": -5}]),
        ([{"priority": 2}, {"priority": 1}], [{"priority": 2}, {"priority": 0}]),
        ([{"priority": 0}, {"priority": -(2**31)}], [{"priority": 0}]),
        ([{"day": 1}, {"day": 9}], [{"day": 2}, {"day": 2}]),
    ],
    ids=["budget", "top priority", "count", "sum of priorities", "fewest", "latest start"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_choice_of_node(worse, better, order):
    pods = [
        running(f"{name}{index}", name, 1, **fields)
        for name, group in [("worse", worse), ("better", better)][::order]
        for index, fields in enumerate(group)
    ]
    harness = cluster(*pods).having(budget("web", WEB["labels"], allowed=0))
    assert preemptions(harness, urgent())["urgent"][0] == "better"


@pytest.mark.parametrize(
    ("resident", "fields"),
    [
        ({"priority": 100}, {}),
        ({}, {"preemptionPolicy": "Never"}),
        ({}, {"cpu": 5}),
        ({}, {"nodeSelector": {"a": "b"}}),
        ({}, {"topologySpreadConstraints": [spread({})]}),
        ({}, {"volumes": [{"persistentVolumeClaim": {"claimName": "missing"}}]}),
        ({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}, {}),
        ({"overhead": {"cpu": "unreadable"}}, {}),
    ],
)
def test_nobody_is_evicted_in_vain(resident, fields):
    harness = cluster(running("resident", "n", **resident))
    assert preemptions(harness, urgent(**fields)) == {"urgent": ("", [])}


PORT = {"containers": [container({}, ports=[{"containerPort": 1, "hostPort": 80}])]}


@pytest.mark.parametrize(
    ("rival", "fields"),
    [
        (PORT, PORT),
        ({"metadata": WEB}, {"affinity": anti_affinity(WEB["labels"])}),
        ({"affinity": anti_affinity(WEB["labels"], ZONE)}, {}),
        ({"metadata": WEB}, {"topologySpreadConstraints": [spread(WEB["labels"], minDomains=2)]}),
    ],
)
def test_eviction_cures_more_than_fit(rival, fields):
    harness = Harness(node("n", labels={ZONE: "a"}))
    harness.running(running("rival", "n", 1, 5, **rival), running("bystander", "n", 1))
    assert preemptions(harness, urgent(cpu=1, metadata=WEB, **fields)) == {
        "urgent": ("n", ["rival"])
    }
    harness.send(events.BoundPodGone("rival"))
    assert harness.plan() == {"urgent": "n"}


def test_the_room_is_kept_while_victims_leave_and_nobody_else_is_evicted():
    harness = cluster(running("a", "n", 2), running("b", "n", 2), running("c", "m", priority=50))
    assert preemptions(harness, urgent()) == {"urgent": ("n", ["a", "b"])}
    harness.send(events.BoundPodGone("a"))
    assert preemptions(harness, pod("small"), after=20) == {"small": ("", [])}
    assert preemptions(harness, after=300)["urgent"] == ("n", [])
    harness.send(events.NodeSeen(node("roomier", {"cpu": 4})))
    harness.send(events.BoundPodGone("b"))
    assert harness.plan(after=10) == {"urgent": "n", "small": "roomier"}


def test_two_pods_share_one_victims_room():
    harness = cluster(running("a", "n"), running("b", "m"))
    outcomes = preemptions(harness, urgent("p", 2), urgent("q", 2))
    assert outcomes == {"p": ("n", ["a"]), "q": ("n", [])}
    assert harness.scheduler.recheck.eviction_holds(urgent("p"), running("a", "n"))
    harness.send(events.BoundPodGone("a"))
    assert harness.plan() == {"p": "n", "q": "n"}


def test_one_batch_does_not_spend_a_budget_twice():
    web = [running(f"web{index}", f"n{index}", metadata=WEB) for index in range(2)]
    harness = cluster(*web, running("other", "m", priority=50))
    harness.having(budget("web", WEB["labels"], allowed=1))
    outcomes = preemptions(harness, urgent("p"), urgent("q"))
    assert outcomes == {"p": ("n0", ["web0"]), "q": ("m", ["other"])}


def test_a_budget_gives_way_when_there_is_no_other_choice():
    harness = cluster(running("web", "n", metadata=WEB)).having(
        budget("web", WEB["labels"], allowed=0)
    )
    assert preemptions(harness, urgent()) == {"urgent": ("n", ["web"])}


def test_a_higher_priority_takes_over_a_nomination():
    harness = cluster(running("a", "n"))
    preemptions(harness, urgent("p"))
    harness.running(pod("a", {"cpu": 4}, LEAVING, status=MARKED, nodeName="n"))
    assert preemptions(harness, urgent("q", priority=200)) == {"q": ("n", []), "p": ("", [])}


def test_after_a_restart_a_nominee_waits_for_its_victims():
    leaving = pod("a", {"cpu": 4}, LEAVING, status=MARKED, nodeName="n")
    harness = cluster(running("b", "m", priority=-9), leaving)
    nominee = urgent(status={"nominatedNodeName": "n"})
    assert preemptions(harness, nominee) == {"urgent": ("n", [])}
    harness.send(events.NodeSeen(node("n", unschedulable=True)))
    assert preemptions(harness) == {"urgent": ("m", ["b"])}


@pytest.mark.parametrize(
    "event",
    [
        events.PendingPodGone("urgent"),
        events.NodeSeen(node("n", unschedulable=True)),
        events.NodeGone("n"),
        events.NodeSeen(node("empty")),
        events.BoundPodSeen(running("intruder", "n", 1, 200)),
    ],
)
def test_an_eviction_is_called_off_once_it_would_not_help(event):
    harness = cluster(victim := running("a", "n"))
    harness.plan(urgent())
    assert harness.scheduler.recheck.eviction_holds(urgent(), victim)
    harness.send(event)
    assert not harness.scheduler.recheck.eviction_holds(urgent(), victim)


def test_a_failed_eviction_is_reported_and_tried_again():
    harness = cluster(running("a", "n"))
    harness.plan(urgent())
    harness.send(events.VictimsSpared("urgent", frozenset("a"), "denied by policy"))
    assert harness.plan() == {}
    assert harness.plan(after=1)["urgent"].endswith("on n. An earlier try failed: denied by policy")
    assert harness.actions[0].victims


def test_a_pod_is_retried_when_preemption_becomes_possible():
    harness = cluster(running("high", "n", 2, 200), running("low", "n", 2))
    assert preemptions(harness, urgent()) == {"urgent": ("", [])}
    harness.send(events.BoundPodGone("high"))
    assert preemptions(harness, after=1) == {"urgent": ("n", ["low"])}


def test_an_assumed_pod_gives_way_without_being_deleted():
    harness = Harness(node("n"))
    harness.plan(low := pod("low"))
    assert preemptions(harness, urgent()) == {"urgent": ("n", [])}
    assert not harness.scheduler.recheck.assumption_holds("low")
    harness.send(events.BindFailed(low))
    assert "Insufficient cpu" in harness.plan()["low"]
    assert harness.plan(after=1)["urgent"] == "n"


def test_an_assumed_pod_that_landed_all_the_same_is_then_evicted():
    harness = Harness(node("n"))
    harness.plan(pod("low"))
    harness.plan(urgent())
    harness.send(events.BindSucceeded("low", "n"))
    assert preemptions(harness, after=1) == {"urgent": ("n", ["low"])}


def full_zones(*names):
    harness = Harness(*(node(name, labels={ZONE: name[0]}) for name in names))
    return harness.running(*(running(f"on-{name}", name) for name in names))


def let_victims_go(harness, nominator):
    """One at a time. Returns where the pods were bound; nobody else may be evicted."""
    outcomes = {}
    for _, victims in nominator.values():
        for name in victims:
            harness.send(events.BoundPodGone(name))
            outcomes |= harness.plan(pod(f"replacement-{name}", {"cpu": 4}), after=10)
            assert not any(getattr(each, "victims", ()) for each in harness.actions)
    return {name: outcome for name, outcome in outcomes.items() if " " not in outcome}


@pytest.mark.parametrize(
    ("rules", "replicas", "per_zone"),
    [
        ({"affinity": anti_affinity(WEB["labels"], ZONE)}, 4, {"a": 1, "b": 1, "c": 1}),
        ({"topologySpreadConstraints": [spread(WEB["labels"])]}, 6, {"a": 2, "b": 2, "c": 2}),
        ({"affinity": required("podAffinity", pod_term(WEB["labels"], ZONE))}, 4, {"a": 3}),
    ],
)
def test_replicas_that_preempt_together_all_get_their_room(rules, replicas, per_zone):
    harness = full_zones("a1", "b1", "a2", "a3", "b2", "c1", "c2")
    nominator = preemptions(harness, *(urgent(f"p{i}", 4, WEB, **rules) for i in range(replicas)))
    by_node = dict(sorted(nominator.items(), key=lambda pair: pair[1]))
    bound = let_victims_go(harness, by_node)
    assert sorted(bound.values()) == sorted(name for name, _ in nominator.values() if name)
    assert Counter(name[0] for name in bound.values()) == per_zone


def test_a_victims_replacement_stays_out_of_the_nominees_domain():
    harness = Harness(*(node(name, labels={ZONE: "a"}) for name in "nm"))
    harness.running(running("web", "n", metadata=WEB))
    wary = urgent(affinity=anti_affinity(WEB["labels"], ZONE))
    assert preemptions(harness, wary) == {"urgent": ("n", ["web"])}
    assert "anti-affinity" in harness.outcome(pod("replacement", None, WEB))
    harness.send(events.PendingPodGone("urgent"))
    assert harness.plan(after=1) == {"replacement": "m"}


@pytest.mark.parametrize("claims", ["cd", "ss"])
def test_only_one_pod_preempts_for_a_volume_that_only_one_can_have(claims):
    harness = full_zones("a1", "a2").having(
        storage_class("local", NO_PROVISIONER), volume("v", "local")
    )
    harness.having(claim("c", "local"), claim("d", "local"), volume("single"))
    harness.having(claim("s", bound_to="single", accessModes=["ReadWriteOncePod"]))
    pods = [urgent(name, volumes=mounts(each)) for name, each in zip("pq", claims, strict=True)]
    nominator = preemptions(harness, *pods)
    assert nominator == {"p": ("a1", ["on-a1"]), "q": ("", [])}
    assert let_victims_go(harness, nominator) == {"p": "a1"}


def test_a_nominee_keeps_its_room_through_a_failed_binding():
    harness = cluster(running("a", "n"))
    assert let_victims_go(harness, preemptions(harness, urgent())) == {"urgent": "n"}
    (refuse,) = harness.send(events.BindFailed(urgent(), "denied"))
    assert refuse.failure.nominated_node == "n"
    assert "Insufficient cpu" in harness.outcome(pod("opportunist"))
    assert harness.plan(after=10) == {"urgent": "n"}


def test_a_victim_that_cannot_be_deleted_is_passed_over():
    harness = cluster(running("a", "n"), running("b", "m"))
    assert preemptions(harness, urgent()) == {"urgent": ("n", ["a"])}
    harness.send(events.VictimsSpared("urgent", frozenset("a"), "denied"))
    assert preemptions(harness, after=1) == {"urgent": ("m", ["b"])}


def test_a_pod_that_takes_over_a_nomination_takes_over_the_evictions_it_needs():
    harness = cluster(running("a", "n", 2), victim := running("b", "n", 2, day=2))
    preemptions(harness, urgent("p"))
    assert preemptions(harness, higher := urgent("q", 2, priority=200)) == {
        "q": ("n", ["b"]),
        "p": ("", []),
    }
    harness.send(events.VictimsSpared("p", frozenset("ab")))
    assert harness.scheduler.recheck.eviction_holds(higher, victim)


def test_a_nomination_that_lands_after_it_was_given_up_is_cleared():
    harness = cluster(running("a", "n"))
    preemptions(harness, urgent("p"))
    preemptions(harness, urgent("q", priority=200))
    late = urgent("p", version=2, status={"nominatedNodeName": "n"})
    assert preemptions(harness, late, after=10) == {"p": ("", [])}


def test_a_pod_that_eviction_cannot_help_costs_one_search():
    nodes = [f"n{index}" for index in range(20)]
    harness = cluster(*(running(f"port-{name}", name, 1, 999, **PORT) for name in nodes))
    harness.running(*(running(f"low-{name}{i}", name, 1) for name in nodes for i in (0, 1)))
    harness.plan(*(urgent(f"p{index}", **PORT) for index in range(30)))
    harness.send(events.BoundPodGone("low-n30"))
    assert harness.plan(after=10) == {}
    assert harness.scheduler.preemption.search.nodes_examined == 20 + 1
