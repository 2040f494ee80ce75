"""Reserves room for the foreign pods whose volumes are being provisioned.

Their scheduler has chosen a node, and binds them only once the volumes are there. That is too long
to wait, but the claim names the node, so we count it as a nomination.
"""

import msgspec

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import unfile
from lambdag.planner import events
from lambdag.planner.preemption.nominator import Nominator


class ForeignProvisioning:
    """Follows other schedulers' unbound pods that have claims, and those claims."""

    def __init__(self, cluster: Cluster, nominator: Nominator) -> None:
        self._cluster = cluster
        self._nominator = nominator
        self._pods: dict[str, Pod] = {}
        self._by_claim: dict[str, dict[str, Pod]] = {}

    def follow(self, event: events.Event) -> None:
        """Take note of an event that the cluster has had."""
        if not self._pods and type(event) not in (events.UnboundPodSeen, events.UnboundPodsListed):
            return
        match event:
            case events.UnboundPodSeen(pod):
                self._see(pod)
            case events.UnboundPodsListed(pods):
                self._pods, self._by_claim = {}, {}
                for pod in pods:
                    self._see(pod)
            case events.BoundPodSeen(Pod(uid=uid)) | events.BoundPodGone(uid):
                self._forget(uid)
            case events.ObjectSeen(catalog.PVCS, key):
                self._see_claim(key)
            case events.ObjectsListed(catalog.PVCS):
                for key in self._by_claim:
                    self._see_claim(key)

    def _see(self, pod: Pod) -> None:
        self._forget(pod.uid)
        if pod.pvcs and pod.scheduler_name not in self._cluster.config.scheduler_names:
            self._pods[pod.uid] = pod
            for use in pod.pvcs:
                self._by_claim.setdefault(use.key, {})[pod.uid] = pod
            self._reserve(pod)

    def _forget(self, uid: str) -> None:
        if (pod := self._pods.pop(uid, None)) is not None:
            for use in pod.pvcs:
                unfile(self._by_claim, use.key, uid)

    def _see_claim(self, key: str) -> None:
        claim = self._cluster.objects.of(catalog.PVCS).get(key)
        if not (claim and claim.bound):  # Once it is bound, the Binding is about to follow.
            for pod in self._by_claim.get(key, {}).values():
                self._reserve(pod)

    def _reserve(self, pod: Pod) -> None:
        claims = filter(None, (self._cluster.objects.of(catalog.PVCS).get(u.key) for u in pod.pvcs))
        selected = (each.selected_node for each in claims if not (each.bound or pod.gates))
        node_name = next(filter(None, selected), pod.nominated_node)
        self._nominator.see_status(msgspec.structs.replace(pod, nominated_node=node_name))
