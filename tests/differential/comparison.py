"""Builds a scenario in the sandbox, and asks both schedulers about each of its probes."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import numpy as np

from lambdag.config.config import Config
from lambdag.filters.diagnosis import why_unschedulable
from lambdag.filters.plugins.conflicts import CLAIM_TAKEN
from lambdag.filters.plugins.devices import DeviceFit
from lambdag.filters.plugins.pod_affinity import REPELLED
from lambdag.filters.plugins.resources import Fit
from lambdag.inputs.live.cluster import read_cluster
from lambdag.inputs.snapshot import Snapshot
from lambdag.kube.client.credentials import find_target
from lambdag.offline.api_server.server import load
from lambdag.planner.preemption import gang_victims
from lambdag.planner.preemption.gang_victims import Grouping
from lambdag.planner.preemption.harm import fewest_first
from lambdag.sandbox.client import ALL_PODS, collection_path, object_path
from tests import objects
from tests.differential import scenario as scenarios
from tests.differential.extender import Extender

FAULT = "an error stops the pod"
FORMER_WORDS = {
    "node has pod using PersistentVolumeClaim .*": CLAIM_TAKEN,
    r"taint \{.*\}": "taint(s)",
    "had volume node affinity conflict": "didn't match PersistentVolume's node affinity",
}


class Answer(NamedTuple):
    """What one scheduler says of one probe pod."""

    feasible: set
    reasons: str  # The message's first sentence, if no node is feasible.
    victims: dict  # For each other node that eviction would open: the uids, and budgets broken.


class Recording(NamedTuple):
    """A scenario as the API server stored it, and what kube-scheduler made of it."""

    seed: int
    snapshot: Snapshot
    expected: dict  # kube-scheduler's answers, by uid.


class Reference:
    """Puts scenarios to the real kube-scheduler."""

    def __init__(self, sandbox, *flags):
        self.sandbox = sandbox
        self.flags = flags
        self.client = sandbox.client
        self.client.create_all(scenarios.priority_classes())
        self.client.create_all(map(objects.namespace, scenarios.NAMESPACES[1:]))

    def record(self, scenario):
        try:
            probe_uids = self._build(scenario)
            snapshot = read_cluster(find_target(self.sandbox.kubeconfig, None))
            return Recording(scenario.seed, snapshot, self._ask_kube_scheduler(probe_uids))
        finally:
            self._clear(scenario)

    def _build(self, scenario):
        for name, labels in scenario.namespace_labels.items():
            self.client.request(
                "PATCH", f"/api/v1/namespaces/{name}", {"metadata": {"labels": labels}}
            )
        with ThreadPoolExecutor(4) as threads:
            uids = dict(threads.map(self._create, scenario.pods))
            for each in scenario.objects:
                for owner in each["metadata"].get("ownerReferences", []):
                    owner["uid"] = uids[owner["name"]] if owner["uid"] == "OWNER" else owner["uid"]
            list(threads.map(self._create, scenario.objects))
        return {uids[probe["metadata"]["name"]] for probe in scenario.probes}

    def _create(self, manifest):
        metadata = dict(manifest["metadata"])
        is_leaving = metadata.pop("deletionTimestamp", None)
        created = self.client.create(manifest | {"metadata": metadata})
        if "status" in manifest and manifest["kind"] != "Node":
            self.client.request(
                "PATCH", f"{object_path(manifest)}/status", {"status": manifest["status"]}
            )
        if is_leaving:
            self.client.delete_now(object_path(manifest))
        return metadata["name"], created["metadata"]["uid"]

    def _ask_kube_scheduler(self, probe_uids):
        messages = {}

        def has_answered():
            for pod in self.client.items(ALL_PODS, fieldSelector="spec.nodeName="):
                for condition in pod["status"].get("conditions", []):
                    messages[pod["metadata"]["uid"]] = condition["message"]
            return probe_uids <= messages.keys()

        # Started only now, so that its caches hold the whole scenario before its first attempt.
        with Extender() as extender:
            program = self.sandbox.start_kube_scheduler(extender.settings, *self.flags)
            try:
                program.wait_until(has_answered)
            finally:
                program.kill()
        return {
            uid: answer(
                extender.feasible.get(uid, set()), messages[uid], extender.victims.get(uid, {})
            )
            for uid in probe_uids
        }

    def _clear(self, scenario):
        everything = scenario.pods + scenario.objects
        for path in {collection_path(each) for each in everything}:
            self.client.delete_now(path)
        for each in everything:
            if "finalizers" in each["metadata"]:
                self.client.request("PATCH", object_path(each), {"metadata": {"finalizers": None}})


def answer(feasible, message, victims):
    if message.startswith('running "DynamicResources" filter'):
        message = FAULT
    reasons = "" if feasible else in_todays_words(message.split(". ")[0].rstrip("."))
    return Answer(feasible, reasons, victims)


def in_todays_words(sentence):
    """With the reasons that 1.32 and 1.33 word otherwise counted under those of 1.34."""
    start, _, listed = sentence.partition(" nodes are available: ")
    if not listed[:1].isdigit():
        return sentence
    counts = Counter()
    for each in re.split(r", (?=\d+ )", listed):
        count, _, reason = each.partition(" ")
        for old, new in FORMER_WORDS.items():
            reason = re.sub(old, new, reason)
        counts[reason] += int(count)
    listed = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))
    return f"{start} nodes are available: {listed}"


def with_upstream_bug(pod_filters):
    """kube-scheduler skips two filters if no placed pod concerns them, and so misses nominees."""
    pod = pod_filters.pod
    skippable = {
        REPELLED: not (pod.inter_pod.affinity or pod.inter_pod.anti_affinity),
        CLAIM_TAKEN: not pod.disks.conflicts,
    }
    pod_filters.filters = [
        check
        for check in pod_filters.filters
        if not (skippable.get(getattr(check, "reason", None)) and not check.slack.any())
    ]
    return pod_filters


def has_leaked_counters(pod_filters, ours, theirs):
    """kube-scheduler keeps a partition's counters after a taint or constraint rules it out."""
    if pod_filters.devices is None or not theirs.feasible < ours.feasible:
        return False
    specs = [claim.spec for claim in pod_filters.devices.unallocated]
    wanted = {
        each.device_filter.class_name
        for spec in specs
        for request in spec.requests
        for each in request
    }
    has_constraints = any(spec.constraints for spec in specs)
    devices = pod_filters.cluster.inventory.tensors().devices
    leaky = {
        d.nodes.node_name for d in devices if d.consumed_counters and (d.taints or has_constraints)
    }
    return "mig" in wanted and ours.feasible - theirs.feasible <= leaky


