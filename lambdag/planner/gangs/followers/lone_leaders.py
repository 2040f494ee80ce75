"""When a gang's first members go ahead though their followers do not fit, and where to.

An autoscaler cannot see followers, and sees that a waiting leader fits. So only their Pending pods
can bring nodes. On a cluster that cannot grow, a leader that goes ahead only idles its node.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.topology.tree import ROOT
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Mask
from lambdag.model.gangs.spec import GangId
from lambdag.model.values.text import counted
from lambdag.planner import actions
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs.capacity import CapacityBound, count_slots
from lambdag.planner.gangs.followers.room import Expected, FollowerRoom
from lambdag.planner.gangs.idle_trial import IdleTrial
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.gangs.timers import GangTimers
from lambdag.planner.gangs.unschedulable import GangFailure, UnschedulableGangs
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import Steps

_WORK_PER_GANG = 30


class Verdict(NamedTuple):
    """What becomes of members whose followers do not fit."""

    remark: str  # For their message, if they wait.
    choices: tuple[Mask, ...] = ()  # The nodes to try them on by themselves, ever more.
    warnings: tuple[actions.Warn, ...] = ()  # For when they go ahead.


class LoneLeaders:
    """Judges a gang whose attempt has failed with the placeholders of its followers."""

    def __init__(
        self,
        filters: Filters,
        cache: AssumeCache,
        room: FollowerRoom,
        unschedulable: UnschedulableGangs,
        idle_trial: IdleTrial,
    ) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._cache = cache
        self._room = room
        self._unschedulable = unschedulable
        self._idle_trial = idle_trial
        self.timers = GangTimers(cache.queue)

    def must_wait(self, gang: GangId, whole: SubGang) -> bool:
        """Whether the waiting members need their followers to fit.

        Once a gang has begun, that could deadlock it and gains nothing, unless those members decide
        their followers' domain.
        """
        record = self._cluster.gangs[gang]
        has_begun = record.bound_uids or record.assumed_uids
        return not has_begun or any(each.limit.is_hard for each in _led(whole))

    def judge(
        self,
        gang: GangId,
        members: list[QueuedPod],
        leaders: SubGang,
        failure: GangFailure,
        attempt: Attempt,
    ) -> Steps[Verdict]:
        """The failure learns when the gang should be judged again."""
        now = attempt.now
        whole, seconds = failure.whole, self._cluster.config.gangs.inferred_wait_seconds
        assert whole is not None
        failure.leaders = leaders
        failure.lacks_only_followers = CapacityBound(self._filters).may_fit(leaders)
        followers = counted(sum(pod.is_follower for pod in whole.pods), "pod")
        remark = f" That counts {followers} that its controller has yet to make."
        if seconds is None or any(self._cache.nominator.is_ours(each.pod.uid) for each in members):
            return Verdict(remark)
        if now < (due_at := max(each.queued_at for each in members) + seconds):
            self.timers.start(gang, due_at)
        may_grow, stage = self._cluster.table.may_grow, members[0].pod.stage
        is_futile = not (may_grow or (stage and stage.layout.may_run_short))
        failure.fits_later = yield from self._idle_trial.fits(attempt, whole, when_empty=is_futile)
        if failure.fits_later and not may_grow:
            return Verdict(remark)
        if now < due_at:
            why = (
                "An autoscaler cannot see them" if failure.fits_later else "No job's end would help"
            )
            return Verdict(f"{remark} {why}, so it waits only {seconds:g} s.")
        failure.may_go_alone = True
        if failure.fits_later:
            ahead = yield from self._rivals(gang, whole, now)
            choices = () if ahead else (yield from self._safe_start(gang, attempt, whole, leaders))
            why = "They would fit if other jobs ended, but that may take long"
        else:
            allowed, ahead = yield from self._nodes_left(gang, whole, now)
            choices = (*self._roomiest(whole, allowed), allowed)
            why = "They would not fit even if every job ended"
        failure.gangs_ahead = ahead
        if ahead:
            remark += f" It leaves the room that opens to gang {ahead[0]}, which has begun."
        text = (
            f"Gang {gang} goes ahead without room for {followers} that its controller has yet to"
            f" make. {why}, and an autoscaler adds nodes only for pods that exist."
        )
        warning = actions.Warn(members[0].pod, actions.NO_ROOM_FOR_FOLLOWERS, text)
        return Verdict(remark, choices, (warning,))

    def _rivals(self, gang: GangId, whole: SubGang, now: float) -> Steps[list[GangId]]:
        """The begun gangs that lack room on nodes that this one could use, whatever their priority.

        It will fit in time if it waits, so it must not risk a deadlock with any of them.
        """
        lacking, expected = self._unschedulable.begun(), self._room.expected
        lacking |= {other: each.whole for other, each in expected.items() if each.whole}
        rivals = []
        for other, theirs in lacking.items():
            if other == gang or other in self._room.held:
                continue
            is_new = other in expected and now < expected[other].ends_at
            overlaps = (self._usable_by(theirs) & self._usable_by(whole)).any()
            if overlaps and (is_new or self._idle_trial.may_fit(theirs)):
                rivals.append(other)
            yield _WORK_PER_GANG * (len(theirs.pod_sets) + len(whole.pod_sets))
        return rivals

    def _safe_start(
        self, gang: GangId, attempt: Attempt, whole: SubGang, leaders: SubGang
    ) -> Steps[tuple[Mask, ...]]:
        """The leaders' nodes, if the gang will still fit in time though no node comes."""
        everywhere = np.ones(len(self._cluster.table), np.bool_)
        for allowed in (*self._roomiest(whole, everywhere), everywhere):
            nodes = yield from self._idle_trial.nodes_to_start_on(
                gang, attempt, whole, leaders, allowed
            )
            if nodes is not None:
                return (nodes,)
        return ()

    def _nodes_left(
        self, gang: GangId, whole: SubGang, now: float
    ) -> Steps[tuple[Mask, list[GangId]]]:
        """The nodes that no begun gang's followers need, and the gangs that need the others.

        Leaders that all went ahead could take the room in which one gang would run.
        """
        needed, ahead = set[int](), list[GangId]()
        for other, expected in list(self._room.expected.items()):
            if other != gang and expected.whole and self._goes_first(other, expected, whole, now):
                needed.update(np.flatnonzero(self._usable_by(expected.whole)).tolist())
                ahead.append(other)
                yield _WORK_PER_GANG * len(expected.whole.pod_sets)
        return ~np.isin(np.arange(len(self._cluster.table)), list(needed)), ahead

    def _goes_first(self, other: GangId, expected: Expected, whole: SubGang, now: float) -> bool:
        theirs = expected.whole
        assert theirs is not None
        if other in self._room.held or theirs.pods[0].priority < whole.pods[0].priority:
            return False
        if now < expected.ends_at or self._idle_trial.may_fit(theirs):
            return True
        # If no node comes for its Pending pods, none would for a gang that needs more.
        own = dict(whole.requests)
        needs_less = all(amount <= own.get(name, 0) for name, amount in theirs.requests)
        return needs_less and self._cache.queue.ungated_count(other) > 0

    def _usable_by(self, followers: SubGang) -> Mask:
        cluster = self._cluster
        usable, staying = (
            np.zeros(len(cluster.table), np.bool_),
            cluster.placed.long_running_usage(),
        )
        for pod_set in followers.pod_sets:
            pod_filters = self._filters.for_pod(pod_set[0])
            usable |= count_slots(pod_filters, pod_filters.with_static_result(), staying) > 0
        if tied := [each for each in followers.walk() if each.limit.is_hard and each.bound_rows]:
            usable &= np.any([each.domains(cluster).codes() >= 0 for each in tied], axis=0)
        return usable

    def _roomiest(self, whole: SubGang, allowed: Mask) -> Iterator[Mask]:
        """The nodes of the domains with the most room for followers: just enough, and then more."""
        if not (led := [each for each in _led(whole) if each.limit.is_hard] or _led(whole)):
            return
        first, today = led[0], CapacityBound(self._filters)
        domains = first.domains(self._cluster)
        if first.limit.is_hard:
            domains = domains.widest()
        else:
            domains = domains.take(domains.enclosing != ROOT)
            domains = domains.take(domains.tiers == domains.tiers.min(initial=2**31))
        leader = next(pod for pod in first.pods if not pod.is_follower)
        followers = max((each for each in first.pod_sets if each[-1].is_follower), key=len)
        domains = domains.take(domains.totals(today.slots([leader]) * allowed) > 0)
        slots = today.slots(followers[-1:]), self._idle_trial.slots(followers[-1])
        order = np.lexsort([-domains.totals(each) for each in slots])
        count = sum(each.limit == first.limit for each in led)
        for most in (count, 4 * count):
            if most < len(domains):
                yield allowed & (domains.take(order[:most]).codes() >= 0)


def _led(whole: SubGang) -> list[SubGang]:
    """The sub-gangs in which waiting members decide where their followers go."""
    return [
        each
        for each in whole.walk()
        if each.keeps_close
        and not each.bound_rows
        and len({pod.is_follower for pod in each.pods}) > 1
    ]
