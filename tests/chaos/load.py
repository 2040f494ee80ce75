"""Keeps a pool and some shared nodes overfull with jobs that come, go and preempt each other."""

import contextlib
import itertools
import random
import threading
from functools import partial
from typing import NamedTuple

from lambdag.sandbox.client import NODES as ALL_NODES
from lambdag.sandbox.client import PODS, RequestFailed
from lambdag.sandbox.manifests import node
from tests import gpus, objects
from tests.chaos import verdicts
from tests.chaos.verdicts import AREA, JOB, POOL, SHARED
from tests.cluster.release import pool_node, pool_pod
from tests.device_manifests import device_class, from_templates, template
from tests.helpers import eventually

NODES, CORES, GPU_NODES, GPUS = {POOL: 8, SHARED: 3}, 8, 4, 3
CLASSES = {"spare": -1, "urgent": 10}
REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"
# The standby leaves these alone. It would evict part of a gang, and collide with kube-scheduler.
STRICT = {"schedulerName": "lambda-g-strict"}
URGENT = {"priorityClassName": "urgent", **STRICT}
_DEMAND = 1.25
_SECONDS_BETWEEN_ROUNDS = 0.4


class Job(NamedTuple):
    """A lone pod, a ReplicaSet of kube-scheduler's pods, or a gang."""

    priority: int
    cores: int
    gpus: int = 0
    is_gang: bool = False
    area: str = POOL


def cluster_objects():
    names = [f"n{number}" for number in range(NODES[POOL])]
    for name in names:
        made = pool_node(name, {"cpu": CORES})
        made["metadata"]["labels"][AREA] = POOL
        yield made
    yield from (node(f"s{n}", {"cpu": CORES}, {AREA: SHARED}) for n in range(NODES[SHARED]))
    yield from (gpus.gpus(name, GPUS) for name in names[:GPU_NODES])
    yield from (device_class(), template("gpu"))
    yield from itertools.starmap(objects.priority_class, CLASSES.items())


def plain(name, cores, has_gpu=False, metadata=None, area=POOL, **spec):
    spec = {"nodeSelector": {AREA: area}, **({} if area == POOL else STRICT), **spec}
    spec |= {"resourceClaims": from_templates("gpu")} if has_gpu else {}
    return pool_pod(name, {"cpu": cores}, metadata or {"labels": {JOB: name}}, **spec)


def replica_set(pod, replicas):
    """It replaces the pods that are evicted or released."""
    name = pod["metadata"]["name"]
    pod["metadata"]["labels"] = pod["metadata"]["labels"] | {"set": name}
    made = objects.workload("ReplicaSet", name, pod, replicas=replicas)
    made["metadata"]["labels"] = pod["metadata"]["labels"]
    made["spec"]["template"]["metadata"]["annotations"] = pod["metadata"].get("annotations", {})
    return made


