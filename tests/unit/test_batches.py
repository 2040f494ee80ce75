"""Improving a batch lets more pods in, and breaks nothing that the greedy pass kept."""

import random
from collections import Counter

import msgspec
import pytest

from lambdag.config.config import NodeSelector
from lambdag.config.dimensions import Dimension
from lambdag.config.profiles import BUILT_IN, PROFILE_KEY, Profile, tier
from lambdag.config.scorers import Balance
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.planner import actions, events
from lambdag.sandbox import manifests
from tests import objects
from tests.audit import overcommitments
from tests.helpers import GPU, anti_affinity, term
from tests.objects import HOSTNAME, ZONE
from tests.unit.harness import Harness, node, pod

SIZE = {"cpu": 10, "memory": 10}
GREEDY = msgspec.structs.replace(BUILT_IN["default"], moves_per_pod=0)
# Its first pass spreads pods, so that moves have something to mend.
BALANCING = Profile((tier(Balance(form="variance")),), 300)


def opposites():
    """Three pods that one node can hold, though the second looks better on an empty one."""
    return [
        pod("first", {"cpu": 3, "memory": 1}),
        pod("second", {"cpu": 3, "memory": 1}),
        pod("third", {"cpu": 4, "memory": 4}),
        pod("whole", SIZE),
    ]


def two_nodes(profile=BALANCING, **options):
    return Harness(node("a", SIZE), node("b", SIZE), profile=profile, **options)


def test_moves_make_room_for_a_pod_that_the_greedy_pass_left_out():
    assert "Insufficient" in two_nodes(Profile(BALANCING.tiers)).plan(*opposites())["whole"]
    outcomes = two_nodes().plan(*opposites())
    assert outcomes["first"] == outcomes["second"] == outcomes["third"] != outcomes["whole"]
    assert set(outcomes.values()) == {"a", "b"}


def test_a_pod_that_moves_made_room_for_preempts_nobody_and_is_never_refused():
    harness = two_nodes()
    harness.seeing(node("c", SIZE)).running(pod("victim", SIZE, nodeName="c", priority=-1))
    harness.plan(*opposites())
    assert [type(each) for each in harness.actions] == [actions.Bind] * 4


def test_later_pods_do_not_take_the_room_that_a_preemptor_counts_on():
    harness = Harness(node("a", {"cpu": 4}), node("b", {"cpu": 1, "memory": 1}))
    harness.running(pod("victim", {"cpu": 2}, nodeName="a", priority=-1))
    first = pod("first", {"cpu": 1, "memory": 1})
    outcomes = harness.plan(first, pod("preemptor", {"cpu": 4}), pod("later", {"cpu": 2}))
    assert "making room on a" in outcomes["preemptor"]
    assert "Insufficient cpu" in outcomes["later"]


def test_a_pod_that_is_already_announced_stays_where_it_is():
    harness, (*firsts, whole) = two_nodes(), opposites()
    outcomes = {each.name: harness.outcome(each) for each in firsts}
    assert "Insufficient" in harness.plan(whole, pod("tiny", {}))["whole"]
    cluster = harness.scheduler.cluster
    for name, node_name in outcomes.items():
        assert cluster.table.names[cluster.placements[name].row] == node_name


def test_moves_leave_a_preemptor_its_node():
    nodes = node("a", {"cpu": 4, "memory": 5}), node("b", {"cpu": 5, "memory": 6})
    harness = Harness(*nodes, profile=BALANCING)
    harness.running(pod("victim", {"cpu": 2, "memory": 4}, nodeName="a", priority=-1))
    small = pod("p", {"cpu": 1, "memory": 1}), pod("q", {"cpu": 1, "memory": 3})
    assert "making room on a" in harness.plan(*small, pod("r", {"cpu": 4, "memory": 5}))["r"]


@pytest.mark.parametrize(("held", "fits"), [(0, True), (1, False)])
def test_moves_respect_reserved_room(held, fits):
    size = {"cpu": 10, "memory": 10, "ephemeral-storage": 3}
    harness, disk = Harness(node("a", size), node("b", size)), (("ephemeral-storage", 1),)
    for name in "ab":
        nominee = pod(
            f"for-{name}", {"ephemeral-storage": held}, status={"nominatedNodeName": name}
        )
        harness.send(events.UnboundPodSeen(nominee))
    *small, whole = opposites()
    small = [msgspec.structs.replace(each, requests=each.requests + disk) for each in small]
    assert (harness.plan(*small, whole)["whole"] in "ab") == fits


