"""Turns the constraints between pods into the rules of the packing problem."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import HOSTNAME
from lambdag.model.pods import inter_pod
from lambdag.model.values.selectors import PodMatch
from lambdag.offline.capacity.problem import Apart, Gang, Near, PodClass, Rule, Spread, Together
from lambdag.offline.capacity.templates import Template
from lambdag.planner.queries import GangPart


class RuleFinder:
    """Finds the rules among some classes. What concerns only one node lowers their slots."""

    def __init__(
        self, cluster: Cluster, classes: Sequence[PodClass], rows: Mapping[Template, int]
    ) -> None:
        self._cluster, self._classes, self._rows = cluster, classes, rows
        self._pods = {n: each.pods[0] for n, each in enumerate(classes) if not each.is_settled}
        self._exists = np.array([node is not None for node in cluster.table.nodes], np.bool_)
        self._exists[list(rows.values())] = False

    def all(self, gangs: Sequence[GangPart]) -> list[Rule]:
        return [*self._apart(), *self._near(), *self._of_gangs(gangs), *self._spread()]

    def _apart(self) -> Iterator[Rule]:
        by_term = defaultdict[inter_pod.AffinityTerm, list[int]](list)
        avoiding, holding = (defaultdict[Hashable, list[int]](list) for _ in range(2))
        for index, pod in self._pods.items():
            for term in dict.fromkeys(pod.inter_pod.anti_affinity):
                by_term[term].append(index)
            for token in pod.ports.conflicts + pod.disks.conflicts:
                avoiding[token].append(index)
            for token in pod.ports.holds + pod.disks.holds:
                holding[token].append(index)
        for term, classes in by_term.items():
            if avoided := self._matching([term.pods]):
                yield from self._apart_by(term.topology_key, classes, avoided)
        yield from (
            Apart(each, holding[key], None) for key, each in avoiding.items() if key in holding
        )

    def _apart_by(self, key: str, avoiding: list[int], avoided: list[int]) -> Iterator[Rule]:
        """New nodes can form as many domains as it takes, so there it is enough to share none."""
        codes = self._codes(key)
        new = [
            row
            for template, row in self._rows.items()
            if any(each.is_label and each.name == key for each in template.levels)
        ]
        if codes is None or not new:
            yield Apart(avoiding, avoided, codes)
            return
        codes[new] = -1
        yield Apart(avoiding, avoided, codes, key)
        yield Apart(avoiding, avoided, None)

    def _near(self) -> Iterator[Rule]:
        by_terms = defaultdict[tuple[inter_pod.AffinityTerm, ...], list[int]](list)
        for index, pod in self._pods.items():
            by_terms[pod.inter_pod.affinity].append(index)
        for terms, classes in (each for each in by_terms.items() if each[0]):
            matches = tuple(term.pods for term in terms)  # A partner must match them all.
            running, partners = self._running(PodQuery(matches)), self._matching(matches)
            # The first pod of a set that attracts itself may go anywhere.
            first = [] if running.any() else [each for each in classes if each in partners]
            for key in dict.fromkeys(term.topology_key for term in terms):
                codes = self._codes(key)
                if codes is not None:
                    self._keep_to(classes, codes >= 0)
                if first:
                    yield Together(first, codes, {})
                if later := [each for each in classes if each not in first]:
                    is_met = running > 0 if codes is None else np.isin(codes, codes[running > 0])
                    others = [each for each in partners if each not in later]
                    yield Near(later, others, codes, is_met.astype(np.int64))

    def _of_gangs(self, gangs: Sequence[GangPart]) -> Iterator[Rule]:
        class_of = {pod.uid: n for n in self._pods for pod in self._classes[n].pods}
        for part in gangs:
            classes = sorted({class_of[pod.uid] for pod in part.pods if pod.uid in class_of})
            yield Gang(classes, part.needed)
            if (codes := part.domain_codes(self._cluster)) is None:
                continue
            self._keep_to(classes, codes >= 0)
            sizes = {each: _domain_size(each, part) for each in self._rows}
            yield Together(
                classes,
                None if part.limit.label == HOSTNAME else codes,
                {each: size for each, size in sizes.items() if size},
            )

    def _spread(self) -> Iterator[Rule]:
        alike: dict[Hashable, tuple[inter_pod.Spread, Mask, list[int]]] = {}
        for index, pod in self._pods.items():
            keys = tuple(each.topology_key for each in pod.inter_pod.hard_spread)
            for spread in pod.inter_pod.hard_spread:
                nodes = self._cluster.selection.spread_nodes(spread, pod.constraints, keys).copy()
                self._keep_to([index], nodes)
                if self._cluster.selector_counts.matches(spread.pods, pod):
                    alike.setdefault((spread, nodes.tobytes()), (spread, nodes, []))[2].append(
                        index
                    )
        for spread, nodes, classes in alike.values():
            running = self._running(PodQuery((spread.pods,), skips_terminating=True))
            if (codes := self._codes(spread.topology_key)) is None:
                self._spread_over_nodes(spread, classes, running, nodes & self._exists)
                continue
            counted = nodes & self._exists
            totals = np.bincount(codes[counted], running[counted])
            by_domain = {code: int(totals[code]) for code in np.unique(codes[counted]).tolist()}
            codes = np.where(nodes, codes, -1)
            yield Spread(classes, codes, by_domain, spread.max_skew, spread.min_domains)

    def _spread_over_nodes(
        self, spread: inter_pod.Spread, classes: list[int], running: Ints, existing: Mask
    ) -> None:
        """No node may get far ahead of the existing node that can hold the fewest."""
        if existing.any():
            reach = running + sum(self._classes[each].slots for each in classes)
            most = np.maximum(reach[existing].min() + spread.max_skew - running, 0)
            for each in classes:
                self._classes[each].slots = np.minimum(self._classes[each].slots, most)

    def _keep_to(self, classes: Sequence[int], nodes: Mask) -> None:
        for each in classes:
            self._classes[each].slots = self._classes[each].slots * nodes

    def _matching(self, matches: Sequence[PodMatch]) -> list[int]:
        selects = self._cluster.selector_counts.matches
        return [n for n, pod in self._pods.items() if all(selects(each, pod) for each in matches)]

    def _running(self, query: PodQuery) -> Ints:
        found, by_node = (
            self._cluster.selector_counts.count(query),
            np.zeros_like(self._exists, int),
        )
        by_node[found.rows] = found.counts
        return by_node

    def _codes(self, key: str) -> Ints | None:
        if key == HOSTNAME:
            return None
        codes = self._cluster.attributes.label(key).codes().astype(np.int64)
        return np.where(codes == MISSING, -1, codes)


def _domain_size(template: Template, part: GangPart) -> int | None:
    """The most nodes in a new domain that meets the gang's limit."""
    tier, label = part.limit.tier, part.limit.label
    meeting = [
        each
        for each in template.levels
        if (each.name == label if tier is None else each.tier is not None and each.tier <= tier)
    ]
    return meeting[-1].size if meeting else None
