"""A planner that nominates, with an API server for pods and claims. The test plays the driver."""

import copy
import itertools

from lambdag.config.config import Config
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.model.api.server import Server
from lambdag.model.dra.claims import FINALIZER
from lambdag.model.values import times
from lambdag.planner import actions, daemons, events
from lambdag.planner.scheduler import Scheduler
from tests.binding_conditions import report
from tests.device_manifests import device_class
from tests.gpus import results_of
from tests.unit.gang_harness import BY_LABELS
from tests.unit.harness import Harness, seen

EPOCH = 1_800_000_000


class Waits(Harness):
    """Every write is conditional, as the operator's are. `history` has all actions."""

    def __init__(self, *manifests, release=37, **config):
        self._config, self._release = Config(topology=BY_LABELS, **config), release
        self._versions = itertools.count(1)
        self.objects, self.history, self.now = {}, [], 100.0
        self.restart()
        self.add(device_class(), *manifests)

    def restart(self):
        self.scheduler = Scheduler(self._config, nominates=True)
        self.send(events.ServerSeen(Server(self._release)))
        since = times.timestamp(EPOCH + self.now - daemons.RESERVE_SECONDS)
        self.send(events.NodesListed([], since))
        for manifest in self.objects.values():
            self._show(manifest)
        return self

    def add(self, *manifests):
        for manifest in map(copy.deepcopy, manifests):
            manifest["metadata"].setdefault("uid", manifest["metadata"]["name"])
            manifest.setdefault("status", {})
            self.objects[manifest["kind"], manifest["metadata"]["name"]] = manifest
            self.store(manifest)
        return self

    def store(self, manifest):
        manifest["metadata"]["resourceVersion"] = str(next(self._versions))
        self._show(manifest)

    def settle(self, *manifests, after=0):
        """Adds the objects, and carries out all that follows. Returns the pods that it bound."""
        self.add(*manifests).plan(after=after)
        first = len(self.history)
        while planned := self.actions:
            self.history += planned
            for action in planned:
                self.carry_out(action)
            self.plan()
        binds = (each for each in self.history[first:] if type(each) is actions.Bind)
        return {each.pod.name: each.node_name for each in binds}

    def carry_out(self, action):
        match action:
            case actions.Nominate(pod, node_name, message):
                self._set_status(pod, node_name, message and actions.WAITING_FOR_DEVICES, message)
                self.send(events.NominationWritten(action))
            case actions.MarkUnschedulable(pod, failure):
                self._set_status(pod, failure.nominated_node, failure.reason, failure.message)
            case actions.ClaimDevices(pod, _, choices):
                assert self.scheduler.recheck.devices_hold(action)
                versions = {each.claim.key: self._reserve(each, pod) for each in choices}
                self.send(events.DevicesWritten(action, versions))
            case actions.ReleaseDevices(pod, _, claims):
                for each in claims:
                    self.release(each.name, pod.consumer_of(each.key).uid)
            case actions.Bind(pod, node_name):
                manifest = self.pod(pod.name)
                assert pod.version == manifest["metadata"]["resourceVersion"]
                assert self.scheduler.recheck.binding_holds(pod.uid)
                manifest["spec"]["nodeName"], manifest["status"] = node_name, {}
                self.store(manifest)

    def drive(self, name, *true, false=(), after=0):
        """Sets the conditions of a claim's devices, and settles."""
        claim = self.claim(name)
        claim["status"]["devices"] = report(claim, *true, false=false)
        self.store(claim)
        return self.settle(after=after)

    def release(self, name, uid):
        claim = self.claim(name)
        others = [each for each in claim["status"].get("reservedFor", ()) if each["uid"] != uid]
        claim["status"] = claim["status"] | {"reservedFor": others} if others else {}
        self.store(claim)

    def pod(self, name):
        return self.objects["Pod", name]

    def claim(self, name):
        return self.objects["ResourceClaim", name]

    def devices(self, name):
        return [f"{each['pool']}/{each['device']}" for each in results_of(self.claim(name))]

    def nomination(self, name):
        return self.pod(name)["status"].get("nominatedNodeName", "")

    def message(self, name):
        return self.pod(name)["status"]["conditions"][0]["message"]

    def of_type(self, kind):
        return [each for each in self.history if type(each) is kind]

    def _show(self, manifest):
        if manifest["kind"] == "Node":
            self.seeing(read_node(manifest))
        elif manifest["kind"] != "Pod":
            self.send(seen(manifest))
        elif (pod := read_pod(manifest)).node_name:
            self.send(events.BoundPodSeen(pod))
        else:
            self.send(events.PendingPodSeen(pod))
            self.send(events.UnboundPodSeen(pod))

    def _set_status(self, pod, node_name, reason, message):
        manifest = self.pod(pod.name)
        manifest["status"]["nominatedNodeName"] = node_name
        if reason:
            condition = {"type": "PodScheduled", "status": "False"}
            manifest["status"]["conditions"] = [condition | {"reason": reason, "message": message}]
        self.store(manifest)

    def _reserve(self, choice, pod):
        claim = self.claim(choice.claim.name)
        if "allocation" not in (status := claim["status"]):
            claim["metadata"]["finalizers"] = [FINALIZER]
            status["allocation"] = self._written(choice.allocation)
        uid, name, resource, group = pod.consumer_of(choice.claim.key)
        consumer = {"apiGroup": group, "resource": resource, "name": name, "uid": uid}
        if consumer not in status.setdefault("reservedFor", []):
            status["reservedFor"].append(consumer)
            self.store(claim)
        return claim["metadata"]["resourceVersion"]

    def _written(self, allocation):
        results = [
            {
                "request": each.request,
                "driver": each.pool.driver,
                "pool": each.pool.name,
                "device": each.device,
                "bindingConditions": list(each.binding_conditions),
                "bindingFailureConditions": list(each.failure_conditions),
            }
            for each in allocation.results
        ]
        written = {"devices": {"results": results}}
        for term in allocation.nodes or ():
            field = {"key": "metadata.name", "operator": "In", "values": list(term.name[0].values)}
            written["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [field]}]}
        return written | {"allocationTimestamp": times.timestamp(EPOCH + self.now)}
