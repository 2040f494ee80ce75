"""Spark applications."""

from lambdag.model.gangs.layout import JobId, Layout, PodSet
from lambdag.model.gangs.membership import index_in
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import Adapter, Position

RUN, ROLE, EXECUTOR_ID = "spark-app-selector", "spark-role", "spark-exec-id"
_LAYOUT = Layout((PodSet("driver", 1), PodSet("executor", 0)), is_never_gang=True)


class SparkAdapter(Adapter[None]):
    """Never a gang, even a declared one: the running driver makes executors, a few at a time."""

    label = RUN
    infers = False
    needs_owner = False

    def job_of(self, pod: Pod) -> JobId:
        return JobId(None, pod.namespace, pod.labels[RUN])

    def layout(self, owner: None, pod: Pod) -> Layout:
        return _LAYOUT

    def position(self, owner: None, pod: Pod) -> Position:
        role = "driver" if pod.labels.get(ROLE) == "driver" else "executor"
        return Position(role, (index_in(pod.labels, [EXECUTOR_ID]),))
