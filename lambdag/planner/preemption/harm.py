"""The harm that a set of victims suffers, counting all that falls with each."""

import math
from collections import Counter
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

    def add(self, pod: Pod, budgets: Iterable[str]) -> None:
        self.pods.append(pod)
        self.top_priority = max(self.top_priority, pod.priority)
        self.weight += weight_of(pod.priority)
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

    @property
    def is_spare(self) -> bool:
        return bool(self.uses)


class VictimSet:
    """Groups that are evicted, and their harm. A gang that loses too much falls whole."""

    def __init__(self, allowed: Callable[[str], int], groups: Iterable[Group] = ()) -> None:
        self.harm = Harm()
        self.broken: dict[GangLoss, Group] = {}  # With the group that was one too many.
        self._allowed = allowed
        self._spent: Counter[str] = Counter()
        self._used: Counter[tuple[GangLoss, Hashable]] = Counter()
        self._spares: dict[GangLoss, list[Group]] = {}
        self._added: list[tuple[Group, Harm]] = []
        for group in groups:
            self.add(group)

    def copy(self) -> "VictimSet":
        return VictimSet(self._allowed, self.groups())

    def would_break(self, group: Group) -> bool:
        if (gang := group.gang) is None:
            return False
        return not group.is_spare or any(
            self._used[gang, key] + count > gang.spare[key] for key, count in group.uses.items()
        )

    def add(self, group: Group) -> None:
        """Evict a group whose gang, if it has one, is not broken yet."""
        harm, loss, gang = self.harm, group.loss, group.gang
        self._added.append((group, harm))
        violations, _, weight, stopped, broken = harm
        if gang is not None and self.would_break(group):
            self.broken[gang], loss, broken = group, gang, broken + 1
            for spare in self._spares.get(gang, ()):  # The gang's loss includes theirs.
                violations += self._spend(spare.loss, -1)
                weight -= spare.loss.weight
            stopped += gang.weight
        elif gang is not None:
            self._spares.setdefault(gang, []).append(group)
            self._use(gang, group, +1)
        else:
            stopped += loss.weight
        violations += self._spend(loss, +1)
        top_priority = max(harm.top_priority, loss.top_priority)
        self.harm = Harm(violations, top_priority, weight + loss.weight, stopped, broken)

    def pop(self) -> None:
        """Undo the last `add`."""
        group, self.harm = self._added.pop()
        if (gang := group.gang) is None:
            self._spend(group.loss, -1)
        elif self.broken.pop(gang, None):
            self._spend(gang, -1)
            for spare in self._spares.get(gang, ()):
                self._spend(spare.loss, +1)
        else:
            self._spend(self._spares[gang].pop().loss, -1)
            self._use(gang, group, -1)

    def groups(self) -> list[Group]:
        return [group for group, _ in self._added]

    def pods(self) -> list[Pod]:
        """All the victims, on any node."""
        losses = [group.loss for group in self.groups() if group.gang not in self.broken]
        # A subgroup's loss includes the pods that it could also have spared one by one.
        return list({p.uid: p for loss in (*losses, *self.broken) for p in loss.pods}.values())

    def _use(self, gang: GangLoss, group: Group, sign: int) -> None:
        for key, count in group.uses.items():
            self._used[gang, key] += sign * count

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
        else:
            victims.add(group)
    return found
