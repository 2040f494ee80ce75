"""Offers pods with claims to the planner one at a time, and checks the result by its own count."""

import functools
import json
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from benchmarks.devices.trace import WHOLE, Machine, Task
from benchmarks.quality.simulation import make_node, make_pod
from benchmarks.workloads import SERVER
from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.dra.claims import ResourceClaim, Result
from lambdag.model.pods.pod import ResourceClaimUse
from lambdag.offline.api_server.server import SimulatedApiServer
from lambdag.planner import actions, events
from tests import device_manifests as manifests


class Figures(NamedTuple):
    """The result of one run."""

    allocated: float  # Percent of the GPUs' capacity.
    # Seconds in the planner for a placed pod.
    with_claim: float
    without_claim: float


def run(
    config: Config, machines: Sequence[Machine], tasks: Sequence[Task], *, claims: bool = True
) -> Figures:
    """A refused pod keeps waiting. With no `claims`, pods ask only for their CPU and memory."""
    site = _Site(config, machines)
    seconds, counts = Counter[bool](), Counter[bool]()
    for number, task in enumerate(tasks):
        task = task if claims else task._replace(gpus=0)
        if (spent := site.offer(f"p{number}", task)) is not None:
            seconds[task.gpus > 0] += spent
            counts[task.gpus > 0] += 1
    allocated = 100 * site.shares.total() / (WHOLE * sum(each.gpus for each in machines))
    return Figures(allocated, *(seconds[each] / max(counts[each], 1) for each in (True, False)))


class _Site:
    def __init__(self, config: Config, machines: Sequence[Machine]) -> None:
        self._machines = {f"n{index}": each for index, each in enumerate(machines)}
        self._used = {name: Counter[str]() for name in self._machines}
        self._seconds = 0.0
        self.shares = Counter[tuple[str, str]]()
        nodes = [make_node(name, _listed(each)) for name, each in self._machines.items()]
        self._server = SimulatedApiServer(Snapshot(nodes, [], server=SERVER), config)
        self._scheduler = self._server.scheduler
        self._send(_seen(catalog.DEVICE_CLASSES, manifests.device_class()))
        for name, machine in self._machines.items():
            fields = ({"share": WHOLE}, {"model": machine.model})
            gpus = [
                manifests.device(f"gpu-{index}", *fields, allowMultipleAllocations=True)
                for index in range(machine.gpus)
            ]
            self._send(_seen(catalog.SLICES, manifests.resource_slice(name, gpus)))

    def offer(self, name: str, task: Task) -> float | None:
        """The planner's time, from the claim's arrival to the binding. None if it is refused."""
        key, self._seconds, spent = f"default/{name}", 0.0, None
        pod = make_pod(
            name, _listed(task), resource_claims=(ResourceClaimUse(key),) * bool(task.gpus)
        )
        if task.gpus:
            claim = msgspec.structs.replace(_claim(*task[2:]), key=key, uid=key)
            self._send(events.ObjectSeen(catalog.RESOURCE_CLAIMS, key, claim))
        self._send(events.PendingPodSeen(pod))
        cluster = self._scheduler.cluster
        while planned := self._send(events.Plan(1, skips_backoff=True)):
            for action in planned:
                for event in self._server.apply(action):
                    self._send(event)
                if isinstance(action, actions.Bind):
                    assert action.pod is pod, "no pod leaves, so none that was refused can fit"
                    allocation = task.gpus and cluster.allocations.claims[key].allocation
                    self._book(task, action.node_name, allocation.results if allocation else ())
                    spent = self._seconds
        return spent

    def _send(self, event: events.Event) -> Sequence[actions.Action]:
        begun_at = time.perf_counter()
        planned = self._scheduler.handle(event, 0.0)
        self._seconds += time.perf_counter() - begun_at
        return planned

    def _book(self, task: Task, node_name: str, results: Sequence[Result]) -> None:
        machine, used = self._machines[node_name], self._used[node_name]
        used.update(millicores=task.millicores, mebibytes=task.mebibytes)
        gpus = {(each.pool.name, each.device) for each in results}
        self.shares.update(dict.fromkeys(gpus, task.share))
        is_sound = (
            used["millicores"] <= machine.millicores
            and used["mebibytes"] <= machine.mebibytes
            and len(gpus) == task.gpus
            and all(gpu[0] == node_name and self.shares[gpu] <= WHOLE for gpu in gpus)
            and (not (task.models and gpus) or machine.model in task.models)
        )
        if not is_sound:
            raise AssertionError(f"{task} must not get {sorted(gpus)} on {node_name}")


def _listed(size: Machine | Task) -> dict[str, object]:
    return {"cpu": f"{size.millicores}m", "memory": f"{size.mebibytes}Mi"}


def _seen(kind: ObjectKind, manifest: dict) -> events.ObjectSeen:
    return events.ObjectSeen(kind, *kinds.of(kind).read(manifest))


@functools.cache
def _claim(gpus: int, share: int, models: tuple[str, ...]) -> ResourceClaim:
    selectors = [f'device.attributes["{manifests.DRIVER}"].model in {json.dumps(models)}']
    want = manifests.want(*selectors[: len(models)], share={"share": share}, count=gpus)
    return _seen(catalog.RESOURCE_CLAIMS, manifests.claim("claim", want)).value
