"""While the kernels for devices compile, only pods with claims wait, and nothing calls a kernel."""

import os
import subprocess
import sys

import pytest

from lambdag.kernels.dra import fragments, search
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.planner import actions, events
from tests import gpus
from tests.device_manifests import claim
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import pod


class Compiling(Devices):
    """A node of 64 cores and two GPUs, one of which the pod `running` has."""

    def __init__(self, monkeypatch):
        super().__init__(gpus.gpus("n", 2))
        self.ask("running")
        self._monkeypatch = monkeypatch
        self.send(events.DeviceKernels(are_ready=False))
        for name in ("search_nodes", "count_slots"):
            monkeypatch.delattr(search, name)
        monkeypatch.delattr(fragments, "count_cards")

    def finish(self):
        self._monkeypatch.undo()
        self.send(events.DeviceKernels(are_ready=True))
        return self.settle(after=10)

    def reasons(self):
        marks = (each for each in self.actions if type(each) is actions.MarkUnschedulable)
        return {each.pod.name: each.failure.reason for each in marks}


@pytest.fixture
def harness(monkeypatch):
    return Compiling(monkeypatch)


def member(gang):
    return {"labels": {GANG_KEY: gang}, "annotations": {SIZE_KEY: "2"}}


def test_a_pod_with_a_claim_says_why_it_waits_and_others_are_placed(harness):
    harness.having(claim("gpu"))
    plain = [pod(name) for name in "abc"]
    assert harness.plan(claimant("gpu"), *plain) == dict.fromkeys("abc", "n")
    assert "compiling its kernels for devices" in harness.plan(after=1)["gpu"]
    assert harness.reasons() == {"gpu": "WaitingForKernels"}
    assert harness.finish() == {"gpu": "n"}


def test_only_a_gang_with_a_claim_waits(harness):
    harness.having(claim("worker"))
    waiting = [pod("launcher", metadata=member("a")), claimant("worker", metadata=member("a"))]
    plain = [pod(name, metadata=member("b")) for name in "xy"]
    assert harness.plan(*waiting, *plain) == {"x": "n", "y": "n"}
    harness.plan(after=1)
    assert harness.reasons() == dict.fromkeys(["launcher", "worker"], "WaitingForKernels")
    assert harness.finish() == {"launcher": "n", "worker": "n"}


def test_a_plain_pod_preempts_one_that_has_devices(harness):
    harness.running(claimant("running", nodeName="n", version=2))
    harness.plan(pod("urgent", {"cpu": 64}, priority=10))
    assert [each.name for each in harness.actions[-1].victims] == ["running"]


def test_a_claim_that_comes_after_its_pod(harness):
    harness.plan(claimant("gpu"))
    assert 'resourceclaim "gpu" not found' in harness.plan(after=1)["gpu"]
    assert "compiling" in harness.having(claim("gpu")).plan(after=10)["gpu"]
    assert harness.finish() == {"gpu": "n"}


def test_a_nominee_from_before_a_restart_keeps_its_room(harness):
    status = {"nominatedNodeName": "n"}
    nominee = claimant("gpu", requests={"cpu": 63}, priority=10, status=status)
    harness.having(claim("gpu")).send(events.UnboundPodSeen(nominee))
    assert "Insufficient cpu" in harness.plan(nominee, pod("plain"))["plain"]
    harness.plan(after=1)
    assert [each.failure.nominated_node for each in harness.actions] == ["n"]
    assert harness.finish() == {"gpu": "n"}


@pytest.mark.slow
def test_loading_from_an_empty_cache_compiles_nothing(tmp_path):
    script = """
import asyncio
from lambdag.operator import device_kernels
print(asyncio.run(device_kernels.load_if_cached()))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"False\n"
    assert not list(tmp_path.rglob("*.nbc"))
