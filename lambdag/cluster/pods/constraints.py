"""What placed pods impose on newcomers, counted per node: their terms, ports, disks and claims."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from lambdag.cluster.changes import Changes
from lambdag.cluster.nodes.counts import RowCounts
from lambdag.cluster.pods.match_index import MatchIndex
from lambdag.cluster.pods.selector_counts import SelectorCounts
from lambdag.model.pods.exclusive import Token
from lambdag.model.pods.inter_pod import NO_INTER_POD_RULES, AffinityTerm
from lambdag.model.pods.pod import Pod

Key = TypeVar("Key", bound=Hashable)
# kube-scheduler's hardPodAffinityWeight: how much a required affinity attracts the pods it names.
_REQUIRED_AFFINITY_WEIGHT = 1


class _Counts(Generic[Key]):
    def __init__(self) -> None:
        self.by_key: dict[Key, RowCounts] = {}

    def add(self, key: Key, row: int, amount: int) -> None:
        if key not in self.by_key:
            self.by_key[key] = RowCounts()
        self.by_key[key].add(row, amount)
        if not self.by_key[key]:
            del self.by_key[key]


class TermCounts(_Counts[AffinityTerm]):
    """A number by node for each affinity term, with an index of the pods that it selects."""

    def __init__(self, selector_counts: SelectorCounts) -> None:
        super().__init__()
        self._selector_counts = selector_counts
        self._index: MatchIndex[AffinityTerm] = MatchIndex()
        self.generation = 0  # It grows with each term that is new.

    def add(self, key: AffinityTerm, row: int, amount: int) -> None:
        if key not in self.by_key:
            self._index.add(key, key.pods)
            self.generation += 1
        super().add(key, row, amount)
        if key not in self.by_key:
            self._index.discard(key)

    def naming(self, pod: Pod) -> Iterator[tuple[AffinityTerm, RowCounts]]:
        for term in self._index.candidates(pod):
            if self._selector_counts.matches(term.pods, pod):
                yield term, self.by_key[term]


class ExistingPodConstraints:
    """The ports, disks, claims and terms of the placed pods."""

    def __init__(self, selector_counts: SelectorCounts, changes: Changes) -> None:
        self._changes = changes
        self._tokens: _Counts[Token] = _Counts()
        self.terms_recorded = 0
        self.anti_affinity_counts = TermCounts(selector_counts)  # Pods, by their required terms.
        self.affinity_weights = TermCounts(selector_counts)  # Signed, by the terms that only score.

    def holders(self, token: Token) -> RowCounts:
        return self._tokens.by_key.get(token) or RowCounts()

    def record(self, pod: Pod, row: int, sign: int) -> None:
        if pod.ports.holds or pod.disks.holds or pod.pvcs:
            self._record_tokens(pod, row, sign)
        if pod.inter_pod is not NO_INTER_POD_RULES:
            self._record_terms(pod, row, sign)

    def _record_tokens(self, pod: Pod, row: int, sign: int) -> None:
        claims = (claim_token(use.key) for use in pod.pvcs)
        for token in (*pod.ports.holds, *pod.disks.holds, *claims):
            self._tokens.add(token, row, sign)
            if sign < 0:
                self._changes.keys.append(token)

    def _record_terms(self, pod: Pod, row: int, sign: int) -> None:
        self.terms_recorded += 1
        for term in pod.inter_pod.anti_affinity:
            self.anti_affinity_counts.add(term, row, sign)
            if sign < 0:
                self._changes.keys.append(term)
        for term in pod.inter_pod.affinity:
            self.affinity_weights.add(term, row, sign * _REQUIRED_AFFINITY_WEIGHT)
        for weight, term in pod.inter_pod.preferred:
            self.affinity_weights.add(term, row, sign * weight)


def claim_token(claim_key: str) -> Token:
    return "claim", claim_key
