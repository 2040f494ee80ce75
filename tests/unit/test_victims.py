"""The choice of victims: the least harm in all, at a cost that grows with the job."""

import itertools
import random
from collections import namedtuple

import pytest
from msgspec.structs import replace

from lambdag.filters.signatures import footprint_seen_by
from lambdag.model.gangs.spec import GANG_KEY
from lambdag.model.node import HOSTNAME
from lambdag.planner import actions, events, queries
from lambdag.planner.steps import finish
from lambdag.sandbox import manifests
from tests.helpers import GPU
from tests.networks import (
    LEAF,
    WHOLE,
    filling,
    gang,
    in_volcano_group,
    leaf_nodes,
    members,
    volcano_group,
)
from tests.objects import budget, manifest, pod_term, required
from tests.unit.brute_force import Branch
from tests.unit.gang_harness import Gangs
from tests.unit.harness import pod
from tests.unit.test_gang_room import running
from tests.unit.victim_cases import RULES, Case

EARLIER, LATER = "2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z"
SUBGROUP = "kai.scheduler/subgroup-name"
Member = namedtuple("Member", "name subgroup")


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("rule", RULES)
def test_on_a_small_cluster_the_victims_are_a_brute_force_optimum(rule, seed):
    case = Case(f"{rule} {seed}", nodes=4 + seed % 3, most_members=3, rule=rule)
    victims, best = case.evicted(), case.least_harms()
    if best is None:
        assert not victims
    else:
        which, least = best
        assert case.fits_without(victims)
        assert case.broken_by(victims) is not None
        assert case.harms(victims)[which] == least


@pytest.mark.parametrize("seed", range(12))
def test_on_a_large_cluster_no_victim_can_be_put_back(seed):
    case = Case(seed, nodes=150, most_members=30, sizes=[(8,), (1, 2, 4, 8, 8)][seed % 2])
    victims = case.evicted()
    assert case.fits_without(victims)
    assert case.broken_by(victims) is not None
    assert case.can_be_put_back(victims) is None


def lone(name, node, gpus=8, **spec):
    return manifests.pod(name, {GPU: gpus}, {"labels": {"app": "web"}}, nodeName=node, **spec)


def urgent(kind, gpus=8):
    """One pod, on its own or as a gang."""
    if kind == "gang":
        return gang("urgent", 1, requests={GPU: gpus}, priority=1)
    return [manifests.pod("urgent", {GPU: gpus}, priority=1)]


def on(node, pods):
    return running(pods, [node] * len(pods))


def victims_of(preemptor, *objects):
    harness = Gangs(*objects)
    harness.settle(*preemptor)
    return harness.victims()


either_kind = pytest.mark.parametrize("kind", ["pod", "gang"])


def test_a_gang_takes_the_nodes_of_a_gang_that_falls_anyway():
    nodes = leaf_nodes("a", 3)
    others = *running(gang("pair", 2), nodes[:2]), lone("bystander", "a-2")
    assert victims_of(gang("g", 2, priority=1), *nodes, *others) == ["pair-0", "pair-1"]


@either_kind
def test_one_lone_pod_is_found_among_the_nodes_of_a_large_gang(kind):
    nodes = leaf_nodes("a", 301)
    others = *running(gang("large", 300), nodes[:300]), lone("cheap", "a-300")
    assert victims_of(urgent(kind), *nodes, *others) == ["cheap"]


@either_kind
@pytest.mark.parametrize("size", [3, 300])
def test_a_gang_falls_if_nothing_else_will_do(kind, size):
    nodes = leaf_nodes("a", size)
    assert len(victims_of(urgent(kind), *nodes, *running(gang("v", size), nodes))) == size


@either_kind
def test_one_large_pod_goes_rather_than_several_younger_ones(kind):
    small = [lone(f"small-{n}", "a-0", 1) | {"status": {"startTime": LATER}} for n in range(4)]
    large = lone("large", "a-0", 4) | {"status": {"startTime": EARLIER}}
    assert victims_of(urgent(kind, 4), *leaf_nodes("a", 1), large, *small) == ["large"]


