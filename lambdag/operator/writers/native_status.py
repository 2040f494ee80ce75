"""Keeps the conditions of Kubernetes' own PodGroups true."""

from lambdag.kube.writes import pod_groups
from lambdag.model.gangs import native
from lambdag.model.gangs.native import Condition, NativeGroup
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.pods.pod import PREEMPTION_REASON, Pod
from lambdag.operator.writers.status_loop import StatusLoop
from lambdag.planner import queries


class NativeStatus(StatusLoop[NativeGroup, Condition]):
    """Writes whether each group of ours has been scheduled, and marks those that we preempt.

    Its note on a group is that mark, until it is written.
    """

    kind = POD_GROUPS

    def note_preempted(self, victim: Pod) -> None:
        """Note a pod that we have deleted. Its group is preempted if no member stays."""
        if victim.group is None or victim.group.source != native.POD_GROUP:
            return
        group = self._groups.get(victim.group.defined_by)
        if group is None or group.uid in self._notes:
            return
        if group.disruption == "all" or not queries.keeps_a_member(self._scheduler, victim):
            message = f"{self._scheduler.cluster.config.scheduler_name} has preempted its pods."
            condition = Condition(native.DISRUPTION_TARGET, "True", PREEMPTION_REASON, message)
            self._notes[group.uid] = condition

    async def _update(self, key: str, group: NativeGroup) -> None:
        scheduled = queries.group_condition(self._scheduler, key, group)
        wanted = filter(None, (scheduled, preempted := self._notes.get(group.uid)))
        if news := [each for each in wanted if not group.status.has(each)]:
            kind = self._scheduler.cluster.server.as_served(POD_GROUPS)
            await pod_groups.set_conditions(self._api, kind.path_of(key), group.status, news)
        if preempted:
            del self._notes[group.uid]
