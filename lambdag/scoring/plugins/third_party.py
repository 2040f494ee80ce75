"""Scorers that follow another project's formula: Lambda-G's, and Koordinator's."""

import numpy as np

from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.kernels.scores import fit_plus, lambda_g
from lambdag.model.values import quantity
from lambdag.scoring.context import ScoreContext

_CPU_AND_MEMORY = (quantity.CPU, quantity.MEMORY)


def lambda_g_v3(
    settings: scorers.LambdaGV3, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    tensors, s = context.cluster.tensors, settings
    factors = np.array([s.balance, s.alignment, s.headroom, s.pressure, s.stranding], np.float64)
    state = (tensors.allocatable, tensors.used, *context.packed_request)
    lambda_g.add_v3(*state, s.form == "variance", factors, rows, weight, scores)
    return True


def lambda_g_phi(
    settings: scorers.LambdaGPhi, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    tensors, pair = context.cluster.tensors, context.request(_CPU_AND_MEMORY)
    if settings.form == "two-resource":
        scores += weight * 50
        scale = weight * 50 / lambda_g.PHI_PAIR_LIMIT
        lambda_g.add_phi_pair(tensors.allocatable, tensors.used, *pair, rows, scale, scores)
    else:
        state = (tensors.allocatable, tensors.used, *context.packed_request)
        sign = 1.0 if settings.entropy == "published" else -1.0
        lambda_g.add_phi(*state, pair.columns, sign, rows, weight, scores)
    return True


def per_resource(
    settings: scorers.PerResource, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    tensors, amounts = context.cluster.tensors, dict(context.load)
    chosen = {}
    for name in amounts:
        entries = (each for each in settings.resources if _names(context, each.name, name))
        if (entry := next(entries, None)) is not None:
            chosen[name] = entry
    for name, extra in zip(_CPU_AND_MEMORY, context.pod.unstated_requests, strict=True):
        amounts[name] = amounts.get(name, 0) + extra
    fit_plus.add_per_resource(
        tensors.allocatable,
        tensors.used,
        tensors.unstated,
        *tensors.request(tuple((name, amounts[name]) for name in chosen)),
        np.array([_CPU_AND_MEMORY.index(n) if n in _CPU_AND_MEMORY else -1 for n in chosen], int),
        np.array([each.strategy == "most-allocated" for each in chosen.values()], np.bool_),
        np.array([each.weight for each in chosen.values()], np.float64),
        rows,
        weight,
        scores,
    )
    return True


def scarce_resources(
    settings: scorers.ScarceResources,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    tensors = context.cluster.tensors
    known = context.packing.resources if settings.packed_only else tensors.columns
    unrequested = (name for name in known if name not in context.load and name != quantity.PODS)
    idle = [name for name in unrequested if name in tensors.columns]
    is_scarce = [any(_names(context, each, name) for each in settings.resources) for name in idle]
    if not any(is_scarce):
        return False
    columns = context.request(idle).columns
    fit_plus.add_scarcity(tensors.allocatable, columns, np.array(is_scarce), rows, weight, scores)
    return True


def _names(context: ScoreContext, entry: str, resource: str) -> bool:
    return context.config.names_resource(entry, quantity.plain_name(resource))
