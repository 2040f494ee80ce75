"""Chooses the least harmful victims, by reprieving those that can stay.

It starts with every possible victim gone, and puts each group back if the preemptor still fits.
That first answer is kube-scheduler's. It then backtracks through the other choices, as far as a
limit allows, and skips those that cannot do better. Within the limit the answer is exact.
"""

import bisect
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod
from lambdag.planner.preemption.harm import (
    GangLoss,
    Group,
    Harm,
    Order,
    VictimSet,
    is_ending,
    standing_of,
    weight_of,
)
from lambdag.planner.steps import Steps

Check = Callable[[VictimSet], Steps[bool]]


class Room(Protocol):
    """The room for a preemptor, as groups are evicted (-1) or put back (+1)."""

    # Amounts that the victims must at least free, such as those of the preemptor's requests.
    shortfall: Sequence[int]

    def shift(self, group: Group, sign: int) -> None: ...

    def fits(self) -> Steps[bool]: ...

    def frees(self, pod: Pod) -> Sequence[int]:
        """At most how much of each shortfall the pod's going covers."""

    def footprint(self, pod: Pod) -> Hashable:
        """Equal for pods whose going makes the same room."""


class Reprieve:
    """One search. `room` has all the groups gone, and has them gone again after `best`."""

    def __init__(self, groups: Sequence[Group], room: Room, allowed: Callable[[str], int]) -> None:
        """The groups that it is best to keep come first."""
        self.steps = 0
        self._groups = groups
        self._room = room
        self._allowed = allowed
        self._check: Check | None = None
        self._gone = set(groups)
        self._of_gang: dict[GangLoss | None, list[Group]] = {}
        for group in groups:
            self._of_gang.setdefault(group.gang, []).append(group)

    def best(
        self, order: Order, limit: int, to_beat: Harm | None = None, check: Check | None = None
    ) -> Steps[VictimSet | None]:
        """The best victims that `limit` steps of backtracking find, if they beat `to_beat`.

        `check` is for what `room` cannot tell. It is called with just those victims gone.
        """
        self._check = check
        found = yield from self._greedy()
        is_better = found is not None and (to_beat is None or order(found.harm) < order(to_beat))
        if found is not None and is_better and (yield from self._passes(found)):
            to_beat = found.harm
        else:
            found = None
        if limit > len(self._groups) > 1:
            better = yield from self._backtrack(order, limit, to_beat)
            if better is not None:
                found = yield from self._put_back(better)
                if found is None or not (yield from self._passes(found)):
                    found = VictimSet(self._allowed, better)
        yield from self.leave_out(None)
        return found

    def leave_out(self, victims: VictimSet | None) -> Steps[None]:
        """Have only these victims gone from the room, or for None, all the groups."""
        gone = set(self._groups)
        if victims is not None:
            gone = {*victims.groups(), *filter(victims.takes, self._groups)}
        for group in self._groups:
            if (group in gone) != (group in self._gone):
                self._shift(group, -1 if group in gone else +1)
                yield 1

    def _greedy(self) -> Steps[VictimSet | None]:
        victims = VictimSet(self._allowed)
        for group in self._groups:
            if victims.takes(group) or (yield from self._keep(group)):
                continue
            if victims.would_break(group) and not group.may_break:
                return None
            self._evict(victims, group)
        around = (each for group in victims.groups() for each in (group, *group.within))
        if any(len(self._of_gang[gang]) > 1 for gang in victims.broken) or any(
            each.parts and victims.takes(each) for each in around
        ):
            return (yield from self._put_back(victims.groups()))
        return victims

    def _put_back(self, evicted: list[Group]) -> Steps[VictimSet | None]:
        """These victims, without those that can stay. A broken gang may lose only its spares."""
        before = VictimSet(self._allowed, evicted)
        yield from self.leave_out(before)
        if not (yield from self._room.fits()):
            return None
        for gang in before.broken:
            rest = VictimSet(self._allowed)
            for group in self._of_gang[gang]:
                if not (rest.takes(group) or (yield from self._keep(group))):
                    self._evict(rest, group)
        victims = VictimSet(self._allowed)
        for group in self._groups:
            if group not in self._gone or victims.takes(group):
                continue
            if group.gang in before.broken or not (yield from self._keep(group)):
                victims.add(group)
        return victims

    def _backtrack(
        self, order: Order, limit: int, to_beat: Harm | None
    ) -> Steps[list[Group] | None]:
        groups, victims, best = self._groups, VictimSet(self._allowed), None
        bound = _LowerBound()
        yield from bound.read(groups, self._room, self._allowed)
        twins = yield from self._twins()
        yield from self.leave_out(None)
        # For each group that is decided: None if it is kept, or else the groups that fell with it.
        path: list[list[Group] | None] = []
        evicted, shortfalls = list[bool](), [list(self._room.shortfall)]
        must_evict, limit = False, self.steps + limit
        while self.steps < limit:
            self.steps += 1
            yield 1
            at = len(path)
            if to_beat is None or order(bound.of(victims.harm, shortfalls[-1])) < order(to_beat):
                if at == len(groups):
                    if (yield from self._passes(victims)):
                        best, to_beat = victims.groups(), victims.harm
                elif victims.takes(group := groups[at]):
                    path.append([])
                    evicted.append(False)
                    continue
                # Of equal groups the earlier are kept, since the other way round is no better.
                elif not (must_evict or (at in twins and evicted[twins[at]])) and (
                    yield from self._keep(group)
                ):
                    path.append(None)
                    evicted.append(False)
                    continue
                elif group.may_break or not victims.would_break(group):
                    fallen, no_longer_kept = self._evict(victims, group)
                    path.append(no_longer_kept)
                    evicted.append(True)
                    shortfalls.append(bound.less(shortfalls[-1], fallen))
                    must_evict = False
                    continue
            # Go back to the last group that was kept, and evict it instead.
            while path and (fallen_with := path[-1]) is not None:
                path.pop()
                if evicted.pop():
                    victims.pop()
                    shortfalls.pop()
                for each in fallen_with:
                    self._shift(each, +1)
            if not path:
                break
            path.pop(), evicted.pop()
            self._shift(groups[len(path)], -1)
            must_evict = True
        return best

    def _passes(self, victims: VictimSet) -> Steps[bool]:
        if not (yield from self._room.fits()):
            return False
        return self._check is None or (yield from self._check(victims))

    def _twins(self) -> Steps[dict[int, int]]:
        """By position, the last earlier group that is just like this one."""
        twins, last = {}, dict[Hashable, int]()
        for at, group in enumerate(self._groups):
            if len(group.loss.pods) == 1:
                pod, loss = group.pods[0], group.loss
                cost = loss.top_priority, loss.weight, *loss.budgets
                harm = *cost, group.gang, *group.uses, *group.within
                if (key := (self._room.footprint(pod), harm)) in last:
                    twins[at] = last[key]
                last[key] = at
            yield 1
        return twins

    def _keep(self, group: Group) -> Steps[bool]:
        """Put the group back, unless the preemptor would no longer fit."""
        self._shift(group, +1)
        if not (fits := (yield from self._room.fits())):
            self._shift(group, -1)
        return fits

    def _evict(self, victims: VictimSet, group: Group) -> tuple[list[Group], list[Group]]:
        """Returns all the groups that fall with its gang or subgroup, and those that were kept."""
        if (spare := victims.add(group)) is not None:
            fallen = [spare, *spare.parts] if spare.pods else spare.parts
        else:
            fallen = self._of_gang[group.gang] if group.gang else [group]
        kept = [each for each in fallen if each not in self._gone]
        for each in kept:
            self._shift(each, -1)
        return fallen, kept

    def _shift(self, group: Group, sign: int) -> None:
        (self._gone.remove if sign > 0 else self._gone.add)(group)
        self._room.shift(group, sign)


