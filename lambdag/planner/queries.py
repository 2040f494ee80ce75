"""What code outside the planner may ask of a scheduler, besides reading its `cluster`.

Only this module knows which of the scheduler's parts has the answer.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, assert_never

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from lambdag.claims.dra import resource_claims
from lambdag.claims.dra.match import DeviceMatch
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.dra.claims import DeviceChoice, ResourceClaim
from lambdag.model.gangs.native import Condition, NativeGroup
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.model.gangs.spec import GangId, GangNotReady
from lambdag.model.moves.plan import MovePlan
from lambdag.model.pods.pod import NodeConstraints, Pod, SchedulingFailure
from lambdag.model.prices import Prices
from lambdag.planner import actions, holds
from lambdag.planner.evictions import VictimGroup
from lambdag.planner.gangs import native_progress, progress
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.limits import Limit, limit_of
from lambdag.planner.gangs.replacements import kind_of as kind_of
from lambdag.planner.gangs.replacements import why_job_suffers as why_job_suffers
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.moves import nodes
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.replay import PlanRefused, replay
from lambdag.planner.moves.search.request import FoundMoves
from lambdag.planner.moves.search.request import MoveRequest as MoveRequest
from lambdag.planner.moves.search.survey import spare_nodes
from lambdag.planner.moves.trial import MoveTrial
from lambdag.planner.queue.queue import SubQueue
from lambdag.planner.scheduler import Scheduler
from lambdag.planner.steps import finish
from lambdag.scoring.result import ScheduleResult

SUB_QUEUES = tuple(each.value for each in SubQueue)
GangPart = SubGang
Write = (
    actions.Bind
    | actions.Nominate
    | actions.ClaimVolumes
    | actions.ClaimDevices
    | actions.EvictStaleGang
    | actions.Evict
)


class GangRoom(NamedTuple):
    """How much room there is for a gang that did not fit."""

    needed: int
    limit: Limit
    best: tuple[str, int] | None  # The roomiest domain that it may use, and at most how many fit.
    most_members: Ints  # By domain of the tree: an upper bound on the members that fit.


def queue_size(scheduler: Scheduler, sub_queue: str) -> int:
    return scheduler.queue.size(SubQueue(sub_queue))


def assumed_pod(scheduler: Scheduler, uid: str) -> Pod:
    """The newest version that the planner has been given."""
    return scheduler.cache.assumed[uid].queued.pod


def next_pod(scheduler: Scheduler) -> Pod | None:
    """The pod whose turn it is."""
    head = scheduler.queue.next_active()
    return None if head is None else head.pod


def active_lone_pods(scheduler: Scheduler, namespace: str) -> int:
    return len(scheduler.queue.active_lone_pods.get(namespace, ()))


def queued_pods(scheduler: Scheduler) -> list[Pod]:
    return [each.pod for each in scheduler.queue.entries.values()]


def is_queued(scheduler: Scheduler, uid: str) -> bool:
    return uid in scheduler.queue.entries


def last_failure(scheduler: Scheduler, uid: str) -> SchedulingFailure | None:
    """The failure that was last announced for a queued pod."""
    return scheduler.queue.entries[uid].announced


def assumed_count(scheduler: Scheduler) -> int:
    return len(scheduler.cache.assumed)


def collision_wait_count(scheduler: Scheduler) -> int:
    """How many assumed pods wait for other schedulers' pods to land."""
    return len(scheduler.cache.prebind.collisions)


def assumed_newest_first(scheduler: Scheduler) -> Iterator[str]:
    return reversed(scheduler.cache.assumed)


def placement_reason(scheduler: Scheduler, uid: str) -> str:
    """Why an assumed pod got its node."""
    return scheduler.cache.assumed[uid].queued.reason


def remaining_victims(scheduler: Scheduler, uid: str) -> Collection[Pod]:
    """The pods that must still leave before this preemptor has room."""
    return scheduler.cache.nominator.remaining(uid)


def has_possible_victims(scheduler: Scheduler, pod: Pod) -> bool:
    return scheduler.preemption.search.may_search(pod)