def test_a_declared_dimension_stops_no_move():
    """Neither node has it, so it changes no score."""
    iops = (Dimension("iops", pod_annotation="iops", node_label="iops"),)
    harness = two_nodes(dimensions=iops, profile=Profile((tier(Balance()),), 100))
    harness.seeing(node("no-room", {}, {"iops": "1"}))
    pods = [msgspec.structs.replace(each, annotations={"iops": "1"}) for each in opposites()]
    assert set(harness.plan(*pods).values()) == {"a", "b"}


@pytest.mark.parametrize("anchor", ["claim", "nomination"])
def test_some_pods_are_never_moved(anchor):
    harness, pods = two_nodes(), opposites()
    for index, node_name in enumerate("ab"):
        name = pods[index].name
        harness.having(objects.volume(name), objects.claim(name, bound_to=name))
        fields = {"volumes": objects.mounts(name)}
        if anchor == "nomination":
            fields = {"status": {"nominatedNodeName": node_name}}
        pods[index] = pod(name, {"cpu": 3, "memory": 1}, **fields)
    outcomes = harness.plan(*pods)
    assert (outcomes["first"], outcomes["second"]) == ("a", "b")


def test_a_pod_does_not_move_into_the_nodes_that_a_later_pods_spread_counts():
    nodes = [node("plain", {"cpu": 3, "memory": 1}, {ZONE: "x"})]
    nodes += [node(f"spot-{z}", {"cpu": 9, "memory": 9}, {ZONE: z, "kind": "spot"}) for z in "xy"]
    web = {"labels": {"app": "web"}}
    spread = {"topologySpreadConstraints": [objects.spread(web["labels"])]}
    harness = Harness(*nodes).running(pod("full", {"cpu": 9, "memory": 9}, nodeName="spot-y"))
    outcomes = harness.plan(
        pod("counted", {"cpu": 3, "memory": 1}, web),
        pod("spreads", {"cpu": 1, "memory": 3}, web, nodeSelector={"kind": "spot"}, **spread),
    )
    assert outcomes == {"counted": "plain", "spreads": "spot-x"}
    harness = Harness(*nodes).running(pod("full", {"cpu": 9, "memory": 9}, nodeName="spot-y"))
    free = pod("spreads", {"cpu": 1, "memory": 3}, web, nodeSelector={"kind": "spot"})
    assert harness.plan(pod("counted", {"cpu": 3, "memory": 1}, web), free)["counted"] == "spot-x"


def test_a_promoted_pod_takes_the_preferred_node_that_its_own_wishes_rank_first():
    harness = Harness(
        node("n0", {"cpu": 12, "memory": 7}, {"kind": "r", ZONE: "y"}),
        node("n1", {"cpu": 9, "memory": 12}, {"kind": "r", ZONE: "x"}),
        node("n2", {"cpu": 7, "memory": 12}, {ZONE: "x"}),
        prefer=(NodeSelector({"kind": "r"}),),
    )
    wish = objects.preferred("nodeAffinity", (1, term(ZONE, "In", "y")))
    sizes = [(5, 2), (0, 4), (3, 5), (3, 1), (4, 3), (3, 1), (6, 1)]
    pods = [
        pod(f"p{i}", {"cpu": cpu, "memory": memory}, affinity=wish if i > 3 else {})
        for i, (cpu, memory) in enumerate(sizes)
    ]
    outcomes = harness.plan(*pods)
    for each in pods[4:]:
        assert (
            outcomes[each.name] == "n0" or not harness.scheduler.filters.for_pod(each).feasible()[0]
        )


def test_a_pod_with_a_baseline_profile_is_not_moved():
    picked = {PROFILE_KEY: "balanced"}
    pods = [msgspec.structs.replace(each, annotations=picked) for each in opposites()]
    outcomes = two_nodes(allowed_profiles=("balanced",)).plan(*pods)
    assert outcomes == two_nodes(profile="balanced").plan(*opposites())
    assert "Insufficient" in outcomes["whole"]


