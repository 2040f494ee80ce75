"""A gang that fits is placed, and one that does not is told so without a long search."""

import itertools
import random

import pytest

from lambdag.model.gangs.spec import GANG_KEY
from lambdag.planner import events
from lambdag.planner.gangs import placer
from lambdag.planner.gangs.backtracking.members import Members
from lambdag.sandbox import manifests
from tests import gpus, networks, objects
from tests.device_manifests import want
from tests.networks import LEAF, SPINE, leaf_nodes
from tests.objects import HOSTNAME, ZONE
from tests.unit import test_device_room, test_move_search
from tests.unit.brute_force import Case, Host, Member, Policy, random_case
from tests.unit.device_harness import Devices
from tests.unit.gang_harness import Gangs, placed
from tests.unit.test_steps import Stepping

TIGHT = [4, 3, 3, 2, 2, 2]  # GPUs. They fill two nodes only as 4+2+2 and 3+3+2.
NONE_FOUND, LIMIT = "and none was found", "the search for one reached its limit"


def hosts(count, size=(64, 8), leaf="a", zone="a"):
    labels = {LEAF: leaf, SPINE: "s", ZONE: zone}
    names = (f"{leaf}{zone}-{at}" for at in range(count))
    return [Host(name, size, labels | {HOSTNAME: name}) for name in names]


def of_sizes(nodes, sizes, **fields):
    """A size is CPUs and GPUs, or only GPUs."""
    sizes = [each if type(each) is tuple else (1, each) for each in sizes]
    members = [Member(f"m{at}", "r{}-{}".format(*size), size) for at, size in enumerate(sizes)]
    return Case(nodes, members, len(members), **fields)


def in_subgroups(leaves, sizes):
    """Leaves of eight nodes, and subgroups of so many whole nodes, each within a leaf."""
    members = [
        Member(f"m{at}-{rank}", "w", (1, 8), policy=f"of-{size}", subgroup=str(at))
        for at, size in enumerate(sizes)
        for rank in range(size)
    ]
    nodes = [each for leaf in range(leaves) for each in hosts(8, leaf=f"l{leaf}")]
    return Case(nodes, members, len(members), policies={f"of-{n}": Policy(n, 0, 1) for n in sizes})


def is_placed_rightly(case, nodes):
    by_name = {each.name: each for each in case.hosts}
    where = {each: by_name[nodes[each.name]] for each in case.members if each.name in nodes}
    return case.is_right(case.bound | where)


def assert_placed(case, **config):
    outcomes = Gangs(**config).settle(*case.manifests())
    assert is_placed_rightly(case, placed(outcomes)), set(outcomes.values())
    return placed(outcomes)


def message(case):
    (text,) = set(Gangs().settle(*case.manifests()).values())
    return text


def fillers(case):
    """Pods of low priority that take all the CPU that is left."""
    for host in case.hosts:
        if cpus := host.size[0] - sum(each.size[0] for each in case.members if each.host is host):
            yield manifests.pod(f"on-{host.name}", {"cpu": cpus}, nodeName=host.name)


@pytest.fixture
def no_spare_tries(monkeypatch):
    """Leaves only the few tries for each member that every domain gets."""
    monkeypatch.setattr(placer, "_SPARE_TRIES", 0)


def test_a_gang_is_placed_exactly_when_brute_force_can():
    fitting = 0
    for seed in range(250):
        case = random_case(random.Random(seed))
        outcomes = Gangs().settle(*case.manifests())
        nodes = placed(outcomes)
        assert bool(nodes) == case.can_be_placed(), seed
        assert not nodes or is_placed_rightly(case, nodes), seed
        assert not any(LIMIT in each for each in outcomes.values()), seed
        fitting += bool(nodes)
    assert 80 < fitting < 170


def test_a_gang_preempts_exactly_when_brute_force_can_place_it_without_the_victims():
    for seed in range(1000, 1060):
        case, harness = random_case(random.Random(seed)), Gangs()
        harness.settle(*case.manifests(priority=10), *fillers(case))
        assert bool(victims := harness.victims()) == case.can_be_placed(), seed
        assert not victims or is_placed_rightly(case, placed(harness.delete(*victims).settle()))


@pytest.mark.parametrize("profile", ["default", "pack", "kube-default"])
@pytest.mark.parametrize("idle", [4, 50])
def test_workers_leave_a_small_leader_its_only_node(idle, profile):
    case = of_sizes(hosts(1, zone="a") + hosts(idle, zone="b"), [(4, 0), (62, 8), (62, 8)])
    case.members[0].selector = {ZONE: "a"}
    assert_placed(case, profile=profile)