class _LowerBound:
    """The least harm that any victims can do which cover what is left of a shortfall."""

    def read(
        self, groups: Sequence[Group], room: Room, allowed: Callable[[str], int]
    ) -> Steps[None]:
        by_group: dict[Group, list[Sequence[int]]] = {group: [] for group in groups}
        for group, frees in by_group.items():
            for pod in group.pods:
                frees.append(room.frees(pod))
                yield 1
        self._frees = {g: [sum(c) for c in zip(*f, strict=True)] for g, f in by_group.items()}
        columns = zip(*itertools.chain.from_iterable(by_group.values()), strict=True)
        self._most_freed = [list(itertools.accumulate(sorted(c, reverse=True))) for c in columns]
        pods = [pod for group in groups for pod in group.pods]
        self._priority = min(LOWEST_PRIORITY if is_ending(pod) else pod.priority for pod in pods)
        self._standing = min(LOWEST_PRIORITY if is_ending(p) else standing_of(p) for p in pods)
        self._all_stop = not any(group.is_spare for group in groups)
        self._all_violate = all(
            any(n == len(g.loss.pods) and not allowed(key) for key, n in g.loss.budgets.items())
            for g in groups
        )

    def less(self, shortfall: list[int], groups: Sequence[Group]) -> list[int]:
        for group in groups:
            shortfall = [a - b for a, b in zip(shortfall, self._frees[group], strict=True)]
        return shortfall

    def of(self, harm: Harm, shortfall: list[int]) -> Harm:
        count = 0
        for most_freed, amount in zip(self._most_freed, shortfall, strict=True):
            if amount > 0:
                count = max(count, bisect.bisect_left(most_freed, amount) + 1)
        if not count:
            return harm
        weight = count * weight_of(self._priority)
        return Harm(
            harm.violations + count * self._all_violate,
            max(harm.top_priority, self._standing),
            harm.weight + weight,
            harm.stopped_weight + weight * self._all_stop,
            harm.broken_gangs,
        )
