"""Preemption and gangs, when it is devices that are short."""

import itertools
import random
from collections import Counter

import pytest

from lambdag.config.network_settings import GangSettings, TopologySettings
from lambdag.planner import actions, events
from tests import gpus
from tests.device_manifests import claim, from_templates, resource_slice, want
from tests.gpus import mig, shared
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import node, pod
from tests.unit.test_device_claims import FULL, owned


def run(harness, name, *requests, **fields):
    """As a bound pod, which preemption deletes."""
    harness.ask(name, *requests, **fields)
    bind(harness)


def bind(harness):
    for each in harness.of_type(actions.Bind):
        harness.running(type(each.pod)(**fields_of(each.pod) | {"node_name": each.node_name}))


def fields_of(value):
    return {name: getattr(value, name) for name in value.__struct_fields__}


def victims(harness):
    return sorted(
        each.name
        for refuse in harness.of_type(actions.MarkUnschedulable)
        for each in refuse.victims
    )


def test_only_the_pod_that_has_the_right_device_is_evicted():
    harness = Devices(resource_slice("n", [gpus.gpu(name, model=name) for name in "ab"]))
    harness.running(pod("no-device", nodeName="n", priority=-5))
    run(harness, "has-a", gpus.model("a"), priority=-3)
    run(harness, "has-b", gpus.model("b"))
    assert "making room on n" in harness.ask("urgent", gpus.model("b"), priority=9)
    assert victims(harness) == ["has-b"]
    assert harness.scheduler.recheck.eviction_holds(claimant("urgent"), claimant("has-b"))


def test_just_enough_shares_are_evicted():
    harness = Devices(resource_slice("n", [shared("d", 16)]))
    for priority, size in enumerate([2, 8, 6]):
        run(harness, f"has-{size}", want(share={"memory": f"{size}Gi"}), priority=priority)
    harness.ask("urgent", want(share={"memory": "9Gi"}), priority=9)
    assert victims(harness) == ["has-2", "has-8"]


def test_the_partitions_that_overlap_are_evicted():
    harness = Devices(gpus.a100s("n", 1))
    for index in range(7):
        run(harness, f"p{index}", mig("1g.5gb"))
    harness.ask("urgent", mig("4g.20gb"), priority=9)
    assert sorted(harness.devices(name)[0][-1] for name in victims(harness)) == list("0123")


@pytest.mark.parametrize(("priority", "expected"), [(0, ["p", "q"]), (20, [])])
def test_a_shared_claim_is_freed_only_if_all_its_pods_go(priority, expected):
    harness = Devices(gpus.gpus("n", 1), claim("c"))
    harness.settle(claimant("p", "c"), claimant("q", "c", priority=priority))
    bind(harness)
    harness.ask("urgent", priority=9)
    assert victims(harness) == expected


def test_nobody_is_evicted_for_a_claim_that_meets_an_error():
    harness = Devices(gpus.gpus("a", 1, model="x"), gpus.gpus("bare", 1))
    run(harness, "low", nodeSelector={"kubernetes.io/hostname": "a"})
    assert "CEL error" in harness.ask("urgent", gpus.model("x"), priority=9)
    assert victims(harness) == []


def test_the_preemptor_waits_for_the_devices_too_and_nobody_takes_them_meanwhile():
    harness = Devices(gpus.gpus("n", 4))
    for name in "abcd":
        run(harness, name)
    harness.ask("urgent", want(count=2), priority=9)
    first, second = victims(harness)
    harness.leave(first)
    assert FULL in harness.ask("small", priority=0)
    last = harness.leave(second, is_cleared=False)
    harness.settle(after=400)
    assert victims(harness) == []
    harness.clear_up_after(last)
    assert harness.settle()["urgent"] == "n"


def test_nobody_is_evicted_while_enough_devices_are_about_to_be_free():
    harness = Devices(gpus.gpus("a", 1), gpus.gpus("b", 1))
    run(harness, "done")
    run(harness, "low")
    home = harness.devices("done")
    done = harness.leave("done", is_cleared=False)
    harness.ask("urgent", priority=9)
    assert victims(harness) == []
    harness.clear_up_after(done)
    harness.settle()
    assert harness.devices("urgent") == home


