"""Which members to place, when the gang can start without some of them."""

import bisect
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.backtracking.members import Members
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps


class _Choice(NamedTuple):
    """Single pods or whole parts, of which only the number that is taken matters."""

    pieces: list[list[Pod]]
    is_partner: bool  # Another kind of member may need one of them, though the minimum does not.


class Selections:
    """Goes through the sets of members that are just enough. Those of lower rank come first."""

    def __init__(
        self,
        members: Members,
        wanted: int,
        may_fit: Callable[[list[Pod], int, set[int]], Steps[bool]],
    ) -> None:
        """`may_fit` judges some pods, with so many more of any of the given kinds."""
        self._members = members
        self._sub_gang = members.sub_gang
        self._wanted = wanted
        self._may_fit = may_fit
        self._choices: list[_Choice] = []
        self._least: list[int] = []
        self._counts: list[int] = []
        self._work = 0

    def try_each(self, place: Callable[[list[Pod]], Steps[bool]]) -> Steps[bool]:
        """Stop at the first that can be placed."""
        if self._wanted >= len(pods := self._sub_gang.pods):
            yield len(pods) // 4
            is_enough = len(_in_whole_parts(self._sub_gang, {p.uid for p in pods})) >= self._wanted
            return is_enough and (yield from place(pods))
        choices = self._choices = list(self._choices_in(self._sub_gang))
        self._counts = [len(each.pieces) for each in choices]
        if not self._is_enough(self._counts):
            return False
        for at in range(len(choices)):
            self._least.append(self._fewest(self._counts, at))
            yield self._take_work()
        # The last are settled first, each at the fewest that the earlier ones can make up for.
        stack = [self._counts_to_try(len(choices) - 1)]
        while stack:
            at, count = len(choices) - len(stack), next(stack[-1], None)
            yield self._take_work()
            self._counts[at] = len(choices[at].pieces) if count is None else count
            if count is None:
                stack.pop()
            elif not at:
                if self._has_no_surplus() and (yield from place(self._pods(self._counts))):
                    return True
            elif (yield from self._is_promising(at)):
                stack.append(self._counts_to_try(at - 1))
        return False

    def _choices_in(self, sub_gang: SubGang) -> Iterator[_Choice]:
        members, alike = self._members, dict[Hashable, list[list[Pod]]]()
        for pod in sub_gang.loose_pods:
            alike.setdefault((members.kind_of[pod.uid], pod.role), []).append([pod])
        for part in sub_gang.parts:
            if part.needed >= len(part.pods):
                alike.setdefault(self._outline(part), []).append(part.pods)
        for pieces in alike.values():
            kinds = {members.kind_of[pod.uid] for pod in pieces[0]}
            is_partner = any(
                each.partners[kind] and each.holders.sum() > each.holders[kind]
                for each in members.affinities
                for kind in kinds
            )
            yield _Choice(pieces, is_partner)
        for part in sub_gang.parts:
            if part.needed < len(part.pods):
                yield from self._choices_in(part)

    def _outline(self, part: SubGang) -> Hashable:
        """Equal for parts that fit in the same places, and do the same for the gang's minimum."""
        kinds, kind_of = self._members.kinds, self._members.kind_of
        pods = Counter((kinds[kind_of[pod.uid]].signature, pod.role) for pod in part.loose_pods)
        return (
            part.counts_as or part,
            part.limit,
            frozenset(part.bound_rows),
            frozenset(pods.items()),
            *map(self._outline, part.parts),
        )

    def _counts_to_try(self, at: int) -> Iterator[int]:
        most = len(self._choices[at].pieces)
        if not self._choices[at].is_partner:
            most = min(most, self._fewest(self._least[:at] + self._counts[at:], at))
        return iter(range(self._fewest(self._counts, at), most + 1))

    def _fewest(self, counts: list[int], at: int) -> int:
        """The fewest of one choice that are enough, beside the other counts."""

        def is_enough(count: int) -> bool:
            return self._is_enough([*counts[:at], count, *counts[at + 1 :]])

        return bisect.bisect_left(range(len(self._choices[at].pieces) + 1), True, key=is_enough)

    def _is_promising(self, at: int) -> Steps[bool]:
        pods, kind_of = self._pods(self._least[:at] + self._counts[at:]), self._members.kind_of
        others = {
            kind_of[pod.uid]
            for choice, least in zip(self._choices[:at], self._least, strict=False)
            for piece in choice.pieces[least:]
            for pod in piece
        }
        return (yield from self._may_fit(pods, self._wanted - len(pods), others))

    def _has_no_surplus(self) -> bool:
        """A smaller selection is tried anyway, and fits wherever this one does."""
        counts, pods = self._counts, self._pods(self._counts)
        if len(_in_whole_parts(self._sub_gang, {pod.uid for pod in pods})) < len(pods):
            return False
        return any(each.is_partner for each in self._choices) or not any(
            counts[at] > self._least[at]
            and self._is_enough([*counts[:at], counts[at] - 1, *counts[at + 1 :]])
            for at in range(len(counts))
        )

    def _is_enough(self, counts: list[int]) -> bool:
        self._work += 2 + len(self._sub_gang.pods) // 4
        pods = _in_whole_parts(self._sub_gang, {pod.uid for pod in self._pods(counts)})
        return len(pods) >= self._wanted

    def _pods(self, counts: list[int]) -> list[Pod]:
        chosen = zip(self._choices, counts, strict=True)
        return [pod for each, count in chosen for piece in each.pieces[:count] for pod in piece]

    def _take_work(self) -> int:
        work, self._work = self._work, 0
        return work + 1


def _in_whole_parts(sub_gang: SubGang, uids: set[str]) -> list[Pod]:
    """Its pods among these, less those of any sub-gang for which they are too few."""
    pods = [pod for pod in sub_gang.loose_pods if pod.uid in uids]
    for part in sub_gang.parts:
        pods += _in_whole_parts(part, uids)
    return pods if len(pods) >= sub_gang.needed and sub_gang.is_enough(pods) else []
