"""The gang sources, one adapter in each file."""

from typing import Any

from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.sources import coscheduling, job, job_set, kueue, label, volcano

_ALL: tuple[GangSource[Any], ...] = (
    job_set.JobSetSource(),
    job.JobSource(),
    label.LabelSource(),
    volcano.VolcanoSource(),
    coscheduling.CoschedulingSource(),
    kueue.KueueSource(),
)
BY_NAME = {source.name: source for source in _ALL}
