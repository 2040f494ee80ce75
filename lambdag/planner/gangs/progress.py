"""How far a Volcano PodGroup has come, in the phases that job controllers wait for."""

from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.pod_groups import PodGroup, Progress
from lambdag.model.gangs.sources.volcano import VolcanoSource
from lambdag.model.gangs.spec import GangId
from lambdag.planner.binding.assume import AssumeCache


class Report(NamedTuple):
    """A PodGroup's status, and whose pods it has."""

    progress: Progress
    scheduler_names: set[str]  # Of the members that we know.


def report(cluster: Cluster, cache: AssumeCache, key: str, group: PodGroup) -> Report:
    gang = cluster.gangs[GangId(VolcanoSource.name, *key.split("/", 1))]
    placed, succeeded, waiting = gang.placed(), gang.succeeded(), cache.queue.members(gang.id)
    bound = sum(pod.uid not in cache.assumed for pod in placed)
    members = [*placed, *succeeded, *(queued.pod for queued in waiting)]
    failures = (queued.announced.message for queued in waiting if queued.announced)

    not_ready = ""
    if bound + len(succeeded) >= max(group.minimum, 1):
        phase = "Running" if placed or waiting else "Completed"
    elif not members and group.progress.phase == "Completed":
        phase = "Completed"  # Its pods have been cleared away.
    else:
        not_ready = next(failures, group.problem or "")
        phase = "Unknown" if bound and not_ready and len(placed) == bound else "Inqueue"
    progress = Progress(phase, bound, len(succeeded), not_ready)
    return Report(progress, {pod.scheduler_name for pod in members})
