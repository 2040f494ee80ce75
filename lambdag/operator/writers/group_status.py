"""Keeps the status of our Volcano PodGroups true."""

from lambdag.kube.writes import pod_groups
from lambdag.model.gangs.pod_groups import PodGroup
from lambdag.model.gangs.sources.volcano import VOLCANO_GROUPS
from lambdag.operator.writers.status_loop import StatusLoop
from lambdag.planner import queries


class GroupStatus(StatusLoop[PodGroup, set[str]]):
    """Compares each PodGroup's status with the planner's view, and patches those of ours.

    Its note on a group is the names of that group's schedulers.
    """

    kind = VOLCANO_GROUPS

    async def _update(self, key: str, group: PodGroup) -> None:
        report = queries.group_progress(self._scheduler, key, group)
        if report.scheduler_names:
            self._notes[group.uid] = report.scheduler_names
        if report.progress == group.progress:
            return
        names = await self._schedulers_of(key, group)
        if names and names.issubset(self._scheduler.cluster.config.scheduler_names):
            await pod_groups.set_progress(self._api, key, group.uid, report.progress)

    async def _schedulers_of(self, key: str, group: PodGroup) -> set[str]:
        """The schedulers that the group's pods, label or owner name. It names none itself."""
        if group.uid not in self._notes:
            if group.scheduler_name:
                return {group.scheduler_name}
            if group.owner is None:
                return set()
            namespace = key.partition("/")[0]
            self._notes[group.uid] = await pod_groups.schedulers_of_owner(
                self._api, namespace, group.owner
            )
        return self._notes[group.uid]
