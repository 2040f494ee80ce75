"""How many pods match a selector on each node, kept up to date as pods come and go."""

from collections import OrderedDict
from collections.abc import Collection

from lambdag.cluster.changes import Changes, PodQuery
from lambdag.cluster.nodes.counts import Counts, RowCounts, net
from lambdag.cluster.objects import Objects
from lambdag.cluster.pods import exclusions
from lambdag.cluster.pods.by_node import PodsByNode
from lambdag.cluster.pods.match_index import MatchIndex
from lambdag.model import catalog
from lambdag.model.pods import groups
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.values.selectors import PodMatch

_CACHED_QUERIES = 16384
_NAMESPACE = None  # Indexed as if it were a label key.


class SelectorCounts:
    """Counts by query. One costs a search when it is first asked, and nothing after that."""

    def __init__(self, placed: PodsByNode, objects: Objects, changes: Changes) -> None:
        self._pods = placed
        self._changes = changes
        self._namespaces = objects.of(catalog.NAMESPACES)
        self._tallies: OrderedDict[PodQuery, RowCounts] = OrderedDict()  # Least recent first.
        self._queries: MatchIndex[PodQuery] = MatchIndex()
        # Uids by label value, only for the keys that some query has named.
        self._uids: dict[str | None, dict[str, set[str]]] = {}
        objects.follow(catalog.NAMESPACES, lambda *_: self._forget_namespace_selections())

    def count(self, query: PodQuery) -> Counts:
        if len(parts := exclusions.split_query(query)) == 1:
            return self._tally(parts[0][1])
        return net([(sign, self._tally(part)) for sign, part in parts])

    def change_key(self, query: PodQuery) -> PodQuery:
        """What to subscribe to, to hear when the query's count may have changed."""
        return exclusions.split_query(query)[0][1]

    def counts(self, query: PodQuery, pod: Pod) -> bool:
        return (
            not (query.skips_terminating and pod.terminating)
            and (query.preemptible_by is None or pod.is_preemptible_by(query.preemptible_by))
            and all(self.matches(match, pod) for match in query.matches)
        )

    def matches(self, match: PodMatch, pod: Pod) -> bool:
        if pod.namespace not in match.namespaces:
            if match.namespace_selector is None:
                return False
            labels = self._namespaces.get(pod.namespace) or {groups.NAMESPACE_NAME: pod.namespace}
            if not selectors.matches(match.namespace_selector, labels):
                return False
        return selectors.matches(match.selector, pod.labels)

    def record(self, pod: Pod, row: int, sign: int) -> None:
        for key in self._uids:
            self._file(key, pod, sign)
        for query in self._queries.candidates(pod) if self._tallies else ():
            if self.counts(query, pod):
                self._tallies[query].add(row, sign)
                self._changes.keys.append(query)

    def _tally(self, query: PodQuery) -> RowCounts:
        if query in self._tallies:
            self._tallies.move_to_end(query)
            return self._tallies[query]
        if len(self._tallies) >= _CACHED_QUERIES:
            self._forget(next(iter(self._tallies)))
        tally = self._tallies[query] = RowCounts()
        self._queries.add(query, query.matches[0])
        for uid in self._candidates(query.matches[0]):
            pod, row = self._pods.by_uid[uid]
            if self.counts(query, pod):
                tally.add(row, 1)
        return tally

    def _candidates(self, match: PodMatch) -> Collection[str]:
        choices = [self._having(r.key, r.values) for r in match.selector if r.operator == "In"]
        if match.namespace_selector is None:
            choices.append(self._having(_NAMESPACE, match.namespaces))
        if not choices:
            return self._pods.by_uid
        return set().union(*min(choices, key=lambda sets: sum(map(len, sets))))

    def _having(self, key: str | None, values: Collection[str]) -> list[set[str]]:
        if values and key not in self._uids:
            self._uids[key] = {}
            for pod, _ in self._pods.by_uid.values():
                self._file(key, pod, +1)
        return [self._uids[key][value] for value in values if value in self._uids[key]]

    def _file(self, key: str | None, pod: Pod, sign: int) -> None:
        value = pod.namespace if key is _NAMESPACE else pod.labels.get(key)
        if value is None:
            return
        uids = self._uids[key].setdefault(value, set())
        if sign > 0:
            uids.add(pod.uid)
        else:
            uids.remove(pod.uid)
            if not uids:
                del self._uids[key][value]

    def _forget_namespace_selections(self) -> None:
        for query in list(self._tallies):
            if any(match.namespace_selector for match in query.matches):
                self._forget(query)
                self._changes.keys.append(query)

    def _forget(self, query: PodQuery) -> None:
        del self._tallies[query]
        self._queries.discard(query)
