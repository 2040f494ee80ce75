"""Follows the standby's pods, which nothing else would miss before the outage that needs them."""

import math
from typing import NamedTuple

import structlog

from lambdag.model.api.server import release_of
from lambdag.model.pods.pod import Pod
from lambdag.planner import events

log = structlog.get_logger()


class _Standby(NamedTuple):
    """One pod of the standby."""

    image: str
    is_ready: bool

    @property
    def release(self) -> int | None:
        """From the image's tag: kube-scheduler states its version only in its guarded metrics."""
        return release_of(self.image.partition("@")[0].rpartition("/")[2].partition(":")[2])


class StandbyWatch:
    """Counts the standby's ready pods, and warns if their release is not the API server's.

    It outlasts a term as leader, so that it warns once for each image and release of the server.
    """

    def __init__(self, namespace: str, scheduler_name: str) -> None:
        self._namespace = namespace
        self._scheduler_name = scheduler_name
        self._pods: dict[str, _Standby] = {}  # By uid.
        self._server_release = 0  # It is known before any pod.
        self._warned_of: set[tuple[str, int]] = set()

    def ready_count(self) -> int:
        return sum(each.is_ready for each in list(self._pods.values()))

    def releases_behind(self) -> float:
        """Of the pod that is furthest off. Negative if ahead, and NaN if a tag names no release."""
        releases = [each.release for each in list(self._pods.values())]
        lags = [self._server_release - each for each in releases if each is not None]
        return max(lags, key=abs, default=0) if len(lags) == len(releases) else math.nan

    def follow(self, event: events.Event) -> None:
        match event:
            case events.BoundPodSeen(pod) if self._is_standby(pod):
                self._pods[pod.uid] = _read(pod)
                self._warn_of_lag()
            case events.BoundPodSeen(pod):
                self._pods.pop(pod.uid, None)
            case events.BoundPodGone(uid):
                self._pods.pop(uid, None)
            case events.BoundPodsListed(pods):
                self._pods = {pod.uid: _read(pod) for pod in pods if self._is_standby(pod)}
                self._warn_of_lag()
            case events.ServerSeen(server):
                self._server_release = server.release
                self._warn_of_lag()

    def _is_standby(self, pod: Pod) -> bool:
        return (
            pod.namespace == self._namespace
            and pod.labels.get("app.kubernetes.io/component") == "standby"
            and pod.labels.get("lambdag.io/release") == self._scheduler_name
            and not pod.terminating
        )

    def _warn_of_lag(self) -> None:
        server = self._server_release
        for each in self._pods.values():
            if each.release != server and (each.image, server) not in self._warned_of:
                self._warned_of.add((each.image, server))
                log.warning(
                    "the standby's image tag does not name the cluster's release",
                    image=each.image,
                    cluster=f"1.{server}",
                    remedy=f"run helm upgrade, or give the standby a tag such as v1.{server}.0",
                )


def _read(pod: Pod) -> _Standby:
    """Admission may have added containers, and a mirror may have renamed the image."""
    images = [each for each in pod.images if "kube-scheduler" in each] or pod.images
    return _Standby(images[0] if len(images) == 1 else "", pod.ready)
