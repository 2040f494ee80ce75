"""Keeps the pods of Kubernetes' own groups in the gangs that follow from those groups.

The policy `gang` wins over every other source. A `basic` group leaves its pods where they would be
without it. If it has a topology, or falls whole, a gang that they declare takes that on; otherwise
they are a gang with a minimum of one.
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from lambdag.cluster.objects import Objects
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import membership, native, sources
from lambdag.model.gangs.native import NativeGroup
from lambdag.model.gangs.sources.job import JobSource
from lambdag.model.gangs.sources.label import UnlabelledSource
from lambdag.model.gangs.sources.native import SOURCES, NativeSource
from lambdag.model.gangs.spec import GANG_KEY, Closeness, Disruption, GangId, Membership
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.priority import allows_preemption
from lambdag.model.values.indexes import tally, unfile

_SPLIT = "its pods declare different gangs, which cannot share the constraints of its PodGroup"


class _Terms(NamedTuple):
    """What the pods of one group may have to agree on."""

    scheduler_name: str
    priority: int
    may_preempt: bool
    origin: Hashable  # Equal for pods that would declare the same gang.


@dataclass(slots=True)
class _Members:
    """The pods of one group that wait, are placed or have succeeded."""

    uids: Counter[str] = field(default_factory=Counter)
    unfinished: Counter[str] = field(default_factory=Counter)  # In a trial a pod counts twice.
    terms_of: dict[str, _Terms] = field(default_factory=dict)  # For each of those.
    terms: Counter[_Terms] = field(default_factory=Counter)
    conflict: str = ""
    is_split: bool = False  # They may be in several gangs of other sources.


class NativeGroups:
    """The pods of each native group, whichever of pods and group arrives first."""

    def __init__(self, objects: Objects, is_ours: Callable[[str], bool]) -> None:
        self._objects = objects
        self._is_ours = is_ours
        self._forbidden: set[str] = set()  # The sources whose objects we may not read.
        self._members: dict[tuple[str, str], dict[GangId, _Members]] = {}  # By source and key.
        self._touched: dict[GangId, None] = {}
        self._outdated: list[str] = []
        for source in SOURCES.values():
            objects.follow(source.kind, partial(self._see_definition, source))
        objects.follow(catalog.PRIORITY_CLASSES, self._see_class)

    def find(self, group_id: GangId) -> NativeGroup | None:
        source = SOURCES[group_id.source]
        return source.group(group_id, self._objects.of(source.kind).get(group_id.defined_by))

    def find_for_new(self, pod: Pod) -> NativeGroup | None:
        """The group of a pod that is being created, with a `problem` if we could not place it."""
        if (group_id := pod.group) is None:
            return None
        if group_id.source in self._forbidden:
            title = SOURCES[group_id.source].kind.title
            return NativeGroup(problem=f"lambdag may not read {title}")
        group = self.find(group_id)
        is_theirs = not self._is_ours(pod.scheduler_name)
        if group and group.needs_one_scheduler and is_theirs:
            for name in sorted(self.scheduler_names(group_id)):
                if not self._is_ours(name):
                    return replace(group, problem=f"its {group_id.source} has pods of {name}")
        return group

    def note_listed(self, kind: ObjectKind[Any], *, is_forbidden: bool) -> None:
        for name, source in SOURCES.items():
            if source.kind is kind and is_forbidden != (name in self._forbidden):
                self._forbidden ^= {name}
                self._outdate(each for by_id in self._members.values() for each in by_id)

    def uids(self, group_id: GangId) -> Collection[str]:
        return self._of(group_id).uids

    def scheduler_names(self, group_id: GangId) -> set[str]:
        """Of the pods that wait or are placed."""
        # A copy, since the webhook asks from its own thread while pods come and go.
        return {each.scheduler_name for each in list(self._of(group_id).terms)}

    def resolve(self, pod: Pod, by_owner: Callable[[Pod], Pod]) -> Pod:
        """The pod in its gang. `by_owner` adds what follows from its job to what it states."""
        assert pod.group is not None
        group_id, stated = pod.group, pod.stated_member
        group, members = self.find(group_id), self._of(group_id)
        pod = pod.sharing_claims(group)

        def stating(member: Membership | None) -> Pod:
            found = by_owner(replace(pod, member=member, stated_member=member, job=None))
            return replace(found, stated_member=stated)

        # Only a pod that waits is refused: a gang with no spec could spare no victim.
        is_waiting = not (pod.node_name or pod.finished)
        conflict, problem = members.conflict if is_waiting else "", None
        if group is not None and not (group.minimum or group.problem or conflict):
            found = stating(stated)
            # Only a gang can give its pods another priority than their own.
            has_its_priority = self._priority_of(group) in (None, pod.own_priority.value)
            if group.is_plain and (found.member or has_its_priority):
                return found
            if found.member and sources.BY_NAME[found.member.gang.source].is_declared:
                if not members.is_split:
                    return replace(found, member=_constrained(found.member, group_id, group))
                problem = _SPLIT if is_waiting else None
        own = stated or membership.member_of(
            group_id, pod.labels | pod.annotations, pod.closeness, pod.controller
        )
        disruption = self._disruption_without(group_id) if group is None else group.disruption
        # Its policy may be `basic`, which would leave the pod in a gang that must not be split.
        if (group is None or group.problem) and stating(stated).member:
            disruption = "all"
        own = replace(own, gang=group_id, size=None, disruption=disruption, conflict=conflict)
        return stating(replace(own, problem=problem or own.problem))

    def record(self, pod: Pod, sign: int) -> None:
        """Count a pod that starts or stops waiting, being placed, or counting as succeeded."""
        if (group_id := pod.group) is None or pod.is_follower:
            return
        by_id = self._members.setdefault((group_id.source, group_id.defined_by), {})
        if (members := by_id.get(group_id)) is None:
            members = by_id[group_id] = _Members()
        tally(members.uids, pod.uid, sign)
        self._touched[group_id] = None
        if pod.finished:
            return
        tally(members.unfinished, pod.uid, sign)
        if pod.uid not in members.terms_of:
            members.terms_of[pod.uid] = terms = _terms(pod)
            tally(members.terms, terms, +1)
        elif pod.uid not in members.unfinished:
            tally(members.terms, members.terms_of.pop(pod.uid), -1)

    def take_outdated(self) -> list[str]:
        """The uids of the pods that must be resolved again. Not while a trial has removed pods."""
        touched, self._touched = self._touched, {}
        for group_id in touched:
            if not (members := self._of(group_id)).uids:
                unfile(self._members, (group_id.source, group_id.defined_by), group_id)
                continue
            group = self.find(group_id)
            conflict = self._conflict(group_id, group, members.terms) if group else ""
            is_split = len({each.origin for each in members.terms}) > 1
            if (conflict, is_split) != (members.conflict, members.is_split):
                members.conflict, members.is_split = conflict, is_split
                self._outdated += members.uids
        outdated, self._outdated = self._outdated, []
        return outdated

    def _of(self, group_id: GangId) -> _Members:
        by_id = self._members.get((group_id.source, group_id.defined_by), {})
        return by_id.get(group_id) or _Members()

    def _conflict(self, group_id: GangId, group: NativeGroup, terms: Collection[_Terms]) -> str:
        """What its pods must share, and do not."""
        # A running Job whose namespace opts in has pods of two schedulers, and must go on.
        names = {each.scheduler_name for each in terms} if group.needs_one_scheduler else ()
        if len(names) > 1 and not all(map(self._is_ours, names)):
            return f"its pods differ in spec.schedulerName: {', '.join(sorted(names)[:5])}"
        if group_id.source != native.POD_GROUP or group.is_of_1_36 or group.problem:
            return ""
        wanted, values = self._priority_of(group), {each.priority for each in terms}
        if wanted is not None and (others := values - {wanted}):
            return f"a pod's spec.priority is {min(others)}, and the group's is {wanted}"
        if len(values) > 1:
            return f"its pods differ in spec.priority: {min(values)} and {max(values)}"
        policies, policy = {each.may_preempt for each in terms}, group.preemption_policy
        if policy is not None and policies - {allows_preemption(policy)}:
            return f"a pod's spec.preemptionPolicy is not the group's, {policy[:40]}"
        return "its pods differ in spec.preemptionPolicy" if len(policies) > 1 else ""

    def _priority_of(self, group: NativeGroup) -> int | None:
        """One that admission has not seen, as in a file, only names its class."""
        if group.priority is not None:
            return group.priority
        of_class = self._objects.of(catalog.PRIORITY_CLASSES).get(group.priority_class)
        return None if of_class is None else of_class.value

    def _disruption_without(self, group_id: GangId) -> Disruption:
        """A group that is gone ties no pods together. One that is hidden from us may."""
        return "all" if group_id.source in self._forbidden else "single"

    def _see_class(self, name: str, _before: Any, _after: Any) -> None:
        groups = ((each, self.find(each)) for by_id in self._members.values() for each in by_id)
        self._outdate(each for each, group in groups if group and group.priority_class == name)

    def _see_definition(self, source: NativeSource[Any], key: str, before: Any, after: Any) -> None:
        if before is None or after is None or source.changes_spec(before, after):
            self._outdate(self._members.get((source.name, key), ()))

    def _outdate(self, group_ids: Iterable[GangId]) -> None:
        for group_id in group_ids:
            self._touched[group_id] = None
            self._outdated += self._of(group_id).uids


def _terms(pod: Pod) -> _Terms:
    own = pod.own_priority
    return _Terms(pod.scheduler_name, own.value, own.may_preempt, _origin(pod))


def _origin(pod: Pod) -> Hashable:
    stated, job = pod.stated_member, pod.job
    if stated and stated.gang.source not in (JobSource.name, UnlabelledSource.name):
        return stated.gang
    owner = job if job and job.kind in catalog.OWNER_KINDS else pod.controller
    return owner, pod.labels.get(GANG_KEY)


def _constrained(member: Membership, group_id: GangId, group: NativeGroup) -> Membership:
    """A membership of another source's gang, with what the pod's `basic` group asks for."""
    close = member.closeness
    if group.topology is not None:
        close += (Closeness("spec.schedulingConstraints", group.topology, str(group_id)),)
    # `single` is only what every Job's group has by default, so that gang keeps its own rule.
    return replace(member, closeness=close, disruption="all" if group.disruption == "all" else "")
