"""Drives the real planner from manifests, on a clock that the test moves."""

import math

import numpy as np

from lambdag.config.config import Config
from lambdag.kube.watch import kinds
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.model import catalog
from lambdag.planner import actions, events, holds
from lambdag.planner.scheduler import Scheduler
from lambdag.sandbox import manifests
from lambdag.scoring.prepared import Member, PreparedScorers, ScoreTier
from lambdag.scoring.registry import plugin_of

KINDS = {(kind.api_version, kind.name): kind for kind in catalog.ALL}


def node(name, allocatable=None, labels=None, **spec):
    allocatable = {"cpu": 4, "memory": "16Gi"} if allocatable is None else allocatable
    return read_node(manifests.node(name, allocatable, labels, **spec))


def pod(name, requests=None, metadata=None, version=1, status=None, **spec):
    metadata = {"uid": name, "resourceVersion": str(version), **(metadata or {})}
    manifest = manifests.pod(name, {"cpu": 1} if requests is None else requests, metadata, **spec)
    return read_pod(manifest | {"status": status or {}})


def seen(manifest, version=1):
    """The event for any kind of the catalog."""
    metadata = {"uid": manifest["metadata"]["name"], "resourceVersion": str(version)}
    kind = KINDS[manifest["apiVersion"], manifest["kind"]]
    found = kinds.of(kind).read(manifest | {"metadata": metadata | manifest["metadata"]})
    return events.ObjectSeen(kind, *found)


def gone(manifest):
    return events.ObjectSeen(
        KINDS[manifest["apiVersion"], manifest["kind"]], seen(manifest).key, None
    )


def all_holds(scheduler):
    return list(holds.needed(scheduler.cluster, range(len(scheduler.cluster.table))))


class Harness:
    work = events.Plan(1).work

    def __init__(self, *nodes, profile=None, **config):
        """`profile` is a name, or a profile to use as the default."""
        if isinstance(profile, str):
            config["default_profile"] = profile
        elif profile is not None:
            config["profiles"] = {"default": profile}
        self.scheduler = Scheduler(Config(**config))
        self.now = 100.0
        self.send(events.NodesListed(nodes))

    def send(self, event):
        return self.scheduler.handle(event, self.now)

    def seeing(self, *nodes):
        for each in nodes:
            self.send(events.NodeSeen(each))
        return self

    def running(self, *pods):
        for each in pods:
            self.send(events.BoundPodSeen(each))
        return self

    def plan(self, *pods, after=0):
        """Offers the pods. Returns each attempted pod's node or message, in order."""
        self.now += after
        for each in pods:
            self.send(events.PendingPodSeen(each))
        self.actions = []
        while (planned := self.send(events.Plan(10_000, work=self.work))) or self.is_busy():
            self.actions += planned
        return {
            each.pod.name: each.failure.message
            if type(each) is actions.MarkUnschedulable
            else each.node_name
            for each in self.actions
            if type(each) in (actions.Bind, actions.ClaimVolumes, actions.MarkUnschedulable)
        }

    def is_busy(self):
        return self.scheduler.next_plan() == -math.inf

    def having(self, *manifests, version=1):
        for manifest in manifests:
            self.send(seen(manifest, version))
        return self

    def outcome(self, one_pod):
        return self.plan(one_pod)[one_pod.name]

    def used(self, node_name, resource="cpu"):
        cluster = self.scheduler.cluster
        column, row = cluster.tensors.columns[resource], cluster.table.rows[node_name]
        return cluster.tensors.used[column, row]


def candidates(scheduler, pod_filters):
    """Each node on which preemption works for the pod, with its victims."""
    search = scheduler.preemption.search
    rows = np.flatnonzero(pod_filters.resolvable() & search.may_search(pod_filters.pod)).tolist()
    return list(filter(None, (search.candidate_on(pod_filters, row) for row in rows)))


def scores_of(settings, context, rows):
    """One scorer's points for these rows, as an array. None if it skips the pod."""
    member = Member("", settings, plugin_of(settings), 1.0)
    prepared = PreparedScorers([ScoreTier(1, 0.0, [member], "")], context)
    prepared.begin(context)
    return prepared.scores(range(len(prepared.members)), np.asarray(rows))
