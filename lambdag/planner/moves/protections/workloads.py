"""What a pod's controller and its siblings mean for a move of that pod."""

from collections.abc import Sequence

from lambdag.cluster.state import Cluster
from lambdag.model.api.owner import Controller, Owner
from lambdag.model.gangs import jobs
from lambdag.model.pods.groups import Replicas
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.template import unpacked
from lambdag.planner.gangs import replacements
from lambdag.planner.moves.protections import templates

_REVISION = "controller-revision-hash"


def is_leaving(cluster: Cluster, pod: Pod) -> bool:
    return pod.terminating or pod.preempted or pod.uid in cluster.pending_victims


def is_running(cluster: Cluster, pod: Pod) -> bool:
    """Whether a placed pod is bound and stays, or replaces such a pod in a trial."""
    return bool(pod.node_name or pod.is_replacement) and not is_leaving(cluster, pod)


class Workload:
    """The running pods of one controller. It is read before a trial evicts any of them."""

    def __init__(self, cluster: Cluster, owner: Owner) -> None:
        self._cluster = cluster
        self.owner = owner
        self.kind = replacements.kind_of(owner)
        self.controller = controller = self._find_controller()
        self.pods = self._running(owner)
        self.ready_count = sum([pod.ready for pod in self.pods])
        self.is_ordered = isinstance(controller, Replicas) and controller.is_ordered
        self.template = None
        if controller is not None and controller.template:
            self.template = unpacked(controller.template, owner.key.partition("/")[0])
        problem = self._problem()
        self.why_all_stay = problem and self.blamed(problem)

    def blamed(self, problem: str) -> str:
        """Words that follow a pod's name."""
        return f"belongs to {self.owner.kind} {self.owner.key}, which {problem}"

    def why_needs_consent(self) -> str | None:
        """Why a move costs such a workload more than it costs a replicated service."""
        if self.kind is None:
            return self.blamed("is of a kind that may not make its pods again")
        if self.owner.kind in ("StatefulSet", "Job"):
            return f"belongs to a {self.owner.kind}"
        return "is the only Ready replica of its workload" if self.ready_count < 2 else None

    def why_job_suffers(self, pods: Sequence[Pod]) -> str | None:
        """Why evicting these pods could fail their Job, or leave it with no retry."""
        if self.controller is None:
            return None
        problem = replacements.why_job_suffers(self.controller, pods, spares_last_retry=True)
        return problem and self.blamed(problem)

    def evicted(self, but: Pod) -> list[Pod]:
        """The other pods that the trial has evicted. Empty if a Job can afford to lose them all."""
        job = self.controller
        if not isinstance(job, jobs.Job) or job.on_deletion == "Ignore":
            return []
        if job.failed + len(self.pods) < job.backoff_limit:
            return []
        placed = self._cluster.placements
        others = (pod for pod in self.pods if pod.uid != but.uid)
        return [
            pod for pod in others if pod.uid not in placed or placed[pod.uid].pod.is_replacement
        ]

    def _find_controller(self) -> Controller | None:
        objects, owner = self._cluster.objects, self.owner
        if self._cluster.origin.is_live or self.kind is None:
            return replacements.controller_of(objects, owner)
        # In files, either may lack its uid.
        found: Controller | None = objects.of(self.kind).get(owner.key)
        if found is None or (found.uid and owner.uid and found.uid != owner.uid):
            return None
        return found if found.uid or found.template else None

    def _running(self, owner: Owner) -> list[Pod]:
        cluster, placements = self._cluster, self._cluster.placements
        placed = map(placements.__getitem__, cluster.controlled.uids(owner))
        return [pod for pod, row in placed if cluster.table.nodes[row] and is_running(cluster, pod)]

    def _problem(self) -> str | None:
        """Why the controller cannot be trusted to replace any of its pods with a like one."""
        origin, controller = self._cluster.origin, self.controller
        if self.kind is not None and controller is None and origin.is_live:
            is_unseen = self.kind.title in origin.unseen
            return "could not be listed" if is_unseen else "is gone or has ended"
        if self._is_in_rollout():
            return "is in mid-rollout"
        if controller is None:
            return None
        if problem := replacements.why_no_new_pods(controller, len(self.pods)):
            return problem
        if self.is_ordered and self.ready_count < (controller.wanted or 0):
            return f"{replacements.IN_ORDER}, and not all are"
        problem = templates.why_not_placeable(self.template.pod) if self.template else None
        return f"has a template that {problem}" if problem else None

    def _is_in_rollout(self) -> bool:
        controlled = self._cluster.controlled
        replicas = self.controller if isinstance(self.controller, Replicas) else None
        if self.owner.kind == "StatefulSet":
            revisions = {pod.labels.get(_REVISION) for pod in self.pods}
            revisions.add(replicas.revision if replicas else None)
            return len(revisions - {None, ""}) > 1
        if replicas is not None and controlled.wanting_pods(replicas.parent) > 1:
            return True
        return any(map(self._running, controlled.other_revisions(self.owner)))
