"""Scorers that read only the node: its labels, its soft taints and its images."""

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.api import wire
from lambdag.model.pods.pod import NodePreferences
from lambdag.model.values import taints
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import Scope, scorer

# kube-scheduler's range for the image bytes that a node already has.
_NEGLIGIBLE_BYTES = 23 * 2**20
_AMPLE_BYTES_PER_IMAGE = 1000 * 2**20


@scorer(scorers.Prefer, Scope.STATIC)
def prefer(_: object, context: ScoreContext, rows: Ints, weight: float, scores: Floats) -> bool:
    if not (ranked := context.config.prefer):
        return False
    scores += context.measures.of(_places_from_last, None)[rows] * (weight * 100 / len(ranked))
    return True


@scorer(scorers.NodeAffinity, Scope.NORMALIZED, reads=("preferred_nodes",))
def node_affinity(
    _: object, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    if not context.pod.preferred_nodes:
        return False
    weights = context.measures.of(_matched_weights, context.pod.preferred_nodes)[rows]
    scores += weight * (100 * weights // max(weights.max(), 1))
    return True


@scorer(scorers.SoftTaints, Scope.NORMALIZED, reads=("constraints",))
def soft_taints(
    _: object, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    counts = context.measures.of(_untolerated_soft_taints, context.pod.constraints.tolerations)
    if not np.count_nonzero(counts):
        return False
    counts = counts[rows]
    scores += weight * (100 - 100 * counts // max(counts.max(), 1))
    return True


@scorer(scorers.ImageLocality, Scope.STATIC, reads=("images", "volume_images"))
def image_locality(
    settings: scorers.ImageLocality,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    present, images = [], context.pod.images
    if settings.count_volumes:
        images += context.pod.volume_images
    for image in images:
        sizes = context.measures.of(_image_sizes, image)
        if spread := np.count_nonzero(sizes):
            # A rare image counts for less, or its few nodes would draw every pod that uses it.
            present.append(np.floor(sizes[rows] * (spread / context.cluster.table.node_count)))
    if not present:
        return False
    low, high = _NEGLIGIBLE_BYTES, _AMPLE_BYTES_PER_IMAGE * len(images)
    scores += weight * (100 * (np.clip(np.sum(present, axis=0), low, high) - low) // (high - low))
    return True


def _places_from_last(cluster: Cluster, _: None, rows: Ints) -> Ints:
    """By the first selector that matches; 0 for none."""
    places = np.zeros(len(rows), np.int64)
    for place, selector in enumerate(reversed(cluster.config.prefer), start=1):
        places[cluster.selection.matching(selector.term, rows)] = place
    return places


def _matched_weights(cluster: Cluster, preferences: NodePreferences, rows: Ints) -> Ints:
    weights = np.zeros(len(rows), np.int64)
    for weight, term in preferences:
        weights[cluster.selection.matching(term, rows)] += weight
    return weights


def _untolerated_soft_taints(
    cluster: Cluster, tolerations: tuple[wire.Toleration, ...], rows: Ints
) -> Ints:
    return cluster.attributes.taints.measured(
        lambda node_taints: sum(taints.deters(taint, tolerations) for taint in node_taints), rows
    )


def _image_sizes(cluster: Cluster, image: str, rows: Ints) -> list[int]:
    nodes = (cluster.table.nodes[row] for row in rows.tolist())
    return [node.image_size(image) if node and node.images else 0 for node in nodes]
