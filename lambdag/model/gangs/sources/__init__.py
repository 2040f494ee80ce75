"""The gang sources, one adapter in each file."""

from typing import Any

from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.sources import (
    coscheduling,
    grove,
    job,
    kai,
    koordinator,
    kueue,
    label,
    native,
    volcano,
    workload,
)

# The sources that a pod can name in its metadata. Of two on one pod, the first wins.
BY_PRECEDENCE: tuple[GangSource[Any], ...] = (
    volcano.VolcanoSource(),
    coscheduling.CoschedulingSource(),
    kai.KaiSource(),
    grove.GroveSource(),
    koordinator.PodGroupSource(),
    koordinator.LabelledSource(),
    koordinator.AnnotatedSource(),
    job.JobSource(),
    label.LabelSource(),
    kueue.KueueSource(),
)
_OTHERS = label.UnlabelledSource(), workload.WorkloadSource(), workload.InferredSource()
BY_NAME: dict[str, GangSource[Any]] = {
    each.name: each for each in (*BY_PRECEDENCE, *native.SOURCES.values(), *_OTHERS)
}
