"""Finds an arrangement of a sub-gang's pods within one domain."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from lambdag.cluster.nodes.attributes import MISSING
from lambdag.kernels.jit import Mask
from lambdag.model.node import ZONE
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps

# A search gives up after trying this many pods, and this many more for each member.
_BASE_TRIES = 2000
_TRIES_PER_MEMBER = 6
_WORK_PER_DOMAIN = 30


class DomainFilling:
    """Places a sub-gang in a given domain, within a limit on the pods tried."""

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
        self._first: Mapping[str, object] = {}  # By uid, the pods to place before the others.
        self._max_tries = placer.tries + _BASE_TRIES + _TRIES_PER_MEMBER * member_count

    @property
    def is_exhausted(self) -> bool:
        return self._placer.tries > self._max_tries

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
            yield from self._place_part(part, domain)
            if (spare := spare - sum(pod.uid not in placed for pod in part.pods)) < 0:
                return False
        rows = [placed[pod.uid].row for pod in sub_gang.pods if pod.uid in placed]
        near = sub_gang.bound_rows + rows if sub_gang.keeps_close else None
        rest = sub_gang.pod_sets_of(pod for pod in sub_gang.loose_pods if pod.uid not in placed)
        return (yield from self._placer.place_all(rest, domain, near, spare))