@either_kind
def test_a_pod_that_is_terminating_goes_before_a_healthy_one(kind):
    ending = lone("ending", "a-0", 4) | {"status": {"startTime": EARLIER}}
    ending["metadata"]["deletionTimestamp"] = LATER
    healthy = lone("healthy", "a-0", 4) | {"status": {"startTime": LATER}}
    assert victims_of(urgent(kind, 4), *leaf_nodes("a", 1), ending, healthy) == ["ending"]


@either_kind
def test_each_job_gives_its_spare_member(kind):
    (node,) = leaf_nodes("a", 1)
    jobs = [on(node, gang(name, 2, size=1, requests={GPU: 2})) for name in "ab"]
    assert [name[0] for name in victims_of(urgent(kind, 4), node, *jobs[0], *jobs[1])] == ["a", "b"]


@either_kind
def test_many_spare_members_go_before_a_small_gang(kind):
    one, other = leaf_nodes("a", 2)
    elastic = on(one, gang("elastic", 8, size=2, requests={GPU: 1}))
    pair = on(other, gang("pair", 2, requests={GPU: 4}))
    victims = victims_of(urgent(kind, 6), one, other, *elastic, *pair)
    assert [name[:-2] for name in victims] == ["elastic"] * 6


@either_kind
def test_a_gang_gives_a_member_of_the_role_that_it_can_spare(kind):
    (node,) = leaf_nodes("a", 1)
    group = volcano_group("j", 2, minTaskMember={"chief": 1, "worker": 1})
    pods = [
        *members("worker", 2, in_volcano_group("j", "worker"), {GPU: 2}),
        *members("chief", 1, in_volcano_group("j", "chief"), {GPU: 4}),
    ]
    assert victims_of(urgent(kind, 2), node, group, *on(node, pods)) == ["worker-1"]


def in_subgroups(name, count, size, least, tier=None, **spec):
    """A PodGroup, and its members in `count` subgroups, of which it needs `least`."""
    policy = {
        "name": "part",
        "matchLabelKeys": ["part"],
        "subGroupSize": size,
        "minSubGroups": least,
    }
    if tier is not None:
        policy["networkTopology"] = {"mode": "hard", "highestTierAllowed": tier}
    parts = (
        members(f"{name}{n}", size, in_volcano_group(name, part=str(n)), **spec)
        for n in range(count)
    )
    return volcano_group(name, least * size, subGroupPolicy=[policy]), list(itertools.chain(*parts))


@either_kind
def test_a_spare_subgroup_falls_without_its_gang(kind):
    nodes, (group, pods) = leaf_nodes("a", 6), in_subgroups("v", count=3, size=2, least=2)
    victims = victims_of(urgent(kind), *nodes, group, *running(pods, nodes))
    assert len(victims) == 2 and len({name[:2] for name in victims}) == 1


@either_kind
@pytest.mark.parametrize(("gpus", "lost"), [(2, 1), (4, 3), (8, 3)])
def test_a_subgroup_that_loses_more_than_it_can_spare_falls_without_its_gang(kind, gpus, lost):
    nodes, (group, pods) = leaf_nodes("a", 3), in_subgroups("v", 3, 3, 2, requests={GPU: 2})
    group["spec"]["minMember"], group["spec"]["subGroupPolicy"][0]["subGroupSize"] = 4, 2
    others = [lone(f"lone-{n}", f"a-{n}", 2, priority=int(gpus < 8)) for n in range(3)]
    pods = running(pods, [each for each in nodes for _ in range(3)])
    victims = victims_of(urgent(kind, gpus), *nodes, group, *pods, *others)
    members = [name for name in victims if name.startswith("v")]
    assert len(members) == lost and len({name[:2] for name in members}) == 1
    assert len(victims) == lost + (gpus == 8)


@either_kind
def test_no_pod_goes_whose_room_a_falling_subgroup_frees(kind):
    (one, other), (group, pods) = leaf_nodes("a", 2), in_subgroups("v", 2, 3, 1, requests={GPU: 2})
    group["spec"]["minMember"], group["spec"]["subGroupPolicy"][0]["subGroupSize"] = 2, 2
    others = lone("bystander", "a-0", 2), lone("important", "a-1", 2, priority=1)
    pods = running(pods, [one] * 3 + [other] * 3)
    victims = victims_of(urgent(kind, 6), one, other, group, *pods, *others)
    assert len(victims) == 3 and len({name[:2] for name in victims}) == 1


