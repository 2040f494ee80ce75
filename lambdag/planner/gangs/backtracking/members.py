"""Sorts a sub-gang's members into kinds, and finds the rules that hold between those."""

import itertools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.filters import signatures
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.exclusive import ExclusiveUse
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps

# With more signatures than this, the bounds tell pods apart only by what they ask of a node.
_MOST_EXACT_SIZES = 5


@dataclass(eq=False)
class Group:
    """The sub-gang that is searched for, or a part of it that has a hard limit."""

    sub_gang: SubGang
    codes: Ints | None  # As in `SubGang.domain_codes`.
    outer: "Group | None"
    kinds: range = range(0)  # With those of the groups within it.
    inner: list["Group"] = field(default_factory=list)
    outline: Hashable = None  # Equal for groups that could swap places, if no pod had a node.

    def upwards(self) -> Iterator["Group"]:
        yield self
        if self.outer is not None:
            yield from self.outer.upwards()


class Kind(NamedTuple):
    """Members that could swap nodes: they are in one group, and no filter tells them apart."""

    pods: list[Pod]
    signature: int
    group: Group


class Conflict(NamedTuple):
    """Pods of the `holders` kinds share no domain with those of the `avoided` kinds."""

    key: str | None  # The label of the domains. None stands for the node itself.
    holders: Mask
    avoided: Mask


class Affinity(NamedTuple):
    """Pods of the `holders` kinds need a pod that matches all the terms, as the `partners` do."""

    terms: tuple[AffinityTerm, ...]
    holders: Mask
    partners: Mask