@pytest.mark.parametrize("turns_up", [False, True])
def test_after_a_restart_a_nominee_waits_for_the_devices_of_a_victim_that_has_gone(turns_up):
    harness = Devices(gpus.gpus("n", 2))
    for name, device in (("gone", "gpu-0"), ("low", "gpu-1")):
        harness.having(gpus.allocated(claim(name), "n", device, pod=name))
    harness.running(claimant("low", nodeName="n"))
    harness.ask("urgent", priority=9, status={"nominatedNodeName": "n"})
    assert victims(harness) == []
    if turns_up:
        harness.running(claimant("gone", nodeName="n", priority=20))
        harness.settle(after=10)
        assert victims(harness) == ["low"]
    else:
        harness.having(claim("gone"))
        assert harness.settle(after=10) == {"urgent": "n"}


def test_a_higher_priority_may_take_the_reserved_device():
    harness = Devices(gpus.gpus("n", 2))
    run(harness, "low")
    harness.ask("urgent", want(count=2), priority=9)
    assert FULL in harness.ask("equal", priority=9, preemptionPolicy="Never")
    assert harness.ask("higher", priority=10) == ["n/gpu-1"]


def test_reserved_devices_are_let_go_with_the_nominee():
    harness = Devices(gpus.gpus("n", 2))
    run(harness, "low")
    harness.ask("urgent", want(count=2), priority=9)
    harness.ask("small")
    harness.send(events.PendingPodGone("urgent"))
    assert harness.settle(after=10) == {"small": "n"}


def gang(harness, size, *requests, name="g", annotations=None, each_its_own=False, **fields):
    """Each member has a claim from a template."""
    metadata = {
        "labels": {"lambdag.io/gang": name},
        "annotations": {"lambdag.io/gang-size": str(size), **(annotations or {})},
    }
    members = []
    for index in range(size):
        member = f"{name}{index}"
        own, template = ([requests[index]], member) if each_its_own else (requests, "gpu")
        harness.having(owned(claim(member, *own), member))
        status = {"resourceClaimStatuses": [{"name": template, "resourceClaimName": member}]}
        members.append(
            pod(
                member,
                None,
                metadata,
                status=status,
                resourceClaims=from_templates(template),
                **fields,
            )
        )
    return members


def test_a_gang_gets_all_its_devices_or_none():
    harness = Devices(gpus.gpus("a", 4), gpus.gpus("b", 3))
    outcomes = harness.settle(*gang(harness, 4, want(count=2)))
    assert "needs room for 4 pods, and the cluster has room for 3" in outcomes["g0"]
    assert not harness.of_type(actions.ClaimDevices)
    harness.having(gpus.gpus("b", 4))
    assert sorted(harness.settle(after=10).values()) == list("aabb")
    assert len({each for index in range(4) for each in harness.devices(f"g{index}")}) == 8


@pytest.mark.parametrize(
    "profiles", sorted(set(itertools.permutations(["1g.5gb", "1g.5gb", "2g.10gb", "3g.20gb"])))
)
def test_a_gang_that_fills_a_card_fits_in_any_order(profiles):
    harness = Devices(gpus.a100s("n", 1))
    members = gang(harness, 4, *map(mig, profiles), each_its_own=True)
    assert set(harness.settle(*members).values()) == {"n"}


def test_a_member_with_alternatives_leaves_the_only_device_of_another():
    harness = Devices(resource_slice("n", [gpus.gpu(name, model=name) for name in "ab"]))
    requests = [gpus.model("a"), gpus.model("b")], gpus.model("a")
    harness.settle(*gang(harness, 2, *requests, each_its_own=True))
    assert [harness.devices(name) for name in ("g0", "g1")] == [["n/b"], ["n/a"]]


def test_no_member_is_bound_before_all_claims_are_written_and_a_failure_undoes_them():
    harness = Devices(gpus.gpus("n", 3))
    harness.plan(*gang(harness, 3))
    *others, last = harness.actions
    for write in others:
        harness.carry_out(write)
    assert harness.plan() == {}
    harness.send(events.DevicesWritten(last, {}, "denied"))
    harness.having(gpus.gpus("n", 2))
    harness.plan()
    harness.settle(after=10)
    assert not harness.of_type(actions.Bind)
    assert [harness.devices(f"g{index}") for index in range(3)] == [None] * 3


