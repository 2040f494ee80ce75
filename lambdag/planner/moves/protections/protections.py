"""All protections together: the one place that the search and the leader ask."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.cluster.pods.by_node import Placement
from lambdag.cluster.pods.reservations import Purpose
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Mask
from lambdag.model.api.owner import Owner
from lambdag.model.gangs.spec import GangId
from lambdag.model.moves.plan import Move
from lambdag.model.pods.groups import KUBE_SYSTEM, Budget
from lambdag.model.pods.mark_keys import MOVABLE
from lambdag.model.pods.pod import Pod
from lambdag.model.values import taints, times
from lambdag.planner.gangs import replacements
from lambdag.planner.moves.protections import costs, harm, marks, templates, volumes
from lambdag.planner.moves.protections.budgets import Budgets
from lambdag.planner.moves.protections.gangs import MovingGang
from lambdag.planner.moves.protections.steering import Steering, by_webhook, steering, with_pool
from lambdag.planner.moves.protections.workloads import Workload, is_leaving

_WITHOUT_CONSENT = f', and lacks the annotation {MOVABLE}: "true"'
_TIMESTAMP_LENGTH = len(times.timestamp(0))


class _Verdict(NamedTuple):
    """What holds for all replicas of a workload that are alike."""

    likeness: tuple[object, ...]
    workload: Workload
    steering: Steering
    budgets: dict[str, Budget]
    why_stays: str | None
    why_needs_consent: str | None


class Protections:
    """What a plan must respect. The moves of a trial do not change which pods may move.

    It reads each workload and gang once, so call `forget` whenever events have been handled.
    `now` is Unix time. With `assumes_opt_in`, a pod may move though its namespace has yet to opt
    in. `resting` says whether a pod's workload was moved too lately. `source_of` gives, by the
    uid of a replacement, the node from which a running plan has moved it.
    """

    def __init__(
        self,
        cluster: Cluster,
        now: float,
        *,
        assumes_opt_in: bool = False,
        is_webhook_serving: bool = True,
        resting: Callable[[Pod], bool] = lambda _: False,
        source_of: Callable[[str], str] = lambda _: "",
    ) -> None:
        self._cluster = cluster
        self.now = now
        self._assumes_opt_in = assumes_opt_in
        self._is_webhook_serving = is_webhook_serving
        self._resting = resting
        self._source_of = source_of
        self._sources: dict[str, int] = {}  # By the uid of each pod that a trial has moved.
        self.forget()

    def forget(self) -> None:
        """Read the cluster anew. No pod may be between its eviction and its replacement."""
        config = self._cluster.config
        self._min_age = config.rebalance.min_pod_age_seconds
        self._old_since = times.timestamp(self.now - self._min_age)
        self._scheduler_name, self._pool_taint = config.scheduler_name, config.pool_taint
        self._budgets = Budgets(self._cluster)
        self._workloads: dict[Owner, Workload] = {}
        self._verdicts: dict[Owner, _Verdict] = {}  # For the last pod that was asked about.
        self._gangs: dict[GangId, MovingGang] = {}
        self._why_gangs_stay: dict[GangId, str | None] = {}
        self._fillable: Mask | None = None

    def why_stays(self, pod: Pod) -> str | None:
        """Why a placed pod must not move, in words that follow its name. None if it may."""
        if (why := self._why_alone_stays(pod)) or pod.member is None:
            return why
        gang_id = pod.member.gang
        if (gang := self._gang(gang_id)).can_spare(pod):
            return None
        if gang_id not in self._why_gangs_stay:
            self._why_gangs_stay[gang_id] = gang.problem or self._why_whole_stays(gang.pods)
        why = self._why_gangs_stay[gang_id]
        today = self._cluster.gangs[gang_id]
        if not why and (today.assumed_uids or len(today.bound_uids) != len(gang.pods)):
            why = "has members that are coming or going"
        return why and f"is in the gang {gang_id}, which {why}"

    def needs_opt_in(self, pod: Pod) -> bool:
        """Whether its replacement would be another scheduler's, so that we could not steer it."""
        owner = pod.controller
        how = steering(self._cluster, pod) if owner is None else self._verdict(pod, owner).steering
        return not self._is_steered(how)

    def goes_with(self, pod: Pod) -> list[Pod]:
        """The pods that are evicted if this one moves: itself, or all members of its gang."""
        if pod.member is None or (gang := self._gang(pod.member.gang)).can_spare(pod):
            return [pod]
        return list(gang.pods) or [pod]

    def cost(self, pod: Pod) -> float:
        """1, plus the GPU-hours that its eviction loses."""
        return 1.0 + costs.gpu_hours_lost(self._cluster, pod, self.now)

    def tie_break(self, pod: Pod) -> int:
        """Of pods that cost the same, the one with the lowest goes first."""
        return marks.deletion_cost(pod)

    def replacement(self, pod: Pod) -> Pod:
        """The pod that its controller would make, under the same uid and name, with no node."""
        if pod.member is not None:
            self._gang(pod.member.gang)  # Read it while all its members are still in place.
        new = replace(pod.as_new(), is_replacement=True)
        if pod.controller is None:
            return new
        verdict = self._verdict(pod, pod.controller)
        template, how = verdict.workload.template, verdict.steering
        if template is not None:
            new = templates.updated(new, template.pod)
        if how in (Steering.OPTED_IN, Steering.NOT_OPTED_IN):
            constraints = with_pool(new.constraints, self._pool_taint, True)
            return replace(new, scheduler_name=self._scheduler_name, constraints=constraints)
        if template is not None and not self._may_tolerate_pool(template.pod):
            return replace(new, constraints=with_pool(new.constraints, self._pool_taint, False))
        return new

    def describe(self, pod: Pod, source: str, destination: str) -> Move:
        """The entry for a plan, with no gang. The pod has a controller."""
        assert pod.controller is not None
        owner = pod.controller
        verdict = self._verdict(pod, owner)
        template = verdict.workload.template
        return Move(
            pod=pod.key,
            source=source,
            destination=destination,
            uid=pod.uid,
            owner=f"{owner.kind}/{owner.key.partition('/')[2]}",
            owner_uid=owner.uid,
            template=template.digest if template else "",
            budget=min(verdict.budgets, default="").rpartition("/")[2],
            cost=self.cost(pod),
        )

    def why_node_stays(self, row: int) -> str | None:
        """Why the node must be neither emptied nor kept spare, in words that follow its name."""
        node = self._cluster.table.nodes[row]
        return "does not exist" if node is None else marks.why_node_stays(node)

    def fillable(self) -> Mask:
        """By node: whether a moved pod may go there. Do not change the result."""
        if self._fillable is None:
            attributes, rows = self._cluster.attributes, np.arange(len(self._cluster.table))
            is_barred = attributes.taints.satisfies(marks.bars_arrivals, rows)
            self._fillable = attributes.cordoned.is_one_of([False], rows) & ~is_barred
            # A pod that outranks such a hold would take its room.
            for each in self._cluster.reservations.by_uid.values():
                self._fillable[each.row] &= each.purpose is not Purpose.FOLLOWER
        return self._fillable

    def keep_harmless(self, pod: Pod, source: int, mask: Mask) -> str | None:
        """Clear the nodes to which its move would break another pod's rule, or gather its workload.

        The pod has been taken off `source` in a trial, with all that goes with it. Returns the rule
        that cleared the last node, in words that follow "moving pod X to node Y".
        """
        if (owner := pod.controller) is not None and owner.kind == "Job":
            workload = self._workload(owner)
            # Unlike a disruption budget, a Job's retries do not come back after a move.
            if why := workload.why_job_suffers([pod, *workload.evicted(but=pod)]):
                mask[:] = False
                return f"is one move too many: it {why}"
        fellows: Sequence[Placement] = ()
        if pod.member is not None and not (gang := self._gang(pod.member.gang)).can_spare(pod):
            fellows = [each for each in gang.placements if each.pod.uid != pod.uid]
        self._sources[pod.uid] = source
        return harm.keep_harmless(self._cluster, pod, source, mask, fellows, self._former_row)

    def _former_row(self, placement: Placement) -> int:
        pod, row = placement
        if pod.is_replacement and pod.uid in self._sources:
            return self._sources[pod.uid]
        return self._cluster.table.rows.get(self._source_of(pod.uid), row)

    def _why_alone_stays(self, pod: Pod) -> str | None:
        """All but what the rest of its gang adds."""
        cluster, owner = self._cluster, pod.controller
        if why := _why_never_moves(cluster, pod) or marks.why_pod_stays(pod, self.now):
            return why
        assert owner is not None
        if (node := cluster.node(pod.node_name)) is None:
            return "is on a node that is gone"
        if node.annotations and (why := marks.why_undisturbed(node)):
            return f"is on a node that {why}"
        verdict = self._verdict(pod, owner)
        if why := verdict.why_stays or (volumes.why_tied(cluster, pod) if pod.pvcs else None):
            return why
        for use in pod.resource_claims:
            if use.key and use.key not in cluster.allocations.claims:
                return f"uses the ResourceClaim {use.key}, which was not found"
        if owner.kind == "Job" and (why := verdict.workload.why_job_suffers([pod])):
            return why
        for budget in verdict.budgets.values():
            if pod.name in budget.disrupted:
                return "is being evicted"
        if verdict.why_needs_consent or pod.local_volumes or pod.member:
            why = "is in a gang" if pod.member else verdict.why_needs_consent
            if not marks.is_movable(pod):
                return f"{why or volumes.why_loses_data(pod)}{_WITHOUT_CONSENT}"
        if self._is_young(pod):
            return f"has run for less than {self._min_age:g} s"
        return "belongs to a workload that was moved lately" if self._resting(pod) else None

    def _why_whole_stays(self, members: list[Pod]) -> str | None:
        """Why a gang cannot move as a whole, in words that follow its name."""
        for pod in members:
            if why := self._why_alone_stays(pod):
                return f"moves only as a whole, and its pod {pod.name} {why}"
        for owner, own in replacements.by_owner(members).items():
            assert owner is not None
            workload = self._workload(owner)
            # The first replacement would wait for the gang, and the others for it.
            is_stuck = workload.is_ordered and len(own) > 1
            why = workload.blamed(replacements.IN_ORDER) if is_stuck else None
            if why := why or workload.why_job_suffers(own):
                return f"moves only as a whole, and {why}"
        layouts = {pod.stage.layout for pod in members if pod.stage}
        if any(len({each.stage for each in layout.pod_sets}) > 1 for layout in layouts):
            return "moves only as a whole, and its controller makes its pods in stages"
        why = self._budgets.why_refused_together(members)
        return why and f"moves only as a whole. That {why}"

    def _verdict(self, pod: Pod, owner: Owner) -> _Verdict:
        likeness = (
            pod.labels,
            pod.constraints,
            pod.inter_pod,
            pod.scheduler_name,
            pod.priority_class,
            pod.ports,
            pod.disks,
            pod.pvcs,
            pod.resource_claims,
        )
        last = self._verdicts.get(owner)
        if last is not None and last.likeness == likeness:
            return last
        workload = self._workload(owner)
        made = pod if workload.template is None else workload.template.pod
        how, budgets = steering(self._cluster, made), self._budgets.covering(pod)
        why = workload.why_all_stay
        if not why and made is not pod and (field := templates.difference(made, pod)):
            why = workload.blamed(f"is in mid-rollout: its template differs in its {field}")
        why = why or self._why_not_steered(how) or self._budgets.why_refused(budgets)
        verdict = _Verdict(likeness, workload, how, budgets, why, workload.why_needs_consent())
        self._verdicts[owner] = verdict
        return verdict

    def _is_steered(self, how: Steering) -> bool:
        return how is Steering.NAMES_US or (how is Steering.OPTED_IN and self._is_webhook_serving)

    def _may_tolerate_pool(self, template: Pod) -> bool:
        if taints.is_tolerated(self._pool_taint, template.constraints.tolerations):
            return True
        return self._is_steered(by_webhook(self._cluster, template))

    def _why_not_steered(self, how: Steering) -> str | None:
        why = "would be replaced by a pod of another scheduler"
        if how is Steering.NEVER_OURS:
            return why
        if self._assumes_opt_in or self._is_steered(how):
            return None
        if how is Steering.OPTED_IN:
            return f"{why}, since the webhook is not serving"
        return f"{why}, since its namespace has not opted in"

    def _is_young(self, pod: Pod) -> bool:
        if not (self._min_age and (since := marks.running_since(pod))):
            return False
        if len(since) == _TIMESTAMP_LENGTH:
            return since > self._old_since
        started = times.unix_time(since)
        return started is None or started > self.now - self._min_age

    def _workload(self, owner: Owner) -> Workload:
        if (workload := self._workloads.get(owner)) is None:
            workload = self._workloads[owner] = Workload(self._cluster, owner)
        return workload

    def _gang(self, gang_id: GangId) -> MovingGang:
        if gang_id not in self._gangs:
            self._gangs[gang_id] = MovingGang(self._cluster, gang_id)
        return self._gangs[gang_id]


def _why_never_moves(cluster: Cluster, pod: Pod) -> str | None:
    """What the pod's own kind and state rule out, whatever its marks say."""
    if pod.unsupported:
        return f"could not be placed again: {pod.unsupported}"
    if pod.belongs_to_node:
        return "belongs to its node"
    if pod.terminating:
        return "is terminating"
    if pod.finished:
        return "has finished"
    if pod.eviction or is_leaving(cluster, pod):
        return "is being preempted"
    if not pod.node_name:
        return "has been moved already" if pod.is_replacement else "is not bound yet"
    if pod.namespace == KUBE_SYSTEM:
        return "is in kube-system"
    if (pod.priority or pod.overridden) and pod.own_priority.is_system:
        return "is system-critical"
    if pod.controller is None:
        return "has no controller to make it again"
    return None if pod.ready else "is not Ready"
