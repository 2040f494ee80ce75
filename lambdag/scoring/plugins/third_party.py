"""Scorers that follow another project's formula: Lambda-G's, Koordinator's, kube-scheduler's."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from lambdag.config import scorers
from lambdag.kernels.candidates import ROUNDING
from lambdag.kernels.jit import Floats, Ints, Usage
from lambdag.kernels.scores import allocation, fit_plus, lambda_g
from lambdag.model.values import quantity
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import LOAD, ByNode, Scope, scorer

_CPU_AND_MEMORY = (quantity.CPU, quantity.MEMORY)
_ALWAYS_SCORED = (*_CPU_AND_MEMORY, quantity.EPHEMERAL_STORAGE)
_WITH_DEFAULTS = (*LOAD, "unstated_requests")
_Strategies = dict[str, scorers.Strategy]  # By resource.


def _scored(kernel: Callable[..., None], rows: Ints, *given: object, weight: float = 1.0) -> Floats:
    kernel(*given, rows, weight, scores := np.zeros(len(rows)))
    return scores


@scorer(scorers.LambdaGV3, reads=LOAD, reads_of_others=LOAD)
def lambda_g_v3(settings: scorers.LambdaGV3, _: ScoreContext) -> ByNode:
    s = settings
    factors = np.array([s.balance, s.alignment, s.headroom, s.pressure, s.stranding], np.float64)

    def score(context: ScoreContext, rows: Ints) -> Floats:
        usage = context.usage(context.packing.resources)
        return _scored(lambda_g.add_v3, rows, usage, s.form == "variance", factors)

    return ByNode(score, Scope.USAGE)


@scorer(scorers.LambdaGPhi, reads=LOAD, reads_of_others=LOAD)
def lambda_g_phi(settings: scorers.LambdaGPhi, _: ScoreContext) -> ByNode:
    def score(context: ScoreContext, rows: Ints) -> Floats:
        if settings.form == "two-resource":
            usage, scale = context.usage(_CPU_AND_MEMORY), 50 / lambda_g.PHI_PAIR_LIMIT
            return 50 + _scored(lambda_g.add_phi_pair, rows, usage, weight=scale)
        usage, pair = context.usage(context.packing.resources), context.request(_CPU_AND_MEMORY)
        sign = 1.0 if settings.entropy == "published" else -1.0
        return _scored(lambda_g.add_phi, rows, usage, pair.columns, sign)

    return ByNode(score, Scope.USAGE)


@scorer(scorers.PerResource, reads=_WITH_DEFAULTS, reads_of_others=_WITH_DEFAULTS)
def per_resource(settings: scorers.PerResource, context: ScoreContext) -> ByNode:
    if settings.form == "koordinator":
        return ByNode(partial(_mean, _strategies(settings, context, context.load)), Scope.USAGE)
    requested = (name for name, _ in context.pod.requests if name != quantity.PODS)
    chosen = _strategies(settings, context, (*_ALWAYS_SCORED, *requested))
    return ByNode(partial(_node_resources_fit, settings, chosen), Scope.USAGE)


def _node_resources_fit(
    settings: scorers.PerResource, chosen: _Strategies, context: ScoreContext, rows: Ints
) -> Floats:
    """Each node has its own sum of weights, so the kernel takes one resource at a time."""
    cluster, (totals, weights) = context.cluster, np.zeros((2, len(rows)))
    for (name, each), column in zip(chosen.items(), context.request(chosen).columns, strict=True):
        has_it = cluster.tensors.allocatable[column].take(rows) > 0
        if not settings.count_backed and (backing := cluster.extended.backings.get(name)):
            has_it &= backing.offered()[rows]
        totals += each.weight * _mean({name: each}, context, rows) * has_it
        weights += each.weight * has_it
    np.divide(totals, weights, out=totals, where=weights > 0)
    means: Floats = np.floor(totals + ROUNDING)
    return means


def _strategies(
    settings: scorers.PerResource, context: ScoreContext, resources: Iterable[str]
) -> _Strategies:
    """The first entry that names each of the resources, for those that have one."""
    chosen = {}
    for name in resources:
        entries = (each for each in settings.resources if _names(context, each.name, name))
        if (entry := next(entries, None)) is not None:
            chosen[name] = entry
    return chosen


def _mean(chosen: _Strategies, context: ScoreContext, rows: Ints) -> Floats:
    return _scored(
        fit_plus.add_per_resource,
        rows,
        *_with_defaults(context, chosen),
        np.array([_CPU_AND_MEMORY.index(n) if n in _CPU_AND_MEMORY else -1 for n in chosen], int),
        np.array([each.strategy == "most-allocated" for each in chosen.values()], np.bool_),
        np.array([each.weight for each in chosen.values()], np.float64),
    )


@scorer(scorers.ScarceResources, reads=LOAD)
def scarce_resources(settings: scorers.ScarceResources, context: ScoreContext) -> ByNode | None:
    tensors = context.cluster.tensors
    idle = [name for name in tensors.columns if name not in context.load and name != quantity.PODS]
    scarce = {name for name in idle for each in settings.resources if _names(context, each, name)}
    if settings.packed_only:
        known = {*context.packing.resources, *(scarce if settings.count_unrequested else ())}
        idle = [name for name in idle if name in known]
    if not any(is_scarce := [name in scarce for name in idle]):
        return None
    given = tensors.allocatable, context.request(idle).columns, np.array(is_scarce)
    return ByNode(lambda _, rows: _scored(fit_plus.add_scarcity, rows, *given), Scope.STATIC)


@scorer(scorers.LeastAllocated, reads=_WITH_DEFAULTS, reads_of_others=_WITH_DEFAULTS)
def least_allocated(_settings: object, _: ScoreContext) -> ByNode:
    def score(context: ScoreContext, rows: Ints) -> Floats:
        given = _with_defaults(context, _CPU_AND_MEMORY)
        return _scored(allocation.add_least_allocated, rows, *given)

    return ByNode(score, Scope.USAGE)


@scorer(scorers.CpuMemoryBalance, reads=LOAD, reads_of_others=LOAD)
def cpu_memory_balance(settings: scorers.CpuMemoryBalance, context: ScoreContext) -> ByNode | None:
    if settings.skip_best_effort and not any(map(context.load.get, _CPU_AND_MEMORY)):
        return None

    def score(context: ScoreContext, rows: Ints) -> Floats:
        allocatable, used, columns, amounts = usage = context.usage(_CPU_AND_MEMORY)
        with_pod = _scored(allocation.add_pair_balance, rows, usage)
        if settings.form == "result":
            return with_pod
        without_pod = allocatable, used, columns, np.zeros_like(amounts)
        return 50 + (50 + with_pod - _scored(allocation.add_pair_balance, rows, without_pod)) // 2

    return ByNode(score, Scope.USAGE)


def _with_defaults(context: ScoreContext, resources: Iterable[str]) -> tuple[Usage, Ints]:
    """Like `context.usage`, with kube-scheduler's defaults for containers that request nothing."""
    tensors = context.cluster.tensors
    extras = dict(zip(_CPU_AND_MEMORY, context.pod.unstated_requests, strict=True))
    amounts = tuple((name, context.load.get(name, 0) + extras.get(name, 0)) for name in resources)
    return (tensors.allocatable, context.packing.used, *tensors.request(amounts)), tensors.unstated


def _names(context: ScoreContext, entry: str, resource: str) -> bool:
    return context.config.names_resource(entry, quantity.plain_name(resource))
