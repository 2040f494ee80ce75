"""Chooses a gang's domain: the lowest tier, then the fewest domains below it, then the fullest."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.topology.tree import ROOT
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.node import ZONE
from lambdag.planner.gangs import distribute
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps
from lambdag.scoring.plugins import network

# A search gives up after trying this many pods, and this many more for each member.
_BASE_TRIES = 2000
_TRIES_PER_MEMBER = 6
_WORK_PER_DOMAIN = 30
_WORK_PER_CHECK = 10


class DomainSearch:
    """Tries a sub-gang in one domain after another, within a limit on the pods tried."""

    def __init__(self, placer: GangPlacer, member_count: int) -> None:
        self._placer = placer
        self._transaction = placer.transaction
        self._cluster = placer.filters.cluster
        self._tree = self._cluster.topology.tree
        self._first: Mapping[str, object] = {}  # By uid, the pods to place before the others.
        self._max_tries = placer.tries + _BASE_TRIES + _TRIES_PER_MEMBER * member_count

    @property
    def is_exhausted(self) -> bool:
        return self._placer.tries > self._max_tries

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

    def fill(self, sub_gang: SubGang, domain: int, wanted: int) -> Steps[bool]:
        """Place at least `wanted` of its pods within the domain, or else none."""
        placer, trial = self._placer, partial(self._try, sub_gang, domain, wanted)
        if (yield from trial()):
            return True
        if sub_gang.kept_apart and (yield from self._try_apart_first(sub_gang, domain, wanted)):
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

    def _try_apart_first(self, sub_gang: SubGang, domain: int, wanted: int) -> Steps[bool]:
        """Try again, since the other members may have left no node for those kept apart."""
        placer, self._first = self._placer, sub_gang.kept_apart
        before = placer.tries, placer.failure
        is_placed = yield from self._try(sub_gang, domain, wanted)
        # Later domains keep their share of tries, and the message is about the usual order.
        (placer.tries, placer.failure), self._first = before, {}
        return is_placed

    def _allowed_node_choices(self, sub_gang: SubGang, domain: int, wanted: int) -> Iterator[Mask]:
        """Each place for the first pod, if that decides for all."""
        key = self._key_of_first_choice(sub_gang)
        if key is None or self.is_exhausted:
            return
        codes, code_limit = self._cluster.attributes.label(key).domains()
        bound = self._placer.bound()
        rows, most = self._tree.rows(domain), np.zeros(code_limit)
        for pod_set in sub_gang.pod_sets:
            slots = np.bincount(codes[rows], bound.slots(pod_set)[rows], code_limit)
            most += np.minimum(slots, len(pod_set))
        most[MISSING] = 0
        for code in np.flatnonzero(most >= wanted):
            if not self.is_exhausted:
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
        if self.is_exhausted:
            return False
        yield _WORK_PER_DOMAIN + len(sub_gang.pods) // 8
        checkpoint = self._transaction.checkpoint()
        yield from self._place_first(sub_gang, domain)
        if (yield from self._place_parts_and_rest(sub_gang, domain, len(sub_gang.pods) - wanted)):
            placed = self._transaction.assignments
            if sub_gang.is_enough([pod for pod in sub_gang.pods if pod.uid in placed]):
                return True
        yield from self._transaction.rollback_in_steps(checkpoint)
        return False

    def _place_first(self, sub_gang: SubGang, domain: int) -> Steps[None]:
        """Place the pods that go first on as few nodes as they allow, to leave the others more."""
        placed = self._transaction.assignments
        for pod in (p for p in sub_gang.loose_pods if p.uid in self._first) if self._first else ():
            used = np.unique([placed[uid].row for uid in self._first if uid in placed])
            rows = self._tree.rows(domain)
            yield from self._placer.place(pod, [rows[np.isin(rows, used)], rows])

    def _place_parts_and_rest(self, sub_gang: SubGang, domain: int, spare: int) -> Steps[bool]:
        placed = self._transaction.assignments
        parts, first = sub_gang.parts, self._first.keys()
        if first:
            parts = sorted(parts, key=lambda part: first.isdisjoint(p.uid for p in part.pods))
        for part in parts:
            yield from self.place(part, domain)
            if (spare := spare - sum(pod.uid not in placed for pod in part.pods)) < 0:
                return False
        rows = [placed[pod.uid].row for pod in sub_gang.pods if pod.uid in placed]
        near = sub_gang.bound_rows + rows if sub_gang.keeps_close else None
        rest = sub_gang.pod_sets_of(pod for pod in sub_gang.loose_pods if pod.uid not in placed)
        return (yield from self._placer.place_all(rest, domain, near, spare))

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
