"""Keeps a gang from waiting for pods that cannot exist until some of its members are bound."""

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from msgspec import structs

from lambdag.model.gangs.layout import JobId, Layout, Pairs, PodSet, Stage
from lambdag.model.gangs.spec import GangSpec
from lambdag.model.values.indexes import tally


class _Progress(NamedTuple):
    """How far the jobs of one gang have come. The counts are by role."""

    layout: Layout  # The newest.
    begun: Counter[str]
    to_come: Counter[str]
    followers: list[PodSet]
    forgotten: Counter[str]  # They are done, and their pods are gone. The others leave them out.


class Stages:
    """The stages of a gang's members. A stage has begun if one of its pods waits or has a node."""

    def __init__(self, done: Callable[[JobId], Counter[tuple[str, Pairs]]] | None) -> None:
        """`done` has a controller's counts of the pods that it will not make again."""
        self._done = done
        self._of: dict[Hashable, Stage] = {}
        self._active: Counter[Stage] = Counter()
        self._succeeded: Counter[tuple[JobId, str, str]] = Counter()  # By job, stage and role.
        self._progress: _Progress | None = None

    def set_active(self, member: Hashable, stage: Stage | None) -> bool:
        """Note the stage of a member that waits or has a node. True if that is a change."""
        if (before := self._of.get(member)) == stage:
            return False
        known = len(self._active)
        if stage is not None:
            self._of[member] = stage
            tally(self._active, stage, +1)
        else:
            del self._of[member]
        if before is not None:
            tally(self._active, before, -1)
        if len(self._active) != known or (before is not None and before not in self._active):
            self._progress = None
        return True

    def record_succeeded(self, stage: Stage, role: str, sign: int) -> None:
        tally(self._succeeded, (stage.job, stage.name, role), sign)
        self._progress = None

    def forget_counts_of(self, owner_key: str) -> bool:
        """Note that `done` has changed for this owner. True if a member's job has it."""
        if is_own := any(stage.job.key == owner_key for stage in self._active):
            self._progress = None
        return is_own

    @property
    def has_followers(self) -> bool:
        """Whether a stage is still to come, though a gang's minimum may not need it."""
        return bool(self._active and self._measured().followers)

    def applied_to(self, spec: GangSpec, *, all_stages: bool = False) -> GangSpec:
        """The spec without the stages to come, and with the jobs' own subgroups if it has none."""
        if not self._active:
            return spec
        layout, begun, to_come, followers, forgotten = self._measured()
        if layout.is_never_gang:
            relaxed = tuple(each.relaxed() for each in spec.policies)
            return replace(
                spec, minimum=min(spec.minimum, 1), roles={}, policies=relaxed, min_parts=0
            )
        if layout.caps_minimum and layout.minimum is not None:
            spec = replace(spec, minimum=min(spec.minimum, layout.minimum))
        if forgotten:
            roles = {role: max(count - forgotten[role], 0) for role, count in spec.roles.items()}
            spec = replace(spec, minimum=max(spec.minimum - forgotten.total(), 0), roles=roles)
        # Subgroups that need neither a size nor a domain only matter for keeping close.
        policies = spec.policies or tuple(
            each
            for each in layout.policies
            if spec.topology or each.topology or each.parts or each.size > 1
        )
        coordinators = frozenset[str]() if spec.confines_all else layout.coordinators
        spec = replace(spec, policies=policies, coordinators=coordinators)
        if all_stages or not to_come.total():
            return spec
        minimum = _capped(spec.minimum, begun.total(), to_come.total())
        return replace(
            spec,
            minimum=minimum,
            # The pods of a role that the job has another name for may be in any stage.
            roles={
                role: _capped(count, begun[role], to_come[role])
                for role, count in spec.roles.items()
                if begun[role] or to_come[role]
            },
            # A subgroup may have pods in several stages.
            policies=tuple(each.relaxed() for each in policies),
            min_parts=0,
            followers=_first(followers, spec.minimum - minimum),
        )

    def _measured(self) -> _Progress:
        if self._progress is None:
            self._progress = self._measure()
        return self._progress

    def _measure(self) -> _Progress:
        # For a moment after an edit of the owner, members can have different layouts.
        layouts = {stage.job: stage.layout for stage in self._active}
        active = {(stage.job, stage.name) for stage in self._active}
        ended = {(job, name) for job, name, _ in self._succeeded} - active
        begun, to_come, followers = Counter[str](), Counter[str](), list[PodSet]()
        forgotten = Counter[str]()
        for job, layout in layouts.items():
            pod_sets = self._without_forgotten(job, layout, forgotten)
            own = [each for each in pod_sets if (job, each.stage) in active]
            phases, order = {each.phase for each in own}, max([s.order for s in own], default=0)
            for each in pod_sets:
                is_active = (job, each.stage) in active
                (begun if is_active else to_come)[each.role] += each.count
                is_next = each.phase in phases and each.order >= order
                if is_next and each.count and not is_active and (job, each.stage) not in ended:
                    followers.append(each)
        for (job, name, role), count in self._succeeded.items():
            if (job, name) in ended:  # Only the pods that are still there can count.
                begun[role] += count
                to_come[role] = max(to_come[role] - count, 0)
        followers.sort(key=attrgetter("order"))
        return _Progress(next(reversed(self._active)).layout, begun, to_come, followers, +forgotten)

    def _without_forgotten(
        self, job: JobId, layout: Layout, forgotten: Counter[str]
    ) -> Sequence[PodSet]:
        """The pod sets, less the pods that are done and gone. It adds those to `forgotten`."""
        if self._done is None or not (done := self._done(job)):
            return layout.pod_sets
        unseen, left = Counter({role: n for (role, labels), n in done.items() if not labels}), []
        for (of_job, _, role), count in self._succeeded.items():
            unseen[role] -= count * (of_job == job)
        for each in layout.pod_sets:
            done[each.role, each.labels] -= (own := min(done[each.role, each.labels], each.count))
            gone = max(min(own - self._succeeded[job, each.stage, each.role], unseen[each.role]), 0)
            unseen[each.role] -= gone
            forgotten[each.role] += gone
            left.append(structs.replace(each, count=each.count - gone))
        return left


def _capped(minimum: int, begun: int, to_come: int) -> int:
    """A minimum may count the pods to come or not, and may count pods of other jobs too."""
    return min(minimum, max(begun, minimum - to_come))


def _first(pod_sets: list[PodSet], count: int) -> tuple[PodSet, ...]:
    """The first `count` pods of these sets."""
    ends = list(itertools.accumulate(map(attrgetter("count"), pod_sets), initial=0))
    whole = bisect.bisect_right(ends, count) - 1
    if whole < len(pod_sets) and (left := count - ends[whole]):
        return (*pod_sets[:whole], structs.replace(pod_sets[whole], count=left))
    return tuple(pod_sets[:whole])
