"""The capacity bound may spare a trial only if the gang cannot fit."""

import itertools
import random

import pytest

from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.config.network_settings import GangSettings
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.model.node import HOSTNAME, ZONE
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.sandbox import manifests
from tests import objects
from tests.networks import in_volcano_group, volcano_group
from tests.unit.gang_harness import Gangs, placed


def host(name, cpu=8, **labels):
    return manifests.node(name, {"cpu": cpu}, {HOSTNAME: name, **labels})


def member(name, gang, size, labels=None, cpu=1, **spec):
    metadata = {"labels": {GANG_KEY: gang, **(labels or {})}, "annotations": {SIZE_KEY: str(size)}}
    return manifests.pod(name, {"cpu": cpu}, metadata, **spec)


def avoiding(labels, topology_key=HOSTNAME):
    return {"affinity": objects.required("podAntiAffinity", objects.pod_term(labels, topology_key))}


@pytest.mark.parametrize("profile", ["default", "pack", "kube-default"])
@pytest.mark.parametrize("leader", ["a-leader", "n-leader", "z-leader"])
def test_a_leader_that_all_avoid_is_placed_wherever_its_name_sorts(leader, profile):
    roles = {leader: "leader", "m-worker": "worker", "o-worker": "worker", "p-worker": "worker"}
    apart = avoiding({"role": "leader"})
    pods = [member(name, "g", 4, {"role": role}, **apart) for name, role in roles.items()]
    nodes = placed(Gangs(host("one"), host("two"), profile=profile).settle(*pods))
    assert nodes.keys() == roles.keys()
    assert list(nodes.values()).count(nodes[leader]) == 1


@pytest.mark.parametrize("in_subgroups", [False, True])
@pytest.mark.parametrize("key", [HOSTNAME, ZONE])
@pytest.mark.parametrize("leaders", [["a0"], ["z0"], ["a0", "a1"], ["z0", "z1"]])
@pytest.mark.parametrize(("holder", "avoided"), [("worker", "leader"), ("leader", "worker")])
def test_leaders_and_workers_get_a_node_each_whoever_has_the_term(
    holder, avoided, leaders, key, in_subgroups
):
    roles = dict.fromkeys(leaders, "leader") | dict.fromkeys(["m0", "m1", "m2"], "worker")
    policies = [{"name": "roles", "matchLabelKeys": ["role"]}] * in_subgroups
    objects_ = [volcano_group("g", len(roles), subGroupPolicy=policies)]
    for name, role in roles.items():
        metadata, term = in_volcano_group("g"), avoiding({"role": avoided}, key)
        metadata["labels"] = {"role": role}
        objects_.append(manifests.pod(name, {"cpu": 1}, metadata, **term if role == holder else {}))
    hosts = [host(name, **{ZONE: name}) for name in ("one", "two")]
    nodes = placed(Gangs(*hosts, profile="kube-default").settle(*objects_))
    assert nodes.keys() == roles.keys()
    assert len({(roles[name], node) for name, node in nodes.items()}) == 2


@pytest.mark.parametrize("leader", ["a-leader", "z-leader"])
def test_a_gang_with_a_leader_that_all_avoid_reserves_a_node_for_each_side(leader):
    running = [manifests.pod(f"job-{n}", {"cpu": 4}, nodeName=f"n{n}") for n in range(3)]
    settings = GangSettings(reserve_after_seconds=60)
    harness = Gangs(*(host(f"n{n}", 4) for n in range(3)), *running, gangs=settings)
    roles = {leader: "leader", "m0": "worker", "m1": "worker", "m2": "worker"}
    apart = avoiding({"role": "leader"})
    harness.settle(*(member(name, "g", 4, {"role": role}, **apart) for name, role in roles.items()))
    assert not placed(harness.delete("job-0").settle(after=60))
    assert not placed(harness.settle(manifests.pod("newcomer", {"cpu": 4})))
    assert placed(harness.delete("job-1").settle()).keys() == roles.keys()