def random_tree(chance, name="r", depth=2):
    """A KAI PodGroup's subgroups, and the subgroup of each of its pods."""
    if not depth or (depth == 1 and chance.random() < 0.5):
        count = chance.randint(1, 3)
        return Branch(name, chance.randint(1, count), None), [name] * count
    below = [random_tree(chance, f"{name}{n}", depth - 1) for n in range(2)]
    tree = Branch(name, chance.choice([1, 1, 2]), None, [branch for branch, _ in below])
    return tree, [each for _, leaves in below for each in leaves]


@either_kind
@pytest.mark.parametrize("seed", range(30))
def test_a_tree_of_subgroups_loses_the_fewest_pods_that_leave_the_rest_whole(kind, seed):
    root, leaves = random_tree(chance := random.Random(seed))
    everyone = [Member(f"v-{n}", leaf) for n, leaf in enumerate(leaves)]
    wanted = chance.randint(1, len(everyone))

    def goes_on(left):
        return all(each.is_whole(left) for each in root.walk() if each.among(left))

    subgroups = [
        {"name": each.name, "parent": None if parent is root else parent.name, **each.needs()}
        for parent in root.walk()
        for each in parent.branches
    ]
    spec = root.needs() | {"subGroups": subgroups}
    group = manifest("scheduling.run.ai/v2alpha2", "PodGroup", "v", "default", spec=spec)
    named = {"annotations": {"pod-group-name": "v"}}
    pods = [
        manifests.pod(name, {GPU: 1}, named | {"labels": {SUBGROUP: leaf}}, nodeName="n")
        for name, leaf in everyone
    ]
    node = manifests.node("n", {GPU: len(pods)})
    victims = victims_of(urgent(kind, wanted), node, group, *pods)
    assert goes_on([each for each in everyone if each.name not in victims])
    sizes = range(len(everyone) - wanted + 1)
    most_left = max(n for n in sizes if any(map(goes_on, itertools.combinations(everyone, n))))
    assert len(victims) == len(everyone) - most_left


def test_each_subgroup_of_the_preemptor_gets_the_cheapest_leaf():
    leaves = {name: leaf_nodes(name, 3) for name in "abcd"}
    busy = leaves["a"] + leaves["b"][:1] + leaves["c"][:2] + leaves["d"][:1]
    group, pods = in_subgroups("g", count=2, size=3, least=2, tier=1, priority=1)
    victims = victims_of(pods, *itertools.chain(*leaves.values()), *filling(busy), group)
    assert victims == ["on-b-0", "on-d-0"]


def test_members_that_must_be_in_different_leaves_get_a_node_in_each():
    """Slots alone would take both idle nodes of one leaf to be enough."""
    a, b, c = leaf_nodes("a", 2), leaf_nodes("b", 2), leaf_nodes("c", 1)
    halves = [lone(f"half-{node}-{n}", node, 4) for node in ("b-0", "c-0") for n in range(2)]
    apart = required("podAntiAffinity", pod_term({GANG_KEY: "g"}, LEAF))
    pods = gang("g", 2, priority=1, affinity=apart)
    assert victims_of(pods, *a, *b, *c, *halves, *filling(b[1:])) == ["on-b-1"]


def under_a_spent_budget(nodes):
    pods = [
        lone(f"{node['metadata']['name']}-{n}", node["metadata"]["name"], 4)
        for node in nodes
        for n in (0, 1)
    ]
    return Gangs(*nodes, *pods, budget("web", {"app": "web"}, allowed=0))


def test_equal_preemptors_under_a_spent_budget_share_one_look_at_each_node():
    harness = under_a_spent_budget(leaf_nodes("a", 200))
    harness.settle(*(manifests.pod(f"p{n}", WHOLE, priority=1) for n in range(50)))
    assert len(set(harness.victims())) == 100
    assert harness.scheduler.preemption.search.nodes_examined < 200 + 3 * 50


