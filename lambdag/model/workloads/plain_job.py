"""Jobs that no other kind has made. Such a Job is a gang only if it asks to be kept close."""

import functools

from lambdag.model.gangs.jobs import Job
from lambdag.model.gangs.layout import JobId, Layout, PodSet
from lambdag.model.gangs.membership import RANK_KEYS, index_in
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import Adapter, Position

_KAI_QUEUE = "kai.scheduler/queue"


class PlainJobAdapter(Adapter[Job]):
    """The gang is the pods that the Job keeps at once."""

    def job_of(self, pod: Pod) -> JobId | None:
        owner = pod.controller
        if owner is None or owner.kind != "Job" or owner.group not in ("batch", ""):
            return None
        return JobId(JOBS, pod.namespace, owner.key.partition("/")[2])

    def may_ask(self, pod: Pod) -> bool:
        """Whether the pod asks to be close, or shows that its Job may, before we have seen that."""
        is_followed = pod.job is not None and pod.job.kind is JOBS
        return is_followed or _KAI_QUEUE in pod.labels or _asks(pod)

    def layout(self, owner: Job, pod: Pod) -> Layout | None:
        return _layout(owner.wanted or 0) if owner.closeness or _asks(pod) else None

    def position(self, owner: Job | None, pod: Pod) -> Position:
        return Position("", (index_in(pod.labels | pod.annotations, RANK_KEYS),))


def _asks(pod: Pod) -> bool:
    return bool(pod.closeness) and not all(each.is_decided for each in pod.closeness)


@functools.lru_cache(maxsize=256)
def _layout(count: int) -> Layout:
    return Layout((PodSet("", count),), may_run_short=True)
