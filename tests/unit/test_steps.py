"""Long work is cut into steps. Events and other pods come between them, and do it no harm."""

import random
import sys
from collections import Counter

import pytest
from msgspec.structs import replace

from lambdag.config.config import DEFAULT_BATCH
from lambdag.kube.watch.kinds import read_pod
from lambdag.offline.api_server import provisioning
from lambdag.planner import actions, events, queries
from lambdag.sandbox import manifests
from tests import objects
from tests.helpers import GPU
from tests.networks import LEAF, WHOLE, filling, gang, leaf_nodes
from tests.unit import invariants
from tests.unit.gang_harness import Gangs
from tests.unit.harness import all_holds

SMALL_STEP = 50
GPU_NODE = {"cpu": 64, GPU: 8}


class Stepping(Gangs):
    """Runs one cycle at a time, and records what it does."""

    def __init__(self, *manifests, work=SMALL_STEP, **config):
        self.work, self.bound, self.evicted = work, {}, []
        super().__init__(*manifests, **config)

    def step(self):
        planned = self.send(events.Plan(DEFAULT_BATCH, work=self.work))
        for each in planned:
            if type(each) is actions.Bind:
                self.bound[each.pod.name] = each.node_name
            elif type(each) is actions.MarkUnschedulable:
                self.evicted += [pod.name for pod in each.victims]
        return planned

    def until(self, condition):
        for _ in range(20_000):
            if condition():
                return self
            self.step()
        raise AssertionError("it never came to that")

    def until_in_trial(self, count=2):
        return self.until(lambda: len(invariants.in_trial(self.scheduler)) >= count)

    def until_idle(self):
        return self.until(lambda: not self.is_busy())


def tiny(name="tiny", requests=None, labels=None, **spec):
    metadata = {"namespace": "other", "labels": labels or {}}
    return manifests.pod(name, requests or {"cpu": "100m"}, metadata, **spec)


def nodes(count, size, name="n"):
    labels = ({objects.HOSTNAME: f"{name}-{index}"} for index in range(count))
    return [manifests.node(each[objects.HOSTNAME], size, each) for each in labels]


def pods(count, requests, name="pod", **spec):
    return [manifests.pod(f"{name}-{index}", requests, **spec) for index in range(count)]


def on_each(hosts, count, requests):
    names = (each["metadata"]["name"] for each in hosts)
    return [pod for name in names for pod in pods(count, requests, f"on-{name}", nodeName=name)]


def calls_of(function):
    """How many Python functions it calls: a measure of work that the planner does not report."""
    counts = Counter()
    sys.setprofile(lambda _frame, event, _argument: counts.update([event]))
    try:
        function()
    finally:
        sys.setprofile(None)
    return counts["call"]


