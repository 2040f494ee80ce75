"""Whether an evicted pod's workload has shrunk or ended, so that no replacement is due."""

from lambdag.cluster.state import Cluster
from lambdag.model.api.owner import Owner
from lambdag.model.gangs.spec import whole_number
from lambdag.model.moves.plan import Move
from lambdag.planner.gangs.replacements import controller_of, kind_of
from lambdag.planner.moves.protections.workloads import Workload


class Shrinking:
    """It reads each workload once, so make another whenever events have been handled."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._workloads: dict[Owner, Workload] = {}

    def why_unwanted(self, move: Move) -> str | None:
        """Why the controller will not replace the move's pod, if it will not."""
        victim, owner = self._cluster.placements.get(move.uid), known_owner(self._cluster, move)
        if owner is None or (victim and not victim.pod.terminating):
            return None
        if (workload := self._workloads.get(owner)) is None:
            workload = self._workloads[owner] = Workload(self._cluster, owner)
        title, controller = f"{owner.kind} {owner.key}", workload.controller
        if controller is None or controller.obstacle:
            state = controller.obstacle if controller else "is gone or has ended"
            # A JobSet or a LeaderWorkerSet restarts a gang by making its controllers anew.
            return None if move.gang else f"{title} {state}"
        ordinal = whole_number(move.pod.rpartition("-")[2]) or 0
        if (wanted := controller.wanted) is None or workload.ready_count < wanted:
            return None
        if owner.kind == "StatefulSet" and ordinal < wanted:  # It drops its highest ordinals.
            return None
        return f"{title} now wants no more pods than it has"


def known_owner(cluster: Cluster, move: Move) -> Owner | None:
    """None unless it is one of Kubernetes' own. Other API groups have kinds of the same names."""
    kind_name, _, name = move.owner.partition("/")
    owner = Owner(kind_name, f"{move.pod.partition('/')[0]}/{name}", uid=move.owner_uid)
    # Only those have a template, which a plan from pods alone leaves out.
    kind = kind_of(owner) if move.template or controller_of(cluster.objects, owner) else None
    return None if kind is None else owner._replace(group=kind.group)
