"""Moves and placements on trial, each checked by the real filters at its turn."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from lambdag.cluster.pods.by_node import Placement
from lambdag.cluster.pods.reservations import Purpose
from lambdag.cluster.transaction import Assignment, Checkpoint, Transaction
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.followers.placeholders import needing
from lambdag.planner.gangs.gang_tree import GangTree, rank
from lambdag.planner.gangs.replacements import with_new_claims
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.placement.place_pod import assign
from lambdag.planner.steps import finish
from lambdag.scoring.profiles import Profiles

WORK_PER_CHANGE = 40


class Change(NamedTuple):
    """A pod that gets a node. If it is a replacement, `victim` is the pod that it replaces."""

    assignment: Assignment
    victim: Placement | None = None
    with_gang: bool = False  # Its whole gang moves.


class MoveTrial:
    """A transaction, with what has been changed in it. Leaving its `with` block undoes all."""

    def __init__(self, filters: Filters, profiles: Profiles, protections: Protections) -> None:
        self.cluster = filters.cluster
        self.filters = filters
        self.profiles = profiles
        self.protections = protections
        self.transaction = Transaction(filters.cluster)
        self.changes: list[Change] = []
        self.move_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.restart()

    def restart(self) -> None:
        """Undo all. Events may then be handled, if it is restarted again before further use."""
        self.transaction.__exit__()
        self.transaction, self.changes = Transaction(self.cluster), []
        self.move_count = 0

    def checkpoint(self) -> tuple[Checkpoint, int]:
        return self.transaction.checkpoint(), len(self.changes)

    def rollback(self, checkpoint: tuple[Checkpoint, int]) -> None:
        self.transaction.rollback(checkpoint[0])
        self.move_count -= sum(each.victim is not None for each in self.changes[checkpoint[1] :])
        del self.changes[checkpoint[1] :]

    def has_newcomer(self, row: int) -> bool:
        return not self.transaction.assignments.keys().isdisjoint(
            self.cluster.placed.by_row.get(row, ())
        )

    def lift_reservations(self, waiting: Sequence[Pod]) -> list[int]:
        """Free the room that is reserved for these pods, or for their gang. Returns its rows."""
        if not (reservations := self.cluster.reservations.by_uid):
            return []
        own = [reservations[pod.uid] for pod in waiting if pod.uid in reservations]
        if (gang := waiting[0].gang) is not None:
            for each in reservations.values():
                own += [each] if each.purpose is Purpose.GANG and each.pod.key == str(gang) else []
                own += [each] if each.purpose is Purpose.FOLLOWER and each.pod.gang == gang else []
        self.transaction.unreserve(each.pod.uid for each in own)
        return [each.row for each in own]

    def evict(self, pods: Sequence[Pod]) -> list[Pod]:
        """Take the pods off their nodes. Returns their replacements, with claims of their own."""
        replacements = [self.protections.replacement(pod) for pod in pods]
        self.transaction.remove(pods)
        return [with_new_claims(self.transaction, pod) for pod in replacements]

    def assign(self, pod_filters: PodFilters, row: int) -> Assignment:
        """The pod on a feasible node, with the volumes and devices that it would get there."""
        pod = pod_filters.pod
        if not (pod_filters.devices or pod.pvcs):
            return Assignment(pod, row)
        return assign(pod_filters, self.profiles.context(pod, pod_filters.devices), row)

    def add(self, change: Change) -> None:
        """Place a replacement whose victim is evicted, or a waiting pod."""
        self.transaction.unreserve([change.assignment.pod.uid])
        self.transaction.place(change.assignment)
        self.changes.append(change)
        self.move_count += change.victim is not None

    def gang_tree(self, waiting: list[Pod], followers: Sequence[Pod] = ()) -> GangTree:
        """These members of one gang, which have no node, as sub-gangs. Raises `GangNotReady`."""
        assert waiting[0].gang is not None
        gang = self.cluster.gangs[waiting[0].gang]
        spec = needing(gang.spec(gang.placed() + waiting), followers)
        ranked = finish(rank([*waiting, *followers]))
        default = self.profiles.pipeline(waiting[0]).topology
        return GangTree(self.cluster, gang, spec, ranked, default, lambda _: False)