class Load:
    """It looks for overcommitment before each of its deletions, which could hide one."""

    def __init__(self, client, seed):
        self._client = client
        self._chance = random.Random(seed)
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self._with_sets = set()  # The jobs whose ReplicaSets may still exist.
        self._ending = set()
        self._provoked = {}  # By node: the victim and the preemptor.
        self.jobs = {}  # All that there have been, by name.
        self.kept = set()  # The jobs that must not end before the next check.
        self.collisions = set()
        self.problems = []

    @contextlib.contextmanager
    def running(self):
        self._stop.clear()
        self.kept.clear()
        while self._provoked:
            name, jobs = self._provoked.popitem()
            for job in jobs:
                self.end_job(job)
            self._client.request("DELETE", f"{ALL_NODES}/{name}")
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join()

    def provoke_an_eviction(self, unless):
        """Adds a shared node with a gang on it, and an urgent pod that needs all of that node."""
        gang, preemptor, area = self._name(), self._name(), f"{SHARED}-{next(self._numbers)}"
        self.kept.add(gang)
        self._provoked[area] = gang, preemptor
        self._client.create(node(area, {"cpu": CORES}, {AREA: area}))
        size = self._start(area, self._gang(gang, area, 1, has_gpu=False, is_urgent=False))
        bound = partial(self._client.items, PODS, fieldSelector=f"spec.nodeName={area}")
        eventually(lambda: unless() or len(bound()) == size)
        self._start(area, [plain(preemptor, CORES, area=area, **URGENT)])

    def end_job(self, name):
        query = f"?gracePeriodSeconds=0&labelSelector={JOB}%3D{name}"
        if name in self._with_sets:
            self._client.request("DELETE", REPLICA_SETS + query)
        self._client.request("DELETE", PODS + query)
        self._with_sets.discard(name)

    def end_preemptors(self):
        state = verdicts.State.read(self._client)
        for job in set(map(verdicts.job_of, state.nominees())) - self.kept:
            self.end_job(job)

    def end_collisions(self, state):
        """A kubelet fails the later pod. A stalled or late Binding can collide on a shared node."""
        for pod in state.collisions():
            self.collisions.add(pod["metadata"]["uid"])
            self.end_job(verdicts.job_of(pod))

    def _run(self):
        while not self._stop.wait(_SECONDS_BETWEEN_ROUNDS) or self._ending:
            with contextlib.suppress(RequestFailed):  # The API server is restarting.
                self._play_round(verdicts.State.read(self._client))

    def _play_round(self, state):
        self.problems += state.overcommitments()
        self.end_collisions(state)
        if not self._stop.is_set():
            spared = self.kept.union(*self._provoked.copy().values())
            jobs = sorted({*map(verdicts.job_of, state.pods), *self._with_sets} - spared)
            self._ending.update(self._chance.sample(jobs, min(len(jobs), 1)))
        for job in sorted(self._ending):  # A gang must go whole, even if the first try is cut off.
            self.end_job(job)
            self._ending.remove(job)
        bare = [pod for pod in state.pods if verdicts.job_of(pod) not in self._with_sets]
        sets = [self.jobs[name] for name in self._with_sets.copy()]
        for area, count in NODES.items():
            demand = sum(verdicts.cores_of(pod) for pod in bare if verdicts.area_of(pod) == area)
            demand += sum(job.cores for job in sets if job.area == area)
            while demand < _DEMAND * count * CORES:
                demand += self._start(area, self._job(area))

    def _start(self, area, manifests):
        """Returns the cores that the job asks for."""
        job, specs = verdicts.job_of(manifests[0]), [each["spec"] for each in manifests]
        pods = [
            spec.get("template", {"spec": spec})
            for spec in specs
            for _ in range(spec.get("replicas", 1))
        ]
        self.jobs[job] = Job(
            max(CLASSES.get(pod["spec"].get("priorityClassName"), 0) for pod in pods),
            sum(map(verdicts.cores_of, pods)),
            sum("resourceClaims" in pod["spec"] for pod in pods),
            verdicts.GANG in manifests[0]["metadata"]["labels"],
            area,
        )
        if manifests[0]["kind"] == "ReplicaSet":
            self._with_sets.add(job)
        try:
            for manifest in manifests:
                self._client.create(manifest)
        except RequestFailed:
            self._ending.add(job)  # Part of a gang would wait for ever.
            raise
        return self.jobs[job].cores

    def _name(self):
        return f"j{next(self._numbers)}"

    def _job(self, area):
        chance, name = self._chance, self._name()
        cores, has_gpu = chance.choice([1, 1, 2, 3]), area == POOL and chance.random() < 0.3
        is_urgent = chance.random() < 0.12
        if area == SHARED and chance.random() < 0.4:
            theirs = plain(name, cores, area=area, schedulerName="default-scheduler")
            return [replica_set(theirs, chance.randint(1, 3))]
        if chance.random() < 0.2:
            return self._gang(name, area, cores, has_gpu=has_gpu, is_urgent=is_urgent)
        is_spare = chance.random() < 0.25
        spec = URGENT if is_urgent else {"priorityClassName": "spare"} if is_spare else {}
        return [plain(name, cores, has_gpu, area=area, **spec)]

    def _gang(self, name, area, cores, *, has_gpu, is_urgent):
        """A launcher at the default priority, and its workers."""
        size = self._chance.randint(2, 4)

        def member(role, spec):
            metadata = {
                "labels": {JOB: name, verdicts.GANG: name},
                "annotations": {verdicts.GANG_SIZE: str(size)},
            }
            return plain(f"{name}-{role}", cores, has_gpu, metadata, area, **spec)

        workers = member("worker", URGENT if is_urgent else STRICT)
        return [replica_set(workers, size - 1), replica_set(member("launcher", STRICT), 1)]