def random_backlog(seed, rules=True):
    """Tight enough that some pods stay out, and mixed enough that many are moved."""
    chance = random.Random(seed)
    nodes = [
        manifests.node(
            f"n{index}",
            {"cpu": chance.choice([8, 16]), "memory": chance.choice([8, 16, 32])}
            | {GPU: chance.choice([0, 0, 4]), "pods": chance.choice([4, 20, 20])},
            {ZONE: chance.choice("xy"), "kind": chance.choice(["reserved", "spot", "other"])}
            | ({HOSTNAME: f"twin{index // 2}"} if seed % 7 == 6 else {}),
        )
        for index in range(chance.randint(6, 12))
    ]

    def apps():
        return {"app": chance.choice("abcdefgh")}

    def key():
        return chance.choice([HOSTNAME, HOSTNAME, ZONE])

    def port():
        return [{"containerPort": 80, "hostPort": chance.choice([80, 81])}]

    features = [
        lambda: {"affinity": anti_affinity(apps(), key())},
        lambda: {"affinity": objects.required("podAffinity", objects.pod_term(apps(), key()))},
        lambda: {"topologySpreadConstraints": [objects.spread(apps(), key())]},
        lambda: {
            "topologySpreadConstraints": [objects.spread(apps())],
            "nodeSelector": {"kind": "spot"},
        },
        lambda: {"nodeSelector": {ZONE: chance.choice("xy")}},
        lambda: {"containers": [manifests.container({"cpu": 1}, ports=port())]},
    ]
    in_use = chance.sample(features, 2) if rules else []
    pods = []
    for index in range(4 * len(nodes)):
        requests = {"cpu": chance.randint(0, 6), "memory": chance.randint(0, 8)}
        requests |= {GPU: chance.choice([0, 0, 0, 0, 0, 0, 1, 2])}
        spec = chance.choice(in_use)() if in_use and chance.random() < 0.25 else {}
        metadata = {"uid": f"p{index}", "labels": apps()}
        pods.append(manifests.pod(f"p{index}", requests, metadata, **spec))
    return nodes, pods


def plan_random_backlog(seed, profile, rules=True, **config):
    nodes, pods = random_backlog(seed, rules)
    harness = Harness(*map(read_node, nodes), profile=profile, **config)
    return harness, harness.plan(*map(read_pod, pods))


def bound(manifest, node_name):
    return manifest | {"spec": manifest["spec"] | {"nodeName": node_name}}


@pytest.mark.parametrize(
    ("profile", "seed"),
    [
        (name, seed)
        for name, each in BUILT_IN.items()
        for seed in range(80 if each.moves_per_pod else 8)
    ],
)
def test_every_rule_holds_and_no_pod_that_fits_is_left_pending(profile, seed):
    nodes, pods = random_backlog(seed)
    by_name = {each["metadata"]["name"]: each for each in pods}
    harness = Harness(*map(read_node, nodes), profile=profile)
    for each in pods:
        harness.send(events.PendingPodSeen(read_pod(each)))
    # A planner that never moves a pod hears of the bindings in order, and must accept each.
    judge, placed = Harness(*map(read_node, nodes)), []
    while planned := harness.send(events.Plan(len(pods), skips_backoff=True)):
        for bind in (each for each in planned if type(each) is actions.Bind):
            row = judge.scheduler.cluster.table.rows[bind.node_name]
            assert judge.scheduler.filters.for_pod(bind.pod).feasible()[row], bind.pod.name
            placed.append(bound(by_name.pop(bind.pod.name), bind.node_name))
            judge.running(read_pod(placed[-1]))
    assert not overcommitments(nodes, placed)
    assert len(placed) > len(pods) / 3
    for left in by_name.values():
        assert not judge.scheduler.filters.for_pod(read_pod(left)).feasible().any()


def test_the_random_backlogs_are_really_rearranged_and_more_of_them_fits():
    moved = gained = 0
    for seed in range(20):
        greedy, improved = (plan_random_backlog(seed, each)[1] for each in (GREEDY, "default"))
        moved += sum(greedy[name] != improved[name] and " " not in greedy[name] for name in greedy)
        gained += sum(" " in text for text in greedy.values())
        gained -= sum(" " in text for text in improved.values())
        assert all(" " not in improved[name] for name in greedy if " " not in greedy[name])
    assert moved > 100
    assert gained > 0


