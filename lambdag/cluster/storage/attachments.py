"""Which CSI drivers each node has, and how many more volumes each can attach there."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from lambdag.cluster.changes import Changes
from lambdag.cluster.nodes.counts import RowCounts
from lambdag.cluster.nodes.table import NodeTable, widened
from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.by_node import PodsByNode
from lambdag.cluster.pods.constraints import ExistingPodConstraints, claim_token
from lambdag.kernels.jit import Ints, Mask
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.model.storage import attachable
from lambdag.model.storage.attachable import Attachable
from lambdag.model.storage.storage import Attachment, Claim, CsiNode, Volume
from lambdag.model.values.indexes import unfile

_NO_DRIVERS = CsiNode({}, frozenset())


class Attachments:
    """Attached volumes by node. Changed rows are counted again when a pod with volumes asks."""

    def __init__(
        self,
        table: NodeTable,
        placed: PodsByNode,
        existing_constraints: ExistingPodConstraints,
        objects: Objects,
        changes: Changes,
    ) -> None:
        self._table = table
        self._pods = placed
        self._existing_constraints = existing_constraints
        self._objects = objects
        self._changes = changes
        self._on_node: dict[str, dict[str, Attachment]] = {}
        self._nodes_of_volume: dict[str, Counter[str]] = {}
        self._stale: set[int] = set()
        self._generations = (0, 0)
        self._in_use: dict[int, set[Attachable]] = {}
        self._users: dict[Attachable, RowCounts] = {}
        # Three lines: whether it is installed, whether there is a limit, and the room.
        self._drivers: dict[str, Ints] = {}
        self._migrated = {plugin: np.zeros(0, np.bool_) for plugin in attachable.MIGRATIONS}
        objects.follow(catalog.CSI_NODES, lambda name, *_: self._mark_nodes([name]))
        objects.follow(catalog.PVCS, lambda key, *_: self._mark_claim(key))
        objects.follow(catalog.VOLUMES, self._mark_volume)
        objects.follow(catalog.STORAGE_CLASSES, lambda *_: self._mark_rows(placed.by_row))
        objects.follow(catalog.ATTACHMENTS, self._file_attachment)

    def csi_node(self, row: int) -> CsiNode:
        return self._objects.of(catalog.CSI_NODES).get(self._table.names[row], _NO_DRIVERS)

    def volumes_of(self, pod: Pod) -> set[Attachable]:
        claims = self._objects.of(catalog.PVCS)
        claimed = (self._behind(claims[use.key]) for use in pod.pvcs if use.key in claims)
        return {*filter(None, claimed), *pod.inline_attachables}

    def attached_to(self, row: int) -> set[Attachable]:
        """The volumes that have a VolumeAttachment to the node, which can outlast its pod."""
        disks, volumes = set(), self._objects.of(catalog.VOLUMES)
        for attachment in self._on_node.get(self._table.names[row], {}).values():
            volume = volumes.get(attachment.volume_name)
            if volume is not None and volume.attachable and not volume.in_tree_plugin:
                disks.add(Attachable(attachment.driver, volume.attachable.handle))
        return disks

    def room(self, driver: str) -> tuple[Mask, Ints] | None:
        """Which nodes limit this driver, and how many more volumes each can take."""
        self._recount()
        if driver not in self._drivers:
            return None
        limited, room = self._driver(driver)[1:, : len(self._table)]
        return limited.astype(np.bool_), room

    def has_driver(self, driver: str) -> Mask:
        self._recount()
        if driver not in self._drivers:
            return np.zeros(len(self._table), np.bool_)
        return self._driver(driver)[0, : len(self._table)].astype(np.bool_)

    def would_attach(self, volume: Attachable) -> Mask:
        """The nodes on which this volume would be one more."""
        self._recount()
        mask = np.ones(len(self._table), np.bool_)
        if volume in self._users:
            mask[self._users[volume].rows] = False
        return mask

    def has_migrated(self, plugin: str) -> Mask:
        self._recount()
        return self._migrated[plugin][: len(self._table)]

    def _behind(self, claim: Claim) -> Attachable | None:
        if (volume := self._objects.of(catalog.VOLUMES).get(claim.volume_name)) is not None:
            return volume.attachable
        found = self._objects.of(catalog.STORAGE_CLASSES).get(claim.grade.class_name)
        return attachable.to_be_provisioned(found.provisioner, claim.key) if found else None

    def _recount(self) -> None:
        clocks = (self._table.clock, self._pods.clock)
        for clock, generation in zip(clocks, self._generations, strict=True):
            if clock.generation != generation:
                self._stale.update(clock.changed_since(generation).tolist())
        self._generations = (clocks[0].generation, clocks[1].generation)
        for plugin, mask in self._migrated.items():
            self._migrated[plugin] = widened(mask, len(self._table))
        while self._stale:
            self._recount_row(self._stale.pop())

    def _recount_row(self, row: int) -> None:
        in_use = {disk for pod in self._pods.on(row) for disk in self.volumes_of(pod)}
        before, self._in_use[row] = self._in_use.get(row, set()), in_use
        for disk in in_use ^ before:
            users = self._users.setdefault(disk, RowCounts())
            users.add(row, 1 if disk in in_use else -1)
            if not users:
                del self._users[disk]
        csi_node = self.csi_node(row)
        counts = Counter(driver for driver, _ in in_use | self.attached_to(row))
        for driver in self._drivers.keys() | csi_node.drivers:
            limit = csi_node.limits.get(driver)
            room = (0, 0) if limit is None else (1, limit - counts[driver])
            self._driver(driver)[:, row] = (driver in csi_node.drivers, *room)
        for plugin, mask in self._migrated.items():
            mask[row] = plugin in csi_node.migrated_plugins

    def _driver(self, driver: str) -> Ints:
        lines = self._drivers.get(driver, np.zeros((3, 0), np.int64))
        self._drivers[driver] = widened(lines, len(self._table))
        return self._drivers[driver]

    def _file_attachment(
        self, key: str, before: Attachment | None, after: Attachment | None
    ) -> None:
        for attachment, sign in ((before, -1), (after, +1)):
            if attachment is None:
                continue
            node, volume = attachment.node_name, attachment.volume_name
            if sign > 0:
                self._on_node.setdefault(node, {})[key] = attachment
            else:
                unfile(self._on_node, node, key)
            nodes = self._nodes_of_volume.pop(volume, Counter()) + Counter({node: sign})
            if nodes:
                self._nodes_of_volume[volume] = nodes
            self._mark_nodes([node])

    def _mark_volume(self, name: str, before: Volume | None, after: Volume | None) -> None:
        self._mark_nodes(self._nodes_of_volume.get(name, ()))
        for volume in filter(None, (before, after)):
            self._mark_claim(volume.claim_key)

    def _mark_claim(self, key: str) -> None:
        self._mark_rows(self._existing_constraints.holders(claim_token(key)).rows.tolist())

    def _mark_nodes(self, names: Iterable[str]) -> None:
        self._mark_rows(self._table.rows[name] for name in names if name in self._table.rows)

    def _mark_rows(self, rows: Iterable[int]) -> None:
        for row in rows:
            self._stale.add(row)
            self._changes.opened_rows.append(row)
