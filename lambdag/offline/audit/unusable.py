"""Accelerators that are free, but that no kind of pod could take or that are stranded, and why."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from lambdag.filters.static import StaticFilterResult
from lambdag.kernels.jit import Floats
from lambdag.model.api import wire
from lambdag.model.dra.extended import of_one_container
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values import quantity, units
from lambdag.model.values.quantity import DEVICES
from lambdag.offline.audit import report
from lambdag.offline.audit.layouts import Layouts
from lambdag.offline.audit.samples import SamplePod, free_of, sample_pod
from lambdag.offline.audit.waste import Stranded
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler

_ANY_TAINT = NodeConstraints((wire.Toleration(operator="Exists"),))
_BY_STATIC_RESULT = {
    StaticFilterResult.CORDONED: "the node is cordoned",
    StaticFilterResult.TAINTED: "no pod that asks for them tolerates the node's taints",
    StaticFilterResult.ONLY_POOL_TAINT: "no pod that asks for them tolerates the node's taints",
    StaticFilterResult.LACKS_FEATURES: "the node lacks a feature that the pods need",
}
_NOT_SELECTED = "no pod that asks for them selects the node"


def unusable_accelerators(
    scheduler: Scheduler, layouts: Layouts, stranded: Mapping[str, Stranded]
) -> list[report.UnusableGpus]:
    cluster, found, samples = scheduler.cluster, [], [each.sample for each in layouts.kinds]
    for resource in filter(cluster.config.is_accelerator, list(cluster.tensors.columns)):
        asking = [each for each in samples if each.load.get(resource)]
        if asking or resource != DEVICES:
            asking = asking or [_smallest(scheduler, resource)]
            found += _of_one(scheduler, resource, asking, samples, stranded.get(resource))
    return sorted(found, key=lambda each: -each.amount)


def _of_one(
    scheduler: Scheduler,
    resource: str,
    asking: list[SamplePod],
    samples: list[SamplePod],
    stranded: Stranded | None,
) -> list[report.UnusableGpus]:
    free, names = free_of(scheduler, resource), scheduler.cluster.table.names
    takes: Floats = np.array([each.slots * float(each.load[resource]) for each in asking])
    left, reasons = free - takes.max(axis=0), _UnusableReasons(scheduler, resource, asking, takes)
    rows_by_reason: defaultdict[str, list[int]] = defaultdict(list)
    is_scattered = np.zeros(len(left), np.bool_)
    if stranded is not None:
        is_scattered, left = stranded.unusable > left, np.maximum(left, stranded.unusable)
    for row in np.flatnonzero(left > 0).tolist():
        if stranded is not None and is_scattered[row]:
            rows_by_reason[_too_scattered_for(samples[stranded.kinds[row]], resource)].append(row)
        elif reason := reasons.why(row):
            rows_by_reason[reason].append(row)
    return [
        report.UnusableGpus(
            resource,
            units.in_units(resource, float(left[rows].sum())),
            why,
            [names[r] for r in rows],
        )
        for why, rows in rows_by_reason.items()
    ]


def _too_scattered_for(sample: SamplePod, resource: str) -> str:
    if sample.pod.gang is not None:
        return f"they are too scattered for the gang {sample.pod.gang}"
    asked = units.number(units.in_units(resource, sample.load[resource]))
    return f"they are too scattered for pods like {sample.pod.key}, which asks for {asked}"


def _smallest(scheduler: Scheduler, resource: str) -> SamplePod:
    requests = ((quantity.CPU, 1), (quantity.MEMORY, 1), (resource, 1), (quantity.PODS, 1))
    pod = Pod(uid=resource, namespace="", name=resource, requests=requests, constraints=_ANY_TAINT)
    return sample_pod(scheduler, replace(pod, extended_requests=of_one_container(requests)), 1)


class _UnusableReasons:
    """Finds why a node's free accelerators are of no use to the sample pods that ask for them."""

    def __init__(
        self, scheduler: Scheduler, resource: str, asking: list[SamplePod], takes: Floats
    ) -> None:
        self._resource, self._asking, self._takes = resource, asking, takes
        self._scheduler, self._extended = scheduler, scheduler.cluster.extended
        self._static = np.array(
            [queries.static_results(scheduler, each.pod.constraints) for each in asking]
        )
        needed = {name for each in asking for name in each.load}
        self._free = {name: free_of(scheduler, name) for name in needed}

    def why(self, row: int) -> str | None:
        """The reason, or None on a node of another scheduler, whose pods may well use them."""
        results = self._static[:, row]
        if results[0] in (StaticFilterResult.OTHER_POOL, StaticFilterResult.OUTSIDE_POOL):
            return None
        if not (is_eligible := results == StaticFilterResult.ELIGIBLE).any():
            return _BY_STATIC_RESULT.get(StaticFilterResult(results[0]), _NOT_SELECTED)
        candidates = [self._asking[index] for index in np.flatnonzero(is_eligible)]
        left = self._free[self._resource][row] - self._takes[:, row].max()
        if not (small := [each for each in candidates if each.load[self._resource] <= left]):
            return "too few are left on the node for any pod that asks for them"
        best = max(small, key=lambda each: (each.slots[row], each.alike))
        copies, backed = int(best.slots[row]) + 1, dict(self._extended.amounts_on(row))
        short = [
            "pod slots" if name == quantity.PODS else name
            for name, amount in best.pod.requests
            if name != self._resource
            and copies * amount > self._free[name][row]
            and name not in backed
        ]
        if short:
            return f"the node has run out of {' and '.join(short)}"
        if best.pod.resource_claims or (self._resource == DEVICES and backed):
            causes = queries.filters_for(self._scheduler, best.pod).kept_out_devices(row)
            return next((f"they are kept out: {c}" for c in causes), "what is free suits no claim")
        return "host ports or held room keep pods away"
