"""What must hold, judged from raw API objects by code that shares nothing with the planner."""

from collections import Counter, defaultdict
from typing import NamedTuple

from lambdag.sandbox.client import NODES, PODS
from tests import audit, gpus
from tests.cluster.live_cluster import DEVICE_CLAIMS, SLICES

GANG, GANG_SIZE = "lambdag.io/gang", "lambdag.io/gang-size"


def cores_of(pod):
    return audit.peak_need(pod["spec"])["cpu"]


def node_of(pod):
    return pod["spec"].get("nodeName")


class State(NamedTuple):
    """The cluster's objects, as the API server has them."""

    nodes: list
    pods: list
    slices: list
    claims: list

    @classmethod
    def read(cls, client):
        return cls(*map(client.items, (NODES, PODS, SLICES, DEVICE_CLAIMS)))

    def overcommitments(self):
        """These must never be seen."""
        return audit.overcommitments(self.nodes, self.pods) + gpus.overallocations(
            self.slices, self.claims
        )

    def loose_ends(self):
        """These must not last."""
        return [*gpus.leaks(self.pods, self.claims), *self._partial_gangs(), *self._that_fit()]

    def free_cores(self):
        free = Counter()
        for node in self.nodes:
            free[node["metadata"]["name"]] = audit.value(node["status"]["allocatable"]["cpu"])
        for pod in filter(node_of, self.pods):
            free[node_of(pod)] -= cores_of(pod)
        return free

    def free_gpus(self):
        free = Counter(
            {each["spec"]["nodeName"]: len(each["spec"]["devices"]) for each in self.slices}
        )
        free.subtract(result["pool"] for each in self.claims for result in gpus.results_of(each))
        return free

    def _jobs(self):
        """The pods of each, and how many it needs."""
        jobs = defaultdict(list)
        for pod in self.pods:
            jobs[pod["metadata"]["labels"].get(GANG, pod["metadata"]["name"])].append(pod)
        for name, pods in jobs.items():
            yield name, pods, int(pods[0]["metadata"].get("annotations", {}).get(GANG_SIZE, 1))

    def _partial_gangs(self):
        for name, pods, size in self._jobs():
            if 0 < (bound := sum(bool(node_of(pod)) for pod in pods)) < size:
                yield f"gang {name} has {bound} of {size} bound"

    def _that_fit(self):
        cores, devices = self.free_cores(), self.free_gpus()
        for name, pods, size in self._jobs():
            if len(pods) == size and not any(map(node_of, pods)):
                need, has_gpu = cores_of(pods[0]), "resourceClaims" in pods[0]["spec"]
                slots = (
                    min(free // need if need else size, devices[node] if has_gpu else size)
                    for node, free in cores.items()
                )
                if sum(slots) >= size:
                    yield f"{name} fits, but waits: {pods[0]['status'].get('conditions')}"
