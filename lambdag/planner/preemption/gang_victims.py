"""What a running gang can spare. If it loses more, all of it is evicted."""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from lambdag.cluster.pods.gangs import Gang
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import Census, GangId, GangSpec, SubGroup
from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod
from lambdag.planner.preemption.harm import GangLoss, Group, Loss, is_ending, weight_of
from lambdag.planner.preemption.pdb import PdbTracker
from lambdag.planner.steps import Steps

_MEMBERS_PER_STEP = 256
_MEMBERS, _PARTS = "members", "parts"


@dataclass
class RunningGang:
    """The members of a gang that are not leaving yet."""

    generation: tuple[int, int]  # Of the gang and of the budgets, when it was read.
    loss: GangLoss = field(default_factory=GangLoss)
    is_evictable: bool = True
    uids: set[str] = field(default_factory=set)
    falls_with: dict[str, SubGroup] = field(default_factory=dict)  # By uid: what its loss breaks.
    _spec: GangSpec = field(default_factory=lambda: GangSpec(0))
    _subgroups: dict[SubGroup, list[Pod]] = field(default_factory=dict)
    _complete: set[SubGroup] = field(default_factory=set)

    @property
    def falls_singly(self) -> bool:
        return self._spec.disruption == "single"

    def count_spares(self, spec: GangSpec, succeeded: list[Pod]) -> None:
        members = self.loss.pods + succeeded
        self._spec = spec = spec.once_running(members)
        spare: dict[Hashable, int] = {_MEMBERS: len(members) - spec.minimum}
        if spare[_MEMBERS] <= 0 or spec.lack(members):
            return
        by_role = Counter(pod.role for pod in members) if spec.roles else Counter[str]()
        spare |= {(_MEMBERS, role): by_role[role] - count for role, count in spec.roles.items()}
        self.loss.spare = spare
        if not spec.policies:
            return
        census = Census(spec, members)
        self._subgroups, self._complete = spec.subgroups(self.loss.pods), census.complete
        for key in (None, *census.complete):
            policies, min_parts = spec.parts_of(key)
            spare |= {(key, p): census.by_policy[key, p] - p.minimum for p in policies if p.minimum}
            if min_parts:
                spare[key, _PARTS] = census.parts[key] - min_parts
            # Nothing more is lost with the last pod of a subgroup that nothing counts.
            if key and spec.counts(key):
                spare[key] = census.pods[key] - key.policy.size
        by_path = {path: self._widest_broken(path) for path in set(map(spec.path, self.loss.pods))}
        self.falls_with = {p.uid: key for p in self.loss.pods if (key := by_path[spec.path(p)])}

    def falling_with(
        self, pod: Pod, broken: SubGroup | None
    ) -> tuple[list[Pod], dict[Hashable, int]]:
        """The member or its subgroup, and what that uses of the spare, if there is enough."""
        if not (spare := self.loss.spare):
            return [pod], {}
        pods = [pod] if broken is None else self._subgroups[broken]
        uses = Counter[Hashable]({_MEMBERS: len(pods)})
        uses.update(key for each in pods if (key := (_MEMBERS, each.role)) in spare)
        uses.update(self._uses_of_subgroups(self._spec.path(pod), broken))
        return pods, uses if all(count <= spare[key] for key, count in uses.items()) else {}

    def next_to_fall(self, pod: Pod, broken: SubGroup | None) -> SubGroup | None:
        """What breaks if the subgroup around the member, or around `broken`, loses too much."""
        path = self._spec.path(pod) if self._subgroups else ()
        around = next(filter(self._spec.counts, _above(path, broken)), None)
        return around and self._widest_broken(path, around)

    def _widest_broken(
        self, path: tuple[SubGroup, ...], broken: SubGroup | None = None
    ) -> SubGroup | None:
        """Of a pod's subgroups, the widest that is not complete without it and what it breaks."""
        spare = self.loss.spare
        for key in _above(path, broken):
            uses = self._uses_of_subgroups(path, broken)
            own = key, (key, _PARTS), (key, broken and broken.policy)
            if key not in self._complete or any(uses.get(k, 0) > spare.get(k, 0) for k in own):
                broken = key
        return broken

    def _uses_of_subgroups(
        self, path: tuple[SubGroup, ...], broken: SubGroup | None
    ) -> dict[Hashable, int]:
        """What the subgroups above a pod lose with it, or with one of them that is broken."""
        uses: dict[Hashable, int] = dict.fromkeys(path, 1)
        if broken is not None:
            uses = dict.fromkeys(path[: path.index(broken)], len(self._subgroups[broken]))
            if broken in self._complete:
                uses[broken.parent, broken.policy] = 1
                uses[broken.parent, _PARTS] = int(broken.policy.size > 0)
        return {key: count for key, count in uses.items() if count and key in self.loss.spare}


