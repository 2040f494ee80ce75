"""What placed pods impose on newcomers, counted per node: their terms, ports, disks and claims."""

from collections.abc import Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from lambdag.cluster.changes import Changes
from lambdag.cluster.nodes.counts import Counts, RowCounts, net
from lambdag.cluster.pods import exclusions
from lambdag.cluster.pods.match_index import MatchIndex
from lambdag.cluster.pods.reliances import Reliances
from lambdag.cluster.pods.selector_counts import SelectorCounts
from lambdag.model.pods.exclusive import Token
from lambdag.model.pods.inter_pod import NO_INTER_POD_RULES, AffinityTerm
from lambdag.model.pods.pod import Pod
from lambdag.model.values.selectors import PodMatch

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


class _TermPart(NamedTuple):
    """A part of a split term. Terms that differ only in what they exclude share their whole."""

    whole: AffinityTerm
    sign: int
    pods: PodMatch


def _parts(term: AffinityTerm) -> list[_TermPart]:
    parts = exclusions.split(term.pods)
    whole = AffinityTerm(term.topology_key, parts[0].pods)
    return [_TermPart(whole, *each) for each in parts]


class TermCounts(_Counts[_TermPart]):
    """A number by node for the affinity terms, with an index of the pods that they select."""

    def __init__(self, selector_counts: SelectorCounts) -> None:
        super().__init__()
        self._selector_counts = selector_counts
        self._index: MatchIndex[_TermPart] = MatchIndex()
        self.generation = 0  # It grows with each term that is new.

    def record(self, term: AffinityTerm, row: int, amount: int) -> AffinityTerm:
        """Returns the term under which `naming` gives it."""
        for part in _parts(term):
            if part not in self.by_key:
                self._index.add(part, part.pods)
                self.generation += 1
            self.add(part, row, amount)
            if part not in self.by_key:
                self._index.discard(part)
        return part.whole

    def naming(self, pod: Pod) -> Iterator[tuple[AffinityTerm, Counts]]:
        """The numbers of the terms that select the pod, summed for those that share a whole."""
        return self.summed(self.selecting(pod))

    def summed(self, selecting: list[_TermPart]) -> Iterator[tuple[AffinityTerm, Counts]]:
        """Like `naming`, from what `selecting` gave in this generation."""
        by_whole: dict[AffinityTerm, list[tuple[int, RowCounts]]] = {}
        for part in filter(self.by_key.__contains__, selecting):
            by_whole.setdefault(part.whole, []).append((part.sign, self.by_key[part]))
        for whole, parts in by_whole.items():
            if len((counts := net(parts)).rows):
                yield whole, counts

    def selecting(self, pod: Pod) -> list[_TermPart]:
        """Pods for which these are the same are selected by the same terms."""
        matches = self._selector_counts.matches
        return [part for part in self._index.candidates(pod) if matches(part.pods, pod)]


class ExistingPodConstraints:
    """The ports, disks, claims and terms of the placed pods."""

    def __init__(self, selector_counts: SelectorCounts, changes: Changes) -> None:
        self._changes = changes
        self._tokens: _Counts[Token] = _Counts()
        self.anti_affinity_counts = TermCounts(selector_counts)  # Pods, by their required terms.
        self.affinity_weights = TermCounts(selector_counts)  # Signed, by the terms that only score.
        self.reliances = Reliances(selector_counts)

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
        self.reliances.record(pod, row, sign)
        for term in pod.inter_pod.anti_affinity:
            whole = self.anti_affinity_counts.record(term, row, sign)
            if sign < 0:
                self._changes.keys.append(whole)
        for term in pod.inter_pod.affinity:
            self.affinity_weights.record(term, row, sign * _REQUIRED_AFFINITY_WEIGHT)
        for weight, term in pod.inter_pod.preferred:
            self.affinity_weights.record(term, row, sign * weight)


def claim_token(claim_key: str) -> Token:
    return "claim", claim_key
