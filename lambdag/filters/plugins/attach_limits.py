"""A CSI driver can attach only so many volumes to a node."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.filters.filter import Check, Gauge
from lambdag.filters.inputs import Case
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.model.storage.attachable import Attachable


def attach_limits(case: Case) -> Iterator[Check]:
    if case.pod.claims or case.pod.inline_attachables:
        yield _AttachLimits(case.cluster, case.cluster.attachments.volumes_of(case.pod))


class _AttachLimits(Check):
    """A volume that another pod uses on the node is not new. One that is merely attached is."""

    reason = "node(s) exceed max volume count"

    def __init__(self, cluster: Cluster, wanted: set[Attachable]) -> None:
        self._cluster = cluster
        self._wanted = wanted

    def keep_passing(self, mask: Mask) -> None:
        attachments = self._cluster.attachments
        for driver in {volume.driver for volume in self._wanted}:
            if (found := attachments.room(driver)) is not None:
                limited, room = found
                new = [attachments.would_attach(v) for v in self._wanted if v.driver == driver]
                mask &= ~limited | (np.sum(new, axis=0) <= np.maximum(room, 0))

    def needs_gauge_for(self, awaited: Pod) -> bool:
        return bool(awaited.claims or awaited.inline_attachables)

    def gauge(self, row: int) -> Gauge:
        return _AttachGauge(self._cluster, self._wanted, row)


class _AttachGauge:
    def __init__(self, cluster: Cluster, wanted: set[Attachable], row: int) -> None:
        self._volumes_of = cluster.attachments.volumes_of
        self._wanted = wanted
        self._limits = cluster.attachments.csi_node(row).limits
        self._attached = cluster.attachments.attached_to(row)
        self._users: Counter[Attachable] = Counter()
        for other in cluster.placed.on(row):
            self.shift(other, +1)

    def shift(self, other: Pod, sign: int) -> None:
        for volume in self._volumes_of(other):
            self._users[volume] += sign

    def passes(self) -> bool:
        in_use = {volume for volume, count in self._users.items() if count}
        taken = Counter(volume.driver for volume in in_use | self._attached)
        return all(
            driver not in self._limits or taken[driver] + count <= self._limits[driver]
            for driver, count in Counter(each.driver for each in self._wanted - in_use).items()
        )
