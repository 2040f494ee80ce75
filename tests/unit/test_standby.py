"""What the operator makes of the standby's pods."""

import math

import pytest
from structlog.testing import capture_logs

from lambdag.model.api.server import Server
from lambdag.operator.watch.standby import StandbyWatch
from lambdag.planner import events
from tests.unit.harness import pod

LABELS = {"app.kubernetes.io/component": "standby", "lambdag.io/release": "lambda-g"}
STOCK = "registry.k8s.io/kube-scheduler"


def standby(name, *images, **metadata):
    containers = [{"name": f"c{number}", "image": each} for number, each in enumerate(images)]
    return pod(name, {}, {"labels": LABELS} | metadata, nodeName="n", containers=containers)


def watching(*pods):
    watch = StandbyWatch("default", "lambda-g")
    watch.follow(events.ServerSeen(Server(35)))
    watch.follow(events.BoundPodsListed(list(pods), 0))
    return watch


@pytest.mark.parametrize(
    ("images", "behind"),
    [
        ([f"{STOCK}:v1.35.2"], 0),
        ([f"{STOCK}:v1.36.0@sha256:1f"], -1),
        (["mirror.example:5000/renamed:v1.32.3-eks-1-32-10"], 3),
        (["istio/proxyv2:1.22.0", f"{STOCK}:v1.35.2"], 0),
        (["istio/proxyv2:1.35.0", "renamed:v1.33.0"], math.nan),
        ([f"{STOCK}@sha256:1f"], math.nan),
        ([f"{STOCK}:own"], math.nan),
    ],
)
def test_the_release_is_read_from_the_tag(images, behind):
    with capture_logs() as logged:
        watch = watching(standby("a", *images))
    assert watch.releases_behind() == pytest.approx(behind, nan_ok=True)
    assert len(logged) == (behind != 0)


def test_only_our_own_standby_counts():
    old = f"{STOCK}:v1.32.0"
    watch = watching(
        standby("elsewhere", old, namespace="other"),
        standby("theirs", old, labels=LABELS | {"lambdag.io/release": "research"}),
        standby("replica", old, labels=LABELS | {"app.kubernetes.io/component": "scheduler"}),
    )
    assert (watch.ready_count(), watch.releases_behind()) == (0, 0)


def test_it_warns_once_for_each_upgrade_and_lags_until_the_rollout_ends():
    old = standby("old", image := f"{STOCK}:v1.34.3")
    with capture_logs() as logged:
        watch = watching(old, standby("twin", image))
        watch.follow(events.BoundPodsListed([old], 1))
        watch.follow(events.ServerSeen(Server(36)))
        watch.follow(events.BoundPodSeen(standby("new", f"{STOCK}:v1.36.1")))
    assert [each["cluster"] for each in logged] == ["1.35", "1.36"]
    assert (watch.ready_count(), watch.releases_behind()) == (2, 2)
    watch.follow(
        events.BoundPodSeen(standby("old", image, deletionTimestamp="2026-01-01T00:00:00Z"))
    )
    assert (watch.ready_count(), watch.releases_behind()) == (1, 0)
