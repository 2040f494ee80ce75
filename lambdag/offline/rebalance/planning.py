"""Asks the real planner for moves, and puts its answer into a report and a plan to save."""

import dataclasses
import datetime
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.config.config import Config
from lambdag.inputs.blind_spots import blind_spots
from lambdag.inputs.creation_order import jobs_out_of_order
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.moves.plan import Clearing, Goal, MovePlan
from lambdag.model.pods.pod import KUBE_SCHEDULER, Pod
from lambdag.model.prices import DEFAULT_PRICES, Prices
from lambdag.offline.api_server.server import SimulatedApiServer
from lambdag.offline.rebalance import gains, report
from lambdag.offline.rebalance.preview import preview
from lambdag.planner import events, queries
from lambdag.planner.scheduler import Scheduler

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


class Wish(NamedTuple):
    """What the user asks for."""

    goal: Goal = "pending"
    spare_count: int = 1
    max_moves: int | None = None
    prices: Prices = DEFAULT_PRICES


class Loaded(NamedTuple):
    """A planner that has a cluster, and has been offered its waiting pods."""

    snapshot: Snapshot
    scheduler: Scheduler
    waiting: dict[str, Pod]  # By uid.


class Planned(NamedTuple):
    """What one search has found."""

    summary: report.Rebalance
    to_apply: MovePlan
    whole: MovePlan  # Also with the waiting pods that need no move.
    unmoved: MovePlan  # What is placed if nothing moves.
    loaded: Loaded  # The planner that these are for. It lacks the pods that cannot exist yet.


def rebalance(
    snapshot: Snapshot, config: Config, wish: Wish, now: float, progress: Progress = silent
) -> tuple[report.Rebalance, MovePlan]:
    """Plans as if every namespace had opted in. `now` is Unix time."""
    planned = search(load_with_waiting(snapshot, config, progress), wish, now, progress)
    return planned.summary, planned.to_apply


def load_with_waiting(snapshot: Snapshot, config: Config, progress: Progress) -> Loaded:
    progress("Loading the cluster", 0, None)
    server = SimulatedApiServer(snapshot, config)
    scheduler, pending = server.scheduler, server.waiting_in_order(server.snapshot.pods)
    for pod in pending:
        server.send(events.PendingPodSeen(pod))
    server.send(events.Sync(holds_for_followers=True))
    return Loaded(snapshot, scheduler, {pod.uid: scheduler.cluster.resolve(pod) for pod in pending})


def search(loaded: Loaded, wish: Wish, now: float, progress: Progress) -> Planned:
    """It leaves the planner as it was, ready for another search."""
    snapshot, config = loaded.snapshot, loaded.scheduler.cluster.config
    planned = _plan(loaded, wish, now, progress)
    absent: dict[str, str] = {}  # Nothing moves for a pod that could not exist.
    while jobs := jobs_out_of_order(snapshot.waits, planned.summary.placements):
        placed = set(planned.summary.placements)
        for each in snapshot.waits:
            if each.job in jobs and not each.is_over(placed):
                absent |= dict.fromkeys(each.later, each.message(placed))
                placed.difference_update(each.later)
        fewer = dataclasses.replace(
            snapshot, pods=[p for p in snapshot.pods if p.key not in absent]
        )
        planned = _plan(load_with_waiting(fewer, config, progress), wish, now, progress)
    planned.summary.blocked |= absent if wish.goal == "pending" else {}
    planned.summary.waiting_pods += len(absent)
    return planned


def _plan(loaded: Loaded, wish: Wish, now: float, progress: Progress) -> Planned:
    snapshot, scheduler, waiting = loaded
    config = scheduler.cluster.config
    progress("Searching for moves", 0, None)
    request = queries.MoveRequest(
        goal=wish.goal,
        waiting=list(waiting.values()),
        count=min(wish.spare_count, MAX_SIZE),
        max_moves=MAX_SIZE if wish.max_moves is None else min(wish.max_moves, MAX_SIZE),
        prices=wish.prices,
    )
    found = queries.find_moves(scheduler, request, now)
    progress("Checking the plan", 0, None)
    plan, unmoved = found.plan, _without_moves(scheduler, request, found.plan, now)
    seen = preview(scheduler, plan, unmoved, waiting, now)

    if wish.goal == "pending":
        gain = gains.of_pods(scheduler, seen, (plan, unmoved), waiting, wish.prices)
    else:
        gain = gains.of_nodes(scheduler, seen, wish.prices)
    helped = (waiting[p.uid] for each in seen.to_apply.clearings for p in each.placements)
    others = [pod for pod in helped if pod.scheduler_name not in config.scheduler_names]
    all_gpus = round(float(queries.gpus_by_node(scheduler)[0].sum()), 3)
    sources = dict.fromkeys(move.source for move in plan.moves)
    summary = report.Rebalance(
        goal=wish.goal,
        moves=[move for each in plan.clearings for move in report.moves_of(each)],
        placements=plan.placements,
        emptied_nodes=[name for name in sources if name in seen.after.empty],
        spare_nodes=seen.after.spare,
        blocked=found.blocked,
        needs_opt_in=sorted({*found.needs_opt_in, *_to_opt_in(scheduler, others, now)}),
        other_schedulers={pod.key: pod.scheduler_name or KUBE_SCHEDULER for pod in others},
        waiting_pods=len(waiting),
        fit_without_moves=len(unmoved.placements),
        cost=round(sum(move.cost for move in plan.moves), 3),
        lower_bound=found.lower_bound,
        cut_short=found.is_cut_short,
        gain=gain,
        gpus=report.Gpus(all_gpus, seen.today.gpus, seen.unmoved.gpus, seen.after.gpus),
        node_count=len(snapshot.nodes),
        nodes=list(gains.changed_nodes(scheduler.cluster, seen)),
        unseen=blind_spots(snapshot.unseen),
        skipped=snapshot.skipped,
    )
    return Planned(summary, _stamped(seen.to_apply, snapshot, now), plan, unmoved, loaded)


def _without_moves(
    scheduler: Scheduler, request: queries.MoveRequest, plan: MovePlan, now: float
) -> MovePlan:
    """What would be placed anyway, and so is no gain."""
    if plan.goal == "pending" and plan.moves:  # Its pods take turns with the moves, by priority.
        return queries.find_moves(scheduler, dataclasses.replace(request, max_moves=0), now).plan
    return replace(plan, clearings=tuple(each for each in plan.clearings if each.placements))


def _stamped(plan: MovePlan, snapshot: Snapshot, now: float) -> MovePlan:
    """With its time, and with the uids that the cluster itself has."""

    def with_stated_uids(clearing: Clearing) -> Clearing:
        placements, moves = (
            tuple(replace(each, uid=snapshot.stated_uids.get(each.pod, each.uid)) for each in part)
            for part in (clearing.placements, clearing.moves)
        )
        return replace(clearing, placements=placements, moves=moves)

    return replace(
        plan,
        cluster=snapshot.cluster_uid,
        created_at=datetime.datetime.fromtimestamp(now, datetime.UTC).strftime(_TIME_FORMAT),
        clearings=tuple(map(with_stated_uids, plan.clearings)),
    )


def _to_opt_in(scheduler: Scheduler, pods: Iterable[Pod], now: float) -> set[str]:
    """The namespaces whose label would hand the successors of these waiting pods to us."""
    protections = queries.trial_for_moves(scheduler, now).protections
    defaulted = (pod for pod in pods if pod.scheduler_name in ("", KUBE_SCHEDULER))
    return {pod.namespace for pod in defaulted if protections.needs_opt_in(pod)}
