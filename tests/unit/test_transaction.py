"""A rollback restores every index of the cluster, and a commit leaves a consistent one."""

import enum
import random
from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from lambdag.cluster.nodes.counts import RowCounts
from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.model.gangs.spec import GangId, Membership
from lambdag.planner import events
from lambdag.planner.placement.place_pod import assign
from tests.device_manifests import claim, device, resource_slice, want
from tests.differential.scenario import Scenario
from tests.networks import gang, leaf_nodes
from tests.unit import invariants
from tests.unit.device_harness import Devices, claimant
from tests.unit.gang_harness import BY_LABELS, Gangs
from tests.unit.harness import Harness, node, pod, seen
from tests.unit.test_changing_cluster import admitted

# Clocks only run forward, and the others are caches that catch up when they are read.
NOT_STATE = {
    "_cells",
    "_groups",
    "_last_members",
    "_smallest",
    "clock",
    "generation",
    "placed_generation",
    "_clock",
    "_touched",
    "_counted_at",
    "_generation",
    "_generations",
}


def leaves(value, path, visited):
    """All that can be reached from the cluster, by path, so that no new index can be missed."""
    if isinstance(value, RowCounts):
        value = invariants.by_row(value)
    elif isinstance(value, np.ndarray):
        value = {tuple(at): value.item(*at) for at in np.argwhere(value).tolist()}
    elif isinstance(value, enum.Enum):
        value = value.name
    elif isinstance(value, set):
        value = dict.fromkeys(value, True)
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    elif type(value).__module__.startswith("lambdag.cluster") and hasattr(value, "__dict__"):
        parts = {} if id(value) in visited else vars(value)
        visited.add(id(value))
        value = {name: each for name, each in parts.items() if name not in NOT_STATE}
    if isinstance(value, dict):
        for key, each in value.items():
            yield from leaves(each, (*path, key), visited)
    elif not callable(value):
        yield path, value


def state_of(cluster):
    cluster.topology.totals()
    cluster.demand.accelerator_shapes()
    cluster.demand.resource_names()
    cluster.attachments.room("")
    lazy = (
        cluster.placed.unpreemptible_usage(1),
        cluster.placed.long_running_usage(),
        cluster.reservations.added_to(cluster.tensors.used, 0),
    )
    order = (
        {row: list(pods) for row, pods in cluster.placed.by_row.items()},
        {key: list(each.placed_uids) for key, each in cluster.gangs._gangs.items()},
        {row: list(each) for row, each in cluster.reservations.by_row.items()},
    )
    return dict(leaves({"cluster": cluster, "lazy": lazy, "order": order}, (), set()))


def mixed_cluster(seed):
    """Pods with every kind of constraint, gangs, devices, and a node that only a pod knows of."""
    chance, scenario = random.Random(seed), Scenario(seed)
    harness = Devices(
        resource_slice("gpus", [device(f"gpu-{n}") for n in range(6)]), topology=BY_LABELS
    )
    for number in range(3):
        harness.ask(f"device-{number}", want())
    harness.having(*(claim(f"new-{number}", want()) for number in range(3)))
    harness.running(pod("orphan", nodeName="gone"))
    gangs = [None, None, *(Membership(GangId("label", "default", name)) for name in "ab")]
    waiting = [claimant(f"new-{number}") for number in range(3)]
    for manifest in map(admitted, scenario.objects + scenario.pods):
        if manifest["kind"] == "Node":
            harness.seeing(read_node(manifest))
        elif manifest["kind"] != "Pod":
            harness.send(seen(manifest))
        elif (found := replace(read_pod(manifest), member=chance.choice(gangs))).node_name:
            harness.running(found)
        else:
            waiting.append(found)
    for each in waiting:
        harness.send(events.PendingPodSeen(each))
    for number in range(4):
        name = chance.choice(list(harness.cluster.table.rows))
        nominee = pod(
            f"nominee-{number}", {"cpu": 1 + number % 2}, status={"nominatedNodeName": name}
        )
        harness.send(events.UnboundPodSeen(nominee))
    return harness, waiting


