"""Keeps a small pool overfull with pods that come and go, so that any overcommitment shows."""

import contextlib
import itertools
import random
import threading

from lambdag.sandbox.client import PODS, RequestFailed
from tests import gpus, objects
from tests.chaos import verdicts
from tests.cluster.release import pool_node, pool_pod
from tests.device_manifests import device_class, from_templates, template

NODES, CORES, GPU_NODES, GPUS = 8, 8, 4, 3
JOB = "job"
_DEMAND = 1.25 * NODES * CORES
_SECONDS_BETWEEN_ROUNDS = 0.4


def cluster_objects():
    names = [f"n{number}" for number in range(NODES)]
    yield from (pool_node(name, {"cpu": CORES}) for name in names)
    yield from (gpus.gpus(name, GPUS) for name in names[:GPU_NODES])
    yield from (device_class(), template("gpu"))
    yield objects.priority_class("spare", -1)


def plain(name, cores, has_gpu=False, metadata=None, **spec):
    spec |= {"resourceClaims": from_templates("gpu")} if has_gpu else {}
    return pool_pod(name, {"cpu": cores}, metadata or {"labels": {JOB: name}}, **spec)


class Load:
    """It looks for overcommitment before each deletion, which is all that could hide one."""

    def __init__(self, client, seed):
        self._client = client
        self._chance = random.Random(seed)
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self.problems = []

    @contextlib.contextmanager
    def running(self):
        self._stop.clear()
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join()

    def end_job(self, name):
        self._client.request("DELETE", f"{PODS}?gracePeriodSeconds=0&labelSelector={JOB}%3D{name}")

    def _run(self):
        ending = []
        while not self._stop.wait(_SECONDS_BETWEEN_ROUNDS) or ending:
            with contextlib.suppress(RequestFailed):  # The API server is restarting.
                state = verdicts.State.read(self._client)
                self.problems += state.overcommitments()
                jobs = sorted({pod["metadata"]["labels"][JOB] for pod in state.pods})
                ending = ending or self._chance.sample(jobs, min(len(jobs), 1))
                while ending:  # A gang must go whole, even if the first try is cut off.
                    self.end_job(ending[-1])
                    ending.pop()
                demand = sum(map(verdicts.cores_of, state.pods))
                while demand < _DEMAND:
                    for pod in self._job():
                        self._client.create(pod)
                        demand += verdicts.cores_of(pod)

    def _job(self):
        chance, name = self._chance, f"j{next(self._numbers)}"
        cores, has_gpu = chance.choice([1, 1, 2, 3]), chance.random() < 0.3
        if chance.random() < 0.8:
            spec = {"priorityClassName": "spare"} if chance.random() < 0.25 else {}
            return [plain(name, cores, has_gpu, **spec)]
        size = chance.randint(2, 4)
        metadata = {
            "labels": {JOB: name, verdicts.GANG: name},
            "annotations": {verdicts.GANG_SIZE: str(size)},
        }
        return [
            plain(f"{name}-{number}", cores, has_gpu, metadata, schedulerName="lambda-g-strict")
            for number in range(size)
        ]
