"""Notices a scheduler that serves one of `extraSchedulerNames`, and so races with us for pods."""

import math

import structlog

from lambdag.cluster.state import Cluster
from lambdag.model.pods.pod import Pod
from lambdag.planner import events

log = structlog.get_logger()
_WARN_EVERY_SECONDS = 1800


class ExtraNames:
    """Warns when a pod of such a name waits, and is then bound without our Binding's reason.

    A pod that was never seen waiting proves nothing: it may be old, or have named its own node.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting: set[str] = set()  # Uids.
        self._warned_at: dict[str, float] = {}  # By the scheduler's name.

    def follow(self, event: events.Event, now: float) -> None:
        if not (names := self._cluster.config.extra_scheduler_names):
            self._waiting.clear()
            return
        match event:
            case events.UnboundPodSeen(pod) if pod.scheduler_name in names:
                self._waiting.add(pod.uid)
            case events.UnboundPodsListed(pods):
                self._waiting = {pod.uid for pod in pods if pod.scheduler_name in names}
            case events.BoundPodSeen(pod):
                self._see_bound(pod, now)
            case events.BoundPodsListed(pods):
                for pod in pods:
                    self._see_bound(pod, now)
            case events.BoundPodGone(uid):
                self._waiting.discard(uid)

    def _see_bound(self, pod: Pod, now: float) -> None:
        if pod.uid not in self._waiting:
            return
        self._waiting.remove(pod.uid)
        name = pod.scheduler_name
        if not pod.reason and now >= self._warned_at.get(name, -math.inf) + _WARN_EVERY_SECONDS:
            self._warned_at[name] = now
            log.warning(
                "another scheduler serves one of our names",
                scheduler_name=name,
                pod=pod.key,
                node=pod.node_name,
                remedy="stop that scheduler, or take the name out of extraSchedulerNames",
            )