@pytest.mark.parametrize("seed", range(5))
def test_the_same_input_gives_the_same_plan(seed):
    assert plan_random_backlog(seed, "default")[1] == plan_random_backlog(seed, "default")[1]


@pytest.mark.parametrize("seed", range(65, 95))
def test_pods_of_lower_priority_cost_a_higher_one_nothing(seed):
    nodes, pods = random_backlog(seed, rules=False)
    pods = [read_pod(each) for each in pods]
    high = [msgspec.structs.replace(each, priority=1) for each in pods[::2] + pods[1::4]]
    alone = Harness(*map(read_node, nodes)).plan(*high)
    together = Harness(*map(read_node, nodes)).plan(*pods[3::4], *high)
    assert {name: together[name] for name in alone} == alone


@pytest.mark.parametrize("seed", range(40))
def test_no_pod_is_left_on_a_node_while_a_preferred_one_has_room(seed):
    kinds = ["reserved", "spot", "other"]
    prefer = tuple(NodeSelector({"kind": each}) for each in kinds[:2])
    nodes, pods = random_backlog(seed, rules=False)
    harness = Harness(*map(read_node, nodes), prefer=prefer)
    offered = [read_pod(each) for each in pods[: len(pods) * 2 // 3]]
    outcomes = harness.plan(*offered)
    ranks = [kinds.index(each["metadata"]["labels"]["kind"]) for each in nodes]
    for each in (each for each in offered if " " not in outcomes[each.name]):
        with_room = harness.scheduler.filters.for_pod(each).feasible().nonzero()[0]
        assert all(ranks[row] >= ranks[int(outcomes[each.name][1:])] for row in with_room)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("wish", ["replicas", "anti-affinity", "node"])
def test_moves_keep_what_higher_tiers_gave(wish, seed):
    chance = random.Random(seed)
    sizes = [{"cpu": chance.randint(30, 60), "memory": chance.randint(30, 60)} for _ in range(8)]
    nodes = [node(f"n{i}", size, {ZONE: f"z{i // 4}"}) for i, size in enumerate(sizes)]
    pods = []
    for app in "abcdefgh":
        size, labels = {"cpu": chance.randint(0, 7), "memory": chance.randint(0, 7)}, {"app": app}
        affinity = {
            "replicas": {},
            "anti-affinity": objects.preferred("podAntiAffinity", (1, objects.pod_term(labels))),
            "node": objects.preferred("nodeAffinity", (1, term(ZONE, "In", "z1"))),
        }[wish]
        pods += [pod(f"{app}{i}", size, {"labels": labels}, affinity=affinity) for i in range(4)]

    def plan(profile):
        services = [objects.service(app, {"app": app}) for app in "abcdefgh" if wish == "replicas"]
        return Harness(*nodes, profile=profile).having(*services).plan(*pods)

    def zones(outcomes):
        return Counter((name[0], int(place[1:]) // 4) for name, place in outcomes.items())

    greedy, improved = plan(GREEDY), plan("default")
    assert improved != greedy
    if wish == "replicas":
        assert zones(improved) == zones(greedy)
    if wish == "node":
        assert all(zones(improved)[app, 1] >= zones(greedy)[app, 1] for app in "abcdefgh")
    if wish != "node":
        assert len({(name[0], place) for name, place in improved.items()}) == len(pods)


def test_balance_never_breaks_up_a_whole_gpu_node():
    size = {"cpu": 8, "memory": 8, GPU: 8}
    harness = Harness(node("a", size), node("b", size), node("full", size))
    harness.running(pod("large", size, nodeName="full"))
    outcomes = harness.plan(*(pod(f"p{i}", {"cpu": 1, GPU: 1}) for i in range(8)))
    assert set(outcomes.values()) == {"a"}


@pytest.mark.parametrize("position", range(4))
def test_a_nomination_to_an_unknown_node_is_ignored(position):
    pods = [pod(f"p{number}") for number in range(4)]
    pods[position] = pod("nominated", status={"nominatedNodeName": "unknown"})
    harness = Harness(node("a"), node("b"))
    outcomes = harness.plan(*pods)
    assert len(outcomes) == 4
    assert set(outcomes.values()) <= {"a", "b"}
    assert list(harness.scheduler.cluster.table.rows) == ["a", "b"]
