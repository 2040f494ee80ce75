"""The work for a pod does not grow with its job, and the indexes that see to that are right."""

import itertools
import random
import sys
from collections import Counter

import pytest

from lambdag.claims.volumes.match import VolumeMatch
from lambdag.cluster.changes import PodQuery
from lambdag.model import catalog
from lambdag.planner import actions, events
from tests import objects
from tests.objects import HOSTNAME, ZONE, claim, mounts, preferred, required, volume
from tests.unit.harness import Harness, gone, node, pod
from tests.unit.invariants import by_row

LOCAL = objects.storage_class("local", objects.NO_PROVISIONER)


def nodes(count):
    return [node(f"n{i}", {"cpu": 64}, {ZONE: f"z{i % 3}"}) for i in range(count)]


def calls_during(work):
    """How many Python functions it calls."""
    calls = itertools.count()
    sys.setprofile(lambda _frame, event, _arg: event == "call" and next(calls))
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(calls)


def assert_linear(job):
    """`job` sets up a job of some size, and returns the function that schedules it."""
    job(4)()  # The first call of a kernel loads it.
    small, large = (calls_during(job(size)) / size for size in (20, 120))
    assert large < 1.2 * small


def other_jobs(name, topology_key=HOSTNAME):
    expressions = [
        {"key": "job", "operator": "Exists"},
        {"key": "job", "operator": "NotIn", "values": [name]},
    ]
    return {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology_key}


def spreading(name, when):
    constraint = other_jobs(name, ZONE) | {"maxSkew": 1, "whenUnsatisfiable": when}
    return {"topologySpreadConstraints": [constraint]}


RULES = {
    "anti-affinity": lambda name: {"affinity": required("podAntiAffinity", other_jobs(name))},
    "affinity": lambda name: {"affinity": required("podAffinity", other_jobs(name, ZONE))},
    "preferred": lambda name: {"affinity": preferred("podAntiAffinity", (1, other_jobs(name)))},
    "hard spread": lambda name: spreading(name, "DoNotSchedule"),
    "soft spread": lambda name: spreading(name, "ScheduleAnyway"),
}


@pytest.mark.parametrize("rule", RULES)
def test_terms_that_name_all_other_jobs(rule):
    def member(name, **spec):
        return pod(name, None, {"labels": {"job": name}}, **RULES[rule](name), **spec)

    def job(size):
        harness = Harness(*nodes(2 * size))
        running = [member(f"old-{i}", nodeName=f"n{i}") for i in range(size)]
        waiting = [member(f"new-{i}") for i in range(size)]

        def schedule():
            harness.running(*running).plan(*waiting)
            assert all(harness.scheduler.recheck.assumption_holds(each.uid) for each in waiting)

        return schedule

    assert_linear(job)


def test_a_job_shares_its_node_with_no_other_and_gets_the_one_that_is_left():
    def member(name):
        return pod(name, None, {"labels": {"job": name[0]}}, **RULES["anti-affinity"](name[0]))

    harness = Harness(*nodes(2))
    outcomes = harness.plan(
        *map(member, ["a1", "b1", "a2", "c1"]), pod("d1", None, {"labels": {"job": "d"}})
    )
    assert outcomes["a1"] == outcomes["a2"] != outcomes["b1"]
    assert "didn't match pod anti-affinity rules" in outcomes["c1"]
    assert "existing pods anti-affinity" in outcomes["d1"]
    harness.send(events.BoundPodGone("b1"))
    assert harness.plan(after=10)["c1"] == outcomes["b1"]


@pytest.mark.parametrize("seed", range(10))
def test_counts_with_exclusions_equal_a_plain_count(seed):
    chance = random.Random(seed)

    def random_term():
        expressions = [
            {"key": chance.choice("abc"), "operator": operator}
            | (
                {}
                if operator == "Exists"
                else {"values": chance.sample("xyz", chance.randint(1, 2))}
            )
            for operator in chance.choices(
                ["NotIn", "Exists", "In"], [4, 1, 1], k=chance.randint(0, 5)
            )
        ]
        namespaces = chance.choice([["default"], ["default", "other"]])
        return {
            "labelSelector": {"matchExpressions": expressions},
            "topologyKey": ZONE,
            "namespaces": namespaces,
        }

    def random_pod(name):
        labels = {key: chance.choice("xyz") for key in "abc" if chance.random() < 0.7}
        metadata = {"labels": labels, "namespace": chance.choice(["default", "other"])}
        rules = required("podAntiAffinity", random_term(), random_term())
        return pod(name, {}, metadata, nodeName=f"n{chance.randrange(4)}", affinity=rules)

    harness = Harness(*nodes(4))
    cluster = harness.scheduler.cluster
    counts, placed = cluster.selector_counts, cluster.placements.values()
    for step in range(30):
        harness.running(newcomer := random_pod(f"p{step}"))
        if step % 3 == 0:
            harness.send(events.BoundPodGone(chance.choice(list(cluster.placements))))
        for holder, _ in placed:
            query = PodQuery(tuple(term.pods for term in holder.inter_pod.anti_affinity))
            plain = Counter(row for each, row in placed if counts.counts(query, each))
            assert by_row(counts.count(query)) == plain
        naming = cluster.existing_constraints.anti_affinity_counts.naming(newcomer)
        assert sum((Counter(by_row(each)) for _, each in naming), Counter()) == Counter(
            row
            for each, row in placed
            for term in each.inter_pod.anti_affinity
            if counts.matches(term.pods, newcomer)
        )


