"""What a running gang can spare. If it loses more, all of it is evicted."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lambdag.cluster.pods.gangs import Gang
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import GangId, GangNotReady, GangSpec, SubGroup
from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod
from lambdag.planner.preemption.harm import GangLoss, Group, Loss, is_ending, weight_of
from lambdag.planner.preemption.pdb import PdbTracker
from lambdag.planner.steps import Steps

_MEMBERS_PER_STEP = 256
_MEMBERS = "members"


class _Part(NamedTuple):
    """The running members of one subgroup."""

    subgroup: SubGroup
    pods: list[Pod]
    surplus: int  # Beyond the subgroup's size, with the members that have succeeded.


@dataclass
class RunningGang:
    """The members of a gang that are not leaving yet."""

    generation: tuple[int, int]  # Of the gang and of the budgets, when it was read.
    loss: GangLoss = field(default_factory=GangLoss)
    is_evictable: bool = True
    uids: set[str] = field(default_factory=set)
    parts: dict[str, _Part] = field(default_factory=dict)  # By uid.

    def count_spares(self, spec: GangSpec, succeeded: list[Pod]) -> None:
        members = self.loss.pods + succeeded
        spare: dict[Hashable, int] = {_MEMBERS: len(members) - spec.minimum}
        if spare[_MEMBERS] <= 0:
            return
        by_role = Counter(pod.role for pod in members) if spec.roles else Counter[str]()
        spare |= {(_MEMBERS, role): by_role[role] - count for role, count in spec.roles.items()}
        spare |= {policy: -policy.minimum for policy in spec.policies}
        for subgroup, pods in spec.subgroups(members).items() if spec.policies else ():
            if subgroup is not None:
                running = [pod for pod in pods if pod.uid in self.uids]
                part = _Part(subgroup, running, len(pods) - subgroup.policy.size)
                self.parts.update((pod.uid, part) for pod in running)
                spare[subgroup.policy] += part.surplus >= 0
                spare[subgroup] = max(part.surplus, 0)
        if min(spare.values()) >= 0:
            self.loss.spare = spare

    def falling_with(self, pod: Pod) -> tuple[list[Pod], dict[Hashable, int]]:
        """The member or its subgroup, and what that uses of the spare, if there is enough."""
        pods, spare, uses = [pod], self.loss.spare, Counter[Hashable]()
        if not spare:
            return pods, {}
        if (part := self.parts.get(pod.uid)) is not None and part.surplus > 0:
            uses[part.subgroup] = 1
        elif part is not None:
            pods, uses[part.subgroup.policy] = part.pods, int(part.surplus == 0)
        uses[_MEMBERS] = len(pods)
        uses.update(key for each in pods if (key := (_MEMBERS, each.role)) in spare)
        return pods, uses if all(count <= spare[key] for key, count in uses.items()) else {}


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
        # With no known minimum, none can be spared.
        with contextlib.suppress(GangNotReady):
            running.count_spares(gang.spec(running.loss.pods), gang.succeeded())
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
                    [pod], Loss([pod], LOWEST_PRIORITY, weight_of(LOWEST_PRIORITY))
                )
            elif pod.member is None or pod.terminating:
                groups[pod.uid] = Group([pod], self._loss([pod]))
            elif pod.uid in (running := self.known[pod.member.gang]).uids:
                part = running.parts.get(pod.uid)
                key = part.pods[0].uid if part and part.surplus <= 0 else pod.uid
                if key not in groups:
                    found = self._group(running, pod)
                    is_rest = found is not None and not found.is_spare
                    groups[key] = groups.setdefault(running.loss, found) if is_rest else found
                if (group := groups[key]) is not None:
                    group.pods.append(pod)
        return list(dict.fromkeys(filter(None, groups.values())))

    def _group(self, running: RunningGang, member: Pod) -> Group | None:
        gang, (pods, uses) = running.loss, running.falling_with(member)
        may_break = running.is_evictable and gang.top_priority < self._priority
        if uses and all(pod.is_preemptible_by(self._priority) for pod in pods):
            return Group([], self._loss(pods), gang, uses, may_break)
        return Group([], gang, gang) if may_break else None

    def _loss(self, pods: Iterable[Pod]) -> Loss:
        loss = Loss()
        for pod in pods:
            loss.add(pod, self._gangs.budgets.covering(pod))
        return loss