@pytest.mark.parametrize("change", ["pod", "preempted", "budget", "gang"])
def test_a_node_that_has_become_cheaper_is_not_judged_by_an_earlier_search(change):
    nodes = leaf_nodes("a", 5)
    harness = under_a_spent_budget(nodes[:3]).add(*nodes[3:])
    covered = in_volcano_group("j", app="job")
    harness.add(*running(members("j", 2, covered), nodes[3:]), volcano_group("j", 2))
    harness.having(budget("job", {"app": "job"}, allowed=0))
    harness.settle(manifests.pod("first", WHOLE, priority=1))
    assert harness.victims() == ["a-0-0", "a-0-1"]
    if change == "pod":
        harness.delete("a-2-0")
    elif change == "preempted":  # As a member is whose gang's eviction a successor finishes.
        harness.running(replace(harness.scheduler.cluster.placements["a-2-0"].pod, preempted=True))
    else:
        harness.having(
            budget("job", {"app": "job"}, 2) if change == "budget" else volcano_group("j", 1),
            version=2,
        )
    harness.settle(manifests.pod("second", WHOLE, priority=1))
    assert harness.victims() == {"budget": ["j-0", "j-1"], "gang": ["j-0"]}.get(change, ["a-2-1"])


def test_a_search_never_works_long_without_a_yield_and_its_work_grows_with_the_gang():
    totals = []
    for size in 200, 2000:
        nodes = leaf_nodes("a", size)
        search = Gangs(*nodes, *running(gang("v", size), nodes)).scheduler.preemption.search
        steps = list(search.best(pod("p", WHOLE, priority=1), ()))
        assert max(steps) < 1000
        totals.append(sum(steps))
    assert 5 < totals[1] / totals[0] < 12


def test_a_search_that_was_suspended_gives_the_victims_of_the_cluster_as_it_is_now():
    nodes = leaf_nodes("a", 200)
    harness = Gangs(
        *nodes, *running(gang("v", 199, size=200), nodes[:199]), lone("x", "a-199", priority=9)
    )
    steps = harness.scheduler.preemption.search.best(pod("p", WHOLE, priority=1), ())
    while harness.scheduler.preemption.search.nodes_examined < 100:
        next(steps)
    harness.delete("v-0").send(events.NodeGone("a-0"))
    harness.add(*on(nodes[199], gang("v", 200, requests={"cpu": 1})[199:]))
    assert {each.name for each in finish(steps).victims} == {f"v-{n}" for n in range(1, 200)}


@pytest.mark.parametrize(
    "rules", [{}, required("podAntiAffinity", pod_term({GANG_KEY: "g"}, HOSTNAME))]
)
def test_nominees_with_labels_of_their_own_are_one_group_to_each_others_filters(rules):
    nodes, pods = leaf_nodes("a", 20), gang("g", 20, priority=1, affinity=rules)
    for index, each in enumerate(pods):
        each["metadata"]["labels"] = each["metadata"]["labels"] | {"index": str(index)}
    harness = Gangs(*nodes, *filling(nodes))
    harness.settle(*pods)
    member = harness.scheduler.queue.entries["g-0"].pod
    groups = harness.scheduler.cluster.reservations.groups_against(
        member, footprint_seen_by(member)
    )
    assert [each.counts.sum() for each in groups] == [19]


@pytest.mark.parametrize(("lost", "steps"), [(None, 2), ("g-299", 0), ("g-100", 1), ("g-1", 2)])
def test_a_large_gang_is_checked_in_steps_before_its_first_eviction(lost, steps):
    nodes = leaf_nodes("a", 300)
    harness = Gangs(*nodes, *filling(nodes))
    harness.settle(*gang("g", 300, priority=1))
    (mark,) = (each for each in harness.of(actions.MarkUnschedulable) if each.victims)
    harness.send(events.PendingPodGone(lost))
    assert len([*iter(lambda: queries.check_ahead(harness.scheduler, mark.pod), False)]) == steps
    assert queries.eviction_holds(harness.scheduler, mark.pod, mark.victims[0]) == (lost is None)