def test_a_gang_shares_one_claim():
    harness = Devices(
        resource_slice("", [gpus.gpu("channel")], "fabric", allNodes=True),
        claim("c"),
        nodes=[node("a"), node("b")],
    )
    metadata = {"labels": {"lambdag.io/gang": "g"}, "annotations": {"lambdag.io/gang-size": "2"}}
    members = [claimant(name, "c", requests={"cpu": 4}, metadata=metadata) for name in "pq"]
    assert harness.settle(*members) == {"p": "a", "q": "b"}


def racks(**counts):
    """A node's rack is the first letter of its name."""
    nodes = [node(name, {"cpu": 64}, {"rack": name[0]}) for name in counts]
    slices = [gpus.gpus(name, count) for name, count in counts.items()]
    settings = GangSettings(reserve_after_seconds=60, reserve_min_members=2)
    return Devices(
        *slices, nodes=nodes, topology=TopologySettings(labels=("rack",)), gangs=settings
    )


HARD = {"lambdag.io/topology-mode": "hard", "lambdag.io/highest-tier": "1"}


def test_a_gang_goes_to_the_rack_that_has_the_devices():
    harness = racks(a1=2, a2=1, b1=2, b2=2)
    assert sorted(harness.settle(*gang(harness, 4, annotations=HARD)).values()) == [
        "b1",
        "b1",
        "b2",
        "b2",
    ]


def test_a_gang_evicts_for_devices_and_waits_until_they_are_free():
    harness = Devices(gpus.gpus("a", 2), gpus.gpus("b", 2))
    for index in range(4):
        run(harness, f"low{index}")
    harness.settle(*gang(harness, 3, priority=9))
    pending_victims = victims(harness)
    assert len(pending_victims) == 3
    assert harness.scheduler.recheck.eviction_holds(
        *next(
            (r.pod, r.victims[0]) for r in harness.of_type(actions.MarkUnschedulable) if r.victims
        )
    )
    harness.leave(pending_victims[0])
    leavers = [harness.leave(name, is_cleared=False) for name in pending_victims[1:]]
    assert FULL in harness.ask("small")
    harness.settle(after=400)
    assert victims(harness) == []
    for each in leavers:
        harness.clear_up_after(each)
    harness.settle()
    assert len(harness.of_type(actions.Bind)) == 3


def test_small_pods_cannot_starve_a_gang_of_devices():
    harness = racks(a1=2, a2=2)
    for index in range(4):
        run(harness, f"old{index}")
    harness.settle(*gang(harness, 2, want(count=2), annotations=HARD))
    harness.settle(after=61)
    for index in range(3):
        harness.leave(f"old{index}")
        assert FULL in harness.ask(f"new{index}")
    harness.leave("old3")
    outcomes = harness.settle(after=10)
    assert {outcomes["g0"], outcomes["g1"]} == {"a1", "a2"}


@pytest.mark.parametrize("seed", range(12))
def test_a_gang_evicts_the_fewest_pods_whose_devices_will_do(seed):
    chance, held = random.Random(seed), {}
    harness = Devices(*(gpus.gpus(name, 4) for name in "abc"))
    for index in range(10):
        count = chance.choice([1, 1, 2, 3])
        run(harness, f"low{index}", want(count=count))
        if devices := harness.devices(f"low{index}"):
            held[f"low{index}"] = devices[0].partition("/")[0], count
        else:
            harness.send(events.PendingPodGone(f"low{index}"))
    size, each = chance.randint(2, 3), chance.randint(1, 4)

    def fits_without(names):
        free = Counter(dict.fromkeys("abc", 4))
        for node_name, count in (held[name] for name in held.keys() - set(names)):
            free[node_name] -= count
        return sum(count // each for count in free.values()) >= size

    harness.settle(*gang(harness, size, want(count=each), priority=9))
    subsets = (s for n in range(len(held) + 1) for s in itertools.combinations(held, n))
    assert fits_without(victims(harness))
    assert len(victims(harness)) == len(next(filter(fits_without, subsets)))
