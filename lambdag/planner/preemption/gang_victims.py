"""A gang that is evicted loses only members that it can spare, or else all of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from lambdag.cluster.pods.gangs import Gang
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import GangId, GangNotReady
from lambdag.model.pods.pod import Pod


def collateral_victims(
    cluster: Cluster, victims: Sequence[Pod], preemptor: Pod, is_leaving: Callable[[Pod], bool]
) -> list[Pod] | None:
    """The other pods that must go with these victims. None if the preemptor may not evict them."""
    lost: defaultdict[GangId, set[str]] = defaultdict(set)
    for victim in victims:
        if victim.gang is not None and not victim.terminating:
            lost[victim.gang].add(victim.uid)
    others: list[Pod] = []
    for gang, uids in lost.items():
        if gang == preemptor.gang:
            return None
        members = [pod for pod in cluster.gangs[gang].placed() if not is_leaving(pod)]
        rest = [pod for pod in members if pod.uid not in uids]
        if rest and not _can_go_on(cluster.gangs[gang], members, rest):
            others += rest
    # Their nodes are not the one that was tried, so the preemptor must not depend on them.
    rules = preemptor.inter_pod
    counted = [each.pods for each in rules.affinity] + [each.pods for each in rules.hard_spread]
    for pod in others:
        if not pod.is_preemptible_by(preemptor.priority):
            return None
        if any(cluster.selector_counts.matches(match, pod) for match in counted):
            return None
    return others


def _can_go_on(gang: Gang, members: list[Pod], rest: list[Pod]) -> bool:
    try:
        spec = gang.spec(members)
    except GangNotReady:
        return False  # With no known minimum, none can be spared.
    rest = rest + gang.succeeded()
    before, after = spec.subgroups(members), spec.subgroups(rest)
    is_torn = any(
        key and len(pods) < min(key.policy.size, len(before.get(key, ())))
        for key, pods in after.items()
    )
    return not is_torn and spec.lack(rest) is None
