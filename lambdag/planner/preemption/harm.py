"""The harm that a set of victims suffers, counting all that falls with each."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod


class Harm(NamedTuple):
    """What some evictions cost. Less is better, and an earlier field counts before a later one."""

    violations: int = 0  # Evictions beyond what disruption budgets allow.
    top_priority: float = -math.inf
    weight: int = 0  # Of all victims; see `weight_of`.
    stopped_weight: int = 0  # Of the victims whose work stops: all but gangs' spare members.
    broken_gangs: int = 0


Order = Callable[[Harm], tuple[float, ...]]


def fewest_first(harm: Harm) -> tuple[float, ...]:
    return harm


def spares_first(harm: Harm) -> tuple[float, ...]:
    """The order once a gang is at stake: no number of spare members weighs as much as a gang."""
    return harm.violations, harm.top_priority, harm.stopped_weight, harm.weight, harm.broken_gangs


def is_ending(pod: Pod) -> bool:
    """Whether someone else has deleted it. As a victim it then counts for next to nothing."""
    return pod.terminating and not pod.preempted


def standing_of(pod: Pod) -> float:
    """Its priority as a victim. Of two with the same, a native group's pod is spared first."""
    return pod.priority if pod.group is None else pod.priority + 0.5


def weight_of(priority: int) -> int:
    """As in kube-scheduler, the offset makes the number of victims count before their priority."""
    return priority - LOWEST_PRIORITY + 1


@dataclass(eq=False, slots=True)
class Loss:
    """Pods that fall together, and the sums that their harm needs."""

    pods: list[Pod] = field(default_factory=list)
    top_priority: float = -math.inf
    weight: int = 0
    budgets: dict[str, int] = field(default_factory=dict)  # How many of the pods each covers.
    count: int = 0  # With the pods that these own, which the garbage collector then deletes.

    def add(self, pod: Pod, budgets: Iterable[str], owned: int = 0) -> None:
        self.pods.append(pod)
        self.top_priority = max(self.top_priority, standing_of(pod))
        self.count += 1 + owned
        self.weight += (1 + owned) * weight_of(pod.priority)
        for key in budgets:
            self.budgets[key] = self.budgets.get(key, 0) + 1


@dataclass(eq=False, slots=True)
class GangLoss(Loss):
    """A whole running gang, and how much it can spare: of its members, of a role, and so on."""

    spare: dict[Hashable, int] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Group:
    """What a search evicts or reprieves as one: a lone pod, a spare part of a gang, or its rest."""

    pods: list[Pod]  # Those on the nodes that are searched.
    loss: Loss
    gang: GangLoss | None = None
    uses: Mapping[Hashable, int] = field(default_factory=dict)  # Of the gang's `spare`.
    may_break: bool = True  # Whether the preemptor may evict the whole gang.
    # The spare subgroups that it is in, from the narrowest. One that loses too much falls whole.
    within: tuple["Group", ...] = ()
    parts: list["Group"] = field(default_factory=list)  # The groups that are within this one.

    @property
    def is_spare(self) -> bool:
        return bool(self.uses)


class _Added(NamedTuple):
    """What it takes to undo one eviction."""

    group: Group
    harm_before: Harm
    spare: Group | None  # What fell for it, if its gang could spare that.
    replaced: list[Group]  # The earlier spares whose loss is part of this one.