def large_gang(size):
    return nodes(size // 8, GPU_NODE) + gang("g", size, requests={"cpu": 4, GPU: 1})


def gang_without_room(size):
    return nodes(size // 16, GPU_NODE) + gang("g", size, requests={"cpu": 4, GPU: 1})


def preemptors(size):
    hosts = nodes(size // 8, GPU_NODE)
    urgent = pods(size // 16, {"cpu": 28, GPU: 4}, priority=10)
    return hosts + on_each(hosts, 8, {"cpu": 7, GPU: 1}) + urgent


def exclusive_pods(size):
    affinity = objects.required("podAntiAffinity", objects.pod_term({"app": "a"}))
    metadata = {"labels": {"app": "a"}}
    return nodes(size, {"cpu": 64}) + pods(size, {"cpu": 4}, metadata=metadata, affinity=affinity)


def plain_pods(size):
    return nodes(size // 32, {"cpu": 64}) + pods(size, {"cpu": 1})


BACKLOGS = [large_gang, preemptors, exclusive_pods, plain_pods]


@pytest.mark.parametrize("backlog", [*BACKLOGS, gang_without_room])
def test_a_cycle_does_a_small_part_of_long_work(backlog):
    Stepping(*backlog(32)).until_idle()  # Kernels are loaded on first use.
    harness, calls = Stepping(*backlog(320), work=150), []
    harness.scheduler.cluster.topology.totals()
    while harness.is_busy():
        calls.append(calls_of(harness.step))
    assert max(calls) < sum(calls) / 5


@pytest.mark.parametrize("backlog", BACKLOGS)
def test_a_tiny_pod_does_not_wait_for_the_backlog(backlog):
    alone, harness = Stepping(*backlog(128)), Stepping(*backlog(128))
    harness.step(), harness.step()
    harness.add(tiny()).step(), harness.step()  # A small step has room for one namespace's turn.
    assert "tiny" in harness.bound
    assert harness.is_busy()
    assert len(harness.until_idle().bound) == len(alone.until_idle().bound) + 1
    assert len(harness.evicted) == len(alone.evicted)


@pytest.mark.parametrize("seed", range(40))
def test_pods_that_overtake_cost_those_ahead_no_place_and_no_victim(seed):
    def outcome(has_tiny_pods):
        chance = random.Random(seed)
        hosts = [nodes(1, {"cpu": chance.choice([8, 8.5, 9, 12])}, f"n{n}")[0] for n in range(6)]
        running = [p for host in hosts for p in on_each([host], chance.randint(0, 4), {"cpu": 2})]
        count, requests = chance.randint(4, 16), {"cpu": chance.choice([1, 2, 3, 4])}
        spec = {"priority": chance.choice([0, 10])}
        ahead = chance.choice(
            [pods(count, requests, **spec), gang("pod", count, requests=requests, **spec)]
        )
        harness = Stepping(*hosts, *running, *ahead, work=1)
        harness.step()
        sizes = [chance.choice(["100m", "500m", 1, 2]) for _ in range(4 * has_tiny_pods)]
        harness.add(*(tiny(f"tiny-{n}", {"cpu": size}) for n, size in enumerate(sizes)))
        harness.until_idle().delete(*harness.evicted).until_idle()
        assert not any(name.startswith("tiny") for name in harness.evicted)
        return sum(name.startswith("pod") for name in harness.bound), len(harness.evicted)

    assert outcome(has_tiny_pods=True) == outcome(has_tiny_pods=False)


APART = objects.required("podAntiAffinity", objects.pod_term({"app": "a"}, namespaces=["other"]))
NEAR = objects.required("podAffinity", objects.pod_term({}, namespaces=["default"]))


@pytest.mark.parametrize(
    ("member", "pod"),
    [
        ({"requests": {"cpu": 64}}, tiny()),
        ({"affinity": APART}, tiny(labels={"app": "a"})),
        ({}, tiny(affinity=NEAR)),
    ],
    ids=["needs all the room", "avoids it", "only in a trial"],
)
def test_a_pod_that_could_matter_to_a_gang_waits_for_its_turn(member, pod):
    harness = Stepping(*nodes(12, GPU_NODE), *gang("g", 12, **member)).until_in_trial().add(pod)
    assert not harness.until_in_trial(10).bound
    assert harness.until_idle().bound.keys() >= {f"g-{rank}" for rank in range(12)}


def test_a_pod_does_not_overtake_onto_a_gpu_node_that_it_would_not_choose():
    cpu_nodes, gpu_node = leaf_nodes("a", 12), leaf_nodes("b", 1)[0]
    for each in cpu_nodes:
        each["status"]["allocatable"] = {"cpu": "8", "pods": "110"}
    cluster = *cpu_nodes, gpu_node, *on_each(cpu_nodes, 1, {"cpu": 4})
    members = gang("g", 12, requests={"cpu": 4}, nodeSelector={LEAF: "a"})
    assert Stepping(*cluster, tiny()).until_idle().bound["tiny"] != "b-0"
    harness = Stepping(*cluster, *members).until_in_trial().add(tiny())
    assert not harness.until_in_trial(10).bound


def test_an_urgent_pod_takes_the_room_of_a_trial_and_evicts_nobody():
    harness = Stepping(*leaf_nodes("a", 8), *gang("g", 8), work=1).until_in_trial(8)
    harness.add(manifests.pod("urgent", WHOLE, priority=10)).until_idle()
    assert (list(harness.bound), harness.evicted) == (["urgent"], [])


def test_room_that_opens_during_a_trial_goes_to_the_more_important_pod():
    hosts = leaf_nodes("a", 8)
    where = {"kubernetes.io/hostname": "a-7"}
    hosts[7]["metadata"]["labels"] |= where
    urgent = manifests.pod("urgent", WHOLE, priority=10, nodeSelector=where)
    harness = Stepping(*hosts, *filling(hosts[7:], priority=10), urgent).until_idle()
    harness.add(*gang("g", 8, size=7)).until_in_trial().delete("on-a-7").until_idle()
    assert (harness.bound["urgent"], len(harness.bound), harness.evicted) == ("a-7", 8, [])


def test_a_stream_of_urgent_pods_does_not_starve_a_gang():
    harness = Stepping(*leaf_nodes("a", 20), *gang("g", 20)).until_in_trial()
    for number in range(200):
        harness.add(manifests.pod(f"huge-{number}", {"cpu": 100}, priority=10)).step()
        harness.step(), harness.step()
    assert len(harness.bound) == 20


def test_a_gang_is_placed_though_nodes_come_and_go_at_every_step():
    harness = Stepping(*leaf_nodes("m", 40), *gang("g", 30, "hard", 1)).until_in_trial(5)
    lost = [harness.scheduler.cluster.table.names[row] for _, row, _ in tried(harness)[:3]]
    for name in lost:
        harness.send(events.NodeGone(name))
    for number in range(60):
        harness.add(*leaf_nodes(f"a{number}", 1)).step()
        harness.send(events.NodeGone(f"a{number - 2}-0"))
    assert Counter(name[0] for name in harness.bound.values()) == {"m": 30}
    assert set(lost).isdisjoint(harness.bound.values())
    assert {each.queued.attempts for each in harness.scheduler.cache.assumed.values()} == {1}


def test_no_member_is_bound_if_a_node_of_the_trial_leaves_its_domain():
    harness = Stepping(*leaf_nodes("a", 8), *gang("g", 8, "hard", 1)).until_in_trial()
    moved = leaf_nodes("a", 1)[0]
    moved["metadata"]["labels"][LEAF] = "b"
    assert not harness.add(moved).until_idle().bound


@pytest.mark.parametrize("steps", range(10))
def test_no_member_is_bound_if_one_is_deleted_at_any_step(steps):
    harness = Stepping(*leaf_nodes("a", 4), *gang("g", 4), work=1).until_in_trial(4)
    for _ in range(steps):
        harness.step()
    assert not harness.bound
    harness.send(events.PendingPodGone("g-3"))
    assert not harness.until_idle().bound
    assert not harness.scheduler.cluster.placements


@pytest.mark.parametrize("urgent", [pods(1, WHOLE, priority=10), gang("g", 1, priority=10)])
def test_nobody_is_evicted_if_room_opens_during_the_search(urgent):
    hosts = leaf_nodes("a", 60)
    harness = Stepping(*hosts, *filling(hosts), *urgent, work=1)
    harness.until(lambda: harness.scheduler.preemption.search.nodes_examined)
    harness.add(*leaf_nodes("b", 1)).until_idle()
    assert (list(harness.bound.values()), harness.evicted) == (["b-0"], [])


@pytest.mark.parametrize("pause", [0, 0.1, 1.2])
@pytest.mark.parametrize("is_gated", [False, True])
def test_a_member_arrives_at_a_cost_that_does_not_grow_with_the_gang(pause, is_gated):
    harness, calls = Gangs(*leaf_nodes("a", 1)), []
    members = [read_pod(each) for each in gang("g", 200, requests={"cpu": "10m"}, size=201)]
    members = [replace(pod, uid=pod.name, version="2") for pod in members]
    harness.plan(*(replace(pod, gates=("g",), version="1") for pod in members if is_gated))
    for pod in members:
        calls.append(calls_of(lambda pod=pod: harness.plan(pod, after=pause)))
    assert sum(calls[-50:]) < 1.2 * sum(calls[20:70])
    harness.plan(after=2)
    told = Counter(each.announced.message for each in harness.scheduler.queue.entries.values())
    assert told == {"Gang default/g is waiting for its members: it needs 201.": 200}


def test_a_gang_keeps_its_holds_and_its_victims_during_its_next_trial():
    hosts = leaf_nodes("a", 6)
    harness = Stepping(*hosts, *filling(hosts), *gang("g", 6, priority=10), work=1)
    scheduler, marks = harness.scheduler, []
    while harness.is_busy():
        marks += harness.step()
    (mark,), before = [each for each in marks if each.victims], set(all_holds(scheduler))
    harness.add(*leaf_nodes("b", 1)).until(lambda: len(scheduler.cluster.reservations.lifted) == 6)
    assert set(all_holds(scheduler)) == before != set()
    assert queries.eviction_holds(scheduler, mark.pod, mark.victims[0])


@pytest.mark.parametrize("deleted", [None, "g-0", "g-19"])
def test_the_last_check_of_a_gang_with_volumes_takes_steps_and_binds_all_or_none(deleted):
    members = gang("g", 20, requests={"cpu": 1})
    members[0]["spec"]["volumes"] = objects.mounts("c")
    storage = objects.storage_class("disk"), objects.claim("c", "disk")
    harness, planned = Stepping(*nodes(1, {"cpu": 64}), *storage, *members), []
    while harness.is_busy():
        planned += harness.step()
    (write,) = planned
    for event in provisioning.bind_claims(write, harness.scheduler.cluster):
        harness.send(event)
    harness.step(), harness.step()
    assert harness.is_busy()
    assert not harness.bound
    if deleted:
        harness.send(events.PendingPodGone(deleted))
    assert len(harness.until_idle().bound) == (0 if deleted else 20)


def test_waking_many_pods_takes_many_cycles():
    claims = [objects.claim(f"c-{number}", "local") for number in range(40)]
    waiting = [
        manifests.pod(f"p-{n}", {"cpu": 1}, volumes=objects.mounts(f"c-{n}")) for n in range(40)
    ]
    harness = Stepping(*nodes(1, {"cpu": 64}), *claims, *waiting).until_idle()
    harness.add(objects.storage_class("local")).step()
    assert 30 < len(harness.scheduler.queue.parked()) < 40
    harness.add(tiny()).step()
    assert "tiny" in harness.bound
    assert not harness.until_idle().scheduler.queue.parked()


def tried(harness):
    return list(invariants.in_trial(harness.scheduler).values())
