"""Rules between pods. The differential test has their details; these are about time and batches."""

from collections import Counter

from lambdag.cluster.pods.selector_counts import SelectorCounts
from lambdag.planner import events
from lambdag.sandbox.manifests import container
from tests.helpers import anti_affinity, term
from tests.objects import ZONE, namespace, pod_term, required, spread
from tests.unit.harness import Harness, node, pod

APP = {"app": "web"}
WEB = {"labels": APP}


def zones(*names):
    return Harness(*(node(name, labels={ZONE: name[0]}) for name in names))


def test_ports_hold_within_a_batch():
    containers = [container({}, ports=[{"containerPort": 1, "hostPort": 80}])]
    outcomes = zones("a1", "a2").plan(*(pod(name, containers=containers) for name in "pqr"))
    assert (outcomes["p"], outcomes["q"]) == ("a1", "a2")
    assert "2 node(s) didn't have free ports" in outcomes["r"]


def test_anti_affinity_and_spread_hold_within_a_batch():
    rules = {"affinity": anti_affinity(APP), "topologySpreadConstraints": [spread(APP)]}
    harness = zones("a1", "a2", "a3", "a4", "b1", "b2")
    outcomes = harness.plan(*(pod(f"p{index}", None, WEB, **rules) for index in range(6)))
    assert "pod topology spread" in outcomes.pop("p5")
    assert len(set(outcomes.values())) == 5
    assert Counter(name[0] for name in outcomes.values()) == {"a": 3, "b": 2}


def test_a_group_follows_its_first_pod():
    together = required("podAffinity", pod_term(APP, ZONE))
    harness = zones("a1", "b1", "a2")
    outcomes = harness.plan(*(pod(name, {"cpu": 3}, WEB, affinity=together) for name in "pqr"))
    assert (outcomes["p"], outcomes["q"]) == ("a1", "a2")
    assert "1 node(s) didn't match pod affinity rules" in outcomes["r"]


def test_a_pod_is_retried_when_its_partner_comes_and_withdrawn_if_it_goes():
    harness = zones("a1", "b1")
    assert "affinity" in harness.outcome(
        pod("fan", affinity=required("podAffinity", pod_term(APP)))
    )
    harness.running(pod("stranger", nodeName="b1"))
    assert harness.plan(after=10) == {}
    harness.running(pod("star", None, WEB, nodeName="b1"))
    assert harness.plan() == {"fan": "b1"}
    assert harness.scheduler.recheck.assumption_holds("fan")
    harness.send(events.BoundPodGone("star"))
    assert not harness.scheduler.recheck.assumption_holds("fan")


def test_a_negative_namespace_selector_follows_the_namespaces_labels():
    """kube-scheduler 1.34 takes such a selector to match every namespace."""
    harness = zones("a1").having(namespace("other", team="y"))
    harness.running(pod("rival", None, WEB | {"namespace": "other"}, nodeName="a1"))
    avoids = anti_affinity(APP, namespaceSelector=term("team", "NotIn", "x"))
    assert "anti-affinity" in harness.outcome(pod("p", affinity=avoids))
    harness.having(namespace("other", team="x"))
    assert harness.plan(after=1) == {"p": "a1"}


def test_the_work_for_a_pod_does_not_grow_with_the_pods_in_the_cluster(monkeypatch):
    def matches_tried(bystanders):
        harness = Harness(*(node(f"n{i}", {"pods": 999}, {ZONE: "ab"[i % 2]}) for i in range(10)))
        for index in range(bystanders):
            own = {"app": f"app{index}"}
            harness.running(
                pod(
                    f"other{index}", {}, {"labels": own}, nodeName="n0", affinity=anti_affinity(own)
                ),
                pod(f"sibling{index}", {}, WEB, nodeName=f"n{index % 2}"),
            )
        rules = {"affinity": anti_affinity(APP), "topologySpreadConstraints": [spread(APP)]}
        harness.plan(pod("first", {}, WEB, **rules))
        calls, matches = [], SelectorCounts.matches
        with monkeypatch.context() as patch:
            patch.setattr(
                SelectorCounts, "matches", lambda *given: calls.append(1) or matches(*given)
            )
            assert harness.outcome(pod("second", {}, WEB, **rules)).startswith("n")
        return len(calls)

    assert 0 < matches_tried(2) == matches_tried(400)
