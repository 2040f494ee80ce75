"""A gang's waiting pods, arranged as the all-or-nothing units that the search places."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.tree import ROOT, Tree
from lambdag.kernels.jit import Ints
from lambdag.model.pods.membership import TIER_KEY, Closeness, GangId
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import Resources
from lambdag.model.values.text import natural_order
from lambdag.planner.gangs.spec import Obstacle, Terms


@dataclass(eq=False)
class Unit:
    pods: list[Pod]  # All of them, in order of rank.
    needed: int  # The fewest of them that can be enough.
    is_enough: Callable[[list[Pod]], bool]
    anchors: list[int]  # The rows of the members that already have one.
    keeps_close: bool
    highest_tier: int | None = None  # Only if it is hard.
    parts: list["Unit"] = field(default_factory=list)

    @functools.cached_property
    def kinds(self) -> list[list[Pod]]:
        return kinds_of(self.pods)

    @functools.cached_property
    def requests(self) -> Resources:
        total: Counter[str] = Counter()
        for kind in self.kinds:
            total.update({name: len(kind) * amount for name, amount in kind[0].requests})
        return tuple(total.items())

    @functools.cached_property
    def loose_pods(self) -> list[Pod]:
        """Those that are in no part."""
        in_parts = {pod.uid for part in self.parts for pod in part.pods}
        return [pod for pod in self.pods if pod.uid not in in_parts]

    def domains(self, tree: Tree, within: int = ROOT) -> Ints:
        """Those that it may be placed in. The root is no real domain, so it meets no hard limit."""
        if not self.keeps_close:
            return np.array([within])
        domains = tree.within(within)
        if (lowest := tree.lowest_over(self.anchors)) is not None:
            domains = np.intersect1d(domains, list(tree.upwards(lowest)))
        if self.highest_tier is None:
            return domains if len(domains) else np.array([within])
        allowed: Ints = domains[(tree.tiers[domains] <= self.highest_tier) & (domains != ROOT)]
        return allowed


def kind_of(pod: Pod) -> Hashable:
    """Unlike `shape`, it leaves out the labels and claims that set ranks apart."""
    devices = tuple(use.template or use.key for use in pod.device_claims)
    return pod.requests, pod.constraints, pod.peers, pod.ports, pod.priority, pod.blocker, devices


def kinds_of(pods: Sequence[Pod]) -> list[list[Pod]]:
    kinds: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        kinds.setdefault(kind_of(pod), []).append(pod)
    return list(kinds.values())


class Arrangement:
    """Raises `Obstacle` if the gang cannot be tried."""

    def __init__(
        self,
        cluster: Cluster,
        gang: GangId,
        terms: Terms,
        waiting: Sequence[Pod],
        default: Closeness | None,
        is_hopeless: Callable[[Pod], bool],
    ) -> None:
        self._is_hopeless = is_hopeless
        self._cluster = cluster
        self._gang = gang
        self._terms = terms
        self._closeness = terms.closeness or default
        placed = cluster.rosters.placed(gang)
        self._row_of = {pod.uid: row for pod, row in placed}
        self._settled = [pod for pod, _ in placed] + cluster.rosters.succeeded(gang)
        self._settled_by_group = terms.subgroups(self._settled)
        ranked = sorted(waiting, key=_rank)
        # The members of a subgroup that is not complete can go nowhere yet.
        self.early = {
            pod.uid
            for key, pods in (terms.subgroups(ranked) if terms.policies else {}).items()
            if key and len(pods) + len(self._settled_by_group.get(key, ())) < key.policy.size
            for pod in pods
        }
        ready = [pod for pod in ranked if pod.uid not in self.early]
        lack = terms.lack(self._settled + ready)
        if lack or not ready:
            raise Obstacle.waiting(gang, lack or "the other members of a subgroup")
        self.whole = self._unit(ready)

    @functools.cached_property
    def core(self) -> Unit:
        """Just enough of the pods, so that the others cannot take the room that these need."""
        if self.whole.needed >= len(self.whole.pods):
            return self.whole
        terms, pods = self._terms, sorted(self.whole.pods, key=self._is_hopeless)
        chosen: dict[str, Pod] = {}
        groups = terms.subgroups(pods)
        for policy in terms.policies:
            has = self._settled_by_group
            whole = {
                key for key in has if key and key.policy == policy and len(has[key]) >= policy.size
            }
            own = [key for key in groups if key and key.policy == policy and key not in whole]
            for key in own[: max(policy.minimum - len(whole), 0)]:
                chosen |= {pod.uid: pod for pod in groups[key]}
        for role, count in terms.roles.items():
            count -= sum(_role(pod) == role for pod in (*self._settled, *chosen.values()))
            others = [pod for pod in pods if _role(pod) == role and pod.uid not in chosen]
            chosen |= {pod.uid: pod for pod in others[: max(count, 0)]}
        for subgroup, members in groups.items():
            for piece in [members] if subgroup else [[pod] for pod in members]:
                if len(chosen) < self.whole.needed:
                    chosen |= {pod.uid: pod for pod in piece}
        if len(chosen) == len(pods):
            return self.whole
        return self._unit([pod for pod in self.whole.pods if pod.uid in chosen])

    def _unit(self, pods: list[Pod]) -> Unit:
        terms, settled = self._terms, self._settled
        unit = Unit(
            pods,
            max(terms.minimum - len(settled), 1),
            lambda placed: terms.lack(settled + placed) is None,
            list(self._row_of.values()),
            self._closeness is not None,
            self._highest_tier(self._closeness),
        )
        for key, members in terms.subgroups(pods).items() if terms.policies else ():
            if key is not None:
                others, closeness = self._settled_by_group.get(key, []), key.policy.closeness
                part = Unit(
                    members,
                    max(key.policy.size - len(others), 1),
                    lambda _: True,
                    [self._row_of[pod.uid] for pod in others if pod.uid in self._row_of],
                    unit.keeps_close or closeness is not None,
                    self._highest_tier(closeness),
                )
                unit.parts.append(part)
        return unit

    def _highest_tier(self, closeness: Closeness | None) -> int | None:
        if closeness is None or closeness.mode == "soft":
            return None
        if (tier := closeness.highest_tier) is None:
            cause = f"hard topology needs a highest tier, in {TIER_KEY} or the PodGroup"
            raise Obstacle.invalid(self._gang, cause)
        if isinstance(tier, int):
            return tier
        if len(tiers := self._cluster.topology.tree.tiers_named(tier) if tier else set()) != 1:
            how_many = "more than one" if tiers else "no"
            raise Obstacle.invalid(self._gang, f"{how_many} tier is named {tier[:253]!r}")
        return tiers.pop()


def _role(pod: Pod) -> str:
    return pod.member.role if pod.member else ""


def _rank(pod: Pod) -> tuple[object, ...]:
    return _role(pod), pod.member and pod.member.rank, natural_order(pod.name)
