"""The search for bad cases measures what it says, and catches a bad profile."""

import json
import subprocess
import sys

import pytest

from benchmarks.bad_cases import cases
from benchmarks.bad_cases.__main__ import report
from benchmarks.bad_cases.cases import Case, Group, Host, Size
from benchmarks.bad_cases.measures import Faults, Trial
from benchmarks.bad_cases.search import losses
from tests.helpers import ROOT
from tests.objects import HOSTNAME, ZONE

NODE, SMALL = Size(8, 32), Size(1, 4)
HOSTS = [Host(f"n{number}", NODE, "ab"[number % 2]) for number in range(4)]
WHOLE_NODES = Case(HOSTS, [Group("small", SMALL, 8), Group("large", NODE, 3)])


def judged(group, nodes, hosts=HOSTS):
    """The group's pods run on the nodes with those numbers."""
    placements = {f"{group.name}-{rank}": f"n{number}" for rank, number in enumerate(nodes)}
    return Trial(Case(hosts, [group])).judge(placements)


def test_pending_work_counts_both_pods_and_their_size():
    trial = Trial(Case(HOSTS, [Group("small", Size(2, 8), 1), Group("large", Size(6, 24), 1)]))
    assert trial.judge({"small-0": "n0", "large-0": "n0"}) == Faults(0, 0, 0)
    assert trial.judge({"large-0": "n0"}).work == (50 + 25) / 2
    assert trial.judge({"small-0": "n0"}).work == (50 + 75) / 2
    assert trial.judge({}).work == 100


def test_a_pile_is_what_exceeds_a_nodes_share_of_the_cores():
    group, unequal = Group("g", Size(), 4), [HOSTS[0]._replace(size=Size(24, 96)), HOSTS[1]]
    assert judged(group, [0, 1, 2, 3]).pile == 0
    assert judged(group, [0, 0, 0, 0]).pile == 75
    assert judged(group, [0, 0, 0, 1], unequal).pile == 0
    assert judged(group._replace(size=SMALL), [0, 0, 0, 0]).pile == 0


def test_a_pile_on_the_only_node_with_room_is_no_fault_but_one_on_a_full_node_is():
    group, hosts = Group("g", Size(), 4), [HOSTS[0], HOSTS[1]._replace(running=Size(1, 32))]
    assert judged(group, [0, 0, 0, 0], hosts).pile == 0
    assert judged(group, [1, 1, 1, 1], hosts).pile == 50


@pytest.mark.parametrize(
    ("fields", "nodes", "percent"),
    [
        ({}, [0, 0, 0, 0], 0),
        ({"zone": "a"}, [0, 2, 2, 1], 25),
        ({"avoids_own_nodes": True}, [0, 1, 2, 3], 0),
        ({"avoids_own_nodes": True}, [0, 0, 1, 2], 50),
        ({"spread": (ZONE, 1)}, [0, 0, 1, 1], 0),
        ({"spread": (ZONE, 1)}, [0, 0, 2, 1], 75),
        ({"spread": (HOSTNAME, 2)}, [0, 0, 1, 1], 0),
        ({"is_replica_set": True}, [0, 0, 0, 1], 0),
        ({"is_replica_set": True}, [0, 0, 0, 0], 100),
    ],
)
def test_unmet_preferences(fields, nodes, percent):
    assert judged(Group("g", SMALL, 4, **fields), nodes).preferences == percent


def test_a_preference_counts_only_if_a_node_with_room_meets_it():
    tainted, group = HOSTS[0]._replace(is_tainted=True), Group("g", SMALL, 1)
    assert judged(group, [0], [tainted, HOSTS[1]]).preferences == 100
    assert judged(group, [0], [tainted, HOSTS[1]._replace(running=NODE)]).preferences == 0


@pytest.mark.parametrize(
    ("case", "profile", "fault", "rival"),
    [
        (WHOLE_NODES, "least-allocated", "work", "kube-packing"),
        (Case(HOSTS, [Group("g", Size(), 12)]), "most-allocated", "pile", "kube-default"),
        (Case(HOSTS, [Group("g", SMALL, 4, zone="b")]), "dominant", "preferences", "kube-default"),
    ],
)
def test_a_bad_profile_is_caught(case, profile, fault, rival):
    assert {each.fault for each in losses(case, profile, [rival])} == {fault}
    assert losses(case, rival, [rival]) == []


def test_the_shuffles_break_ties_both_ways():
    """Both nodes score the same for the small pod, and only one can take the large."""
    hosts = [Host("n0", Size(8, 32, 1), "a"), Host("n1", NODE, "a")]
    trial = Trial(Case(hosts, [Group("small", SMALL, 1), Group("large", Size(8, 32, 1), 1)]))
    small_first = [each for each in range(40) if trial.case.arrivals(each)[0] == "small-0"]
    pending = [trial.run("kube-packing", each, at_once=False).work for each in small_first]
    assert min(pending) == 0 < max(pending)


def test_the_cases_have_every_kind_of_input():
    drawn = list(map(cases.generated, range(100)))
    assert drawn == list(map(cases.generated, range(100)))
    hosts = [host for case in drawn for host in case.hosts]
    groups = [group for case in drawn for group in case.groups]
    for field in ("rack", "is_tainted", "running"):
        assert any(getattr(host, field) for host in hosts), field
    for field in ("is_replica_set", "zone", "avoids_own_nodes", "spread"):
        assert any(getattr(group, field) for group in groups), field
    asked_for = {tuple(map(bool, group.size)) for group in groups}
    assert asked_for >= {(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0), (1, 1, 1)}


def test_the_printed_command_repeats_a_loss(tmp_path, capsys):
    case = WHOLE_NODES._replace(
        groups=[g._replace(is_replica_set=True) for g in WHOLE_NODES.groups]
    )
    loss = losses(case, "least-allocated", ["most-allocated"])[-1]
    report(7, case, [loss], "least-allocated", tmp_path)
    command = [sys.executable, "-m", *capsys.readouterr().out.strip().splitlines()[-1].split()]
    done = subprocess.run([*command, "-o", "json"], cwd=ROOT, capture_output=True, text=True)
    placed = json.loads(done.stdout)["placements"]
    trial = Trial(case)
    faults = trial.judge({key.removeprefix("default/"): node for key, node in placed.items()})
    assert faults == trial.run("least-allocated", loss.worst_shuffle, at_once=loss.at_once)
    assert faults.work > 0