def write_holds(scheduler: Scheduler, write: Write) -> bool:
    """Whether a planned write is still right. The cluster may have changed since the plan."""
    match write:
        case actions.Bind():
            return scheduler.recheck.binding_holds(write.pod.uid)
        case actions.Nominate():
            return scheduler.recheck.nomination_holds(write)
        case actions.ClaimVolumes():
            return scheduler.recheck.volumes_hold(write)
        case actions.ClaimDevices():
            return scheduler.recheck.devices_hold(write)
        case actions.EvictStaleGang():
            return scheduler.stale_gangs.may_release(write.gang)
        case actions.Evict():
            return scheduler.moves.eviction_holds(write)
        case _:
            assert_never(write)


def are_devices_contested(scheduler: Scheduler, pod: Pod, now: float) -> bool:
    """Whether another scheduler may be allocating the devices of this assumed pod."""
    return scheduler.cache.prebind.collisions.are_devices_contested(pod.uid, now)


def check_ahead(scheduler: Scheduler, preemptor: Pod) -> bool:
    """Do a step of what `eviction_holds` does at once for a large gang. True if more are left."""
    return scheduler.preemption.check_ahead(preemptor.uid)


def eviction_holds(scheduler: Scheduler, preemptor: Pod, victim: Pod) -> bool:
    """Whether evicting the victim still helps the preemptor."""
    return scheduler.recheck.eviction_holds(preemptor, victim)


def claim_to_create(scheduler: Scheduler, preemptor: Pod) -> tuple[ResourceClaim, Pod] | None:
    """A claim for extended resources that it, or its gang, needs where it is nominated."""
    cluster, gang = scheduler.cluster, preemptor.gang
    uids = [preemptor.uid] if gang is None else [q.pod.uid for q in scheduler.queue.members(gang)]
    for each in filter(None, map(cluster.reservations.by_uid.get, uids)):
        if (claim := cluster.extended.claim_on(each.pod, each.row)) is not None:
            return claim, each.pod
    return None


def victim_groups(scheduler: Scheduler, victims: list[Pod], reason: str) -> list[VictimGroup]:
    """The victims, by which of them must go together."""
    return scheduler.cache.evictions.groups(victims, reason)


def collision_holds(scheduler: Scheduler) -> Collection[holds.Hold]:
    """The holds that assumed pods have asked for, until they are bound."""
    return scheduler.cache.prebind.collisions.holds.wanted.values()


def collision_holds_generation(scheduler: Scheduler) -> int:
    return scheduler.cache.prebind.collisions.holds.generation


def find_moves(
    scheduler: Scheduler, request: MoveRequest, now: float, *, assumes_opt_in: bool = True
) -> FoundMoves:
    """The best plan that the search finds. `now` is Unix time. It changes nothing."""
    protections = Protections(scheduler.cluster, now, assumes_opt_in=assumes_opt_in)
    return finish(scheduler.move_search.run(request, protections))


def trial_for_moves(scheduler: Scheduler, now: float) -> MoveTrial:
    """A trial for `try_plan`, as if every namespace had opted in. `now` is Unix time."""
    protections = Protections(scheduler.cluster, now, assumes_opt_in=True)
    return MoveTrial(scheduler.filters, scheduler.profiles, protections)


def try_plan(trial: MoveTrial, plan: MovePlan, waiting: Mapping[str, Pod]) -> str | None:
    """Make the plan's changes in the trial. Returns why it is refused, if it is."""
    try:
        finish(replay(trial, plan, waiting))
    except PlanRefused as refusal:
        return str(refusal)
    return None


def gpus_by_node(scheduler: Scheduler) -> tuple[Floats, Floats]:
    """Its accelerators, and those of them that are allocated."""
    return nodes.gpus(scheduler.cluster)


def monthly_prices(scheduler: Scheduler, prices: Prices) -> Floats:
    """By node."""
    return nodes.monthly_prices(scheduler.cluster, prices)


def is_empty(scheduler: Scheduler, node: str) -> bool:
    """Whether it has no pod that would keep an autoscaler from removing it."""
    return not nodes.in_the_way(
        scheduler.cluster, "empty-nodes", scheduler.cluster.table.rows[node]
    )


def spare_gpu_nodes(trial: MoveTrial) -> list[str]:
    names = trial.cluster.table.names
    is_spare = spare_nodes(trial.filters, trial.protections)
    return [names[row] for row in np.flatnonzero(is_spare).tolist()]


def automatic_moves_are_off(scheduler: Scheduler) -> bool:
    """Whether too many automatic plans in a row have failed."""
    return scheduler.automatic.budgets.are_switched_off


