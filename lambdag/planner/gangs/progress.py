"""How far a Volcano PodGroup has come, in the phases that job controllers wait for."""

from itertools import islice
from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.pod_groups import PodGroup, Progress
from lambdag.model.gangs.sources.volcano import VolcanoSource
from lambdag.model.gangs.spec import GangId
from lambdag.planner.binding.assume import AssumeCache

# A failed attempt tells every member why, so the first few that are not gated will do.
_MEMBERS_ASKED = 100


class Report(NamedTuple):
    """A PodGroup's status, and whose pods it has."""

    progress: Progress
    scheduler_names: set[str]  # Of the members that we know.


def report(cluster: Cluster, cache: AssumeCache, key: str, group: PodGroup) -> Report:
    """The status that the group should have. The cost does not grow with its members."""
    gang = cluster.gangs[GangId(VolcanoSource.name, *key.split("/", 1))]
    bound, succeeded = len(gang.bound_uids), gang.succeeded_count
    is_active = bound or gang.assumed_uids or gang.waiting_uids

    not_ready = ""
    if bound + succeeded >= max(group.minimum, 1):
        phase = "Running" if is_active else "Completed"
    elif not (is_active or succeeded) and group.progress.phase == "Completed":
        phase = "Completed"  # Its pods have been cleared away.
    else:
        waiting = (cache.queue.entries[uid] for uid in islice(gang.waiting_uids, _MEMBERS_ASKED))
        failures = (queued.announced.message for queued in waiting if queued.announced)
        not_ready = next(failures, group.problem or "")
        phase = "Unknown" if bound and not_ready and not gang.assumed_uids else "Inqueue"
    return Report(Progress(phase, bound, succeeded, not_ready), set(gang.scheduler_names))
