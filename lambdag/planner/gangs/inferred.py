"""Gives up a gang that nobody asked for, where to wait is worse than to go pod by pod."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lambdag.cluster.state import Cluster
from lambdag.model.gangs import sources
from lambdag.model.gangs.spec import INVALID_GANG, GangId, GangNotReady
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs.idle_trial import IdleTrial
from lambdag.planner.gangs.incomplete import Incomplete
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.gangs.timers import GangTimers
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import Steps


@dataclass(slots=True)
class _Wait:
    """What we have seen of a gang since it last had no member waiting."""

    incomplete_since: float = math.inf
    stuck_since: float = math.inf  # It has its members, and no wait for other jobs will help.
    tried_at: float = -math.inf  # Of the last `IdleTrial`, and its result.
    would_fit: bool = True


class InferredGangs:
    """Times the inferred gangs that wait. Only a gang's own attempt gives it up, on fresh facts."""

    def __init__(self, cluster: Cluster, cache: AssumeCache, idle_trial: IdleTrial) -> None:
        self._cluster = cluster
        self._cache = cache
        self._idle_trial = idle_trial
        self._waits: dict[GangId, _Wait] = {}
        self.timers = GangTimers(cache.queue)

    def note(self, gang: GangId) -> None:
        """Forget the gang if its members have changed so that none waits."""
        record = self._cluster.gangs[gang]
        if not (record.waiting_uids or record.assumed_uids):
            self._waits.pop(gang, None)
            self.timers.stop(gang)

    def not_ready(
        self, gang: GangId, not_ready: GangNotReady, incomplete: Incomplete, now: float
    ) -> GangNotReady | None:
        """What to tell a gang that cannot be tried. None if it has just been given up."""
        samples = incomplete.samples
        if not self._may_give_up(gang, samples):
            return _with_owner_problem(not_ready, samples)
        if not_ready.reason == INVALID_GANG:
            self._give_up(samples[0], not_ready.cause, now, is_fault=True)
            return None
        if (seconds := self._seconds) is None or self._cluster.gangs[gang].assumed_uids:
            return not_ready
        wait = self._waits.setdefault(gang, _Wait())
        wait.incomplete_since = max(min(wait.incomplete_since, now), incomplete.last_arrival)
        if self._is_due(gang, wait.incomplete_since, now):
            self._give_up(samples[0], f"it has waited {seconds:g} s for {not_ready.cause}", now)
            return None
        return not_ready.adding(f"After {seconds:g} s with no new member, its pods go singly.")

    def may_try(self, gang: GangId, members: Sequence[QueuedPod], now: float) -> bool:
        """Note that the gang is complete. False if it is given up for a member's failing claims."""
        if gang in self._waits:
            self._waits[gang].incomplete_since = math.inf
        failed = filter(_has_failed_to_bind, members)
        if not self._may_run_short(gang, members) or (first := next(failed, None)) is None:
            return True
        if not self._is_stuck_too_long(gang, members, now):
            return True
        self._give_up(first.pod, f"the pod {first.pod.name} has kept failing to bind", now)
        return False

    def lacks_room(
        self, gang: GangId, attempt: Attempt, members: Sequence[QueuedPod], needed: SubGang
    ) -> Steps[str | None]:
        """What to add to the message of a gang with no room. None if it has just been given up."""
        if (seconds := self._seconds) is None or not self._may_run_short(gang, members):
            return ""
        record = self._cluster.gangs[gang]
        wait = self._waits.setdefault(gang, _Wait())
        if record.bound_uids or record.assumed_uids:
            spec = record.spec([members[0].pod])
            is_stuck = spec.lack(record.placed() + record.succeeded()) is not None
            why = f"it has started, and its missing members have waited {seconds:g} s for room"
        else:
            if attempt.now >= min(wait.tried_at, wait.stuck_since) + seconds:
                wait.would_fit = yield from self._idle_trial.fits(attempt, needed)
                wait.tried_at = attempt.now
            is_stuck = not wait.would_fit
            why = f"for {seconds:g} s it could not have fitted, even if all other jobs had ended"
        if not is_stuck:
            wait.stuck_since = math.inf
            self.timers.stop(gang)
            return ""
        if not self._is_stuck_too_long(gang, members, attempt.now):
            return f" If it still lacks room after {seconds:g} s, its pods go singly."
        attempt.is_decided = True
        self._give_up(members[0].pod, why, attempt.now)
        return None

    @property
    def _seconds(self) -> float | None:
        return self._cluster.config.gangs.inferred_wait_seconds

    def _may_give_up(self, gang: GangId, members: Sequence[Pod]) -> bool:
        """Singly, pods would keep only the hard limits that their own specs have."""
        if sources.BY_NAME[gang.source].is_declared:
            return False
        stated = (pod.member.topology for pod in members if pod.member)
        return not any(each and each.mode == "hard" for each in stated)

    def _may_run_short(self, gang: GangId, members: Sequence[QueuedPod]) -> bool:
        """Whether some members could work while others wait. The only one that waits cannot."""
        stage = members[-1].pod.stage
        may_run_short = len(members) > 1 and stage is not None and stage.layout.may_run_short
        return may_run_short and self._may_give_up(gang, [each.pod for each in members])

    def _is_stuck_too_long(self, gang: GangId, members: Sequence[QueuedPod], now: float) -> bool:
        wait, oldest = self._waits.setdefault(gang, _Wait()), min(q.queued_at for q in members)
        wait.stuck_since = max(min(wait.stuck_since, now), oldest)
        return self._is_due(gang, wait.stuck_since, now)

    def _is_due(self, gang: GangId, since: float, now: float) -> bool:
        """Whether a wait that began then is over. If not, the gang is woken when it is."""
        due_at = since + (self._seconds or math.inf)
        self.timers.start(gang, due_at)
        return now >= due_at

    def _give_up(self, member: Pod, why: str, now: float, *, is_fault: bool = False) -> None:
        assert member.job is not None
        self._cluster.owners.give_up(member.job, why, is_fault=is_fault)
        self._cache.see_owners(now)


def _has_failed_to_bind(queued: QueuedPod) -> bool:
    return queued.announced is not None and queued.announced.reason == actions.SCHEDULER_ERROR


def _with_owner_problem(not_ready: GangNotReady, members: Sequence[Pod]) -> GangNotReady:
    """With no stages to go by, the gang may be waiting for pods that cannot exist yet."""
    for pod in members:
        problem = pod.member.owner_problem if pod.member else ""
        if pod.job and problem and problem not in str(not_ready):
            return not_ready.adding(f"Its pods belong to the {pod.job.title}{problem}.")
    return not_ready
