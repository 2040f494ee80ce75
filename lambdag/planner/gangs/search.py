"""Chooses a gang's domain: the lowest tier, then the fewest domains below it, then the fullest."""

from collections.abc import Iterator

import numpy as np

from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.topology.tree import ROOT
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.planner.gangs import distribute
from lambdag.planner.gangs.capacity import Survey
from lambdag.planner.gangs.placer import Seating
from lambdag.planner.gangs.sub_gangs import Unit
from lambdag.scoring.plugins import network

# A search gives up after trying this many pods, and this many more for each member.
_BASE_TRIES = 2000
_TRIES_PER_MEMBER = 6


class Search:
    def __init__(self, seating: Seating, member_count: int) -> None:
        self._seating = seating
        self._journal = seating.journal
        self._cluster = seating.rules.cluster
        self._tree = self._cluster.topology.tree
        self._max_tries = seating.tries + _BASE_TRIES + _TRIES_PER_MEMBER * member_count

    @property
    def is_exhausted(self) -> bool:
        return self._seating.tries > self._max_tries

    def settle(self, unit: Unit, within: int = ROOT) -> bool:
        """Seat all of its pods if a domain takes them, or else enough. If neither, seat none."""
        for wanted in dict.fromkeys(
            [len(unit.pods) if unit.keeps_close else unit.needed, unit.needed]
        ):
            for domains in self.candidates(unit, within, wanted):
                if any(self.fill(unit, domain, wanted) for domain in domains):
                    return True
        return False

    def candidates(self, unit: Unit, within: int, wanted: int) -> Iterator[list[int]]:
        """For each tier from the lowest, the domains that may hold that many, the best first."""
        tree, survey = self._tree, Survey(self._seating.rules, evicts=self._seating.evicts)
        domains = unit.domains(tree, within)
        domains = domains[survey.most_placed(unit)[domains] >= wanted]
        for tier in np.unique(tree.tiers[domains]):
            equals = domains[tree.tiers[domains] == tier]
            yield (self._ranked(unit, equals, survey) if len(equals) > 1 else equals).tolist()

    def fill(self, unit: Unit, domain: int, wanted: int) -> bool:
        if self._try(unit, domain, wanted):
            return True
        outer = self._seating.fence
        try:
            for fence in self._fences(unit, domain, wanted) if outer is None else ():
                self._seating.fence = fence
                if self._try(unit, domain, wanted):
                    return True
        finally:
            self._seating.fence = outer
        return False

    def _fences(self, unit: Unit, domain: int, wanted: int) -> Iterator[Mask]:
        """Under affinity among members, the first pod decides for all. So try each place for it."""
        matches = self._cluster.census.matches
        terms = (term for kind in unit.kinds for term in kind[0].peers.affinity)
        term = next((t for t in terms if any(matches(t.pods, pod) for pod in unit.pods)), None)
        if term is None or self.is_exhausted:
            return
        codes, code_limit = self._cluster.attributes.label(term.topology_key).domains()
        survey, rows = (
            Survey(self._seating.rules, evicts=self._seating.evicts),
            self._tree.rows(domain),
        )
        most = np.zeros(code_limit)
        for kind in unit.kinds:
            slots = np.bincount(codes[rows], survey.slots(kind[0])[rows], code_limit)
            most += np.minimum(slots, len(kind))
        most[MISSING] = 0
        for code in np.flatnonzero(most >= wanted):
            if not self.is_exhausted:
                yield codes == code

    def _try(self, unit: Unit, domain: int, wanted: int) -> bool:
        if self.is_exhausted:
            return False
        mark = self._journal.mark()
        if self._seat_parts_and_rest(unit, domain, spare=len(unit.pods) - wanted):
            seats = self._journal.seats
            if unit.is_enough([pod for pod in unit.pods if pod.uid in seats]):
                return True
        self._journal.undo_to(mark)
        return False

    def _seat_parts_and_rest(self, unit: Unit, domain: int, spare: int) -> bool:
        seats = self._journal.seats
        for part in unit.parts:
            self.settle(part, domain)
            if (spare := spare - sum(pod.uid not in seats for pod in part.pods)) < 0:
                return False
        near = unit.anchors + [seats[pod.uid].row for pod in unit.pods if pod.uid in seats]
        closely = near if unit.keeps_close else None
        return self._seating.seat_all(unit.loose_pods, domain, closely, spare)

    def _ranked(self, unit: Unit, domains: Ints, survey: Survey) -> Ints:
        tree, seating = self._tree, self._seating
        if seating.evicts:  # The more room it has now, the fewer victims it takes.
            return domains[
                np.argsort(-Survey(seating.rules).most_placed(unit)[domains], kind="stable")
            ]
        main = max(unit.kinds, key=len)
        slots, members = survey.domain_slots(main[0]), seating.members_by_domain(unit.anchors)
        spanned = [
            len(distribute.share_out(tree, each, len(main), slots, members))
            if tree.children[each]
            else 1
            for each in domains.tolist()
        ]
        # If none takes all of its pods, the roomiest takes the most.
        keys: list[Floats] = [
            -survey.most_placed(unit)[domains].astype(np.float64),
            np.array(spanned, np.float64),
        ]
        keys += [-each[domains] for each in self._wishes(unit, survey)]
        if (shares := network.fullness(self._cluster, unit.requests)) is not None:
            keys.append(-shares[domains])
        keys.append(-network.jobs_around(self._cluster)[domains].astype(np.float64))
        return domains[np.lexsort([each.round(9) for each in reversed(keys)])]

    def _wishes(self, unit: Unit, survey: Survey) -> Iterator[Floats]:
        """For each tier of preferences, its mean score over each domain's nodes that have room."""
        pod, policy = max(unit.kinds, key=len)[0], self._seating.policy
        has_room = np.minimum(survey.slots(pod), 1)
        if len(rows := np.flatnonzero(has_room)):
            for scores in policy.ranking(pod).wishes(policy.subject(pod), rows):
                points = np.zeros(len(has_room), np.int64)
                points[rows] = scores.round()
                yield self._tree.totals(points) / np.maximum(self._tree.totals(has_room), 1)
