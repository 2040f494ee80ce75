import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from lambdag.sandbox import admission
from lambdag.sandbox.client import PODS
from lambdag.sandbox.manifests import container, node, pod
from tests.helpers import GPU, ROOT, error_line, eventually, lambdag


def test_the_kubelet_runs_pods_and_fails_those_that_overfill_a_node(cluster):
    def start(name, requests, metadata=None):
        cluster.create(
            pod(name, requests, metadata, nodeName="a", terminationGracePeriodSeconds=3600)
        )

    def state(name):
        status = eventually(
            lambda: (now := cluster.pod(name)["status"])["phase"] != "Pending" and now
        )
        conditions = {
            each["type"] for each in status.get("conditions", ()) if each["status"] == "True"
        }
        return status.get("reason", status["phase"]), conditions - {"ContainersReady"}

    kubelet = cluster.sandbox.start_kubelet()
    kubelet.gets_ready = lambda each: each["metadata"]["name"] != "sick"
    cluster.create(node("a", {"cpu": 4, GPU: 1}))
    start("first", {"cpu": 3, GPU: 1}, {"finalizers": ["example.com/keep"]})
    start("sick", {"cpu": 1})
    start("second-gpu", {GPU: 1})
    assert state("first") == ("Running", {"Ready"})
    assert state("sick") == ("Running", set())
    assert state("second-gpu") == (f"OutOf{GPU}", set())

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "first"}}
    cluster.client.request("POST", f"{PODS}/first/eviction", eviction)
    start("early", {"cpu": 3})
    assert state("early") == ("OutOfcpu", set())
    hurried_at = time.monotonic()
    cluster.client.request("DELETE", f"{PODS}/first", {"gracePeriodSeconds": 1})
    eventually(lambda: cluster.pod("first")["metadata"]["deletionGracePeriodSeconds"] == 0)
    assert time.monotonic() - hurried_at >= 1
    assert state("first") == ("Failed", {"DisruptionTarget"})
    start("in-time", {"cpu": 3, GPU: 1})
    assert state("in-time") == ("Running", {"Ready"})
    assert kubelet.rejected.keys() == {"second-gpu", "early"}


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"initContainers": [container({"cpu": 3})]}, 3000),
        ({"initContainers": [container({"cpu": 3}, restartPolicy="Always")]}, 5000),
        (
            {
                "initContainers": [
                    container({"cpu": 1}, restartPolicy="Always"),
                    container({"cpu": 3}),
                ]
            },
            4000,
        ),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "250m"}}, 6250),
    ],
)
def test_the_kubelet_counts_what_a_pod_needs_at_its_peak(spec, millicores):
    assert admission.requests_of(pod("p", {"cpu": 2}, **spec)) == {"cpu": millicores, "pods": 1000}


def test_the_kubelet_does_not_count_what_devices_back():
    status = {"extendedResourceClaimStatus": {"requestMappings": [{"resourceName": GPU}]}}
    assert admission.requests_of(pod("p", {GPU: 2}) | {"status": status}) == {"pods": 1000}


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.usefixtures("sandbox")  # It has installed the programs.
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_demo_leaves_nothing_behind(tmp_path, ending):
    with subprocess.Popen(
        [sys.executable, "-m", "lambdag", "demo"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        assert any("Scheduling" in line for line in demo.stderr)
        children = psutil.Process(demo.pid).children()
        assert {"etcd", "kube-apiserver"} <= {child.name() for child in children}
        assert list(tmp_path.iterdir())
        demo.send_signal(ending)
        assert "Traceback" not in demo.stderr.read()
    eventually(lambda: not any(map(is_running, children)) and not list(tmp_path.iterdir()))


def test_everything_listens_on_loopback_only(cluster):
    cluster.sandbox.start_kube_scheduler()
    cluster.sandbox.start_controller_manager()
    cluster.start()
    addresses = {
        program.name: {
            address.ip
            for connection in psutil.Process(program.process.pid).net_connections()
            for address in (connection.laddr, connection.raddr)
            if address
        }
        for program in cluster.sandbox.workspace.programs
        if program.process.poll() is None
    }
    names = ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "lambdag"]
    assert addresses == {name: {"127.0.0.1"} for name in names}


def test_a_program_that_is_missing_or_fails_is_one_line(tmp_path):
    def demo():
        result = lambdag("demo", env=os.environ | {"LAMBDAG_SANDBOX_BIN": str(tmp_path)})
        result.stderr = result.stderr.partition("\n")[2]  # The first line is progress.
        return result

    assert "has no program etcd" in error_line(demo(), 2)
    (tmp_path / "etcd").write_text("#!/bin/sh\necho disk is full\nexit 3\n")
    (tmp_path / "etcd").chmod(0o755)
    assert error_line(demo(), 1) == "lambdag: etcd exited with code 3: disk is full"


def test_without_its_installer_the_demo_says_how_to_supply_the_programs(tmp_path):
    """As in the container image."""
    (tmp_path / "rattler.py").write_text("raise ModuleNotFoundError('no rattler')")
    empty = dict.fromkeys(["PATH", "XDG_CACHE_HOME"], str(tmp_path))
    env = os.environ | empty | {"PYTHONPATH": f"{tmp_path}:{ROOT}", "LAMBDAG_SANDBOX_BIN": ""}
    result = lambdag("demo", env=env)
    result.stderr = result.stderr.partition("\n")[2]
    assert "no rattler; if you have the programs, put them on PATH" in error_line(result, 1)