def _above(path: tuple[SubGroup, ...], subgroup: SubGroup | None) -> Iterable[SubGroup]:
    """The path's subgroups that are wider than this one, or all of them, from the narrowest."""
    return reversed(path[: path.index(subgroup)] if subgroup else path)


class RunningGangs:
    """Reads a gang once, and again only after it or a budget has changed."""

    def __init__(
        self, cluster: Cluster, budgets: PdbTracker, is_leaving: Callable[[Pod], bool]
    ) -> None:
        self.cluster = cluster
        self.budgets = budgets
        self._is_leaving = is_leaving
        self._read = weakref.WeakKeyDictionary[Gang, RunningGang]()

    def read(self, gang_id: GangId) -> Steps[RunningGang]:
        gang = self.cluster.gangs[gang_id]
        generation = gang.generation, self.budgets.generation
        if (running := self._read.get(gang)) is not None and running.generation == generation:
            return running
        running = RunningGang(generation)
        for count, pod in enumerate(gang.placed(), 1):
            if not self._is_leaving(pod):
                running.loss.add(pod, self.budgets.covering(pod))
                running.uids.add(pod.uid)
                running.is_evictable &= pod.evictable
            if not count % _MEMBERS_PER_STEP:
                yield _MEMBERS_PER_STEP // 2
        running.count_spares(gang.spec_as_victim(running.loss.pods), gang.succeeded())
        self._read[gang] = running
        return running


class Grouping:
    """Arranges one search's possible victims as groups. It keeps each gang as it first read it."""

    def __init__(self, gangs: RunningGangs, preemptors: Sequence[Pod]) -> None:
        self.known: dict[GangId, RunningGang] = {}
        self._gangs = gangs
        self._priority = min(each.priority for each in preemptors)

    def read_gangs(self, pods: Sequence[Pod]) -> Steps[None]:
        for pod in pods:
            if pod.member is not None and pod.member.gang not in self.known:
                self.known[pod.member.gang] = yield from self._gangs.read(pod.member.gang)

    def groups(self, pods: Sequence[Pod]) -> Steps[list[Group]]:
        """The groups of these pods that may be evicted."""
        yield from self.read_gangs(pods)
        groups: dict[Hashable, Group | None] = {}
        for pod in pods:
            yield 1
            if is_ending(pod):
                groups[pod.uid] = Group(
                    [pod], Loss([pod], LOWEST_PRIORITY, weight_of(LOWEST_PRIORITY), count=1)
                )
            elif pod.member is None or pod.terminating:
                groups[pod.uid] = Group([pod], self._loss([pod]))
            elif pod.uid not in (running := self.known[pod.member.gang]).uids:
                continue
            elif running.falls_singly:
                groups[pod.uid] = Group([pod], self._loss([pod]))
            else:
                group = self._group(groups, running, pod, running.falls_with.get(pod.uid))
                if group is not None:
                    for around in () if group.pods else group.within:
                        around.parts.append(group)
                    group.pods.append(pod)
        return list(dict.fromkeys(each for each in groups.values() if each and each.pods))

    def _group(
        self,
        groups: dict[Hashable, Group | None],
        running: RunningGang,
        member: Pod,
        broken: SubGroup | None,
    ) -> Group | None:
        """The group of the member, or of a subgroup that it is in. It is made once, in `groups`."""
        gang = running.loss
        if (key := (gang, broken) if broken else member.uid) in groups:
            return groups[key]
        pods, uses = running.falling_with(member, broken)
        may_break = running.is_evictable and gang.top_priority < self._priority
        if uses and all(pod.is_preemptible_by(self._priority) for pod in pods):
            groups[key] = group = Group([], self._loss(pods), gang, uses, may_break)
            wider = running.next_to_fall(member, broken)
            if wider and (around := self._group(groups, running, member, wider)):
                group.within = (around, *around.within) if around.is_spare else ()
        else:
            groups[key] = groups.setdefault(gang, Group([], gang, gang) if may_break else None)
        return groups[key]

    def _loss(self, pods: Iterable[Pod]) -> Loss:
        loss = Loss()
        for pod in pods:
            owned = self._gangs.cluster.controlled.count_owned_by(pod)
            loss.add(pod, self._gangs.budgets.covering(pod), owned)
        return loss
