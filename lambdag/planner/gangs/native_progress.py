"""What the conditions of one of Kubernetes' own PodGroups should say."""

from lambdag.cluster.state import Cluster
from lambdag.model.gangs import native
from lambdag.model.gangs.native import Condition, NativeGroup
from lambdag.model.gangs.spec import INVALID_GANG, GangId
from lambdag.model.pods.pod import Pod
from lambdag.planner.actions import SCHEDULER_ERROR, UNSCHEDULABLE
from lambdag.planner.binding.assume import AssumeCache

_SCHEDULED = "Scheduled"
_LONGEST_MESSAGE = 32_768  # The API server refuses more.


def condition(
    cluster: Cluster, cache: AssumeCache, key: str, group: NativeGroup
) -> Condition | None:
    """Whether the group has been scheduled. None if that is settled, or not ours to say."""
    kind = native.SCHEDULED_IN_1_36 if group.is_of_1_36 else native.SCHEDULED
    if group.status.find(kind).get("status") == "True":
        return None
    group_id = GangId(native.POD_GROUP, *key.split("/", 1))
    is_ours = list(map(cluster.answers_to, cluster.native_groups.scheduler_names(group_id)))
    if not any(is_ours):
        return None
    uids, entries = cluster.native_groups.uids(group_id), cache.queue.entries
    waiting = [entries[uid] for uid in uids if uid in entries]
    bound = len(uids) - len(waiting) - sum(uid in cache.assumed for uid in uids)
    # The condition of 1.36 outlasts an upgrade.
    was_scheduled = group.status.find(native.SCHEDULED_IN_1_36).get("status") == "True"
    if was_scheduled or bound >= max(group.minimum, 1):
        return Condition(kind, "True", _SCHEDULED, "") if all(is_ours) else None
    if (failure := next((each.announced for each in waiting if each.announced), None)) is None:
        return None
    is_error = failure.reason in (SCHEDULER_ERROR, INVALID_GANG)
    reason = SCHEDULER_ERROR if is_error else UNSCHEDULABLE
    return Condition(kind, "False", reason, failure.message[:_LONGEST_MESSAGE])


def keeps_a_member(cluster: Cluster, victim: Pod) -> bool:
    """Whether another pod of the victim's group has a node, and is not leaving it."""
    assert victim.group is not None
    uids = (uid for uid in cluster.native_groups.uids(victim.group) if uid != victim.uid)
    placed = (cluster.placements[uid].pod for uid in uids if uid in cluster.placements)
    return any(not (p.terminating or p.uid in cluster.pending_victims) for p in placed)
