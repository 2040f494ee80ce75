"""Splits a selector with `NotIn` into selectors that are cheap to count.

In `job Exists, job NotIn [mine]`, each job has a selector of its own that nearly every pod matches.
To keep a count for each would take pods times jobs. But those pods are the ones with `job Exists`,
which all jobs share, less the ones with `job In [mine]` too, which an index finds.
"""

import functools
import itertools
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.cluster.changes import PodQuery
from lambdag.model.values.selectors import PodMatch, Requirement

_MOST_SPLIT = 3  # Each `NotIn` doubles the parts. Any further ones stay in the whole.
_CACHED = 4096


class Part(NamedTuple):
    """Pods to add or to subtract. The first part of a split is the whole that holds the others."""

    sign: int
    pods: PodMatch


@functools.lru_cache(_CACHED)
def split(match: PodMatch) -> tuple[Part, ...]:
    """The signs of the parts that a pod is in add up to 1 if it matches, and else to 0."""
    # The API server appends those of `mismatchLabelKeys`, so the last are the likeliest to differ.
    negated = [each for each in match.selector if each.operator == "NotIn"][-_MOST_SPLIT:]
    rest = tuple(each for each in match.selector if each not in negated)
    excluded = [Requirement(each.key, "In", each.values) for each in negated]
    return tuple(
        Part((-1) ** size, replace(match, selector=rest + some))
        for size in range(len(excluded) + 1)
        for some in itertools.combinations(excluded, size)
    )


@functools.lru_cache(_CACHED)
def split_query(query: PodQuery) -> tuple[tuple[int, PodQuery], ...]:
    """Like `split`. A pod must meet all the query's selectors, so the first takes on the others."""
    first, *others = query.matches
    selector = tuple(dict.fromkeys(each for match in query.matches for each in match.selector))
    namespaces = [replace(match, selector=()) for match in others]
    return tuple(
        (sign, replace(query, matches=(pods, *namespaces)))
        for sign, pods in split(replace(first, selector=selector))
    )