class Members:
    """A sub-gang's kinds and groups. It holds for every domain. Call `sort` first."""

    def __init__(self, cluster: Cluster, sub_gang: SubGang) -> None:
        self._cluster = cluster
        self.sub_gang = sub_gang
        self.kinds: list[Kind] = []
        self.groups: list[Group] = []  # Each is before those within it.
        self.kind_of: dict[str, int] = {}  # By uid.
        self.samples: list[Pod] = []  # By signature.
        self.conflicts: list[Conflict] = []
        self.affinities: list[Affinity] = []
        self._signatures: dict[str, int] = {}  # By uid.
        self._codes: dict[bytes, Ints] = {}

    def sort(self) -> Steps[None]:
        yield from self._sign()
        yield from self._add_group(self.sub_gang, None)
        self.signatures: Ints = np.array([kind.signature for kind in self.kinds])
        yield from self._find_rules()

    def have_own_ties(self) -> bool:
        """Whether devices, volumes or their limits tell nodes apart in ways only filters see."""
        are_plain = self._cluster.extended.are_plain
        return any(not are_plain(p) or p.pvcs or p.inline_attachables for p in self.samples)

    def are_plain(self) -> bool:
        """Whether no choice of a node or of a member can be wrong, so that greedy is exact."""
        pod, sub_gang = self.samples[0], self.sub_gang
        rules = pod.inter_pod
        return not (
            len(self.samples) > 1
            or sub_gang.parts
            or any(each.role != pod.role for each in sub_gang.pods)
            or pod.pvcs
            or (pod.resource_claims and not self.own_devices(pod))
            or rules.affinity
            or len(rules.hard_spread) + len({each.key for each in self.conflicts}) > 1
        )

    def by_kind(self, by_signature: list[bool]) -> Mask:
        return np.array(by_signature)[self.signatures]

    def sizes(self) -> Ints:
        """By kind, a number for what the bounds see of it. There are few, even with many kinds."""
        if len(self.samples) <= _MOST_EXACT_SIZES:
            return self.signatures
        numbers: dict[Hashable, int] = {}
        keys = [(p.requests, p.constraints, p.ports, self.own_devices(p)) for p in self.samples]
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])[self.signatures]

    def own_devices(self, pod: Pod) -> Hashable:
        """What its claims ask for, if they are all its own and have no devices yet."""
        cluster = self._cluster
        if not cluster.needs_devices(pod) or resource_claims.find_problem(cluster, pod):
            return None
        claims = list(resource_claims.found(cluster, pod))
        are_open = not any(map(cluster.allocations.choice_for, claims))
        are_own = all(claim.controller_uid == pod.uid for claim in claims)
        extended = cluster.extended.claim_for(pod, cluster.extended.of(pod))
        claims += [extended] if extended else []
        return tuple(claim.spec for claim in claims) if are_open and are_own else None

    def _sign(self) -> Steps[None]:
        cluster, pods, numbers = self._cluster, self.sub_gang.pods, dict[Hashable, int]()
        rules = {pod.inter_pod for pod in pods}
        matches = list({match for each in rules for match in each.hard_matches})
        as_filtered = signatures.labels_as_filtered(cluster)
        signature = Signature(
            signatures.READS,
            labels=lambda pod: (
                as_filtered(pod),
                *(cluster.selector_counts.matches(match, pod) for match in matches),
            ),
            resource_claims=lambda pod: self.own_devices(pod) or pod.resource_claims,
        )
        for pod in pods:
            number = self._signatures[pod.uid] = numbers.setdefault(signature(pod), len(numbers))
            if number == len(self.samples):
                self.samples.append(pod)
            yield 2 + len(matches) // 4

    def _add_group(self, sub_gang: SubGang, outer: Group | None) -> Steps[Group]:
        if (codes := sub_gang.domain_codes(self._cluster)) is not None:
            codes = self._codes.setdefault(codes.tobytes(), codes)  # Equal limits share an array.
            yield 10 + len(codes) // 100
        self.groups.append(group := Group(sub_gang, codes, outer))
        first, by_signature = len(self.kinds), dict[int, list[Pod]]()
        pods, hard_parts = _up_to_hard_limits(sub_gang)
        for pod in pods:
            by_signature.setdefault(self._signatures[pod.uid], []).append(pod)
        for signature, alike in sorted(by_signature.items()):
            self.kind_of |= {pod.uid: len(self.kinds) for pod in alike}
            self.kinds.append(Kind(alike, signature, group))
        for part in hard_parts:
            group.inner.append((yield from self._add_group(part, group)))
        group.kinds = range(first, len(self.kinds))
        group.outline = id(codes), *sorted(by_signature), *(each.outline for each in group.inner)
        return group

    def _find_rules(self) -> Steps[None]:
        samples, matches = self.samples, self._cluster.selector_counts.matches
        by_kind = self.by_kind
        for term in dict.fromkeys(t for pod in samples for t in pod.inter_pod.anti_affinity):
            holders = by_kind([term in pod.inter_pod.anti_affinity for pod in samples])
            if (avoided := by_kind([matches(term.pods, pod) for pod in samples])).any():
                self.conflicts.append(Conflict(term.topology_key, holders, avoided))
            yield len(samples)
        for use in dict.fromkeys(u for pod in samples for u in _uses(pod) if u.conflicts):
            holders = by_kind([use in _uses(pod) for pod in samples])
            avoided = by_kind([any(_excludes(use, u) for u in _uses(pod)) for pod in samples])
            self.conflicts.append(Conflict(None, holders, avoided))
            yield len(samples)
        for terms in filter(None, dict.fromkeys(pod.inter_pod.affinity for pod in samples)):
            holders = by_kind([pod.inter_pod.affinity == terms for pod in samples])
            partners = by_kind([all(matches(t.pods, pod) for t in terms) for pod in samples])
            self.affinities.append(Affinity(terms, holders, partners))
            yield len(samples)


def label_codes(cluster: Cluster, key: str) -> Ints:
    """By node, a code for its value of the label, or -1."""
    codes = cluster.attributes.label(key).codes().astype(np.int64)
    return np.where(codes == MISSING, -1, codes)


def _up_to_hard_limits(sub_gang: SubGang) -> tuple[list[Pod], list[SubGang]]:
    """Its outermost parts that have a hard limit, after the pods that are in none of those."""
    within = [([], [p]) if p.limit.is_hard else _up_to_hard_limits(p) for p in sub_gang.parts]
    pods = itertools.chain(sub_gang.loose_pods, *(pods for pods, _ in within))
    return list(pods), [part for _, parts in within for part in parts]


def _uses(pod: Pod) -> tuple[ExclusiveUse, ExclusiveUse]:
    return pod.ports, pod.disks


def _excludes(use: ExclusiveUse, other: ExclusiveUse) -> bool:
    return not set(use.conflicts).isdisjoint(other.holds)
