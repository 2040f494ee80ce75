"""Follows the holds for reservations, in small steps and only where something has changed."""

import asyncio
import math
import time

from lambdag.cluster.state import Cluster
from lambdag.planner import holds

_NODES_PER_STEP = 32
_RECHECK_SECONDS = 5.0  # A hold also depends on its node's taints and pods.


class NeededHolds:
    """The holds, as of the last update."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_digest: dict[str, holds.Hold] = {}
        self._digests_by_row: dict[int, list[str]] = {}
        self._generation = 0
        self._recheck_at = -math.inf

    async def update(self) -> None:
        reservations = self._cluster.reservations
        clock, rows = reservations.clock, set[int]()
        if clock.generation != self._generation:
            rows.update(clock.changed_since(self._generation).tolist())
            self._generation = clock.generation
        if (now := time.monotonic()) >= self._recheck_at:
            rows.update(reservations.by_row)
            self._recheck_at = now + _RECHECK_SECONDS
        while rows:
            self._update({rows.pop() for _ in range(min(len(rows), _NODES_PER_STEP))})
            await asyncio.sleep(0)

    def _update(self, rows: set[int]) -> None:
        for row in rows:
            for digest in self._digests_by_row.pop(row, ()):
                self.by_digest.pop(digest, None)
        for hold in holds.needed(self._cluster, rows):
            self.by_digest[digest := hold.digest] = hold
            row = self._cluster.table.rows[hold.node_name]
            self._digests_by_row.setdefault(row, []).append(digest)
