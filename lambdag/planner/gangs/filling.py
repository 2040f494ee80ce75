"""Finds an arrangement of a sub-gang's pods within one domain."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.attributes import MISSING
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import ZONE
from lambdag.planner.gangs.backtracking.members import Members
from lambdag.planner.gangs.backtracking.search import Backtracking
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Budget, Steps

# The greedy tries end after this many pods, and this many more for each member. Even then, each
# further domain gets the second number.
_BASE_TRIES = 2000
_TRIES_PER_MEMBER = 6
# Backtracking has the work of so many tries in each domain, and half of the placer's spare ones.
_BACKTRACKING_TRIES = 30
_BACKTRACKING_TRIES_PER_MEMBER = 6
_WORK_PER_DOMAIN = 30


class _Question(NamedTuple):
    """Whether so many of a sub-gang's pods fit on some nodes."""

    sub_gang: SubGang
    wanted: int
    rows: Ints

    def covers(self, other: "_Question") -> bool:
        """Whether a no to this one is a no to the other."""
        return (
            self.wanted <= other.wanted
            and (
                self.sub_gang is other.sub_gang
                or len(self.sub_gang.pods) > len(other.sub_gang.pods)
            )
            and bool(np.isin(other.rows, self.rows).all())
        )


class DomainFilling:
    """Places a sub-gang in a given domain: greedily, or else by backtracking within a limit."""

    def __init__(
        self,
        placer: GangPlacer,
        member_count: int,
        place_part: Callable[[SubGang, int], Steps[bool]],
    ) -> None:
        self._placer = placer
        self._place_part = place_part
        self._transaction = placer.transaction
        self._cluster = placer.filters.cluster
        self._tree = self._cluster.topology.tree
        self._tries_per_domain = _TRIES_PER_MEMBER * member_count
        self._max_tries = placer.tries + _BASE_TRIES + self._tries_per_domain
        self._is_filling = False
        self._members: dict[SubGang, Members] = {}
        self._given_up: list[_Question] = []
        self._ruled_out: list[_Question] = []

    @property
    def is_exhausted(self) -> bool:
        """Whether the limit ended a search that might have found an arrangement."""
        return any(
            not any(each.covers(question) for each in self._ruled_out)
            for question in self._given_up
        )

    @property
    def is_out_of_tries(self) -> bool:
        """Whether the greedy try in the current domain must end. The next domain starts afresh."""
        return self._is_filling and self._placer.tries > self._max_tries

    def fill(self, sub_gang: SubGang, domain: int, wanted: int) -> Steps[bool]:
        """Place at least `wanted` of its pods within the domain, or else none."""
        if self._is_filling:  # It is a part. Backtracking takes all the parts at once.
            return (yield from self._fill_greedily(sub_gang, domain, wanted))
        self._max_tries = max(self._max_tries, self._placer.tries + self._tries_per_domain)
        self._is_filling = True
        try:
            is_greedy = self._placer.places_spares
            if is_greedy and (yield from self._fill_greedily(sub_gang, domain, wanted)):
                return True
        finally:
            self._is_filling = False
        return (yield from self._backtrack(sub_gang, domain, wanted))

    def _backtrack(self, sub_gang: SubGang, domain: int, wanted: int) -> Steps[bool]:
        placer, rows = self._placer, self._tree.rows(domain)
        if (members := self._members.get(sub_gang)) is None:
            members = self._members[sub_gang] = Members(self._cluster, sub_gang)
            yield from members.sort()
        if members.are_plain():
            return False
        rows = rows if placer.allowed_nodes is None else rows[placer.allowed_nodes[rows]]
        search = Backtracking(placer, members, domain)
        is_placed = (yield from search.survey(rows)) and (
            yield from self._within_limit(search, sub_gang, wanted)
        )
        if not is_placed:
            outcomes = self._given_up if is_placed is None else self._ruled_out
            outcomes.append(_Question(sub_gang, wanted, rows))
        return bool(is_placed)

    def _within_limit(
        self, search: Backtracking, sub_gang: SubGang, wanted: int
    ) -> Steps[bool | None]:
        """None if the limit ended it."""
        placer, checkpoint = self._placer, self._transaction.checkpoint()
        own = _BACKTRACKING_TRIES + _BACKTRACKING_TRIES_PER_MEMBER * len(sub_gang.pods)
        tries, failure = placer.tries, placer.failure
        budget = Budget(limit := (own + placer.spare_tries // 2) * search.work_per_try)
        is_placed = yield from budget.limit(search.place(wanted))
        used = int(limit - budget.left) // search.work_per_try
        placer.spare_tries = max(placer.spare_tries - max(used - own, 0), 0)
        # The message is about the greedy try, whose order is the one that a reader expects.
        placer.tries, placer.failure = tries + min(used, own), failure
        if not is_placed:
            yield from self._transaction.rollback_in_steps(checkpoint)
        return is_placed

    def _fill_greedily(self, sub_gang: SubGang, domain: int, wanted: int) -> Steps[bool]:
        placer, trial = self._placer, partial(self._try, sub_gang, domain, wanted)
        if (yield from trial()):
            return True
        if placer.allowed_nodes is not None:
            return False
        try:
            for allowed_nodes in self._allowed_node_choices(sub_gang, domain, wanted):
                placer.allowed_nodes = allowed_nodes
                if (yield from trial()):
                    return True
        finally:
            placer.allowed_nodes = None
        return False

    def _allowed_node_choices(self, sub_gang: SubGang, domain: int, wanted: int) -> Iterator[Mask]:
        """Each place for the first pod, if that decides for all."""
        key = self._key_of_first_choice(sub_gang)
        if key is None or self.is_out_of_tries:
            return
        codes, code_limit = self._cluster.attributes.label(key).domains()
        bound = self._placer.bound()
        rows, most = self._tree.rows(domain), np.zeros(code_limit)
        for pod_set in sub_gang.pod_sets:
            slots = np.bincount(codes[rows], bound.slots(pod_set)[rows], code_limit)
            most += np.minimum(slots, len(pod_set))
        most[MISSING] = 0
        for code in np.flatnonzero(most >= wanted):
            if not self.is_out_of_tries:
                yield codes == code

    def _key_of_first_choice(self, sub_gang: SubGang) -> str | None:
        """The label that members must share: by affinity among them, or for an unbound claim."""
        matches, pods = self._cluster.selector_counts.matches, sub_gang.pods
        for pod_set in sub_gang.pod_sets:
            for term in pod_set[0].inter_pod.affinity:
                if any(matches(term.pods, pod) for pod in pods):
                    return term.topology_key
        shared = set(pods[0].pvcs) & set(pods[-1].pvcs) if len(pods) > 1 else ()
        claims = filter(None, (self._cluster.storage.claims.get(use.key) for use in shared))
        return None if all(claim.bound for claim in claims) else ZONE

    def _try(self, sub_gang: SubGang, domain: int, wanted: int) -> Steps[bool]:
        if self.is_out_of_tries:
            return False
        yield _WORK_PER_DOMAIN + len(sub_gang.pods) // 8
        checkpoint = self._transaction.checkpoint()
        if (yield from self._place_parts_and_rest(sub_gang, domain, len(sub_gang.pods) - wanted)):
            placed = self._transaction.assignments
            pods = [pod for pod in sub_gang.pods if pod.uid in placed]
            is_enough = len(pods) >= sub_gang.needed and sub_gang.is_enough(pods)
            if is_enough and self._placer.have_partners(pods):
                return True
        yield from self._transaction.rollback_in_steps(checkpoint)
        return False

    def _place_parts_and_rest(self, sub_gang: SubGang, domain: int, spare: int) -> Steps[bool]:
        placed = self._transaction.assignments
        for part in sub_gang.parts:
            yield from self._place_part(part, domain)
            if (spare := spare - sum(pod.uid not in placed for pod in part.pods)) < 0:
                return False
        rows = [placed[pod.uid].row for pod in sub_gang.pods if pod.uid in placed]
        near = sub_gang.bound_rows + rows if sub_gang.keeps_close else None
        rest = sub_gang.pod_sets_of(sub_gang.loose_pods)
        return (yield from self._placer.place_all(rest, domain, near, spare))
