"""Chooses a gang's domain: the lowest tier, then the fewest domains below it, then the fullest."""

from collections.abc import Iterator

import numpy as np

from lambdag.cluster.topology.tree import ROOT
from lambdag.kernels.jit import Floats, Ints
from lambdag.planner.gangs import distribute
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.filling import DomainFilling
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps
from lambdag.scoring.plugins import network

_WORK_PER_CHECK = 10


class DomainSearch:
    """Tries a sub-gang in one domain after another, within a limit on the pods tried."""

    def __init__(self, placer: GangPlacer, member_count: int) -> None:
        self._placer = placer
        self._transaction = placer.transaction
        self._cluster = placer.filters.cluster
        self._tree = self._cluster.topology.tree
        self._filling = DomainFilling(placer, member_count, self.place)
        self.fill = self._filling.fill

    @property
    def is_exhausted(self) -> bool:
        return self._filling.is_exhausted

    def place(self, sub_gang: SubGang, within: int = ROOT) -> Steps[bool]:
        """Place all of its pods if a domain takes them, or else enough. If neither, place none."""
        most = len(sub_gang.pods) if sub_gang.keeps_close else sub_gang.needed
        for wanted in dict.fromkeys([most, sub_gang.needed]):
            for domains in self.candidates(sub_gang, within, wanted):
                for domain in domains:
                    if (yield from self.fill(sub_gang, domain, wanted)):
                        return True
        return False

    def place_as_nominated(self, sub_gang: SubGang, rows: dict[str, int]) -> Steps[bool]:
        """Place its pods where room was made for them, which the greedy search can miss."""
        if not sub_gang.allows(self._tree, rows):
            return False
        checkpoint = self._transaction.checkpoint()
        left = pods = [pod for pod in sub_gang.pods if pod.uid in rows]
        for _ in range(2):  # A later member may open a node for an earlier one.
            waiting, left = left, []
            for pod in waiting:
                if (yield from self._placer.place(pod, [np.array([rows[pod.uid]])])) is None:
                    left.append(pod)
        if pods and not left and sub_gang.is_enough(pods):
            return True
        yield from self._transaction.rollback_in_steps(checkpoint)
        return False

    def replace_displaced(self, rows: Ints) -> Steps[None]:
        """Find the nearest node for each placed pod that one of these nodes no longer takes."""
        placed, tree = self._transaction.assignments, self._tree
        for row in rows.tolist():
            for uid in [pod.uid for pod in self._cluster.placed.on(row) if pod.uid in placed]:
                yield _WORK_PER_CHECK
                if not self._placer.filters.for_pod(pod := placed[uid].pod).still_holds(row):
                    self._transaction.undo_for(uid)
                    domains = tree.upwards(int(tree.leaf_of[row]))
                    yield from self._placer.place(pod, [tree.rows(each) for each in domains])

    def candidates(self, sub_gang: SubGang, within: int, wanted: int) -> Iterator[list[int]]:
        """For each tier from the lowest, the domains that may hold that many, the best first."""
        tree, bound = self._tree, self._placer.bound()
        domains = sub_gang.domains(tree, within)
        domains = domains[bound.most_placed(sub_gang)[domains] >= wanted]
        for tier in np.unique(tree.tiers[domains]):
            equals = domains[tree.tiers[domains] == tier]
            yield (self._ranked(sub_gang, equals, bound) if len(equals) > 1 else equals).tolist()
            bound = self._placer.bound()  # Its trials may have been suspended.

    def _ranked(self, sub_gang: SubGang, domains: Ints, bound: CapacityBound) -> Ints:
        tree, placer = self._tree, self._placer
        if placer.evicts:  # The more room it has now, the fewer victims it takes.
            most = CapacityBound(placer.filters).most_placed(sub_gang)
            return domains[np.argsort(-most[domains], kind="stable")]
        main = max(sub_gang.pod_sets, key=len)
        slots, members = bound.domain_slots(main), placer.members_by_domain(sub_gang.bound_rows)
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
        keys += [-each[domains] for each in self._preferences(sub_gang, bound)]
        if (shares := network.fullness(self._cluster, sub_gang.requests)) is not None:
            keys.append(-shares[domains])
        keys.append(-network.jobs_around(self._cluster)[domains].astype(np.float64))
        return domains[np.lexsort([each.round(9) for each in reversed(keys)])]

    def _preferences(self, sub_gang: SubGang, bound: CapacityBound) -> Iterator[Floats]:
        """For each tier of preferences, its mean score over each domain's nodes that have room."""
        main, profiles = max(sub_gang.pod_sets, key=len), self._placer.profiles
        pod, has_room = main[0], np.minimum(bound.slots(main), 1)
        if len(rows := np.flatnonzero(has_room)):
            for scores in profiles.pipeline(pod).preferences(profiles.context(pod), rows):
                points = np.zeros(len(has_room), np.int64)
                points[rows] = scores.round()
                yield self._tree.totals(points) / np.maximum(self._tree.totals(has_room), 1)
