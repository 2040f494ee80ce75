"""Tries a plan on today's cluster, under every filter and protection."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from lambdag.cluster.pods.by_node import Placement
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import GangNotReady
from lambdag.model.moves.plan import Goal, Move, MovePlan, PlannedPlacement
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.nodes import in_the_way
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change, MoveTrial
from lambdag.planner.steps import Steps


class PlanRefused(Exception):
    """Why a plan cannot be carried out."""


def replay(trial: MoveTrial, plan: MovePlan, waiting: Mapping[str, Pod]) -> Steps[list[Change]]:
    """Make the plan's changes in the trial, and return them in order. Raises `PlanRefused`.

    `waiting` has the pods that need a node, by uid. No event may be handled between the steps.
    """
    for clearing in plan.clearings:
        for moves in evicted_together(clearing.moves):
            move_all(trial, moves)
            yield WORK_PER_CHANGE * len(moves)
        place_all(trial, clearing.placements, waiting)
        yield WORK_PER_CHANGE * len(clearing.placements)
        if clearing.frees:
            _require_freed(trial, plan.goal, clearing.frees)
    return trial.changes


def evicted_together(moves: Iterable[Move]) -> Iterator[list[Move]]:
    """Each move alone, but those of a whole gang as one."""
    for _, together in itertools.groupby(moves, lambda move: move.gang or id(move)):
        yield list(together)


def move_all(trial: MoveTrial, moves: Sequence[Move]) -> None:
    """Make one move, or those of one gang."""
    cluster, protections = trial.cluster, trial.protections
    victims = [_victim(trial, move) for move in moves]
    pods = [pod for pod, _ in victims]
    if {each.uid for each in protections.goes_with(pods[0])} != {pod.uid for pod in pods}:
        raise PlanRefused(f"pod {pods[0].key} can move only with exactly its whole gang")
    if len({pod.uid for pod in pods}) < len(pods):
        raise PlanRefused(f"a pod of gang {pods[0].gang} is to move twice")
    rows = [_row(cluster, move.destination) for move in moves]
    if rows == [row for _, row in victims]:
        raise PlanRefused(f"pod {pods[0].key} is to move to the node that it is on")
    replacements, fillable = trial.evict(pods), protections.fillable()
    for move, (_, source), row in zip(moves, victims, rows, strict=True):
        if row != source and not fillable[row]:
            raise PlanRefused(
                f"node {move.destination} is cordoned, unhealthy or about to be removed"
            )
    if pods[0].gang is not None:
        _require_topology(trial, replacements, rows)
    add_all(trial, replacements, rows, victims)


def place_all(
    trial: MoveTrial, placements: Sequence[PlannedPlacement], waiting: Mapping[str, Pod]
) -> None:
    """Place one waiting pod, or the members of one gang."""
    cluster, pods = trial.cluster, dict[str, Pod]()
    for each in placements:
        pod = waiting.get(each.uid)
        if pod is None or pod.key != each.pod or pod.uid in cluster.placements or pod.uid in pods:
            raise PlanRefused(f"pod {each.pod} is not among the pods that wait for lambdag")
        pods[pod.uid] = cluster.resolve(pod)
    if not (members := list(pods.values())):
        return
    if len({pod.gang or pod.uid for pod in members}) > 1:
        raise PlanRefused(f"the pods beside {members[0].key} are not one gang")
    rows = [_row(cluster, each.node) for each in placements]
    trial.lift_reservations(members)
    if members[0].gang is not None:
        _require_topology(trial, members, rows)
    add_all(trial, members, rows, [None] * len(members))


def made_together(changes: Iterable[Change]) -> Iterator[list[Change]]:
    """Each change alone, but the moves of a whole gang as one."""
    for _, together in itertools.groupby(
        changes, lambda each: (each.with_gang and each.assignment.pod.gang) or id(each)
    ):
        yield list(together)


def redo(trial: MoveTrial, together: Sequence[Change]) -> None:
    """Make a change again that was undone, or those of one gang. Raises `PlanRefused`."""
    pods, placements = [each.assignment.pod for each in together], trial.cluster.placements
    victims = [placements.get(pod.uid) for pod in pods]
    if [each and each.row for each in victims] != [
        each.victim and each.victim.row for each in together
    ]:
        raise PlanRefused(f"pod {pods[0].key} is no longer where it was")
    if together[0].victim is None:
        trial.lift_reservations(pods)
    else:
        pods = trial.evict([each.pod for each in victims if each])
    add_all(trial, pods, [each.assignment.row for each in together], victims)


def _victim(trial: MoveTrial, move: Move) -> Placement:
    cluster, title = trial.cluster, f"pod {move.pod}"
    if move.uid in trial.transaction.assignments:
        raise PlanRefused(f"{title} is to move twice")
    if (found := cluster.placements.get(move.uid)) is None or found.pod.key != move.pod:
        raise PlanRefused(f"{title} is gone, or its name is now another pod's")
    if (source := cluster.table.names[found.row]) != move.source:
        raise PlanRefused(f"{title} is on node {source}, not on {move.source}")
    if why := trial.protections.why_stays(found.pod):
        raise PlanRefused(f"{title} {why}")
    today = trial.protections.describe(found.pod, source, move.destination)
    if (today.owner, today.owner_uid) != (move.owner, move.owner_uid):
        raise PlanRefused(f"{title} has another owner than the plan says")
    if move.template and today.template != move.template:  # An export may have lacked it.
        raise PlanRefused(f"the template of {title} has changed")
    return found


def _row(cluster: Cluster, name: str) -> int:
    if cluster.node(name) is None:
        raise PlanRefused(f"node {name} does not exist")
    return cluster.table.rows[name]


def _require_topology(trial: MoveTrial, members: list[Pod], rows: list[int]) -> None:
    try:
        whole = trial.gang_tree(members).whole
    except GangNotReady as not_ready:
        raise PlanRefused(str(not_ready).rstrip(".")) from None
    by_uid = {pod.uid: row for pod, row in zip(members, rows, strict=True)}
    if not whole.allows(trial.cluster, by_uid):
        raise PlanRefused(f"gang {members[0].gang} would not be within its topology")


def add_all(
    trial: MoveTrial, pods: list[Pod], rows: list[int], victims: Sequence[Placement | None]
) -> None:
    """Place waiting pods, or the replacements of victims that are evicted. Raises `PlanRefused`."""
    for pod, row, victim in zip(pods, rows, victims, strict=True):
        pod_filters, name = trial.filters.for_pod(pod), trial.cluster.table.names[row]
        mask = np.arange(len(trial.cluster.table)) == row
        if not pod_filters.feasible()[row]:
            why = next(
                (
                    each.reasons(failed)
                    for each, failed in pod_filters.failures(mask)
                    if failed.any()
                ),
                {},
            )
            cause = (
                pod_filters.cause
                or ", ".join(filter(why.get, why))
                or "its labels or taints rule it out"
            )
            raise PlanRefused(f"node {name} does not take pod {pod.key}: {cause}")
        if victim and (harm := trial.protections.keep_harmless(pod, victim.row, mask)):
            raise PlanRefused(f"moving pod {pod.key} to node {name} {harm}")
        trial.add(Change(trial.assign(pod_filters, row), victim, bool(victim) and len(pods) > 1))


def _require_freed(trial: MoveTrial, goal: Goal, name: str) -> None:
    row = _row(trial.cluster, name)
    if why := trial.protections.why_node_stays(row):
        raise PlanRefused(f"node {name} {why}")
    if left := in_the_way(trial.cluster, goal, row):
        raise PlanRefused(f"pod {left[0].key} would still be on node {name}")
