"""List attributes and compatibility groups. `test_device_search.py` has them on seeded nodes."""

import itertools
import random

import pytest

from lambdag.config.profiles import Profile, tier
from lambdag.config.scorers import DeviceLocality
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.planner import queries
from tests import gpus
from tests.device_manifests import DRIVER, claim, device, resource_slice, want
from tests.gpus import gpu
from tests.unit.device_harness import Devices, claimant

LINK = f"{DRIVER}/link"
REFUSED = "1 cannot allocate all claims."


def linked(node_name, *values, key="link"):
    """A list stands for `ints`."""
    written = ({"ints": each} if isinstance(each, list) else each for each in values)
    return resource_slice(node_name, [gpu(f"g{i}", **{key: v}) for i, v in enumerate(written)])


@pytest.mark.parametrize(
    ("values", "match", "are_distinct"),
    [
        ([[0, 1], [1, 2]], True, False),
        ([[0, 1], [2, 3], 4], False, True),
        ([[0, 1], [1, 2], [2, 0]], False, False),
        ([[1, 0, 1], 1, [1]], True, False),
        ([[0, 1], {"bools": [True, False]}, {"strings": ["0", "1"]}], False, True),
        ([{"bools": [True, False]}, True], True, False),
        ([{"versions": ["1.0.0", "2.0.0"]}, {"version": "2.0.0"}], True, False),
        ([{"versions": ["1.0.0"]}, "1.0.0"], False, True),
        ([[], [0, 1]], False, False),
    ],
)
def test_a_constraint_compares_sets(values, match, are_distinct):
    for kind, is_met in (("matchAttribute", match), ("distinctAttribute", are_distinct)):
        harness = Devices(linked("n", *values))
        harness.ask("p", want(count=len(values)), constraints=[{kind: LINK}])
        assert bool(harness.devices("p")) == is_met, kind


def test_two_constraints_on_lists_and_a_slice_that_comes_later():
    def pair(name, link, lane):
        return gpu(name, link={"ints": link}, lane={"ints": lane})

    both = [{"matchAttribute": LINK}, {"distinctAttribute": f"{DRIVER}/lane"}]
    harness = Devices(resource_slice("n", [pair("a", [0, 1], [5, 6]), pair("b", [1, 2], [6, 7])]))
    assert REFUSED in harness.ask("p", want(count=2), constraints=both)
    harness.having(resource_slice("n", [pair("c", [2, 3, 4], [4, 5])], "more"))
    harness.settle(after=10)
    assert sorted(harness.devices("p")) == ["more/c", "n/b"]


def test_a_gang_fills_nodes_whose_lists_overlap():
    harness = Devices(linked("apart", [0, 1], [2, 3]), linked("n", [0, 1], [2, 3], [1, 4], [5, 2]))
    member = {"labels": {GANG_KEY: "g"}, "annotations": {SIZE_KEY: "2"}}
    for name in "pq":
        own = claim(name, want(count=2), constraints=[{"matchAttribute": LINK}])
        own["metadata"]["ownerReferences"] = [{"kind": "Pod", "uid": name, "controller": True}]
        harness.having(own)
    assert queries.slots(harness.scheduler, claimant("p")).tolist() == [0, 2]
    assert harness.settle(*(claimant(n, metadata=member) for n in "pq")) == {"p": "n", "q": "n"}
    assert {frozenset(harness.devices(name)) for name in "pq"} == {
        frozenset(["n/g0", "n/g2"]),
        frozenset(["n/g1", "n/g3"]),
    }


def test_the_node_where_all_share_a_numa_node_wins_over_a_chain():
    chain = linked("a-chain", [0, 1], [1, 2], [2, 3], key="numa")
    common = linked("common", [0, 3], [1, 3], [2, 3], key="numa")
    assert Devices(chain, common).ask("p", want(count=3))[0].startswith("common/")


def test_among_lists_that_overlap_the_first_value_decides():
    harness = Devices(linked("n", [0, 1], [1, 0], [0, 1], key="numa"))
    assert sorted(harness.ask("p", want(count=2))) == ["n/g0", "n/g2"]


def test_a_pair_shares_a_root_whenever_any_pair_in_the_cluster_does():
    chance, shared = random.Random(0), 0
    profiles = {"default": Profile((tier(DeviceLocality()),))}
    for _ in range(40):
        roots = {n: [chance.sample(range(24), 2) for _ in range(3)] for n in "ab"}
        slices = (linked(name, *own, key="root") for name, own in roots.items())
        chosen = Devices(*slices, profiles=profiles).ask("p", want(count=2))
        first, second = (set(roots[each[0]][int(each[-1])]) for each in chosen)
        pairs = (pair for own in roots.values() for pair in itertools.combinations(own, 2))
        assert bool(first & second) == any(set(a) & set(b) for a, b in pairs), roots
        shared += bool(first & second)
    assert 10 < shared < 35


def partition(name, **groups_by_set):
    draws = [
        {"counterSet": card, "counters": {"m": {"value": "1"}}, "compatibilityGroups": list(groups)}
        for card, groups in groups_by_set.items()
    ]
    return device(name, attributes={"model": name}, consumesCounters=draws)


def cards(*partitions):
    """As from 1.35, the counter sets have a slice of their own."""
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 2}
    sets = [{"name": name, "counters": {"m": {"value": "3"}}} for name in "xy"]
    return (
        resource_slice("n", None, "counters", pool=pool, sharedCounters=sets),
        resource_slice("n", partitions, pool=pool),
    )


@pytest.mark.parametrize(
    ("groups", "placed"),
    [
        (["a", "b", "a"], [True, False, True]),
        (["ab", "bc", "ca", "b"], [True, True, False, True]),
        (["", "a", ""], [True, False, True]),
        (["a", ""], [True, False]),
        (["", "", "", ""], [True, True, True, False]),
    ],
)
def test_the_devices_in_use_on_a_counter_set_need_a_group_in_common(groups, placed):
    names = [f"d{index}" for index in range(len(groups))]
    harness = Devices(*cards(*(partition(n, x=own) for n, own in zip(names, groups, strict=True))))
    assert [harness.ask(name, gpus.model(name)) == [f"n/{name}"] for name in names] == placed


def test_each_counter_set_has_its_own_groups():
    on_both = partition("both", x="a", y="b"), partition("other", x="a", y="a")
    harness = Devices(*cards(partition("mig", x="a"), partition("vgpu", y="b"), *on_both))
    for name in ("mig", "vgpu", "both"):
        assert harness.ask(name, gpus.model(name)) == [f"n/{name}"]
    assert REFUSED in harness.ask("other", gpus.model("other"))


def test_a_preemptor_evicts_only_the_pods_in_another_group():
    harness = Devices(*cards(*(partition(name, x=name) for name in ("a", "ab", "b"))))
    for name in ("a", "ab"):
        harness.ask(name, gpus.model(name))
        harness.running(claimant(name, nodeName="n", version=2))
    harness.having(claim("b", gpus.model("b"))).plan(claimant("b", priority=10))
    assert [each.name for each in harness.actions[-1].victims] == ["a"]
    harness.leave("a")
    assert harness.settle(after=10) == {"b": "n"}


def test_a_claim_is_not_bound_if_another_scheduler_has_taken_another_group():
    harness = Devices(*cards(partition("a", x="a"), partition("b", x="b")))
    harness.having(gpus.allocated(claim("theirs"), "n", "a", pod="theirs"))
    harness.having(gpus.allocated(claim("p"), "n", "b"))
    assert "also given to another claim" in harness.plan(claimant("p"))["p"]
