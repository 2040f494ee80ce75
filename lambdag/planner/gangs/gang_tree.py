"""Arranges a gang's waiting pods as sub-gangs, by its spec."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lambdag.cluster.pods.gangs import Gang
from lambdag.cluster.state import Cluster
from lambdag.filters import signatures
from lambdag.model.gangs import closeness
from lambdag.model.gangs.spec import Census, GangNotReady, GangSpec, TopologyConstraint
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.model.values.text import natural_order
from lambdag.planner.gangs import coordinators
from lambdag.planner.gangs.close_sets import close_sets
from lambdag.planner.gangs.fewest import Fewest
from lambdag.planner.gangs.limits import limit_of
from lambdag.planner.gangs.nesting import Nest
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
        if default is not None and not gang.source.is_declared:
            # A gang that nobody asked for must not stay Pending for it.
            default = TopologyConstraint("soft", default.highest_tier)
        if default and any(
            closeness.is_left_to_kueue(p.annotations, p.closeness) for p in waiting.pods
        ):
            default = None
        self._topology = spec.topology or default
        placed = gang.placements()
        self._row_of = {pod.uid: row for pod, row in placed}
        self._settled = [pod for pod, _ in placed] + gang.succeeded()
        self._settled_by_group = spec.subgroups(self._settled)
        ranked, self._set_numbers = waiting
        ready = _in_complete_subgroups(spec, self._settled, ranked)
        self.early = {pod.uid for pod in ranked} - {pod.uid for pod in ready}
        lack = spec.lack(self._settled + ready)
        if lack or not ready:
            raise GangNotReady.waiting(gang.id, lack or "the other members of a subgroup")
        self.whole = self._sub_gang(ready)

    @functools.cached_property
    def min_members(self) -> SubGang:
        """Just enough of the pods, so that the others cannot take the room that these need."""
        if self.whole.needed >= len(self.whole.pods):
            return self.whole
        chosen = Fewest(self._spec, self._settled, self.whole.pods, self._is_hopeless).uids()
        if len(chosen) == len(self.whole.pods):
            return self.whole
        return self._sub_gang([pod for pod in self.whole.pods if pod.uid in chosen])

    def take_as_minimum(self, pods: list[Pod]) -> None:
        """These pods are enough too, and fit where `min_members` do not."""
        self.min_members = self._sub_gang(pods)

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
        sub_gang = self._from_nest(
            self._nested(pods),
            max(spec.minimum - len(settled), 1),
            lambda placed: spec.lack(settled + placed) is None,
            keeps_close=False,
        )
        sub_gang.kept_apart = self._kept_apart(sub_gang)
        return sub_gang

    def _nested(self, pods: list[Pod]) -> Nest:
        """The gang, with its subgroups, and the other sets of its pods that must be close."""
        spec, whole = self._spec, Nest(pods, self._settled, self._topology)
        # Where two sets overlap in part, a mere wish gives way.
        wishes = deque[Nest]()
        for key, own in spec.subgroups(pods).items():
            nest = Nest(own, self._settled_by_group.get(key, []), key.policy.topology, key)
            if nest.is_hard or spec.counts(key):
                whole.insert(nest)
            else:
                wishes.append(nest)
        for asked, nest in close_sets(self._cluster, self._gang, pods, self._settled, self._row_of):
            if not nest.is_hard:
                wishes.appendleft(nest)
            elif asked.among == closeness.WHOLE_JOB and self._insert_but_coordinators(whole, nest):
                continue
            elif not whole.insert(nest):
                cause = f"the annotation {asked.annotation} cuts across another of its subgroups"
                raise GangNotReady.invalid(self._gang, cause)
        if whole.is_hard and self._insert_but_coordinators(whole, whole):
            whole.topology = None
        for nest in wishes:
            whole.insert(nest)
        return whole

    def _insert_but_coordinators(self, whole: Nest, nest: Nest) -> bool:
        """Have a limit hold for the other pods. False if it must hold for all of them."""
        if not (
            outside := coordinators.outside(self._cluster, self._spec, nest.pods + nest.settled)
        ):
            return False
        waiting, settled = (
            [pod for pod in each if pod.uid not in outside] for each in (nest.pods, nest.settled)
        )
        return not waiting or whole.insert(Nest(waiting, settled, nest.topology))

    def _from_nest(
        self, nest: Nest, needed: int, is_enough: Callable[[list[Pod]], bool], *, keeps_close: bool
    ) -> SubGang:
        parts = list(nest.parts())
        is_only = len(parts) == 1 and len(parts[0].pods) == len(nest.pods) and not parts[0].subgroup
        if is_only and not (keeps_close or nest.topology):  # The part's limit is then its own.
            return self._from_nest(parts[0], needed, is_enough, keeps_close=False)
        bound = [pod for pod in nest.settled if pod.uid in self._row_of]
        sub_gang = SubGang(
            nest.pods,
            needed,
            is_enough,
            [self._row_of[pod.uid] for pod in bound],
            keeps_close or nest.topology is not None,
            limit_of(self._cluster, self._gang, nest.topology),
            bound_pods=bound,
            counts_as=nest.subgroup and (nest.subgroup.policy, len(nest.settled)),
            set_numbers=self._set_numbers,
        )
        for part in parts:
            key = part.subgroup
            # It cannot leave out more pods than the whole can.
            least = len(part.pods) - len(nest.pods) + needed
            sub_gang.parts.append(
                self._from_nest(
                    part,
                    max(key.policy.size - len(part.settled) if key else 0, least, 1),
                    functools.partial(self._completes, part),
                    keeps_close=sub_gang.keeps_close,
                )
            )
        if parts and sum(len(each.pods) for each in parts) == len(nest.pods):
            sub_gang.needed = max(needed, min(each.needed for each in sub_gang.parts))
        return sub_gang

    def _completes(self, part: Nest, placed: list[Pod]) -> bool:
        """Whether it has the parts that it needs. `SubGang.needed` sees to its size."""
        if (key := part.subgroup) is None or not key.policy.parts:
            return True
        return key in Census(self._spec, part.settled + placed).complete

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


def _in_complete_subgroups(spec: GangSpec, settled: list[Pod], pods: list[Pod]) -> list[Pod]:
    """The members of a subgroup that is not complete can go nowhere yet."""
    while spec.policies:
        census = Census(spec, settled + pods)
        if len(kept := [pod for pod in pods if not census.first_incomplete(pod)]) == len(pods):
            break
        pods = kept
    return pods


def _rank(pod: Pod) -> tuple[object, ...]:
    # A known job's ranks already put its roles in order.
    return "" if pod.stage else pod.role, pod.member and pod.member.rank, natural_order(pod.name)
