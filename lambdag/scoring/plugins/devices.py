"""Scorers of the devices that a pod would get on each node, and of those that it would strand."""

import functools

import numpy as np

from lambdag.config import scorers
from lambdag.kernels.dra import costs
from lambdag.kernels.jit import Floats, Ints
from lambdag.kernels.scores import normalizers
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.device_policies import POINTS_PER_CARD
from lambdag.scoring.plugin import LOAD, ByNode, Scope, scorer

# They share their search, so each reads what any of them does.
_device_scorer = functools.partial(
    scorer, reads=(*LOAD, "priority"), reads_of_others=(*LOAD, "constraints")
)


@_device_scorer(scorers.DeviceChoice, criterion=costs.RANK)
def choice(_: object, context: ScoreContext) -> ByNode | None:
    """The pairs of the admin's rank and the pod's choice, in order, evenly spaced."""
    settings = context.config.devices
    if not (context.devices.are_needed and (settings.prefer or context.devices.has_alternatives)):
        return None

    def score(context: ScoreContext, rows: Ints) -> Floats:
        pair = [context.devices.cost(each, rows).round(12) for each in (costs.RANK, costs.CHOICE)]
        first, second = pair if settings.precedence == "admin" else pair[::-1]
        places = np.unique(first, return_inverse=True)[1] * len(rows)
        ranked, places = np.unique(
            places + np.unique(second, return_inverse=True)[1], return_inverse=True
        )
        return 100 * (1 - places / max(len(ranked) - 1, 1))

    return ByNode(score, Scope.CANDIDATES)


@_device_scorer(scorers.DeviceFragmentation, criterion=costs.FRAGMENTS)
def fragmentation(_: object, context: ScoreContext) -> ByNode | None:
    def score(context: ScoreContext, rows: Ints) -> Floats:
        growth = context.devices.cost(costs.FRAGMENTS, rows)
        if context.pod.extended_requests:
            # A plugin's GPU serves only such pods, but a card that can be split serves others too.
            growth = growth + context.cluster.extended.splittable_cards(context.pod, rows)
        points: Floats = np.maximum(100 - POINTS_PER_CARD * (growth - growth.min()), 0)
        return points

    return ByNode(score, Scope.CANDIDATES) if context.devices.are_expected else None


@_device_scorer(scorers.DeviceLocality, criterion=costs.SCATTER)
def locality(_: object, context: ScoreContext) -> ByNode | None:
    def score(context: ScoreContext, rows: Ints) -> Floats:
        return 100 / (1 + context.devices.cost(costs.SCATTER, rows))

    return ByNode(score, Scope.CANDIDATES) if context.devices.are_needed else None


@_device_scorer(scorers.DeviceWaste, criterion=costs.SIZE)
def waste(_: object, context: ScoreContext) -> ByNode | None:
    def score(context: ScoreContext, rows: Ints) -> Floats:
        sizes = 1 + context.devices.cost(costs.SIZE, rows)
        points: Floats = 100 * sizes.min() / sizes
        return points

    return ByNode(score, Scope.CANDIDATES) if context.devices.are_needed else None


@_device_scorer(scorers.FirstAvailable)
def first_available(_: object, context: ScoreContext) -> ByNode | None:
    if not context.devices.has_first_available:
        return None
    return ByNode(
        lambda context, rows: context.devices.first_available_points(rows),
        Scope.CANDIDATES,
        normalizers.OF_HIGHEST,
    )
