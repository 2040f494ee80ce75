"""The members of each gang that have a node, or have succeeded."""

from msgspec.structs import replace

from lambdag.cluster.changes import Changes
from lambdag.cluster.nodes.table import NodeTable
from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.by_node import Placement, PodsByNode
from lambdag.model import catalog
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.model.pods.membership import GangId, Source
from lambdag.model.pods.pod import Pod


class GangIndex:
    """A gang's id is the topic for any change among its members."""

    def __init__(
        self, table: NodeTable, placed: PodsByNode, objects: Objects, changes: Changes
    ) -> None:
        self._nodes = table.nodes
        self._placements = placed.by_uid
        self._changes = changes
        self._placed: dict[GangId, dict[str, None]] = {}
        self._succeeded: dict[GangId, dict[str, Pod]] = {}
        objects.follow(catalog.SUCCEEDED_MEMBERS, self._refile)
        objects.follow(catalog.VOLCANO_GROUPS, self._note_group)

    def record(self, pod: Pod, sign: int) -> None:
        if pod.gang is not None:
            self._changes.change_keys.add(pod.gang)
            uids = self._placed.setdefault(pod.gang, {})
            if sign > 0:
                uids[pod.uid] = None
            else:
                del uids[pod.uid]
                if not uids:
                    del self._placed[pod.gang]

    def placed(self, gang: GangId) -> list[Placement]:
        """Booked or bound, on a node that exists, and not on their way out."""
        placements = (self._placements[uid] for uid in self._placed.get(gang, ()))
        return [each for each in placements if self._nodes[each.row] and not each.pod.terminating]

    def succeeded(self, gang: GangId) -> list[Pod]:
        # Two watches tell of a pod's end, so for a moment it can be in both.
        pods = self._succeeded.get(gang, {}).values()
        return [pod for pod in pods if pod.uid not in self._placements]

    def _note_group(self, key: str, before: PodGroup | None, group: PodGroup | None) -> None:
        """A change of its status alone is our own doing, and no news."""
        if not (before and group and replace(before, progress=group.progress) == group):
            self._changes.change_keys.add(GangId(Source.VOLCANO, *key.split("/", 1)))

    def _refile(self, key: str, before: Pod | None, pod: Pod | None) -> None:
        if before is not None and before.gang is not None:
            self._changes.change_keys.add(before.gang)
            del self._succeeded[before.gang][key]
            if not self._succeeded[before.gang]:
                del self._succeeded[before.gang]
        if pod is not None and pod.gang is not None:
            self._changes.change_keys.add(pod.gang)
            self._succeeded.setdefault(pod.gang, {})[key] = pod