@pytest.mark.parametrize("supply", ["volumes", "labelled volumes", "capacities"])
def test_pods_with_local_storage(supply):
    def job(size):
        harness, names = Harness(*nodes(size)), [f"p{i}" for i in range(size)]
        for i, name in enumerate(names):
            at, own = {HOSTNAME: f"n{i}"}, {"for": name}
            if supply == "capacities":
                harness.having(objects.capacity(name, "local", at, capacity="900Gi"))
            else:
                disks = (volume(f"{name}-{d}", "local", 900, at, {"labels": own}) for d in range(4))
                harness.having(*disks)
            selector = {"selector": {"matchLabels": own}} if supply == "labelled volumes" else {}
            harness.having(claim(name, "local", 1 + i, **selector))
        dynamic = objects.storage_class("local"), objects.csi_driver(objects.DRIVER, True)
        harness.having(*dynamic if supply == "capacities" else [LOCAL]).plan()
        waiting = [pod(name, {"cpu": 32}, volumes=mounts(name)) for name in names]

        def schedule():
            harness.plan(*waiting)
            writes = harness.actions
            assert [type(each) for each in writes] == [actions.ClaimVolumes] * size
            for write in writes:  # Each write changes a volume, while the other pods still wait.
                harness.send(events.VolumesClaimed(write, {write.choices[0].claim.key: "9"}))
                harness.having(volume(f"{write.pod.name}-new", "other")).plan()

        return schedule

    assert_linear(job)


def plain_choice(cluster, claims, row, assumed):
    """Each claim in order of size takes the smallest volume that is left."""
    at, taken = cluster.table.nodes[row], list(assumed)
    for each in sorted(claims, key=lambda claim: claim.size):
        suitable = [
            (v.size, v.name)
            for v in cluster.objects.of(catalog.VOLUMES).values()
            if v.is_free and v.name not in taken and v.can_hold(each)
            if v.suits(each.access_modes, each.selector)
            if v.affinity is None or any(term.accepts(at.name, at.labels) for term in v.affinity)
        ]
        taken.append(min(suitable)[1] if suitable else None)
    return taken[len(assumed) :]


@pytest.mark.parametrize("seed", range(10))
def test_the_index_of_free_volumes_equals_a_plain_search(seed, monkeypatch):
    monkeypatch.setattr("lambdag.cluster.storage.free_volumes._SPARE_GROUPS", seed % 3)
    chance, harness = random.Random(seed), Harness(*nodes(4)).having(LOCAL)
    cluster, modes = (
        harness.scheduler.cluster,
        [["ReadWriteOnce"], ["ReadWriteOnce", "ReadOnlyMany"]],
    )
    places = [{HOSTNAME: f"n{i}"} for i in range(4)] + [{ZONE: "z0"}, None][: seed % 3]
    selectors = [{}, {"selector": {"matchLabels": {"disk": "a"}}}]
    for name in "abcdef":
        spec = {"accessModes": chance.choice(modes), **chance.choice(selectors)}
        harness.having(claim(name, "local", chance.randint(1, 5), **spec))
    harness.having(claim("others", "local"))
    assumed = []
    for step in range(80):
        disk = volume(
            f"v{chance.randrange(20)}",
            chance.choice(["local"] * 5 + ["other"]),
            chance.randint(1, 6),
            chance.choice(places),
            {"labels": {"disk": chance.choice("ab")}},
            chance.choice(["Available"] * 5 + ["Released"]),
            accessModes=chance.choice(modes),
        )
        harness.send(gone(disk)) if chance.random() < 0.2 else harness.having(disk, version=step)
        harness.seeing(node(f"n{step % 4}", labels={ZONE: f"z{chance.randrange(2)}"}))
        cluster.storage.forget("other", assumed)
        assumed = VolumeMatch(cluster, [cluster.storage.claims["default/others"]]).choices(step % 4)
        cluster.storage.assume("other", assumed)

        claims = [cluster.storage.claims[f"default/{name}"] for name in chance.sample("abcdef", 3)]
        match, taken = VolumeMatch(cluster, claims), [c.volume and c.volume.name for c in assumed]
        for row in range(4):
            found = [each.volume and each.volume.name for each in match.choices(row)]
            assert found == plain_choice(cluster, claims, row, taken)
    cluster.storage.forget("other", assumed)
