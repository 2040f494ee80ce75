"""Says which pods to restart when bound members tie a gang to a domain that has no room."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.domains import Domains, NodeSet
from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Mask
from lambdag.model.gangs.spec import GangId, GangNotReady
from lambdag.model.pods.pod import Pod
from lambdag.model.values.text import natural_order
from lambdag.planner.gangs import replacements
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.gang_tree import GangTree, rank
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import Budget, Steps, finish
from lambdag.scoring.profiles import Profiles

# A trial takes pods off their nodes, so it cannot be suspended. Beyond these, counting decides.
_MOST_PODS_IN_TRIAL = 64
_TRIAL_WORK = 8000
_NAMES_SHOWN = 4


class Advice(NamedTuple):
    """What the members are told."""

    text: str
    is_outdated: Callable[[CapacityBound], bool]  # The domain has filled, or a first has opened.


class _Restart(NamedTuple):
    """A gang or a subgroup that has a hard limit and bound members."""

    tied: SubGang
    around: Sequence[SubGang]  # Those that it is part of, which stay where they are.
    anew: SubGang  # For counting: all its pods, as if none had a node.

    def open_nodes(self, cluster: Cluster) -> Mask:
        mask = np.ones(len(cluster.table), np.bool_)
        for outer in self.around:
            mask &= outer.domains(cluster).codes() >= 0 if outer.limit.is_hard else True
        return mask

    def free_domains(self, cluster: Cluster, bound: CapacityBound) -> Domains:
        """The others that have room by count, in an order that does not change with the load."""
        domains = self.tied.limit.domains(cluster).widest()
        if self.around:
            bound = bound.only_on(self.open_nodes(cluster))
        own = domains.totals(np.bincount(self.tied.bound_rows, minlength=len(cluster.table)))
        has_room = bound.most_placed(self.anew, domains) + own >= self.anew.needed
        return domains.take(has_room & (own < len(self.tied.bound_rows)))


def advise(
    filters: Filters, profiles: Profiles, gang: GangId, whole: SubGang
) -> Steps[Advice | None]:
    """None unless a hard limit and bound members are what keeps the others waiting."""
    if not whole.bound_pods:
        return None
    cluster, options = filters.cluster, list[_Restart]()
    path = _path_to_shortage(CapacityBound(filters), whole) or [whole]
    for depth, tied in reversed(list(enumerate(path))):  # The fewest restarts first.
        if tied.limit.is_hard and tied.bound_pods:
            options.append(_Restart(tied, path[:depth], (yield from _anew(cluster, tied))))
    if not options:
        return None
    bound, is_refuted = CapacityBound(filters), False
    for each in options:
        if len(domains := each.free_domains(cluster, bound)):
            if (index := _confirmed(filters, profiles, gang, whole, each, domains)) is not None:
                return _to_restart(cluster, each, domains, index)
            is_refuted = True

    def has_opened(bound: CapacityBound) -> bool:
        return not is_refuted and any(len(each.free_domains(cluster, bound)) for each in options)

    verb = "was found" if is_refuted else "has room"
    return Advice(f"No other domain {verb} for {_all_of(options[0])}.", has_opened)


def _path_to_shortage(bound: CapacityBound, sub_gang: SubGang) -> list[SubGang]:
    """The way down to the first sub-gang whose bound members' domain lacks room, if one does."""
    if sub_gang.limit.is_hard and not bound.may_fit(sub_gang):
        return [sub_gang]
    paths = (_path_to_shortage(bound, part) for part in sub_gang.parts if part.bound_pods)
    return [sub_gang, *path] if (path := next(filter(None, paths), None)) else []


def _anew(cluster: Cluster, tied: SubGang) -> Steps[SubGang]:
    """A waiting pod stands for the bound ones of its set, whose claims tie them to their nodes."""
    pods, count = _unpinned(cluster, tied, [*tied.pods, *tied.bound_pods]), len(tied.pods)
    numbers = (yield from rank(pods)).set_numbers
    waiting = {numbers[pod.uid]: pod for pod in pods[:count]}
    pods[count:] = [waiting.get(numbers[pod.uid], pod) for pod in pods[count:]]
    return SubGang(pods, tied.needed + len(tied.bound_pods), bool, [], True, set_numbers=numbers)