def claims_what_a_plugin_offers(pod_filters, ours, theirs):
    """Where a pod needs any device, 1.34 also wants some for what the node's plugin offers."""
    cluster, pod = pod_filters.cluster, pod_filters.pod
    backings = cluster.extended.of(pod)

    def needs_both(name):
        offered = [each.offered()[cluster.table.rows[name]] for each in backings]
        return any(offered) and (pod.resource_claims or not all(offered))

    return theirs.feasible < ours.feasible and all(map(needs_both, ours.feasible - theirs.feasible))


def errs_where_devices_are_too_few(pod_filters, _, theirs):
    """We do not search a node with too few devices for a resource, so meet no error there."""
    too_few = Fit(pod_filters.cluster, pod_filters.pod).lacks_only_devices()
    if theirs.reasons != FAULT or too_few is None or pod_filters.devices is None:
        return False
    return DeviceFit(pod_filters.devices).failing_row(too_few) is not None


def our_answer(scheduler, pod_filters):
    names, feasible = scheduler.cluster.table.names, pod_filters.feasible()
    search = scheduler.preemption.search
    rows = np.flatnonzero(pod_filters.resolvable() & ~feasible & search.may_search(pod_filters.pod))
    found = {names[row]: first_victims(search, pod_filters, row) for row in rows.tolist()}
    victims = {name: each for name, each in found.items() if each}
    message = FAULT if pod_filters.fault() else why_unschedulable(pod_filters)
    return answer({names[row] for row in np.flatnonzero(feasible)}, message, victims)


def first_victims(search, pod_filters, row):
    """The victims by kube-scheduler's rules: with no backtracking, and no look at other nodes."""
    with mock.patch.object(gang_victims, "is_ending", lambda _: False):
        node = search.prepare(pod_filters, row, Grouping(search.gangs, [pod_filters.pod]))
    if node is None:
        return None
    assert pod_filters.pod.inter_pod.counted or search.candidate_on(pod_filters, row)
    node._check = None
    first = node.best(fewest_first, limit=0)
    return {pod.uid for pod in first.pods()}, len(node.protected.intersection(first.groups()))


def compare(recording):
    """Describes each probe on which the two differ, and counts those that its bugs explain."""
    scheduler = load(recording.snapshot, Config())
    disagreements, explained = [], 0
    for pod in recording.snapshot.pods:
        if (theirs := recording.expected.get(pod.uid)) is None:
            continue
        if (ours := our_answer(scheduler, scheduler.filters.for_pod(pod))) == theirs:
            continue
        if our_answer(scheduler, with_upstream_bug(scheduler.filters.for_pod(pod))) == theirs:
            explained += 1
            continue
        causes = has_leaked_counters, claims_what_a_plugin_offers, errs_where_devices_are_too_few
        if any(explains(scheduler.filters.for_pod(pod), ours, theirs) for explains in causes):
            explained += 1
            continue
        differences = {
            field: {"lambdag": mine, "kube-scheduler": other}
            for field, mine, other in zip(Answer._fields, ours, theirs, strict=True)
            if mine != other
        }
        described = json.dumps(differences, default=sorted)
        disagreements.append(f"seed {recording.seed}, {pod.key}: {described}")
    return disagreements, explained
