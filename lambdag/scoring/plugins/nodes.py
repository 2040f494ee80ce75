"""Scorers that read only the node: its labels, its soft taints and its images."""

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.kernels.scores import normalizers
from lambdag.model.api import wire
from lambdag.model.pods.pod import NodePreferences
from lambdag.model.values import taints
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import ByNode, Scope, scorer

# kube-scheduler's range for the image bytes that a node already has.
_NEGLIGIBLE_BYTES = 23 * 2**20
_AMPLE_BYTES_PER_IMAGE = 1000 * 2**20


@scorer(scorers.Prefer)
def prefer(_: object, context: ScoreContext) -> ByNode | None:
    if not (ranked := context.config.prefer):
        return None
    points = context.measures.of(_places_from_last, None).astype(np.float64) * (100 / len(ranked))
    return ByNode(lambda _, rows: points[rows], Scope.STATIC)


@scorer(scorers.NodeAffinity, reads=("preferred_nodes",))
def node_affinity(_: object, context: ScoreContext) -> ByNode | None:
    if not context.pod.preferred_nodes:
        return None
    weights = context.measures.of(_matched_weights, context.pod.preferred_nodes)
    return ByNode(lambda _, rows: weights[rows], Scope.STATIC, normalizers.OF_HIGHEST)


@scorer(scorers.SoftTaints, reads=("constraints",))
def soft_taints(_: object, context: ScoreContext) -> ByNode | None:
    counts = context.measures.of(_untolerated_soft_taints, context.pod.constraints.tolerations)
    if not np.count_nonzero(counts):
        return None
    return ByNode(lambda _, rows: counts[rows], Scope.STATIC, normalizers.OF_HIGHEST_REVERSED)


@scorer(scorers.ImageLocality, reads=("images", "volume_images"))
def image_locality(settings: scorers.ImageLocality, context: ScoreContext) -> ByNode | None:
    present, images = [], context.pod.images
    if settings.count_volumes:
        images += context.pod.volume_images
    for image in images:
        sizes = context.measures.of(_image_sizes, image)
        if spread := np.count_nonzero(sizes):
            # A rare image counts for less, or its few nodes would draw every pod that uses it.
            present.append((sizes, spread / context.cluster.table.node_count))
    low, high = _NEGLIGIBLE_BYTES, _AMPLE_BYTES_PER_IMAGE * len(images)

    def score(_: ScoreContext, rows: Ints) -> Floats:
        total = np.sum([np.floor(sizes[rows] * share) for sizes, share in present], axis=0)
        points: Floats = 100 * (np.clip(total, low, high) - low) // (high - low)
        return points

    return ByNode(score, Scope.STATIC) if present else None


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
