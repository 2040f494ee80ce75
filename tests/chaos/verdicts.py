"""What must hold, judged from raw API objects by code that shares nothing with the planner."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from lambdag.sandbox.client import ALL_PODS, NODES
from tests import audit, gpus
from tests.cluster.departures import app_of, is_leaving, is_ready
from tests.cluster.live_cluster import DEVICE_CLAIMS, SLICES

GANG, GANG_SIZE = "lambdag.io/gang", "lambdag.io/gang-size"
JOB, AREA, POOL, SHARED = "job", "area", "pool", "shared"
MOVES = "moves"  # An area, and the namespace of its pods.
_MARK, _HOLD_GATE = "lambdag.io/Evicting", {"name": "lambdag.io/hold"}


def cores_of(pod):
    return audit.peak_need(pod["spec"])["cpu"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def job_of(manifest):
    return manifest["metadata"]["labels"][JOB]


def area_of(pod):
    return pod["spec"]["nodeSelector"][AREA]


class State(NamedTuple):
    """The load's objects, and every stand-in, as the API server has them."""

    nodes: list
    pods: list
    slices: list
    claims: list
    stand_ins: list

    @classmethod
    def read(cls, client):
        nodes, pods, slices, claims = map(client.items, (NODES, ALL_PODS, SLICES, DEVICE_CLAIMS))
        nodes = [node for node in nodes if node["metadata"]["labels"][AREA] != MOVES]
        own = [pod for pod in pods if pod["metadata"]["namespace"] == "default"]
        return cls(nodes, own, slices, claims, list(filter(_is_stand_in, pods)))

    def overcommitments(self):
        """These must never be seen."""
        # Only another scheduler's pod can excuse it.
        theirs = [pod for pod in self.pods if pod["spec"]["schedulerName"] == "default-scheduler"]
        ours = [pod for pod in self.pods if pod not in theirs]
        return audit.overcommitments(self.nodes, ours) + gpus.overallocations(
            self.slices, self.claims
        )

    def collisions(self):
        """The pod that was written last, on each node that is overfull."""
        return [
            max(on_node, key=lambda pod: int(pod["metadata"]["resourceVersion"]))
            for name, free in self.free_cores().items()
            if free < 0 and (on_node := [pod for pod in self.pods if node_of(pod) == name])
        ]

    def nominees(self):
        """lambdag's pods that wait for victims to go."""
        waiting = (pod for _, pods, _ in self._jobs() for pod in pods if not node_of(pod))
        return [pod for pod in waiting if pod["status"].get("nominatedNodeName")]

    def loose_ends(self):
        """These must not last."""
        return [
            *gpus.leaks(self.pods, self.claims),
            *self._partial_gangs(),
            *self._that_fit(),
            *self._left_by_evictions(),
        ]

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
        """The pods of each of lambdag's, and how many it needs."""
        jobs = defaultdict(list)
        for pod in self.pods:
            if pod["spec"]["schedulerName"] != "default-scheduler":
                jobs[_unit_of(pod)].append(pod)
        for name, pods in jobs.items():
            yield name, pods, int(pods[0]["metadata"].get("annotations", {}).get(GANG_SIZE, 1))

    def _partial_gangs(self):
        for name, pods, size in self._jobs():
            if 0 < (bound := sum(bool(node_of(pod)) for pod in pods)) < size:
                yield f"gang {name} has {bound} of {size} bound"

    def _that_fit(self):
        """With or without preemption."""
        priorities, devices = defaultdict(lambda: -math.inf), self.free_gpus()
        for pod in self.pods:
            own = pod["spec"].get("priority", 0)
            priorities[_unit_of(pod)] = max(priorities[_unit_of(pod)], own)
        labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in self.nodes}
        for name, pods, size in self._jobs():
            if len(pods) == size and not any(map(node_of, pods)):
                spec, need = pods[0]["spec"], cores_of(pods[0])
                staying = [p for p in self.pods if priorities[_unit_of(p)] >= priorities[name]]
                slots = (
                    min(
                        max(free, 0) // need if need else size,
                        devices[node] if "resourceClaims" in spec else size,
                    )
                    for node, free in self._replace(pods=staying).free_cores().items()
                    if spec["nodeSelector"].items() <= labels[node].items()
                )
                if sum(slots) >= size:
                    yield f"{name} fits, but waits: {pods[0]['status'].get('conditions')}"

    def _left_by_evictions(self):
        for pod in self.nominees():
            yield f"the preemptor {pod['metadata']['name']} is not bound"
        for pod in self.pods:
            if any(each["type"] == _MARK for each in pod["status"].get("conditions", ())):
                yield f"{pod['metadata']['name']} is still marked for eviction"
        for pod in self.stand_ins:
            yield f"the stand-in {pod['metadata']['name']} is left over"


def left_by_moves(nodes, pods, progress, replicas):
    """These must not last. A node that the last plan emptied keeps its taint for an autoscaler."""
    problems = ["a plan still runs"] * (progress.get("phase") == "Running")
    names = {node["metadata"]["name"] for node in nodes}
    emptied = set(progress.get("freed", ())) - set(map(node_of, pods))
    for node in nodes:
        if node["spec"].get("taints") and (name := node["metadata"]["name"]) not in emptied:
            problems.append(f"node {name} is still tainted")
    for pod in pods:
        name = pod["metadata"]["name"]
        if not node_of(pod) and pod["status"].get("nominatedNodeName") in names:
            problems.append(f"{name} still holds room")
        if node_of(pod) in names and is_leaving(pod):
            problems.append(f"{name} is still terminating")
    ready = Counter(map(app_of, filter(is_ready, pods)))
    return problems + [
        f"{app} has {ready[app]} of {count} replicas Ready"
        for app, count in replicas.items()
        if ready[app] != count
    ]


def wrong_moves(departures, victims):
    """`victims` has the names of the pods that had to go."""
    return [
        f"{each.name} was {'evicted for nothing' if each.was_evicted else 'deleted, not evicted'}"
        for each in departures
        if not (each.was_evicted and each.name in victims)
    ]


def _is_stand_in(pod):
    return _HOLD_GATE in pod["spec"].get("schedulingGates", ())


def _unit_of(pod):
    return pod["metadata"]["labels"].get(GANG, pod["metadata"]["name"])
