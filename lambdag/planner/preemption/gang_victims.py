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
from lambdag.model.pods.pod import Pod
from lambdag.model.values.selectors import PodMatch
from lambdag.planner.preemption.harm import GangLoss, Group, Loss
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
    rows: dict[str, int] = field(default_factory=dict)  # By uid.
    parts: dict[str, _Part] = field(default_factory=dict)  # By uid.
    rows_matching: dict[PodMatch, set[int]] = field(default_factory=dict)

    def count_spares(self, spec: GangSpec, succeeded: list[Pod]) -> None:
        members = self.loss.pods + succeeded
        spare: dict[Hashable, int] = {_MEMBERS: len(members) - spec.minimum}
        if spare[_MEMBERS] <= 0:
            return
        by_role = Counter(map(_role, members) if spec.roles else ())
        spare |= {(_MEMBERS, role): by_role[role] - count for role, count in spec.roles.items()}
        spare |= {policy: -policy.minimum for policy in spec.policies}
        for subgroup, pods in spec.subgroups(members).items() if spec.policies else ():
            if subgroup is not None:
                running = [pod for pod in pods if pod.uid in self.rows]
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
        uses.update(key for each in pods if (key := (_MEMBERS, _role(each))) in spare)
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
        for count, (pod, row) in enumerate(gang.placements(), 1):
            if not self._is_leaving(pod):
                running.loss.add(pod, self.budgets.covering(pod))
                running.rows[pod.uid] = row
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
        rules = [each.inter_pod for each in preemptors]
        self._counted = {term.pods for each in rules for term in each.affinity}
        self._counted |= {spread.pods for each in rules for spread in each.hard_spread}

    def read_gangs(self, pods: Sequence[Pod]) -> Steps[None]:
        for pod in pods:
            if pod.member is not None and pod.member.gang not in self.known:
                self.known[pod.member.gang] = yield from self._gangs.read(pod.member.gang)

    def groups(self, pods: Sequence[Pod], row: int | None = None) -> Steps[list[Group]]:
        """The groups of these pods that may be evicted. `row` is their node, if there is one."""
        yield from self.read_gangs(pods)
        groups: dict[Hashable, Group | None] = {}
        for pod in pods:
            yield 1
            if pod.member is None or pod.terminating:
                groups[pod.uid] = Group([pod], self._loss([pod]))
            elif pod.uid in (running := self.known[pod.member.gang]).rows:
                part = running.parts.get(pod.uid)
                key = part.pods[0].uid if part and part.surplus <= 0 else pod.uid
                if key not in groups:
                    found = self._group(running, pod, row)
                    is_rest = found is not None and not found.is_spare
                    groups[key] = groups.setdefault(running.loss, found) if is_rest else found
                if (group := groups[key]) is not None:
                    group.pods.append(pod)
        return list(dict.fromkeys(filter(None, groups.values())))

    def _group(self, running: RunningGang, member: Pod, row: int | None) -> Group | None:
        gang, (pods, uses) = running.loss, running.falling_with(member)
        # Filters see only the victims on the preemptor's node, so it must not count on others.
        counted = {each for match in self._counted for each in self._rows(running, match)} - {row}
        may_break = running.is_evictable and gang.top_priority < self._priority and not counted
        may_go = all(pod.is_preemptible_by(self._priority) for pod in pods)
        if uses and may_go and (len(pods) == 1 or not counted):
            return Group([], self._loss(pods), gang, uses, may_break)
        return Group([], gang, gang) if may_break else None

    def _loss(self, pods: Iterable[Pod]) -> Loss:
        loss = Loss()
        for pod in pods:
            loss.add(pod, self._gangs.budgets.covering(pod))
        return loss

    def _rows(self, running: RunningGang, match: PodMatch) -> set[int]:
        """Two of the nodes on which a member matches, which is enough to know of a second."""
        if match not in running.rows_matching:
            matches = self._gangs.cluster.selector_counts.matches
            rows = {running.rows[pod.uid] for pod in running.loss.pods if matches(match, pod)}
            running.rows_matching[match] = set(sorted(rows)[:2])
        return running.rows_matching[match]


def _role(pod: Pod) -> str:
    return pod.member.role if pod.member else ""
