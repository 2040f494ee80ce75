"""Scorers that follow another project's formula: Lambda-G's, Koordinator's, kube-scheduler's."""

from collections.abc import Iterable

import numpy as np

from lambdag.config import scorers
from lambdag.kernels.candidates import ROUNDING
from lambdag.kernels.jit import Floats, Ints, Usage
from lambdag.kernels.scores import allocation, fit_plus, lambda_g
from lambdag.model.values import quantity
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import LOAD, Scope, scorer

_CPU_AND_MEMORY = (quantity.CPU, quantity.MEMORY)
_ALWAYS_SCORED = (*_CPU_AND_MEMORY, quantity.EPHEMERAL_STORAGE)
_WITH_DEFAULTS = (*LOAD, "unstated_requests")


@scorer(scorers.LambdaGV3, Scope.USAGE, reads=LOAD, reads_of_others=LOAD)
def lambda_g_v3(
    settings: scorers.LambdaGV3, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    s, usage = settings, context.usage(context.packing.resources)
    factors = np.array([s.balance, s.alignment, s.headroom, s.pressure, s.stranding], np.float64)
    lambda_g.add_v3(usage, s.form == "variance", factors, rows, weight, scores)
    return True


@scorer(scorers.LambdaGPhi, Scope.USAGE, reads=LOAD, reads_of_others=LOAD)
def lambda_g_phi(
    settings: scorers.LambdaGPhi, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    if settings.form == "two-resource":
        scores += weight * 50
        scale = weight * 50 / lambda_g.PHI_PAIR_LIMIT
        lambda_g.add_phi_pair(context.usage(_CPU_AND_MEMORY), rows, scale, scores)
    else:
        usage, pair = context.usage(context.packing.resources), context.request(_CPU_AND_MEMORY)
        sign = 1.0 if settings.entropy == "published" else -1.0
        lambda_g.add_phi(usage, pair.columns, sign, rows, weight, scores)
    return True


@scorer(scorers.PerResource, Scope.USAGE, reads=_WITH_DEFAULTS, reads_of_others=_WITH_DEFAULTS)
def per_resource(
    settings: scorers.PerResource, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    if settings.form == "koordinator":
        _add_mean(context, _strategies(settings, context, context.load), rows, weight, scores)
    else:
        scores += weight * _node_resources_fit(settings, context, rows)
    return True


def _node_resources_fit(settings: scorers.PerResource, context: ScoreContext, rows: Ints) -> Floats:
    """Each node has its own sum of weights, so the kernel takes one resource at a time."""
    requested = (name for name, _ in context.pod.requests if name != quantity.PODS)
    chosen = _strategies(settings, context, (*_ALWAYS_SCORED, *requested))
    cluster, (totals, weights) = context.cluster, np.zeros((2, len(rows)))
    for (name, each), column in zip(chosen.items(), context.request(chosen).columns, strict=True):
        has_it = cluster.tensors.allocatable[column].take(rows) > 0
        if not settings.count_backed and (backing := cluster.extended.backings.get(name)):
            has_it &= backing.offered()[rows]
        _add_mean(context, {name: each}, rows, each.weight, points := np.zeros(len(rows)))
        totals += points * has_it
        weights += each.weight * has_it
    np.divide(totals, weights, out=totals, where=weights > 0)
    means: Floats = np.floor(totals + ROUNDING)
    return means


def _strategies(
    settings: scorers.PerResource, context: ScoreContext, resources: Iterable[str]
) -> dict[str, scorers.Strategy]:
    """The first entry that names each of the resources, for those that have one."""
    chosen = {}
    for name in resources:
        entries = (each for each in settings.resources if _names(context, each.name, name))
        if (entry := next(entries, None)) is not None:
            chosen[name] = entry
    return chosen


def _add_mean(
    context: ScoreContext,
    chosen: dict[str, scorers.Strategy],
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    fit_plus.add_per_resource(
        *_with_defaults(context, chosen),
        np.array([_CPU_AND_MEMORY.index(n) if n in _CPU_AND_MEMORY else -1 for n in chosen], int),
        np.array([each.strategy == "most-allocated" for each in chosen.values()], np.bool_),
        np.array([each.weight for each in chosen.values()], np.float64),
        rows,
        float(weight),
        scores,
    )


@scorer(scorers.ScarceResources, Scope.STATIC, reads=LOAD)
def scarce_resources(
    settings: scorers.ScarceResources,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    tensors = context.cluster.tensors
    idle = [name for name in tensors.columns if name not in context.load and name != quantity.PODS]
    scarce = {name for name in idle for each in settings.resources if _names(context, each, name)}
    if settings.packed_only:
        known = {*context.packing.resources, *(scarce if settings.count_unrequested else ())}
        idle = [name for name in idle if name in known]
    if not any(is_scarce := [name in scarce for name in idle]):
        return False
    columns = context.request(idle).columns
    fit_plus.add_scarcity(tensors.allocatable, columns, np.array(is_scarce), rows, weight, scores)
    return True


@scorer(scorers.LeastAllocated, Scope.USAGE, reads=_WITH_DEFAULTS, reads_of_others=_WITH_DEFAULTS)
def least_allocated(
    _: object, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    allocation.add_least_allocated(*_with_defaults(context, _CPU_AND_MEMORY), rows, weight, scores)
    return True


@scorer(scorers.CpuMemoryBalance, Scope.USAGE, reads=LOAD, reads_of_others=LOAD)
def cpu_memory_balance(
    settings: scorers.CpuMemoryBalance,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    allocatable, used, columns, amounts = usage = context.usage(_CPU_AND_MEMORY)
    if settings.skip_best_effort and not amounts.any():
        return False
    if settings.form == "result":
        allocation.add_pair_balance(usage, rows, weight, scores)
        return True
    change, without_pod = np.zeros(len(rows)), (allocatable, used, columns, np.zeros_like(amounts))
    allocation.add_pair_balance(usage, rows, 1.0, change)
    allocation.add_pair_balance(without_pod, rows, -1.0, change)
    scores += weight * (50 + (50 + change) // 2)
    return True


def _with_defaults(context: ScoreContext, resources: Iterable[str]) -> tuple[Usage, Ints]:
    """Like `context.usage`, with kube-scheduler's defaults for containers that request nothing."""
    tensors = context.cluster.tensors
    extras = dict(zip(_CPU_AND_MEMORY, context.pod.unstated_requests, strict=True))
    amounts = tuple((name, context.load.get(name, 0) + extras.get(name, 0)) for name in resources)
    return (tensors.allocatable, context.packing.used, *tensors.request(amounts)), tensors.unstated


def _names(context: ScoreContext, entry: str, resource: str) -> bool:
    return context.config.names_resource(entry, quantity.plain_name(resource))
