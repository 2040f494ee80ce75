"""What a filter plugin is given: one pod, and the pods that count as being in the cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from lambdag.claims.dra.match import DeviceMatch
from lambdag.claims.volumes.match import VolumeMatch
from lambdag.cluster.changes import PodQuery
from lambdag.cluster.pods.reservations import ReservedGroup
from lambdag.cluster.state import Cluster
from lambdag.filters.ended import EndedPods
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod


class PodCounts(NamedTuple):
    """Pods by row. A row can occur more than once."""

    rows: Ints
    counts: Ints


class FilterInput(msgspec.Struct, frozen=True):
    """The argument of every filter plugin."""

    cluster: Cluster
    pod: Pod
    volumes: VolumeMatch | None
    # Each counts on its own node, so a filter can be needed though no placed pod concerns it.
    reserved: Sequence[ReservedGroup] = ()
    # Each counts as if it were placed.
    assumed: Sequence[ReservedGroup] = ()
    devices: DeviceMatch | None = None
    ended: EndedPods | None = None

    def count(self, query: PodQuery) -> PodCounts:
        selector_counts = self.cluster.selector_counts
        placed = selector_counts.count(query)
        parts = [group for group in self.assumed if selector_counts.counts(query, group.pod)]
        if not parts:
            return PodCounts(placed.rows, placed.counts)
        return PodCounts(
            np.concatenate([placed.rows, *(each.rows for each in parts)]),
            np.concatenate([placed.counts, *(each.counts for each in parts)]),
        )
