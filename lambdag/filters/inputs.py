"""What a rule is asked: one pod, and the pods that count as being in the cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from lambdag.claims.dra.match import DeviceMatch
from lambdag.claims.volumes.match import VolumeMatch
from lambdag.cluster.pods.reservations import Cohort
from lambdag.cluster.pods.selector_counts import Query
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod


class Tally(NamedTuple):
    """A row can occur more than once."""

    rows: Ints
    counts: Ints


class Case(msgspec.Struct, frozen=True):
    cluster: Cluster
    pod: Pod
    volumes: VolumeMatch | None
    # Each counts on its own node, so a rule can be needed though no placed pod concerns it.
    awaited: Sequence[Cohort] = ()
    # Each counts as if it were placed.
    assumed: Sequence[Cohort] = ()
    devices: DeviceMatch | None = None

    def count(self, query: Query) -> Tally:
        census = self.cluster.census
        placed = census.count(query)
        parts = [cohort for cohort in self.assumed if census.counts(query, cohort.pod)]
        if not parts:
            return Tally(placed.rows, placed.counts)
        return Tally(
            np.concatenate([placed.rows, *(each.rows for each in parts)]),
            np.concatenate([placed.counts, *(each.counts for each in parts)]),
        )
