"""Drives the planner with whole manifests, and plays the API server for gangs."""

import copy

from lambdag.config.network_settings import TopologySettings
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.planner import actions, events
from tests.networks import LEAF, SPINE
from tests.unit.harness import Harness

BY_LABELS = TopologySettings(labels=(LEAF, SPINE))


class Gangs(Harness):
    def __init__(self, *manifests, topology=BY_LABELS, **config):
        super().__init__(topology=topology, **config)
        self.manifests = {}
        self.reasons = {}
        self.add(*manifests)

    def add(self, *manifests):
        for manifest in map(copy.deepcopy, manifests):
            name = manifest["metadata"]["name"]
            if manifest["kind"] == "Node":
                self.seeing(read_node(manifest))
            elif manifest["kind"] != "Pod":
                self.having(manifest)
            else:
                manifest["metadata"] |= {"uid": name, "resourceVersion": "1"}
                self.manifests[name] = manifest
                pod = read_pod(manifest)
                self.send(events.BoundPodSeen(pod) if pod.node_name else events.PendingPodSeen(pod))
        return self

    def settle(self, *manifests, after=0):
        """Adds the objects, and lets the planner's patience with new members run out."""
        outcomes = self.add(*manifests).plan(after=after)
        earlier = self.actions
        outcomes |= self.plan(after=11)
        self.actions = earlier + self.actions
        self.reasons |= {a.pod.name: a.failure.reason for a in self.of(actions.MarkUnschedulable)}
        return outcomes

    def of(self, kind):
        return [each for each in self.actions if type(each) is kind]

    def bind(self, *names):
        """The informer shows these assumed pods as bound; by default, all of them."""
        cluster = self.scheduler.cluster
        for name in names or list(self.scheduler.cache.assumed):
            manifest = self.manifests[name]
            manifest["spec"]["nodeName"] = cluster.table.names[cluster.placements[name].row]
            self.send(events.BoundPodSeen(read_pod(manifest)))
        return self

    def delete(self, *names):
        for name in names:
            self.send(events.BoundPodGone(name))
        return self

    def victims(self):
        return sorted(
            pod.name for each in self.of(actions.MarkUnschedulable) for pod in each.victims
        )


def placed(outcomes):
    return {name: node for name, node in outcomes.items() if " " not in node}
