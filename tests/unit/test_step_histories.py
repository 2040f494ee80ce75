"""Seeded histories in which events come between the steps of attempts."""

import copy
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from lambdag.config.network_settings import GangSettings
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.planner import actions, events, queries
from lambdag.sandbox import manifests
from tests import objects
from tests.audit import overcommitments
from tests.networks import LEAF, SPINE, gang
from tests.unit import invariants
from tests.unit.gang_harness import Gangs

APART = objects.required("podAntiAffinity", objects.pod_term({"apart": "yes"}))


class History:
    """Plays the API server, the users and the kubelets."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.harness = Gangs(gangs=GangSettings(reserve_after_seconds=3, reserve_min_members=2))
        self.nodes, self.pods, self.writes, self.leaving = {}, {}, [], []
        self.sizes, self.counts = {}, Counter()
        for _ in range(20):
            self.put_node()

    def put_node(self):
        name, leaf = f"n{self.chance.randrange(20)}", self.chance.choice("abcd")
        labels = {LEAF: leaf, SPINE: "s", objects.HOSTNAME: name}
        is_cordoned = self.chance.random() < 0.1
        self.nodes[name] = manifests.node(name, {"cpu": 8}, labels, unschedulable=is_cordoned)
        self.harness.send(events.NodeSeen(read_node(self.nodes[name])))

    def delete_node(self):
        if len(self.nodes) > 6:
            del self.nodes[name := self.chance.choice(sorted(self.nodes))]
            self.harness.send(events.NodeGone(name))

    def create_pods(self):
        chance, name = self.chance, f"p{self.next('names')}"
        spec = {"priority": chance.choice([0, 0, 5, 10])}
        requests = {"cpu": chance.choice([0.5, 2, 4, 8])}
        if chance.random() < 0.5:
            made = [manifests.pod(name, requests, {"namespace": chance.choice("xyz")}, **spec)]
        else:
            count, topology = chance.randint(2, 6), chance.choice([(), ("soft",), ("hard", 1)])
            self.sizes[name] = size = count - chance.randint(0, 1)
            made = copy.deepcopy(gang(name, count, *topology, size=size, requests=requests, **spec))
        is_apart = chance.random() < 0.2
        for pod in made:
            pod["metadata"]["uid"] = pod["metadata"]["name"]
            if is_apart:
                pod["metadata"]["labels"] = pod["metadata"].get("labels", {}) | {"apart": "yes"}
                pod["spec"]["affinity"] = APART
            self.write(pod)

    def edit_pod(self):
        if waiting := self.waiting():
            metadata = (pod := self.chance.choice(waiting))["metadata"]
            if self.chance.random() < 0.5:  # Otherwise only its status has changed.
                metadata["labels"] = metadata.get("labels", {}) | {"edit": str(self.next("edits"))}
            self.write(pod)

    def delete_pod(self, name=None):
        if pod := self.pods.pop(name or self.chance.choice([*self.pods, ""]), None):
            uid = pod["metadata"]["uid"]
            self.harness.send(events.PendingPodGone(uid))
            self.harness.send(events.BoundPodGone(uid))

    def bind_behind_our_back(self):
        if waiting := self.waiting():
            self.try_to_bind(self.chance.choice(waiting), self.chance.choice(sorted(self.nodes)))

    def relist(self):
        pods, now = [read_pod(each) for each in self.pods.values()], self.harness.now
        self.harness.send(events.BoundPodsListed([p for p in pods if p.node_name], now))
        self.harness.send(events.PendingPodsListed([p for p in pods if not p.node_name], now))

    def reconfigure(self):
        self.harness.send(events.Reconfigured(replace(self.harness.scheduler.cluster.config)))

    def pass_time(self):
        self.harness.now += 1
        for pod in self.waiting()[:-10]:  # Their users give up.
            self.delete_pod(pod["metadata"]["name"])
        while self.leaving:
            self.delete_pod(self.leaving.pop())

    def make_writes(self):
        scheduler = self.harness.scheduler
        while self.writes:
            if type(write := self.writes.pop(0)) is actions.MarkUnschedulable:
                self.evict(write)
            elif (pod := self.pods.get(write.pod.name)) and "nodeName" not in pod["spec"]:
                if queries.write_holds(scheduler, write):
                    assert self.try_to_bind(pod, write.node_name)
                else:
                    self.harness.send(events.BindFailed(write.pod))

    def evict(self, mark):
        scheduler = self.harness.scheduler
        spared = {v.uid for v in mark.victims if not queries.eviction_holds(scheduler, mark.pod, v)}
        self.leaving += [each.name for each in mark.victims if each.uid not in spared]
        if spared:
            self.harness.send(events.VictimsSpared(mark.pod.uid, frozenset(spared)))

    def plan(self, work):
        scheduler = self.harness.scheduler
        planned = self.harness.send(events.Plan(256, work=work))
        self.writes += [a for a in planned if type(a) in (actions.Bind, actions.MarkUnschedulable)]
        binds = [each for each in planned if type(each) is actions.Bind]
        for gang_id in {each.pod.gang for each in binds} - {None}:
            assert len(scheduler.cluster.gangs[gang_id].placed_uids) >= self.sizes[gang_id.name]
        self.counts.update(binds=len(binds), in_trial=bool(invariants.in_trial(scheduler)))
        return planned

    def try_to_bind(self, pod, node_name):
        bound = pod | {"spec": pod["spec"] | {"nodeName": node_name}}
        others = [each for each in self.pods.values() if each["spec"].get("nodeName") == node_name]
        if fits := not overcommitments([self.nodes[node_name]], [*others, bound]):
            self.write(bound)
        return fits

    def write(self, manifest):
        manifest["metadata"]["resourceVersion"] = str(self.next("versions"))
        self.pods[manifest["metadata"]["name"]], pod = manifest, read_pod(manifest)
        self.harness.send(events.BoundPodSeen(pod) if pod.node_name else events.PendingPodSeen(pod))

    def waiting(self):
        return [pod for pod in self.pods.values() if "nodeName" not in pod["spec"]]

    def next(self, counter):
        self.counts[counter] += 1
        return self.counts[counter]

    def settle(self):
        for _ in range(12):
            self.harness.now += 10
            while self.plan(30) or self.harness.is_busy():
                self.make_writes()
            self.make_writes()
            self.pass_time()


WEIGHTS = {
    History.create_pods: 6,
    History.delete_pod: 9,
    History.put_node: 4,
    History.delete_node: 2,
    History.edit_pod: 2,
    History.bind_behind_our_back: 1,
    History.relist: 1,
    History.reconfigure: 0.3,
    History.pass_time: 3,
    History.make_writes: 8,
}


@pytest.mark.parametrize("seed", range(6))
def test_events_between_steps_break_no_rule_and_leave_no_pod_waiting_that_fits(seed):
    history = History(seed)
    scheduler = history.harness.scheduler
    for _ in range(200):
        (event,) = history.chance.choices(list(WEIGHTS), WEIGHTS.values())
        event(history)
        invariants.check(scheduler)
        for _ in range(12):  # The next event will probably find a trial suspended.
            history.plan(history.chance.choice([1, 30, 60]))
            if history.chance.random() < (0.7 if invariants.in_trial(scheduler) else 0.1):
                break
        invariants.check(scheduler)
    assert history.counts["binds"] > 5
    assert history.counts["in_trial"] > 5

    config = replace(scheduler.cluster.config, gangs=GangSettings(reserve_after_seconds=None))
    history.harness.send(events.Reconfigured(config))
    history.settle()
    restarted = Gangs(*history.nodes.values(), *history.pods.values())
    restarted.settle()
    assert not restarted.of(actions.Bind)