def random_step(chance, transaction, scheduler, waiting):
    """Returns what it did, if anything."""
    cluster = scheduler.cluster
    row = chance.choice(list(cluster.table.rows.values()))
    placed = [pod for pod, _ in cluster.placements.values()]
    unplaced = [each for each in waiting if each.uid not in cluster.placements]
    step = chance.choice(["place", "remove", "move", "reserve", "unreserve"])
    if step == "place" and unplaced:
        pod_filters = scheduler.filters.for_pod(chosen := chance.choice(unplaced))
        if not len(rows := np.flatnonzero(pod_filters.feasible())):
            return None
        context = scheduler.profiles.context(chosen, pod_filters.devices)
        transaction.unreserve([chosen.uid])
        transaction.place(assign(pod_filters, context, int(chance.choice(rows))))
    elif step == "remove" and (old := [p for p in placed if p.uid not in transaction.assignments]):
        transaction.remove(chance.sample(old, min(len(old), 2)))
    elif step == "move" and (free := [p for p in placed if not (p.pvcs or p.resource_claims)]):
        transaction.move(chance.choice(free).uid, row)
    elif step == "reserve" and unplaced:
        transaction.reserve(Reservation(chance.choice(list(Purpose)), chance.choice(unplaced), row))
    elif step == "unreserve" and (uids := list(cluster.reservations.by_uid)):
        transaction.unreserve([chance.choice(uids)])
    else:
        return None
    return step


@pytest.mark.parametrize("seed", range(12))
def test_a_rollback_restores_every_index(seed):
    chance, (harness, waiting) = random.Random(seed), mixed_cluster(seed)
    scheduler, cluster, done = harness.scheduler, harness.cluster, Counter()

    def settled():
        scheduler.profiles.context(waiting[0])  # It sets whose demand counts, and counts cards.
        return state_of(cluster)

    for each in waiting:  # What they ask about is counted from then on.
        scheduler.filters.for_pod(each).feasible()
        scheduler.profiles.context(each)
    before = settled()
    with Transaction(cluster) as transaction:
        saved = []
        for _ in range(70):
            if (roll := chance.random()) < 0.08:
                saved.append((settled(), transaction.checkpoint()))
            elif roll < 0.16 and saved:
                del saved[chance.randrange(len(saved)) + 1 :]
                transaction.rollback(saved[-1][1])
                assert settled() == saved[-1][0]
            else:
                done[random_step(chance, transaction, scheduler, waiting)] += 1
        assert settled() != before
    assert settled() == before
    assert done.keys() >= {"remove", "move", "reserve", "unreserve"}


def test_a_commit_keeps_the_changes_and_tells_the_waiting_pods():
    harness = Harness(node("a"), node("b")).running(pod("old", nodeName="a"))
    harness.running(pod("orphan", nodeName="gone")).plan()
    cluster, new = harness.scheduler.cluster, pod("new", nodeName="b")
    with Transaction(cluster) as transaction:
        transaction.place(Assignment(new, 0))
        transaction.move("new", 1)
        transaction.move("old", 1)
        transaction.remove([cluster.placements["orphan"].pod])
        transaction.reserve(Reservation(Purpose.FOREIGN_NOMINATION, pod("later"), 0))
        assert transaction.commit() == [Assignment(new, 1)]
    assert (harness.used("a"), harness.used("b")) == (0, 2000)
    assert list(cluster.table.rows) == ["a", "b"]
    assert cluster.changes.take().opened_rows == {0, 2}
    assert cluster.reservations.by_uid["later"].row == 0


def test_an_error_in_a_trial_rolls_it_back():
    harness = Harness(node("a"))
    with pytest.raises(KeyError), Transaction(harness.scheduler.cluster) as transaction:
        transaction.place(Assignment(pod("p"), 0))
        transaction.move("unknown", 0)
    assert harness.used("a") == 0


def test_a_trial_eviction_of_a_gang_leaves_the_jobs_of_each_domain_as_they_were():
    nodes = leaf_nodes("a", 1) + leaf_nodes("b", 1)
    harness = Gangs(*nodes)
    harness.settle(*gang("low", 2))
    cluster = harness.bind().scheduler.cluster
    before = cluster.job_counts.jobs(2).tolist()
    harness.settle(*gang("high", 2, priority=10))
    assert harness.victims() == ["low-0", "low-1"]
    assert cluster.job_counts.jobs(2).tolist() == before
