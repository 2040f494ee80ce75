"""A planner that has lived through seeded changes must agree with one that has just started.

The differential test judges a fresh planner. This one judges the counts that are kept
incrementally, and the decisions about which waiting pods to wake.
"""

import copy
import itertools
import random

import numpy as np
import pytest

from lambdag.filters.diagnosis import why_unschedulable
from lambdag.filters.filter import NodeDryRun
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.model.storage import storage
from lambdag.planner import actions, events
from tests import objects
from tests.differential.scenario import NAMESPACES, PRIORITIES, Scenario
from tests.unit.harness import Harness, candidates, gone, seen


def admitted(manifest):
    manifest = copy.deepcopy(manifest)
    metadata, spec = manifest["metadata"], manifest.get("spec")
    for owner in metadata.get("ownerReferences", []):
        owner["uid"] = owner["name"]
    if manifest["kind"] == "Pod":
        name, _, is_polite = spec["priorityClassName"].partition("-")
        metadata["uid"], spec["priority"] = metadata["name"], PRIORITIES[name]
        spec["preemptionPolicy"] = "Never" if is_polite else "PreemptLowerPriority"
    return manifest


def identity(manifest):
    return manifest["kind"], manifest["metadata"]["name"]


def answer(scheduler, pod):
    names, pod_filters = scheduler.cluster.table.names, scheduler.filters.for_pod(pod)
    feasible = pod_filters.feasible()
    for row in np.flatnonzero(pod_filters.with_static_result()):
        assert (
            NodeDryRun(pod_filters.filters, row, pod_filters.reserved_on(row)).passes()
            == feasible[row]
        )
    resolvable = {names[each.row] for each in candidates(scheduler, pod_filters)}
    return (
        {names[row] for row in np.flatnonzero(feasible)},
        resolvable,
        why_unschedulable(pod_filters),
    )


class Story:
    """Plays the API server, the kubelets and the volume controllers."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.harness = Harness()
        self.versions = itertools.count(1)
        self.world = {}
        # Two draws use the same names, so that an object of one is an edit of the other's.
        first, second = Scenario(2 * seed), Scenario(2 * seed + 1)
        self.waiting = {}
        self.unoffered = [admitted(each) for each in first.probes]
        self.drafts = [
            admitted(each)
            for scenario in (first, second)
            for each in scenario.objects + scenario.pods[: -len(scenario.probes)]
            if each.get("status", {}).get("phase") != "Succeeded"
        ]
        self.drafts += [objects.namespace(name, team=team) for name in NAMESPACES for team in "xy"]
        for manifest in {identity(each): each for each in reversed(self.drafts)}.values():
            self.put(manifest)
        self.counts = {actions.Bind: 0, actions.ClaimVolumes: 0, "victims": 0}

    def event(self, manifest):
        if manifest["kind"] == "Node":
            return events.NodeSeen(read_node(manifest))
        if manifest["kind"] != "Pod":
            return seen(manifest, manifest["metadata"]["resourceVersion"])
        pod = read_pod(manifest)
        return events.BoundPodSeen(pod) if pod.node_name else events.UnboundPodSeen(pod)

    def put(self, manifest):
        manifest = copy.deepcopy(manifest)
        manifest["metadata"]["resourceVersion"] = str(next(self.versions))
        self.world[identity(manifest)] = manifest, self.event(manifest)
        self.harness.send(self.world[identity(manifest)][1])

    def remove(self, kind, name):
        manifest, _ = self.world.pop((kind, name))
        removal = {"Node": events.NodeGone, "Pod": events.BoundPodGone}.get(kind)
        self.harness.send(removal(name) if removal else gone(manifest))

    def restarted(self):
        fresh = Harness()
        for _, event in self.world.values():
            fresh.send(event)
        return fresh.scheduler

    def change_something(self):
        chance, roll = self.chance, self.chance.random()
        pods = [key for key in self.world if key[0] == "Pod"]
        if roll < 0.3 and pods:
            self.remove(*chance.choice(pods))
        elif roll < 0.4 and pods:
            manifest, _ = self.world[chance.choice(pods)]
            edit = chance.choice([{"labels": {"app": "db"}}, {"deletionTimestamp": "soon"}])
            self.put(manifest | {"metadata": manifest["metadata"] | edit})
        elif roll < 0.5:
            self.remove(*chance.choice(list(self.world)))
        else:
            kind = chance.choice(sorted({each["kind"] for each in self.drafts}) + ["Node"] * 3)
            self.put(chance.choice([each for each in self.drafts if each["kind"] == kind]))
        if self.unoffered:
            manifest = self.unoffered.pop()
            self.waiting[manifest["metadata"]["uid"]] = manifest
            self.harness.send(events.PendingPodSeen(read_pod(manifest)))

    def carry_out(self, action):
        pod = action.pod
        if type(action) is actions.MarkUnschedulable:
            self.counts["victims"] += len(action.victims)
            for victim in action.victims:
                assert victim.priority < pod.priority
                assert self.harness.scheduler.recheck.eviction_holds(pod, victim)
                self.remove("Pod", victim.name)
            if action.victims:
                assert action.failure.nominated_node in answer(self.restarted(), pod)[0]
            return
        self.counts[type(action)] += 1
        assert self.harness.scheduler.recheck.assumption_holds(pod.uid)
        assert action.node_name in answer(self.restarted(), pod)[0]
        for choice in getattr(action, "choices", ()):
            self.bind_claim(choice)
        manifest = self.waiting.pop(pod.uid)
        self.put(manifest | {"spec": manifest["spec"] | {"nodeName": action.node_name}})

    def bind_claim(self, choice):
        name = choice.volume.name if choice.volume else f"made-for-{choice.claim.name}"
        volume, _ = self.world.get(("PersistentVolume", name), (objects.volume(name), None))
        volume["spec"]["claimRef"] = objects.claim_ref(choice.claim.name)
        claim, _ = self.world["PersistentVolumeClaim", choice.claim.name]
        claim["spec"]["volumeName"] = name
        claim["metadata"]["annotations"] = {storage.BIND_COMPLETED: "yes"}
        self.put(volume)
        self.put(claim)

    def tell(self, steps):
        for _ in range(steps):
            self.change_something()
            # The clock stands still, so no periodic retry can hide a missed wake-up.
            while planned := self.harness.send(events.Plan(1, skips_backoff=True)):
                for action in planned:
                    if type(action) is not actions.Warn:
                        self.carry_out(action)
            fresh = self.restarted()
            for pod in (self.harness.scheduler.queue.entries[uid].pod for uid in self.waiting):
                feasible, resolvable, message = answer(fresh, pod)
                assert answer(self.harness.scheduler, pod) == (feasible, resolvable, message)
                assert not (feasible or resolvable), f"{pod.name} was not woken"


@pytest.mark.parametrize("seed", range(8))
def test_counts_stay_true_and_no_pod_that_could_be_placed_is_left_waiting(seed):
    story = Story(seed)
    story.tell(steps=80)
    assert story.counts[actions.Bind] > 5

    for key in list(story.world):
        story.remove(*key)
    for uid in story.waiting:
        story.harness.send(events.PendingPodGone(uid))
    cluster = story.harness.scheduler.cluster
    assert not (cluster.table.rows or cluster.tensors.used.any() or cluster.tensors.unstated.any())
    assert not (
        cluster.existing_constraints.anti_affinity_counts.by_key
        or cluster.existing_constraints.affinity_weights.by_key
    )
