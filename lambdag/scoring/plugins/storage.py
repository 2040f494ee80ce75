"""The scorer of the storage that a pod's unbound claims would get on each node."""

from functools import partial

import numpy as np

from lambdag.claims.volumes import volume_claims
from lambdag.claims.volumes.match import VolumeMatch
from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import ByNode, Scope, scorer


@scorer(scorers.StorageCapacity, reads=("pvcs",))
def storage_capacity(settings: scorers.StorageCapacity, context: ScoreContext) -> ByNode | None:
    return ByNode(partial(_score, settings), Scope.CANDIDATES) if context.pod.pvcs else None


def _score(settings: scorers.StorageCapacity, context: ScoreContext, rows: Ints) -> Floats | None:
    cluster, pod = context.cluster, context.pod
    if volume_claims.find_problem(cluster.storage, pod):
        return None
    if not (unbound := [c for use in pod.pvcs if not (c := cluster.storage.claims[use.key]).bound]):
        return None
    match = VolumeMatch(cluster, unbound)
    requested, capacity, is_known = map(np.array, zip(*match.use_by_class(), strict=True))
    if not is_known.any():
        return None
    requested, capacity, is_known = requested[:, rows], capacity[:, rows], is_known[:, rows]
    full = np.where(capacity > requested, 100 * requested // np.maximum(capacity, 1), 100)
    points = 100 - full
    if settings.existing_volumes == "smallest":
        points = np.where(match.has_existing()[rows], full, points)
    mean = (points * is_known).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
    rounded: Floats = np.floor(mean + 0.5)
    return rounded
