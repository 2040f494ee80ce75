"""A ScheduleAnyway constraint that is met within its own skew leaves the choice to packing."""

import random
from collections import Counter

import numpy as np
import pytest

from lambdag.config import scorers
from lambdag.config.profiles import Profile, tier
from lambdag.planner.placement import fitting, reordering
from tests import objects
from tests.helpers import GPU, term
from tests.objects import HOSTNAME, ZONE
from tests.unit.harness import Harness, node, pod, scores_of
from tests.unit.test_move_search import gpu_node, moves, running, search, waiting

WEB = {"app": "web"}
RACK = "example.com/rack"
BY_SKEW = scorers.TopologySpread(form="skew")


def spreads(skews, when="ScheduleAnyway", **fields):
    listed = [objects.spread(WEB, key, skew, when, **fields) for key, skew in skews.items()]
    return {"topologySpreadConstraints": listed}


def replicas(count, skews, requests=None, metadata=None):
    metadata = metadata or {"labels": WEB}
    requests = requests or {"cpu": 1, "memory": "1Gi", GPU: 1}
    return [pod(f"web-{n}", requests, metadata, **spreads(skews)) for n in range(count)]


def with_replicas(harness, **counts):
    for name, count in counts.items():
        small = {"cpu": "1m"}
        harness.running(
            *(pod(f"{name}-{n}", small, {"labels": WEB}, nodeName=name) for n in range(count))
        )
    return harness


def points(harness, scored):
    context = harness.scheduler.profiles.context(scored)
    return scores_of(BY_SKEW, context, range(len(context.cluster.table))).tolist()


def twelve_nodes(profile):
    return Harness(*(gpu_node(f"n{n}") for n in range(12)), profile=profile)


def per_node(outcomes):
    return sorted(Counter(outcomes.values()).values())


@pytest.mark.parametrize("profile", ["default", "pack"])
@pytest.mark.parametrize(("skew", "counts"), [(1, [1] * 8), (2, [2] * 4), (5, [3, 5])])
def test_replicas_share_nodes_as_far_as_their_skew_allows(profile, skew, counts):
    pods = replicas(8, {HOSTNAME: skew})
    assert per_node(twelve_nodes(profile).plan(*pods)) == counts
    harness = twelve_nodes(profile)
    assert per_node({each.name: harness.outcome(each) for each in pods}) == counts


def test_so_do_the_members_of_a_gang():
    gang = {"labels": WEB | {"lambdag.io/gang": "g"}, "annotations": {"lambdag.io/gang-size": "8"}}
    members = replicas(8, {HOSTNAME: 2}, metadata=gang)
    assert per_node(twelve_nodes("default").plan(*members)) == [2] * 4


STORED = Profile((tier(scorers.TopologySpread()), tier(scorers.MostAllocated())))


@pytest.mark.parametrize("profile", ["kube-default", "kube-packing", "fit-plus", STORED])
def test_other_profiles_keep_kube_schedulers_points(profile):
    assert per_node(twelve_nodes(profile).plan(*replicas(8, {HOSTNAME: 2}))) == [1] * 8


def test_nodes_beyond_the_skew_rank_by_how_far_and_those_with_no_label_last():
    nodes = [*(node(name, labels={ZONE: name}) for name in "abcde"), node("bare")]
    harness = with_replicas(Harness(*nodes), a=1, b=2, c=3, d=4, e=9)
    *labelled, bare = points(harness, *replicas(1, {ZONE: 2}))
    assert labelled == [100, 100, 50, 100 / 3, 12.5]
    assert bare < 1
    uncounted = pod("other", **spreads({ZONE: 2}))
    assert points(harness, uncounted)[:4] == [100, 100, 100, 50]


def test_a_full_zone_still_sets_the_minimum():
    sizes = {"a": 50, "b": 50, "full": 0}
    nodes = (node(name, {"cpu": cpu}, {ZONE: name}) for name, cpu in sizes.items())
    outcomes = Harness(*nodes, profile="pack").plan(*replicas(8, {ZONE: 3}, {"cpu": 1}))
    assert Counter(outcomes.values()) == {"a": 4, "b": 4}


def test_a_label_that_no_node_has_leaves_the_other_constraints_in_force():
    pods = replicas(8, {ZONE: 1, HOSTNAME: 2})
    assert per_node(twelve_nodes("pack").plan(*pods)) == [2] * 4


def test_a_preferred_node_is_worth_a_broken_skew():
    harness = with_replicas(Harness(node("other"), node("liked", labels={"spot": "1"})), liked=3)
    liking = objects.preferred("nodeAffinity", (1, term("spot", "In", "1")))
    liker = pod("p", None, {"labels": WEB}, affinity=liking, **spreads({HOSTNAME: 1}))
    assert harness.outcome(liker) == "liked"