def _unpinned(cluster: Cluster, tied: SubGang, pods: list[Pod]) -> list[Pod]:
    """Without the nodeSelector for the leader's domain, which a job's controller sets anew."""
    tier = tied.limit.tier
    key = tied.limit.label if tier is None else cluster.config.topology.label_by_tier.get(tier)

    def unpinned(pod: Pod) -> Pod:
        others = tuple(each for each in pod.constraints.selector if each.key != key)
        return replace(pod, constraints=replace(pod.constraints, selector=others))

    return [unpinned(pod) if pod.stage and pod.constraints.selector else pod for pod in pods]


def _confirmed(
    filters: Filters,
    profiles: Profiles,
    gang: GangId,
    whole: SubGang,
    restart: _Restart,
    domains: Domains,
) -> int | None:
    """The first domain that no trial rules out, since a restart in vain costs a job its nodes."""
    cluster, tied = filters.cluster, restart.tied
    if len(whole.pods) + len(tied.bound_pods) > _MOST_PODS_IN_TRIAL:
        return 0
    is_open = restart.open_nodes(cluster)
    with Transaction(cluster) as transaction:
        members = {pod.uid: pod for pod in cluster.gangs[gang].placed()}
        gone = [members[pod.uid] for pod in tied.bound_pods if pod.uid in members]
        transaction.remove(gone)
        pods = [
            *(pod for pod in whole.pods if pod.uid not in members),
            *(replacements.with_new_claims(transaction, p.as_new()) for p in gone),
        ]
        pods = _unpinned(cluster, tied, pods)
        try:
            spec = cluster.gangs[gang].spec(cluster.gangs[gang].placed() + pods)
            default = profiles.pipeline(pods[0]).topology
            tree = GangTree(
                cluster, cluster.gangs[gang], spec, finish(rank(pods)), default, lambda _: False
            )
        except GangNotReady:
            return 0
        same = _holding(tree.whole, tied.pods[0].uid, len(restart.around))
        entries = {pod.uid: QueuedPod(pod, 0, 0.0, 0.0) for pod in pods}
        placer = GangPlacer(filters, profiles, transaction, entries)
        search, index = DomainSearch(placer, len(pods)), 0

        def try_each(sub_gang: SubGang) -> Steps[None]:
            nonlocal index
            while index < len(domains):
                rows, enclosing = domains[index]
                nodes = NodeSet(rows[is_open[rows]], enclosing)
                if (yield from search.fill(sub_gang, nodes, restart.anew.needed)):
                    return
                index += 1

        steps = try_each(same)
        is_done = Budget(_TRIAL_WORK).spend_on(steps)
        steps.close()
    return index if is_done and index < len(domains) else None


def _holding(sub_gang: SubGang, uid: str, depth: int) -> SubGang:
    """The sub-gang that has this pod, that many levels down."""
    parts = (part for part in sub_gang.parts if any(pod.uid == uid for pod in part.pods))
    part = next(parts, None) if depth else None
    return sub_gang if part is None else _holding(part, uid, depth - 1)


def _to_restart(cluster: Cluster, restart: _Restart, domains: Domains, index: int) -> Advice:
    names = sorted((pod.name for pod in restart.tied.bound_pods), key=natural_order)
    if len(names) > _NAMES_SHOWN:
        which = f"the {len(names)} that have nodes ({names[0]} to {names[-1]})"
    else:
        which = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    which += " together" if len(names) > 1 else ""  # One by one, each would come back.
    name, row = cluster.topology.name_of(domains, index), domains[index].rows.item(0)
    return Advice(
        f"The domain {name} has room for {_all_of(restart)}: restart {which}.",
        lambda bound: restart.free_domains(cluster, bound).codes().item(row) < 0,
    )


def _all_of(restart: _Restart) -> str:
    whose = f" of the subgroup of {restart.tied.pods[0].name}" if restart.around else ""
    return f"all {restart.anew.needed} pods{whose}"
