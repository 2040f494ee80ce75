"""The sets of a gang's members that Kueue's and KAI's annotations keep close."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import Closeness, GangId, GangNotReady
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.nesting import Nest


def close_sets(
    cluster: Cluster, gang: GangId, waiting: list[Pod], settled: list[Pod], rows: Mapping[str, int]
) -> Iterator[tuple[Closeness, Nest]]:
    """Those in which we have a node to choose. Raises `GangNotReady` if one is invalid."""
    asked = {each for pod in waiting for each in _of(pod) if not each.is_decided}
    others = _by_set(settled) if asked else {}
    for key, pods in _by_set(waiting).items() if asked else ():
        if key not in asked or not _is_usable(gang, key):
            continue
        if key.size and key.number is None:
            nodes = cluster.table.nodes
            begun = defaultdict[object, list[Pod]](list)
            for pod in others.get(key, ()):
                if pod.uid in rows and (node := nodes[rows[pod.uid]]):
                    begun[node.labels.get(str(key.topology.highest_tier))].append(pod)
            for own, mates in _slices(pods, list(begun.values()), key.size):
                yield key, Nest(own, mates, key.topology)
        else:
            yield key, Nest(pods, others.get(key, []), key.topology)


def _of(pod: Pod) -> tuple[Closeness, ...]:
    return pod.member.closeness if pod.member else ()


def _by_set(pods: list[Pod]) -> dict[Closeness, list[Pod]]:
    found = defaultdict[Closeness, list[Pod]](list)
    for pod in pods:
        for key in dict.fromkeys(each._replace(is_decided=False) for each in _of(pod)):
            found[key].append(pod)
    return found


def _is_usable(gang: GangId, key: Closeness) -> bool:
    """A preference that makes no sense is dropped. A requirement raises `GangNotReady`."""
    if not key.is_required:
        return key.size != 0
    if key.problem or key.size == 0:
        raise GangNotReady.invalid(
            gang, key.problem or f"the annotation {key.annotation} needs a size"
        )
    return True


def _slices(
    pods: list[Pod], begun: Sequence[list[Pod]], size: int
) -> Iterator[tuple[list[Pod], list[Pod]]]:
    """Pods with no index first fill up the slices that are short in some domain."""
    start = 0
    for mates in begun:
        if own := pods[start : start + -len(mates) % size]:
            start += len(own)
            yield own, mates
    for first in range(start, len(pods), size):
        yield pods[first : first + size], []
