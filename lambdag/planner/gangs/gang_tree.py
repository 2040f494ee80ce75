"""Arranges a gang's waiting pods as sub-gangs, by its spec."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lambdag.cluster.pods.gangs import Gang
from lambdag.cluster.state import Cluster
from lambdag.filters import signatures
from lambdag.model.gangs.spec import GangNotReady, GangSpec, TopologyConstraint
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.model.values.text import natural_order
from lambdag.planner.gangs.limits import limit_of
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps

# Members that are replicas of one template are placed as a set.
_POD_SET = Signature(
    signatures.READS - signatures.PER_REPLICA,
    resource_claims=lambda pod: tuple(use.template or use.key for use in pod.resource_claims),
)


class Ranked(NamedTuple):
    """A gang's waiting members in order of rank, and by uid the number of each one's pod set."""

    pods: list[Pod]
    set_numbers: dict[str, int]


def rank(pods: Sequence[Pod]) -> Steps[Ranked]:
    ranks, numbers, set_numbers = dict[str, Any](), dict[Hashable, int](), dict[str, int]()
    for pod in pods:
        ranks[pod.uid] = _rank(pod)
        set_numbers[pod.uid] = numbers.setdefault(_POD_SET(pod), len(numbers))
        yield 2
    ranked = sorted(pods, key=lambda pod: ranks[pod.uid])
    yield len(pods) // 2
    return Ranked(ranked, set_numbers)


class GangTree:
    """A gang as sub-gangs: `whole`, and `min_members`. Raises `GangNotReady`."""

    def __init__(
        self,
        cluster: Cluster,
        gang: Gang,
        spec: GangSpec,
        waiting: Ranked,
        default: TopologyConstraint | None,
        is_hopeless: Callable[[Pod], bool],
    ) -> None:
        self._is_hopeless = is_hopeless
        self._cluster = cluster
        self._gang = gang.id
        self._spec = spec
        self._topology = spec.topology or default
        placed = gang.placements()
        self._row_of = {pod.uid: row for pod, row in placed}
        self._settled = [pod for pod, _ in placed] + gang.succeeded()
        self._settled_by_group = spec.subgroups(self._settled)
        ranked, self._set_numbers = waiting
        # The members of a subgroup that is not complete can go nowhere yet.
        self.early = {
            pod.uid
            for key, pods in (spec.subgroups(ranked) if spec.policies else {}).items()
            if key and len(pods) + len(self._settled_by_group.get(key, ())) < key.policy.size
            for pod in pods
        }
        ready = [pod for pod in ranked if pod.uid not in self.early]
        lack = spec.lack(self._settled + ready)
        if lack or not ready:
            raise GangNotReady.waiting(gang.id, lack or "the other members of a subgroup")
        self.whole = self._sub_gang(ready)

    @functools.cached_property
    def min_members(self) -> SubGang:
        """Just enough of the pods, so that the others cannot take the room that these need."""
        if self.whole.needed >= len(self.whole.pods):
            return self.whole
        spec, pods = self._spec, sorted(self.whole.pods, key=self._is_hopeless)
        chosen: dict[str, Pod] = {}
        groups = spec.subgroups(pods)
        for policy in spec.policies:
            has = self._settled_by_group
            whole = {
                key for key in has if key and key.policy == policy and len(has[key]) >= policy.size
            }
            own = [key for key in groups if key and key.policy == policy and key not in whole]
            for key in own[: max(policy.minimum - len(whole), 0)]:
                chosen |= {pod.uid: pod for pod in groups[key]}
        for role, count in spec.roles.items():
            count -= sum(pod.role == role for pod in (*self._settled, *chosen.values()))
            others = [pod for pod in pods if pod.role == role and pod.uid not in chosen]
            chosen |= {pod.uid: pod for pod in others[: max(count, 0)]}
        for subgroup, members in groups.items():
            for piece in [members] if subgroup else [[pod] for pod in members]:
                if len(chosen) < self.whole.needed:
                    chosen |= {pod.uid: pod for pod in piece}
        if len(chosen) == len(pods):
            return self.whole
        return self._sub_gang([pod for pod in self.whole.pods if pod.uid in chosen])

    def is_still_met_by(self, rows: Mapping[str, int]) -> bool:
        """Whether a trial on these rows does for the gang and the network as they are today."""
        gang = self._cluster.gangs[self._gang]
        placed = gang.placed()  # With those of the trial.
        try:
            spec = gang.spec(placed + self.whole.pods)
        except GangNotReady:
            return False
        return (
            replace(spec, minimum=self._spec.minimum) == self._spec
            and spec.lack(placed + gang.succeeded()) is None
            and self.whole.allows(self._cluster, rows)
        )

    def _sub_gang(self, pods: list[Pod]) -> SubGang:
        spec, settled = self._spec, self._settled
        sub_gang = SubGang(
            pods,
            max(spec.minimum - len(settled), 1),
            lambda placed: spec.lack(settled + placed) is None,
            list(self._row_of.values()),
            self._topology is not None,
            limit_of(self._cluster, self._gang, self._topology),
            set_numbers=self._set_numbers,
            bound_pods=[pod for pod in settled if pod.uid in self._row_of],
        )
        sub_gang.kept_apart = self._kept_apart(sub_gang)
        for key, members in spec.subgroups(pods).items() if spec.policies else ():
            if key is not None:
                others, topology = self._settled_by_group.get(key, []), key.policy.topology
                part = SubGang(
                    members,
                    max(key.policy.size - len(others), 1),
                    lambda _: True,
                    [self._row_of[pod.uid] for pod in others if pod.uid in self._row_of],
                    sub_gang.keeps_close or topology is not None,
                    limit_of(self._cluster, self._gang, topology),
                    counts_as=(key.policy, len(others)),
                    set_numbers=self._set_numbers,
                    bound_pods=[pod for pod in others if pod.uid in self._row_of],
                )
                sub_gang.parts.append(part)
        return sub_gang

    def _kept_apart(self, sub_gang: SubGang) -> dict[str, str]:
        """For each term that divides the members, the smaller side."""
        matches = self._cluster.selector_counts.matches
        holders: defaultdict[AffinityTerm, set[str]] = defaultdict(set)
        for pod_set in sub_gang.pod_sets:
            for term in pod_set[0].inter_pod.anti_affinity:
                holders[term].update(pod.uid for pod in pod_set)
        found: dict[str, str] = {}
        for term, uids in holders.items():
            if (matched := {pod.uid for pod in sub_gang.pods if matches(term.pods, pod)}) != uids:
                fewer = matched if len(matched) <= len(uids) else uids
                found |= dict.fromkeys(fewer, term.topology_key)
        return found if len(found) < len(sub_gang.pods) else {}


def _rank(pod: Pod) -> tuple[object, ...]:
    # A known job's ranks already put its roles in order.
    return "" if pod.stage else pod.role, pod.member and pod.member.rank, natural_order(pod.name)
