"""A gang that is evicted loses only members that it can spare, or else all of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from lambdag.cluster.state import Cluster
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.spec import GangNotReady, spec_of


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
        members = [pod for pod, _ in cluster.gangs.placed(gang) if not is_leaving(pod)]
        rest = [pod for pod in members if pod.uid not in uids]
        if rest and not _can_go_on(cluster, gang, members, rest):
            others += rest
    # Their nodes are not the one that was tried, so the preemptor must not depend on them.
    peers = preemptor.inter_pod
    counted = [each.pods for each in peers.affinity] + [each.pods for each in peers.hard_spread]
    for pod in others:
        if not pod.is_preemptible_by(preemptor.priority):
            return None
        if any(cluster.selector_counts.matches(match, pod) for match in counted):
            return None
    return others


def _can_go_on(cluster: Cluster, gang: GangId, members: list[Pod], rest: list[Pod]) -> bool:
    try:
        spec = spec_of(cluster, gang, members)
    except GangNotReady:
        return False  # With no known minimum, none can be spared.
    rest = rest + cluster.gangs.succeeded(gang)
    before, after = spec.subgroups(members), spec.subgroups(rest)
    is_torn = any(
        key and len(pods) < min(key.policy.size, len(before.get(key, ())))
        for key, pods in after.items()
    )
    return not is_torn and spec.lack(rest) is None