class VictimSet:
    """Groups that are evicted, and their harm. A gang or subgroup that loses too much falls."""

    def __init__(self, allowed: Callable[[str], int], groups: Iterable[Group] = ()) -> None:
        self.harm = Harm()
        self.broken: dict[GangLoss, Group] = {}  # With the group that was one too many.
        self._allowed = allowed
        self._spent: Counter[str] = Counter()
        self._used: Counter[tuple[GangLoss, Hashable]] = Counter()
        # The spare groups that count, by their gang and by each subgroup that they are within.
        self._spares: defaultdict[GangLoss | Group, dict[Group, None]] = defaultdict(dict)
        self._added: list[_Added] = []
        for group in groups:
            if not self.takes(group):
                self.add(group)

    def copy(self) -> "VictimSet":
        return VictimSet(self._allowed, self.groups())

    def takes(self, group: Group) -> bool:
        """Whether a gang's group falls already: by itself, with a subgroup, or with the gang."""
        if (gang := group.gang) is None:
            return False
        spares = self._spares[gang]
        return gang in self.broken or any(each in spares for each in (group, *group.within))

    def would_break(self, group: Group) -> bool:
        return group.gang is not None and not self.takes(group) and self._spare_for(group) is None

    def add(self, group: Group) -> Group | None:
        """Evict a group that is not taken yet. Returns what falls for it, if that is a spare."""
        harm, gang, spare = self.harm, group.gang, self._spare_for(group)
        violations, _, weight, stopped, broken = harm
        loss = spare.loss if spare else gang or group.loss
        replaced = list(self._spares[spare or gang]) if gang else []
        self._added.append(_Added(group, harm, spare, replaced))
        for each in replaced:
            self._use(each, -1)
            violations += self._spend(each.loss, -1)
            weight -= each.loss.weight
        if spare is not None:
            self._use(spare, +1)
        else:
            stopped += loss.weight
            if gang is not None:
                self.broken[gang], broken = group, broken + 1
        violations += self._spend(loss, +1)
        top_priority = max(harm.top_priority, loss.top_priority)
        self.harm = Harm(violations, top_priority, weight + loss.weight, stopped, broken)
        return spare

    def pop(self) -> None:
        """Undo the last `add`."""
        group, self.harm, spare, replaced = self._added.pop()
        self._spend(spare.loss if spare else group.gang or group.loss, -1)
        if spare is not None:
            self._use(spare, -1)
        elif group.gang is not None:
            del self.broken[group.gang]
        for each in replaced:
            self._use(each, +1)
            self._spend(each.loss, +1)

    def groups(self) -> list[Group]:
        return [each.group for each in self._added]

    def pods(self) -> list[Pod]:
        """All the victims, on any node."""
        fallen = (each.spare or each.group for each in self._added)
        losses = [group.loss for group in fallen if group.gang not in self.broken]
        # A subgroup's loss includes the pods that it could also have spared one by one.
        return list({p.uid: p for loss in (*losses, *self.broken) for p in loss.pods}.values())

    def _spare_for(self, group: Group) -> Group | None:
        """The group, or else the narrowest subgroup around it, that its gang can still spare."""
        if (gang := group.gang) is None or not group.is_spare:
            return None
        for each in (group, *group.within):
            inside = self._spares.get(each, ())
            if all(
                self._used[gang, key] + count - sum(part.uses.get(key, 0) for part in inside)
                <= gang.spare[key]
                for key, count in each.uses.items()
            ):
                return each
        return None

    def _use(self, spare: Group, sign: int) -> None:
        assert spare.gang is not None
        for key, count in spare.uses.items():
            self._used[spare.gang, key] += sign * count
        holders: tuple[GangLoss | Group, ...] = spare.gang, *spare.within
        for around in holders:
            if sign > 0:
                self._spares[around][spare] = None
            else:
                del self._spares[around][spare]

    def _spend(self, loss: Loss, sign: int) -> int:
        """Charge the budgets. Returns the change in violations."""
        change = 0
        for key, count in loss.budgets.items():
            over = self._spent[key] - self._allowed(key)
            self._spent[key] += sign * count
            change += max(over + sign * count, 0) - max(over, 0)
        return change


def beyond_spare(groups: Sequence[Group]) -> set[Group]:
    """The spare groups that would break their gang, if all were evicted from the last on."""
    victims, found = VictimSet(lambda _: 0), set()
    for group in (each for each in reversed(groups) if each.is_spare):
        if victims.would_break(group):
            found.add(group)
        elif not victims.takes(group):
            victims.add(group)
    return found
