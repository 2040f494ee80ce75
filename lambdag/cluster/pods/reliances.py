"""The hard rules of placed pods that another pod breaks by leaving: affinity and spread.

Kubernetes checks them only when it places their own pod. A move must keep them.
"""

import functools
from collections.abc import Iterator

import msgspec

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.nodes.counts import RowCounts
from lambdag.cluster.pods.match_index import MatchIndex
from lambdag.cluster.pods.selector_counts import SelectorCounts
from lambdag.model.pods.inter_pod import InterPodRules, Spread
from lambdag.model.pods.pod import NodeConstraints, Pod


class PartnerRule(msgspec.Struct, frozen=True, cache_hash=True):
    """A required affinity: one of these pods must be in the holder's domain."""

    pods: PodQuery
    topology_key: str


class SpreadRule(msgspec.Struct, frozen=True, cache_hash=True):
    """A hard spread constraint, with all that decides which nodes form its domains."""

    pods: PodQuery
    spread: Spread
    constraints: NodeConstraints
    required_keys: tuple[str, ...]


Rule = PartnerRule | SpreadRule


def rules_of(pod: Pod) -> tuple[Rule, ...]:
    own = pod.inter_pod
    return _rules(own, pod.constraints) if own.affinity or own.hard_spread else ()


@functools.lru_cache(maxsize=8192)
def _rules(own: InterPodRules, constraints: NodeConstraints) -> tuple[Rule, ...]:
    # kube-scheduler wants one partner that matches all terms, and the API's manual one for each.
    of_all = tuple(term.pods for term in own.affinity)
    rules: list[Rule] = [
        PartnerRule(PodQuery(matches, skips_terminating=True), term.topology_key)
        for term in own.affinity
        for matches in (of_all, (term.pods,))
    ]
    keys = tuple(each.topology_key for each in own.hard_spread)
    rules += (
        SpreadRule(PodQuery((each.pods,), skips_terminating=True), each, constraints, keys)
        for each in own.hard_spread
    )
    return tuple(dict.fromkeys(rules))


class Reliances:
    """The rules of the placed pods that are not terminating, by the pods that they count."""

    def __init__(self, selector_counts: SelectorCounts) -> None:
        self._selector_counts = selector_counts
        self._index: MatchIndex[Rule] = MatchIndex()
        self.holders: dict[Rule, RowCounts] = {}

    def record(self, pod: Pod, row: int, sign: int) -> None:
        for rule in () if pod.terminating else rules_of(pod):
            if (holders := self.holders.get(rule)) is None:
                holders = self.holders[rule] = RowCounts()
                self._index.add(rule, rule.pods.matches[0])
            holders.add(row, sign)
            if not holders:
                del self.holders[rule]
                self._index.discard(rule)

    def counting(self, pod: Pod) -> Iterator[Rule]:
        """The rules that count this pod, which is not placed. Its own spread is among them."""
        counts = self._selector_counts.counts
        for rule in self._index.candidates(pod):
            if counts(rule.pods, pod):
                yield rule
        for rule in rules_of(pod):
            if rule not in self.holders and isinstance(rule, SpreadRule) and counts(rule.pods, pod):
                yield rule
