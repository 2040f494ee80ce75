"""Chooses a gang's domain: the lowest tier, then the fewest domains below it, then the fullest."""

from collections.abc import Iterator

import numpy as np

from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.topology.tree import ROOT
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.planner.gangs import distribute
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.scoring.plugins import network

# A search gives up after trying this many pods, and this many more for each member.
_BASE_TRIES = 2000
_TRIES_PER_MEMBER = 6


class DomainSearch:
    def __init__(self, placer: GangPlacer, member_count: int) -> None:
        self._placer = placer
        self._journal = placer.journal
        self._cluster = placer.filters.cluster
        self._tree = self._cluster.topology.tree
        self._max_tries = placer.tries + _BASE_TRIES + _TRIES_PER_MEMBER * member_count

    @property
    def is_exhausted(self) -> bool:
        return self._placer.tries > self._max_tries

    def settle(self, sub_gang: SubGang, within: int = ROOT) -> bool:
        """Seat all of its pods if a domain takes them, or else enough. If neither, seat none."""
        for wanted in dict.fromkeys(
            [len(sub_gang.pods) if sub_gang.keeps_close else sub_gang.needed, sub_gang.needed]
        ):
            for domains in self.candidates(sub_gang, within, wanted):
                if any(self.fill(sub_gang, domain, wanted) for domain in domains):
                    return True
        return False

    def candidates(self, sub_gang: SubGang, within: int, wanted: int) -> Iterator[list[int]]:
        """For each tier from the lowest, the domains that may hold that many, the best first."""
        tree, bound = self._tree, CapacityBound(self._placer.filters, evicts=self._placer.evicts)
        domains = sub_gang.domains(tree, within)
        domains = domains[bound.most_placed(sub_gang)[domains] >= wanted]
        for tier in np.unique(tree.tiers[domains]):
            equals = domains[tree.tiers[domains] == tier]
            yield (self._ranked(sub_gang, equals, bound) if len(equals) > 1 else equals).tolist()

    def fill(self, sub_gang: SubGang, domain: int, wanted: int) -> bool:
        if self._try(sub_gang, domain, wanted):
            return True
        outer = self._placer.allowed_nodes
        try:
            for allowed_nodes in (
                self._allowed_node_choices(sub_gang, domain, wanted) if outer is None else ()
            ):
                self._placer.allowed_nodes = allowed_nodes
                if self._try(sub_gang, domain, wanted):
                    return True
        finally:
            self._placer.allowed_nodes = outer
        return False

    def _allowed_node_choices(self, sub_gang: SubGang, domain: int, wanted: int) -> Iterator[Mask]:
        """Under affinity among members, the first pod decides for all. So try each place for it."""
        matches = self._cluster.selector_counts.matches
        spec = (term for kind in sub_gang.pod_sets for term in kind[0].inter_pod.affinity)
        term = next((t for t in spec if any(matches(t.pods, pod) for pod in sub_gang.pods)), None)
        if term is None or self.is_exhausted:
            return
        codes, code_limit = self._cluster.attributes.label(term.topology_key).domains()
        bound, rows = (
            CapacityBound(self._placer.filters, evicts=self._placer.evicts),
            self._tree.rows(domain),
        )
        most = np.zeros(code_limit)
        for kind in sub_gang.pod_sets:
            slots = np.bincount(codes[rows], bound.slots(kind[0])[rows], code_limit)
            most += np.minimum(slots, len(kind))
        most[MISSING] = 0
        for code in np.flatnonzero(most >= wanted):
            if not self.is_exhausted:
                yield codes == code

    def _try(self, sub_gang: SubGang, domain: int, wanted: int) -> bool:
        if self.is_exhausted:
            return False
        mark = self._journal.mark()
        if self._seat_parts_and_rest(sub_gang, domain, spare=len(sub_gang.pods) - wanted):
            seats = self._journal.seats
            if sub_gang.is_enough([pod for pod in sub_gang.pods if pod.uid in seats]):
                return True
        self._journal.undo_to(mark)
        return False

    def _seat_parts_and_rest(self, sub_gang: SubGang, domain: int, spare: int) -> bool:
        seats = self._journal.seats
        for part in sub_gang.parts:
            self.settle(part, domain)
            if (spare := spare - sum(pod.uid not in seats for pod in part.pods)) < 0:
                return False
        near = sub_gang.bound_rows + [
            seats[pod.uid].row for pod in sub_gang.pods if pod.uid in seats
        ]
        closely = near if sub_gang.keeps_close else None
        return self._placer.seat_all(sub_gang.loose_pods, domain, closely, spare)

    def _ranked(self, sub_gang: SubGang, domains: Ints, bound: CapacityBound) -> Ints:
        tree, placer = self._tree, self._placer
        if placer.evicts:  # The more room it has now, the fewer victims it takes.
            return domains[
                np.argsort(
                    -CapacityBound(placer.filters).most_placed(sub_gang)[domains], kind="stable"
                )
            ]
        main = max(sub_gang.pod_sets, key=len)
        slots, members = bound.domain_slots(main[0]), placer.members_by_domain(sub_gang.bound_rows)
        spanned = [
            len(distribute.distribute(tree, each, len(main), slots, members))
            if tree.children[each]
            else 1
            for each in domains.tolist()
        ]
        # If none takes all of its pods, the roomiest takes the most.
        keys: list[Floats] = [
            -bound.most_placed(sub_gang)[domains].astype(np.float64),
            np.array(spanned, np.float64),
        ]
        keys += [-each[domains] for each in self._wishes(sub_gang, bound)]
        if (shares := network.fullness(self._cluster, sub_gang.requests)) is not None:
            keys.append(-shares[domains])
        keys.append(-network.jobs_around(self._cluster)[domains].astype(np.float64))
        return domains[np.lexsort([each.round(9) for each in reversed(keys)])]

    def _wishes(self, sub_gang: SubGang, bound: CapacityBound) -> Iterator[Floats]:
        """For each tier of preferences, its mean score over each domain's nodes that have room."""
        pod, profiles = max(sub_gang.pod_sets, key=len)[0], self._placer.profiles
        has_room = np.minimum(bound.slots(pod), 1)
        if len(rows := np.flatnonzero(has_room)):
            for scores in profiles.pipeline(pod).preferences(profiles.context(pod), rows):
                points = np.zeros(len(has_room), np.int64)
                points[rows] = scores.round()
                yield self._tree.totals(points) / np.maximum(self._tree.totals(has_room), 1)