def test_a_waiting_gang_is_woken_for_the_members_that_a_new_term_does_not_keep_out():
    fillers = [manifests.pod(f"filler-{n}", {"cpu": 1}, nodeName="n") for n in range(2)]
    harness, term = Gangs(host("n", 2), *fillers), avoiding({"nobody": "here"})
    spec = {"preemptionPolicy": "Never", **term}
    harness.settle(*(member(f"g-{r}", "g", 2, {"rank": r}, **spec) for r in "012"))
    harness.delete("filler-0").plan()
    harness.add(manifests.pod("guard", {}, nodeName="n", **avoiding({"rank": "2"}))).plan()
    assert placed(harness.delete("filler-1").plan()) == {"g-0": "n", "g-1": "n"}


def test_a_member_whose_claim_is_missing_does_not_speak_for_the_others():
    pods = [member("g-0", "g", 2, volumes=objects.mounts("missing")), member("g-1", "g", 2)]
    outcomes = Gangs(host("n")).settle(*pods, member("g-2", "g", 2))
    assert placed(outcomes) == {"g-1": "n", "g-2": "n"}


def test_a_gang_is_woken_though_an_earlier_one_with_other_labels_is_still_kept_out():
    guard = manifests.pod("guard", {"cpu": 1}, nodeName="n", **avoiding({"team": "noisy"}))
    harness = Gangs(host("n", 3), guard, manifests.pod("filler", {"cpu": 2}, nodeName="n"))
    for team in ("noisy", "quiet"):
        # A gang that may preempt would be woken to look for victims in any case.
        spec = {"labels": {"team": team}, "preemptionPolicy": "Never"}
        pods = [member(f"{team}-{rank}", team, 2, **spec) for rank in range(2)]
        assert not placed(harness.settle(*pods))
    assert placed(harness.delete("filler").plan()) == {"quiet-0": "n", "quiet-1": "n"}


def most_that_fit(scheduler, pods):
    """By trying every node, or none, for each pod."""
    cluster = scheduler.cluster

    def search(transaction, left):
        if not left:
            return 0
        most, checkpoint = search(transaction, left[1:]), transaction.checkpoint()
        for row in scheduler.filters.for_pod(left[0]).feasible().nonzero()[0].tolist():
            transaction.place(Assignment(left[0], row))
            most = max(most, 1 + search(transaction, left[1:]))
            transaction.rollback(checkpoint)
        return most

    with Transaction(cluster) as transaction:
        return search(transaction, pods)


def random_gang(chance):
    def rules():
        role, port = {"role": chance.choice("xy")}, {"ports": [{"hostPort": 80}]}
        return chance.choice(
            [
                {},
                avoiding(role),
                avoiding(role, ZONE),
                {"affinity": objects.required("podAffinity", objects.pod_term(role))},
                {"containers": [{"name": "c", "resources": {"requests": {"cpu": 1}}, **port}]},
            ]
        )

    def random_pod(name, rule, cpu, **spec):
        metadata = {"uid": name, "labels": {"role": chance.choice("xy")}}
        return manifests.pod(name, {"cpu": cpu}, metadata, **rule, **spec)

    nodes = [host(f"n{n}", chance.randint(1, 4), **{ZONE: chance.choice("ab")}) for n in range(3)]
    running = [
        random_pod(f"r{n}", rules(), 1, nodeName=f"n{n}") for n in range(chance.randint(0, 2))
    ]
    roles = itertools.cycle([(rules(), chance.randint(1, 2)) for _ in range(chance.randint(1, 2))])
    members = [read_pod(random_pod(f"m{n}", *next(roles))) for n in range(4)]
    return Gangs(*nodes, *running).scheduler, members


def test_the_bound_is_never_below_what_a_search_of_every_placement_finds():
    exact = 0
    for seed in range(120):
        scheduler, pods = random_gang(random.Random(seed))
        sub_gang = SubGang(pods, len(pods), bool, [], keeps_close=False)
        bound, most = CapacityBound(scheduler.filters), most_that_fit(scheduler, pods)
        bounded = bound.most_placed(sub_gang, sub_gang.domains(scheduler.cluster))[0]
        assert bounded >= most, seed
        exact += bounded == most < len(pods)
    assert exact >= 10  # Or a bound that never rules anything out would pass.
