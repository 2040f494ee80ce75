"""A CSI driver can attach only so many volumes to a node, and may insist on being installed."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.filters.filter import Filter, FixedFilter, NodeWhatIf
from lambdag.filters.inputs import FilterInput
from lambdag.filters.registry import filter_plugin
from lambdag.kernels.jit import Mask
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.model.storage.attachable import Attachable

_VOLUMES = ("pvcs", "inline_attachables")


@filter_plugin(50, _VOLUMES, _VOLUMES)
def attach_limits(given: FilterInput) -> Iterator[Filter]:
    cluster, pod = given.cluster, given.pod
    if not (pod.pvcs or pod.inline_attachables):
        return
    wanted = cluster.attachments.volumes_of(pod)
    for name in sorted({volume.driver for volume in wanted}):
        if (driver := cluster.storage.drivers.get(name)) is not None and driver.is_required:
            reason = f"{name} CSI driver is not installed on the node"
            keys = [(catalog.CSI_DRIVERS, name)]  # A change to a CSINode opens its node.
            yield FixedFilter({reason: ~cluster.attachments.has_driver(name)}, keys)
    yield _AttachLimits(cluster, wanted)


class _AttachLimits(Filter):
    """Room for the pod's volumes. One that another pod uses on the node needs none."""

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

    def is_affected_by(self, reserved: Pod) -> bool:
        return bool(reserved.pvcs or reserved.inline_attachables)

    def what_if(self, row: int) -> NodeWhatIf:
        return _AttachWhatIf(self._cluster, self._wanted, row)


class _AttachWhatIf:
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
