"""The waiting pods in groups of like ones, so that what they may need can be summed up quickly."""

import functools
import itertools
from collections import Counter
from typing import NamedTuple

from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.exclusive import NO_USE
from lambdag.model.pods.inter_pod import NO_INTER_POD_RULES
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values.indexes import tally
from lambdag.model.values.quantity import Resources
from lambdag.planner.steps import Budget

_PODS_PER_UNIT = 3


class Ties(NamedTuple):
    """What, besides room and the nodes' labels and taints, limits where a pod can go."""

    uses: frozenset[str] = frozenset()  # Of "ports", "volumes" and "devices".
    seeks_pods: bool = False  # By a required affinity, or a hard spread.
    avoids_pods: bool = False
    namespaces: frozenset[str] | None = frozenset()  # That those terms select; None for any.

    def may_select(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


_NO_TIES = Ties()


class GroupKey(NamedTuple):
    """What the pods of a group share."""

    namespace: str
    gang: GangId | None
    priority: int
    may_preempt: bool
    constraints: NodeConstraints
    resources: tuple[str, ...]
    ties: Ties


class Group:
    """Waiting pods that differ at most in their amounts, labels and terms."""

    def __init__(self, key: GroupKey, first: Pod) -> None:
        self.key = key
        self.pods: dict[str, Pod] = {}  # In order of arrival.
        self.requests: Counter[Resources] = Counter()
        # No pod asks for less or more. They are not narrowed when a pod leaves.
        self.least = self.most = first.requests

    def add(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        if pod.requests not in self.requests:
            self.least = tuple(map(min, self.least, pod.requests))
            self.most = tuple(map(max, self.most, pod.requests))
        self.requests[pod.requests] += 1

    def remove(self, uid: str) -> None:
        tally(self.requests, self.pods.pop(uid).requests, -1)


class Backlog:
    """All queued pods that have no gate. Most are placed before anyone asks, and never grouped."""

    def __init__(self) -> None:
        self.groups: dict[GroupKey, Group] = {}
        self.group_of: dict[str, Group] = {}
        self._ungrouped: dict[str, Pod] = {}

    def record(self, pod: Pod, sign: int) -> None:
        if sign > 0:
            self._ungrouped[pod.uid] = pod
        elif self._ungrouped.pop(pod.uid, None) is None:
            group = self.group_of.pop(pod.uid)
            group.remove(pod.uid)
            if not group.pods:
                del self.groups[group.key]

    def catch_up(self, budget: Budget) -> bool:
        """Put more pods in their groups. True if the groups now hold them all."""
        most = max(int(budget.left), 1) * _PODS_PER_UNIT
        pods = list(itertools.islice(self._ungrouped.values(), most))
        for pod in pods:
            del self._ungrouped[pod.uid]
            names = _names(pod.requests)
            shared = pod.namespace, pod.gang, pod.priority, pod.may_preempt, pod.constraints
            key = GroupKey(*shared, names, ties_of(pod))
            if (group := self.groups.get(key)) is None:
                group = self.groups[key] = Group(key, pod)
            group.add(pod)
            self.group_of[pod.uid] = group
        budget.left -= len(pods) // _PODS_PER_UNIT
        return not self._ungrouped


def ties_of(pod: Pod) -> Ties:
    has_volumes = pod.pvcs or pod.inline_attachables or pod.disks != NO_USE
    rules, has_ports = pod.inter_pod, pod.ports != NO_USE
    if rules is NO_INTER_POD_RULES and not (has_volumes or has_ports or pod.resource_claims):
        return _NO_TIES
    uses = {"ports": has_ports, "volumes": has_volumes, "devices": pod.resource_claims}
    matches = rules.hard_matches
    namespaces = frozenset(name for each in matches for name in each.namespaces)
    return Ties(
        frozenset(name for name, is_used in uses.items() if is_used),
        bool(rules.affinity or rules.hard_spread),
        bool(rules.anti_affinity),
        namespaces if all(each.namespace_selector is None for each in matches) else None,
    )


@functools.lru_cache(maxsize=1024)
def _names(requests: Resources) -> tuple[str, ...]:
    return tuple(name for name, _ in requests)
