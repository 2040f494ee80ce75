"""Whether a pod's controller would make it again after a drain."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from lambdag.inputs.jobs.workload import JOB_NAME
from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.api.owner import Controller, Owner
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.spec import whole_number
from lambdag.model.pods.groups import Replicas
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.template import unpacked
from lambdag.model.values import selectors
from lambdag.planner import queries


class Controllers:
    """The Jobs, ReplicaSets and their like of a snapshot.

    A drain goes ahead where a move would not dare, so an owner that cannot be judged is trusted:
    one of another kind, one that could not be listed, and one that the files leave out.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def why_lost(self, evicted: Sequence[Pod]) -> dict[str, str]:
        """By key, for those of these pods that nothing would make again."""
        by_owner = defaultdict[Owner | None, list[Pod]](list)
        for pod in evicted:
            by_owner[self._owner_of(pod)].append(pod)
        lost = {pod.key: "it has no controller" for pod in by_owner.pop(None, ())}
        counts = Counter(pod.controller for pod in self._snapshot.pods if not pod.terminating)
        for owner, pods in by_owner.items():
            assert owner is not None
            own, why = self._not_replaced(owner, pods, counts[owner])
            lost |= {pod.key: f"its {owner.kind} {owner.key} {why}" for pod in own}
        return lost

    def template_of(self, pod: Pod) -> Pod | None:
        controller = self._find(self._owner_of(pod))
        packed = controller.template if controller else b""
        return unpacked(packed, pod.namespace).pod if packed else None

    def makes_in_order(self, pod: Pod) -> bool:
        controller = self._find(self._owner_of(pod))
        return isinstance(controller, Replicas) and controller.is_ordered

    def _not_replaced(self, owner: Owner, pods: list[Pod], has: int) -> tuple[list[Pod], str]:
        """Which of its evicted pods, and why, in words that follow its name."""
        if (controller := self._find(owner)) is None:
            return pods if self._is_gone(owner) else [], "is gone or has ended"
        if why := controller.obstacle or queries.why_job_suffers(controller, pods):
            return pods, why
        if (wanted := controller.wanted) is None:
            surplus = []
        elif isinstance(controller, Replicas) and owner.kind == catalog.STATEFUL_SETS.name:
            end = controller.first_ordinal + wanted
            surplus = [p for p in pods if (whole_number(p.name.rpartition("-")[2]) or 0) >= end]
        else:
            surplus = pods[: max(has - wanted, 0)]
        return surplus, "wants fewer pods than it has"

    def _owner_of(self, pod: Pod) -> Owner | None:
        """In files, a workload also has the ownerless pods that match its selector."""
        if pod.controller is not None or self._snapshot.is_live:
            return pod.controller
        for kind in catalog.REPLICA_CONTROLLERS.values():
            for key, each in self._snapshot.objects.get(kind, {}).items():
                is_near = pod.namespace in each.pods.namespaces
                if is_near and each.wanted and selectors.matches(each.pods.selector, pod.labels):
                    return Owner(kind.name, key)
        job = Owner(JOBS.name, f"{pod.namespace}/{pod.labels.get(JOB_NAME)}")
        return job if self._find(job) else None

    def _find(self, owner: Owner | None) -> Controller | None:
        if owner is None or (kind := queries.kind_of(owner)) is None:
            return None
        found: Controller | None = self._snapshot.objects.get(kind, {}).get(owner.key)
        # In files, either may lack its uid.
        return None if found and found.uid and owner.uid not in ("", found.uid) else found

    def _is_gone(self, owner: Owner) -> bool:
        if (kind := queries.kind_of(owner)) is None:
            return False
        snapshot = self._snapshot
        if snapshot.is_live:
            return kind.title not in snapshot.unseen
        return snapshot.objects.get(kind, {}).get(owner.key, "left out") is None  # An ended Job.
