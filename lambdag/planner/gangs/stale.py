"""Frees the room of a gang that is partly bound, never started, and cannot be completed."""

import math
from dataclasses import dataclass

from lambdag.cluster.pods.gangs import Gang
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import INVALID_GANG, GangId, GangNotReady, GangSpec
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs import replacements, starts
from lambdag.planner.queue.queue import REANNOUNCE_AFTER, SubQueue

# A look visits every member, so a larger gang gets fewer: these many members for each change, and
# for each second that an overdue gang is still being tried.
_MEMBERS_PER_CHANGE = 16
_MEMBERS_PER_SECOND = 1000


@dataclass(slots=True)
class _Run:
    """What we have seen of a gang since it last had no member bound."""

    has_started: bool = False
    is_short: bool = False  # Below its minimum, while a member waits.
    changes: int = 0  # Since the last look.
    warning: str = ""
    warned_at: float = -math.inf


class StaleGangEviction:
    """Times the gangs that are below their minimum while a member waits, and then evicts them."""

    def __init__(self, cluster: Cluster, cache: AssumeCache) -> None:
        self._cluster = cluster
        self._cache = cache
        self._runs: dict[GangId, _Run] = {}
        self._deadlines: dict[GangId, float] = {}
        self._to_mark: dict[GangId, None] = {}

    def next_deadline(self) -> float:
        return -math.inf if self._to_mark else min(self._deadlines.values(), default=math.inf)

    def note(self, gang: GangId, now: float) -> None:
        """Start or stop the gang's clock, since its members or its spec may have changed."""
        record = self._cluster.gangs[gang]
        is_ours = any(
            name in record.scheduler_names for name in self._cluster.config.scheduler_names
        )
        if not (record.bound_uids and is_ours and record.source.is_declared):
            for each in (self._runs, self._deadlines, self._to_mark):
                each.pop(gang, None)
            return
        run = self._runs.setdefault(gang, _Run())
        run.changes += 1
        size = len(record.placed_uids) + len(record.waiting_uids) + record.succeeded_count
        # Members that agree give the same spec as any one of them does.
        spec = _spec(record, [self._cluster.placements[next(reversed(record.bound_uids))].pod])
        is_too_few = spec and len(record.bound_uids) + record.succeeded_count < spec.minimum
        if spec and (is_too_few or not (spec.roles or spec.policies)):
            self._set_clock(record, spec, now, is_whole=not is_too_few)
        elif run.changes * _MEMBERS_PER_CHANGE >= size:
            self._look(record, now)
        else:
            self._deadlines.setdefault(gang, now + 1 + size / _MEMBERS_PER_SECOND)

    def take_due(self, now: float) -> list[actions.Action]:
        planned: list[actions.Action] = []
        for gang in [gang for gang, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[gang]
            record = self._cluster.gangs[gang]
            was_short = self._runs[gang].is_short
            if (spec := self._look(record, now)) and was_short and self._runs[gang].is_short:
                planned += self._release(record, spec, now)
        for gang in self._to_mark:
            # Our own Bindings carry a reason, and say enough.
            unmarked = [pod for pod in self._bound(self._cluster.gangs[gang]) if not pod.reason]
            ours = tuple(filter(self._is_ours, unmarked))
            if ours and not starts.is_marked(ours):
                planned.append(actions.MarkStarted(ours))
        self._to_mark.clear()
        return planned

    def may_release(self, gang: GangId) -> bool:
        """Whether a release that was planned is still right."""
        record = self._cluster.gangs[gang]
        if gang not in self._runs or (spec := _spec(record, self._members(record))) is None:
            return False
        is_short = spec.lack(self._bound(record) + record.succeeded()) is not None
        return is_short and self._is_stuck(record) and not self._why_kept(record, spec)

    def _look(self, record: Gang, now: float) -> GangSpec | None:
        """Set the clock from all the members. Returns their spec, if they have one."""
        self._runs[record.id].changes = 0
        spec = _spec(record, self._members(record))
        is_whole = spec is not None and not spec.lack(self._bound(record) + record.succeeded())
        self._set_clock(record, spec, now, is_whole=is_whole)
        return spec

    def _set_clock(
        self, record: Gang, spec: GangSpec | None, now: float, *, is_whole: bool
    ) -> None:
        run, seconds = self._runs[record.id], self._cluster.config.gangs.release_after_seconds
        if is_whole and not run.has_started:
            run.has_started = True
            self._to_mark[record.id] = None
        is_waiting = record.waiting_uids or record.assumed_uids
        if spec is None or seconds is None or is_whole or not is_waiting:
            run.is_short = False
            self._deadlines.pop(record.id, None)
        elif not run.is_short:
            run.is_short = True
            self._deadlines[record.id] = now + (spec.timeout or seconds)

    def _release(self, record: Gang, spec: GangSpec, now: float) -> list[actions.Action]:
        """Release a gang whose time is up, or say why not."""
        gang, run = record.id, self._runs[record.id]
        waiting = self._cache.queue.ungated_members(gang)
        timeout = spec.timeout or self._cluster.config.gangs.release_after_seconds or math.inf
        if not (waiting or record.assumed_uids):  # Its time starts again when a gate is lifted.
            run.is_short = False
            return []
        if not self._is_stuck(record):
            self._deadlines[gang] = now + max(1, len(waiting) / _MEMBERS_PER_SECOND)
            return []
        self._deadlines[gang] = now + timeout  # The deletions may fail, or an obstacle may go.
        message = f"Gang {gang} stayed below its minimum for {timeout:g} s."
        if (why := self._why_kept(record, spec)) is None:
            return [actions.EvictStaleGang(gang, tuple(self._bound(record)), message)]
        if why == run.warning and now < run.warned_at + REANNOUNCE_AFTER:
            return []
        run.warning, run.warned_at = why, now
        message += (
            f" It is not released, because {why}. Its {len(record.bound_uids)} bound pod(s) keep"
            " their nodes until the others fit, or until you delete them."
        )
        return [actions.Warn(waiting[0].pod, actions.GANG_NOT_RELEASED, message)]

    def _is_stuck(self, record: Gang) -> bool:
        """Whether a member waits, and none is assumed, about to be tried, or having room made."""
        waiting = self._cache.queue.ungated_members(record.id)
        return bool(waiting and not record.assumed_uids) and not any(
            (queued.announced and queued.announced.reason == INVALID_GANG)
            or queued.sub_queue is SubQueue.ACTIVE
            or self._cache.nominator.awaits_room(queued.pod.uid)
            for queued in waiting
        )

    def _why_kept(self, record: Gang, spec: GangSpec) -> str | None:
        """All of the bound members go, or none: one that stayed might fail without the others."""
        objects, bound = self._cluster.objects, self._bound(record)
        if foreign := next((pod for pod in bound if not self._is_ours(pod)), None):
            return f"the pod {foreign.name} belongs to the scheduler {foreign.scheduler_name}"
        if why := replacements.why_not_replaced(objects, bound):
            return why
        if _has_whole_stages(record):
            return "the pods that wait were made after the bound ones had started"
        # With `single`, preemption may leave a gang below its minimum, and the rest must stay.
        if self._cluster.config.gangs.release_started and spec.disruption != "single":
            return None
        if self._runs[record.id].has_started or starts.is_marked(bound):
            return "it has had its minimum before"
        if not starts.never_started(objects, record, spec, self._members(record)):
            return "it may have had its minimum before"
        return None

    def _is_ours(self, pod: Pod) -> bool:
        return pod.scheduler_name in self._cluster.config.scheduler_names

    def _bound(self, record: Gang) -> list[Pod]:
        return [self._cluster.placements[uid].pod for uid in record.bound_uids]

    def _members(self, record: Gang) -> list[Pod]:
        return record.placed() + [queued.pod for queued in self._cache.queue.members(record.id)]


def _has_whole_stages(record: Gang) -> bool:
    """Whether only later stages wait. Their pods can be tied to the bound ones' domain."""
    if not record.placed_stages.has_followers:
        return False
    placed = record.placed()
    try:
        return record.spec(placed, as_placed=True).lack(placed + record.succeeded()) is None
    except GangNotReady:
        return False


def _spec(record: Gang, members: list[Pod]) -> GangSpec | None:
    try:
        return record.spec(members)
    except GangNotReady:
        return None