def test_the_best_nodes_are_those_that_the_hard_constraints_would_pass():
    told_apart = 0
    for chance in map(random.Random, range(60)):
        nodes = [
            node(
                f"n{n}",
                {"cpu": 9},
                {ZONE: chance.choice("abc"), RACK: chance.choice("pq"), "disk": disk},
                taints=[{"key": "t", "effect": "NoSchedule"}] * (chance.random() < 0.2),
            )
            for n, disk in enumerate(chance.choices(["ssd", "hdd"], [3, 1], k=6))
        ]
        harness = with_replicas(Harness(*nodes), **{n.name: chance.randrange(3) for n in nodes})
        keys = chance.sample([ZONE, RACK, HOSTNAME], chance.randint(1, 2))
        skews = {key: chance.randint(1, 3) for key in keys}
        policies = {
            policy: chance.choice(["Honor", "Ignore"])
            for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy")
        }
        soft, hard = (
            pod(
                "p",
                None,
                {"labels": WEB},
                nodeSelector={"disk": "ssd"},
                **spreads(*how, **policies),
            )
            for how in ((skews,), (skews, "DoNotSchedule"))
        )
        fits, passes = (harness.scheduler.filters.for_pod(p).feasible() for p in (soft, hard))
        if passes.any():
            assert ((np.array(points(harness, soft)) == 100) & fits).tolist() == passes.tolist()
            told_apart += (fits != passes).any()
    assert told_apart > 20


@pytest.mark.parametrize("profile", ["default", "pack"])
def test_moves_within_a_batch_keep_the_skew(profile):
    for chance in map(random.Random, range(40)):
        sizes = [{"cpu": chance.randint(30, 90), "memory": chance.randint(30, 90)} for _ in "abc"]
        counts, skew = {"a": 0, "b": chance.randint(0, 1), "c": 1}, chance.randint(1, 3)
        harness = with_replicas(Harness(*map(node, counts, sizes), profile=profile), **counts)
        harness.running(
            *(
                pod(f"on-{n}", {r: chance.randint(1, 9) for r in sizes[0]}, nodeName=n)
                for n in counts
            )
        )
        pods = [
            pod(
                f"p{n}",
                {resource: chance.randint(1, 4) for resource in sizes[0]},
                {"labels": WEB},
                **spreads({HOSTNAME: skew}),
            )
            for n in range(chance.randint(2, 5))
        ]
        placed = Counter(harness.plan(*pods).values())
        totals = [count + placed[name] for name, count in counts.items()]
        assert max(totals) - min(totals) <= skew


@pytest.mark.parametrize("skew", [1, 2, 5])
def test_a_replica_makes_room_for_a_later_pod_while_some_node_has_none(skew):
    profile = Profile((tier(BY_SKEW), tier(scorers.MostAllocated())), moves_per_pod=100)
    sizes = {"a": 4, "b": 100, "c": 100}
    harness = Harness(*(node(name, {"cpu": cpu}) for name, cpu in sizes.items()), profile=profile)
    whole = pod("whole", {"cpu": 4}, nodeSelector={HOSTNAME: "a"})
    outcomes = harness.plan(*replicas(2, {HOSTNAME: skew}, {"cpu": 3}), whole)
    assert outcomes["whole"] == "a"
    assert {outcomes["web-0"], outcomes["web-1"]} <= {"b", "c"}


def test_no_move_lowers_the_minimum_that_later_replicas_counted_on(monkeypatch):
    monkeypatch.setattr(reordering, "_MOST_TRIES", 0)  # It would place `whole` first.
    monkeypatch.setattr(fitting, "MOST_PODS", 0)  # So would this.
    profile = Profile((tier(BY_SKEW), tier(scorers.MostAllocated())), moves_per_pod=100)
    nodes = node("a", {"cpu": 4}), node("b", {"cpu": 100}), node("c", {"cpu": 100})
    harness = with_replicas(Harness(*nodes, profile=profile), b=1, c=1)
    harness.running(pod("half", {"cpu": 50}, nodeName="b"))
    pods = replicas(3, {HOSTNAME: 2}, {"cpu": 3})
    outcomes = harness.plan(*pods, pod("whole", {"cpu": 4}, nodeSelector={HOSTNAME: "a"}))
    totals = Counter(["b", "c", *(outcomes[each.name] for each in pods)])
    assert max(totals.values()) - min(totals[name] for name in "abc") <= 2


@pytest.mark.parametrize(("skew", "destination"), [(1, "roomy"), (2, "tight")])
def test_a_moved_pod_takes_a_tighter_fit_only_within_its_skew(skew, destination):
    web = {"labels": WEB, **spreads({HOSTNAME: skew})}
    stays = {"lambdag.io/movable": "false"}
    harness = Harness(*map(gpu_node, ("source", "tight", "roomy", "other"))).running(
        running("moved", 1, "source", **web),
        running("sibling", 7, "tight", annotations=stays, **web),
        running("pinned", 1, "roomy", annotations=stays),
        running("large", 8, "other", annotations=stays),
    )
    harness.seeing(gpu_node("second")).running(running("plain", 1, "second"))
    found = search(harness, waiting("w0", 8), waiting("w1", 8))
    assert dict(moves(found))["moved"] == destination