def test_the_scores_still_choose_the_nodes_that_are_free_to_choose():
    case = of_sizes(hosts(1, zone="a") + hosts(9, zone="b"), [(4, 0), (62, 8), (62, 8)])
    case.members[0].selector = {ZONE: "a"}
    liked = {"key": HOSTNAME, "operator": "In", "values": ["aa-0", "ab-5", "ab-7"]}
    terms = [{"weight": 100, "preference": {"matchExpressions": [liked]}}]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    objects_ = case.manifests()
    for pod in objects_[-3:]:
        pod["spec"]["affinity"] = affinity
    assert sorted(Gangs().settle(*objects_).values()) == liked["values"]


@pytest.mark.usefixtures("no_spare_tries")
@pytest.mark.parametrize("profile", ["default", "pack", "kube-default"])
@pytest.mark.parametrize("copies", [1, 30])
def test_sizes_that_fill_the_nodes_in_only_one_way(copies, profile):
    assert_placed(of_sizes(hosts(2 * copies), TIGHT * copies), profile=profile)


def test_a_leader_and_equal_workers_fill_the_nodes_exactly():
    for leader, worker, count in itertools.product([1, 3, 5, 7], [2, 3, 4], [2, 4]):
        for at in range(count):
            room = [worker * (1 + node % 3) + leader * (node == at) for node in range(count)]
            nodes = [hosts(1, (cpus, 0), zone=f"z{node}")[0] for node, cpus in enumerate(room)]
            workers = [(worker, 0)] * ((sum(room) - leader) // worker)
            assert_placed(of_sizes(nodes, [(leader, 0), *workers]))


@pytest.mark.parametrize("seed", range(6))
def test_six_sizes_fill_unequal_nodes_in_two_resources(seed):
    chance = random.Random(seed)
    sizes = chance.sample(list(itertools.product([4, 8, 12, 20, 30], range(1, 6))), 6)
    nodes, members = [], []
    for at in range(24):
        members += (own := chance.choices(sizes, k=chance.randint(1, 3)))
        nodes += hosts(1, tuple(map(sum, zip(*own, strict=True))), zone=f"z{at}")
    assert_placed(of_sizes(nodes, members))


@pytest.mark.usefixtures("no_spare_tries")
def test_subgroups_share_out_the_leaves():
    assert_placed(in_subgroups(8, [3, 3, 2] * 4 + [5, 3] * 2 + [4, 2, 2] * 2))


@pytest.mark.usefixtures("no_spare_tries")
@pytest.mark.parametrize(
    "case",
    [of_sizes(hosts(100), [5] * 50 + [4] * 101), in_subgroups(12, [5] * 6 + [4] * 13)],
    ids=["pods", "subgroups"],
)
def test_a_large_gang_that_has_the_room_but_no_arrangement_is_ruled_out(case):
    assert NONE_FOUND in message(case)


@pytest.mark.usefixtures("no_spare_tries")
@pytest.mark.parametrize(("small_zone", "fits"), [(9, False), (10, True)])
def test_a_spread_gang_needs_room_in_its_smallest_zone(small_zone, fits):
    nodes = hosts(small_zone, zone="a") + hosts(20, zone="b") + hosts(20, zone="c")
    case = of_sizes(nodes, [(2, 8)] + [(1, 8)] * 29)
    spread = objects.pod_term({"any": "yes"}, ZONE) | {"maxSkew": 1}
    spread["whenUnsatisfiable"] = "DoNotSchedule"
    outcomes = Gangs().settle(*case.manifests(topologySpreadConstraints=[spread]))
    assert len(placed(outcomes)) == 30 if fits else NONE_FOUND in outcomes["m0"]


@pytest.mark.usefixtures("no_spare_tries")
@pytest.mark.parametrize(("sizes", "fits"), [(TIGHT * 6, True), ([5] * 6 + [4] * 13, False)])
def test_sizes_in_devices(sizes, fits):
    harness = Devices(*(gpus.gpus(f"n{at}", 8) for at in range(12)))
    requests = [want(count=count) for count in sizes]
    outcomes = harness.settle(
        *test_device_room.gang(harness, len(sizes), *requests, each_its_own=True)
    )
    assert len(placed(outcomes)) == len(sizes) if fits else NONE_FOUND in outcomes["g0"]


def hard_leaves(count):
    """Many different sizes that add up to the room of a leaf: only a long search could tell."""
    sizes = [(cpus, 0) for cpus in random.Random(0).sample(range(10_000, 30_000), 39)]
    sizes.append((20_000 + -sum(cpus for cpus, _ in sizes) % 4, 0))
    room = sum(cpus for cpus, _ in sizes) // 4
    nodes = [each for leaf in range(count) for each in hosts(4, (room, 0), f"hard{leaf}")]
    return of_sizes(nodes, sizes, tier=1), room


@pytest.mark.usefixtures("no_spare_tries")
def test_the_message_says_when_the_limit_was_the_reason():
    assert LIMIT in message(hard_leaves(1)[0])


@pytest.mark.usefixtures("no_spare_tries")
def test_domains_that_spend_the_limit_hide_no_fit_in_a_later_one():
    case, room = hard_leaves(3)
    case.hosts += hosts(1, (9 * room, 0), "roomy") + hosts(1, (12_000, 0), "roomy", "b")
    assert {node.partition("-")[0] for node in assert_placed(case).values()} <= {"roomya", "roomyb"}


def test_the_first_member_of_an_affinity_is_not_left_without_a_partner():
    """It may go anywhere as the first, but the check before its Binding sees all the others."""
    first = Member("first", "a", (4, 0), joins=(HOSTNAME, "any"))
    case = Case(hosts(1, (4, 0)) + hosts(1, (5, 0), zone="b"), [first, Member("m", "b", (1, 0))], 2)
    harness = Gangs(profile="kube-default")
    assert set(harness.settle(*case.manifests()).values()) == {"ab-0"}
    assert harness.scheduler.recheck.assumption_holds("first")


@pytest.mark.parametrize("seed", [2437, 6072])
def test_a_member_beyond_the_minimum_does_not_fail_the_binding_of_the_first_of_an_affinity(seed):
    harness = Gangs()
    assert placed(harness.settle(*random_case(random.Random(seed)).manifests()))
    scheduler = harness.scheduler
    assert all(map(scheduler.recheck.assumption_holds, scheduler.cache.assumed))
    assert placed(harness.bind().settle())


def test_backtracking_keeps_a_soft_gang_in_the_lowest_tier():
    case = of_sizes(hosts(3, leaf="a", size=(64, 5)) + hosts(2, leaf="b"), TIGHT)
    objects_ = case.manifests()
    objects_[len(case.hosts)]["spec"]["networkTopology"] = {"mode": "soft"}
    assert set(Gangs().settle(*objects_).values()) == {"ba-0", "ba-1"}


def test_a_gang_that_the_first_try_places_costs_nothing_more(monkeypatch):
    monkeypatch.delattr(Members, "sort")
    pods = networks.gang("g", 40, "soft")
    assert len(placed(Gangs(*leaf_nodes("a", 30), *leaf_nodes("b", 30)).settle(*pods))) == 40


def test_a_tight_gang_evicts_only_what_its_one_arrangement_needs():
    case, harness = of_sizes(hosts(4), TIGHT), Gangs()
    harness.settle(*case.manifests(priority=10), *fillers(case))
    assert len(victims := harness.victims()) == 2
    assert is_placed_rightly(case, placed(harness.delete(*victims).settle()))


def test_a_gang_preempts_for_the_members_that_fit_together():
    case, harness = of_sizes(hosts(1), [5, 5, 4, 4]), Gangs()
    case.minimum, case.members[2].role, case.members[3].role = 2, "z", "z"
    harness.settle(*case.manifests(priority=10), *fillers(case))
    assert harness.victims() == ["on-aa-0"]
    assert placed(harness.delete("on-aa-0").settle()).keys() == {"m2", "m3"}


def test_a_tight_gang_needs_no_move():
    harness = test_move_search.Harness(*map(test_move_search.gpu_node, "ab"))
    metadata = {"labels": {GANG_KEY: "g"}, "annotations": {"lambdag.io/gang-size": "6"}}
    pods = [test_move_search.waiting(f"m{at}", n, metadata=metadata) for at, n in enumerate(TIGHT)]
    plan = test_move_search.search(harness, *pods).plan
    assert len(plan.placements) == 6 and not plan.moves


@pytest.mark.parametrize("work", [1, 50])
def test_backtracking_is_suspended_while_nodes_come_and_go(work):
    case = of_sizes(hosts(4, leaf="m"), TIGHT * 2, tier=1)
    harness = Stepping(*case.manifests(), work=work)
    for number in itertools.takewhile(lambda _: not harness.bound, range(2000)):
        harness.add(*leaf_nodes(f"a{number}", 1)).step()
        harness.send(events.NodeGone(f"a{number - 2}-0"))
    assert number > 5 and is_placed_rightly(case, harness.until_idle().bound)