def reserve_as_recorded(scheduler: Scheduler, pod: Pod) -> None:
    """Give a waiting pod that will have no attempt the reservation that its status names."""
    scheduler.reserver.hold_as_recorded(scheduler.cluster.resolve(pod))


def filters_for(scheduler: Scheduler, pod: Pod) -> PodFilters:
    return scheduler.filters.for_pod(pod)


def devices_on_own_node(scheduler: Scheduler, pod: Pod) -> tuple[DeviceChoice, ...]:
    """What a bound pod's claims would be given on its node. Nothing if they do not fit there."""
    cluster = scheduler.cluster
    if cluster.node(pod.node_name) is None or resource_claims.find_problem(cluster, pod):
        return ()
    if cluster.allocations.find(pod.extended_claim):
        pod = replace(pod, extended_requests=())
    row, match = cluster.table.rows[pod.node_name], DeviceMatch(scheduler.filters.allocator, pod)
    match.keep_fitting(mask := np.arange(len(cluster.table)) == row)
    return scheduler.profiles.context(pod, match).devices.choices(row) if mask[row] else ()


def static_results(scheduler: Scheduler, constraints: NodeConstraints) -> NDArray[np.uint8]:
    """By node: the `StaticFilterResult` for a pod with these constraints."""
    return scheduler.filters.static.results(constraints)


def slots(scheduler: Scheduler, pod: Pod) -> Ints:
    """By node: how many more such pods fit."""
    return CapacityBound(scheduler.filters).slots([pod])


def gang_room(scheduler: Scheduler, gang: GangId) -> GangRoom | None:
    """The room for a gang, if that is what it waits for."""
    if (whole := scheduler.unschedulable_gangs.lacking_room(gang)) is None:
        return None
    bound, topology = CapacityBound(scheduler.filters), scheduler.cluster.topology
    best, domains = None, whole.domains(scheduler.cluster)
    if len(most := bound.most_placed(whole, domains)):
        best = topology.name_of(domains, int(most.argmax())), int(most.max())
    return GangRoom(whole.needed, whole.limit, best, bound.most_placed(whole, topology.domains()))


def gang_labels(scheduler: Scheduler, members: list[Pod], rows: list[int]) -> dict[str, str]:
    """The node labels that the members' gang keeps to one value of, and those rows do."""
    cluster, gang = scheduler.cluster, members[0].gang
    assert gang is not None
    try:
        stated = cluster.gangs[gang].spec(members).topology
        limit = limit_of(cluster, gang, stated or scheduler.profiles.pipeline(members[0]).topology)
    except GangNotReady:
        return {}
    return limit.shared_labels(cluster, rows)


def group_progress(scheduler: Scheduler, key: str, group: PodGroup) -> progress.Report:
    return progress.report(scheduler.cluster, scheduler.cache, key, group)


def group_condition(scheduler: Scheduler, key: str, group: NativeGroup) -> Condition | None:
    return native_progress.condition(scheduler.cluster, scheduler.cache, key, group)


def keeps_a_member(scheduler: Scheduler, victim: Pod) -> bool:
    return native_progress.keeps_a_member(scheduler.cluster, victim)


def profile_name(scheduler: Scheduler, pod: Pod) -> str:
    return scheduler.profiles.profile_name(pod)


def profile_problem(scheduler: Scheduler, pod: Pod) -> str | None:
    """Why the profile that the pod asks for is ignored."""
    return scheduler.profiles.profile_problem(pod)


def watch_scores(scheduler: Scheduler, uid: str) -> list[ScheduleResult]:
    """A list that gains each choice of a node for this pod from now on, with all its scores."""
    return scheduler.profiles.watch(uid)


def load_of(scheduler: Scheduler, pod: Pod) -> dict[str, int]:
    """The pod's requests as scoring counts them, with its DRA devices."""
    return scheduler.profiles.context(pod).load


def gang_parts(scheduler: Scheduler, gang: GangId) -> list[GangPart]:
    """A gang that lacks room, and its subgroups at any depth. Nothing for any other gang."""
    whole = scheduler.unschedulable_gangs.lacking_room(gang)
    return [] if whole is None else list(whole.walk())


def admit_new_nodes(scheduler: Scheduler, now: float) -> None:
    """Undo `NodesClosed`, and reserve room for DaemonSets on new nodes as the next cycle would."""
    scheduler.filters.static.closed = None
    scheduler.cluster.extended.refresh()
    scheduler.cache.daemons.review(now)
