"""How far a Volcano PodGroup has come, in the phases that job controllers wait for."""

from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.pod_groups import PodGroup, Progress
from lambdag.model.pods.membership import GangId, Source
from lambdag.planner.binding.assume import Ledger


class Report(NamedTuple):
    progress: Progress
    scheduler_names: set[str]  # Of the members that we know.


def report(cluster: Cluster, ledger: Ledger, key: str, group: PodGroup) -> Report:
    gang = GangId(Source.VOLCANO, *key.split("/", 1))
    placed = [pod for pod, _ in cluster.rosters.placed(gang)]
    succeeded, waiting = cluster.rosters.succeeded(gang), list(ledger.queue.members(gang))
    bound = sum(pod.uid not in ledger.bookings for pod in placed)
    members = [*placed, *succeeded, *(entry.pod for entry in waiting)]
    refusals = (entry.announced.message for entry in waiting if entry.announced)

    obstacle = ""
    if bound + len(succeeded) >= max(group.minimum, 1):
        phase = "Running" if placed or waiting else "Completed"
    elif not members and group.progress.phase == "Completed":
        phase = "Completed"  # Its pods have been cleared away.
    else:
        obstacle = next(refusals, group.problem or "")
        phase = "Unknown" if bound and obstacle and len(placed) == bound else "Inqueue"
    progress = Progress(phase, bound, len(succeeded), obstacle)
    return Report(progress, {pod.scheduler_name for pod in members})
