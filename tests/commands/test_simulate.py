import json
import os
import subprocess
import sys

import pytest

from lambdag import __version__
from lambdag.sandbox.manifests import node, pod
from tests.device_manifests import DRIVER, resource_slice
from tests.helpers import EXAMPLES, error_line, lambdag
from tests.networks import hypernode

EXAMPLE_FILES = [EXAMPLES / "basics/cluster.yaml", EXAMPLES / "basics/workloads.yaml"]
CONFIG = "apiVersion: lambdag.io/v1\nkind: SchedulerConfig\n"
KEYS = ["placements", "unschedulable", "allocations", "preemptions", "skipped"]


def simulate(*arguments, **options):
    result = lambdag("simulate", "-o", "json", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_examples():
    report = simulate(*EXAMPLE_FILES)
    assert list(report) == KEYS
    assert report["placements"] == {
        **{f"default/cache-new{number}": "memory-1" for number in (1, 2, 3)},
        **{f"default/encode-new{number}": "compute-1" for number in (1, 2)},
        "default/train": "gpu-1",
    }
    assert "add the toleration" in report["unschedulable"]["default/notebook"]
    assert simulate(EXAMPLES / "basics") == report


def test_the_example_config():
    report = simulate(*EXAMPLE_FILES, "--config", EXAMPLES / "exclusive-pool.yaml")
    assert report["placements"] == {"default/train": "gpu-1"}


def test_the_text_report():
    output = lambdag("simulate", *EXAMPLE_FILES).stdout
    lines = [line.split() for line in output.splitlines()]
    assert ["default/train", "gpu-1"] in lines
    assert ["compute-1", "2", "█████░░░░░", "50%", "████░░░░░░", "38%"] in lines
    assert "6 placed, 1 pending; 0 of 4 nodes stranded." in output


@pytest.mark.parametrize("cpu", ["3", "1e400"])
def test_the_text_report_marks_stranded_nodes(write, cpu):
    running = pod("p", {"cpu": cpu, "memory": 1}, nodeName="n")
    output = lambdag("simulate", write([node("n", {"cpu": 4, "memory": 4}), running])).stdout
    assert "25%  stranded" in output
    assert "1 of 1 nodes stranded" in output


def test_pods_of_any_scheduler_are_placed_by_priority_then_input_order(write):
    path = write(
        [
            node("n", {"cpu": 3}),
            pod("running", {"cpu": 1}, nodeName="n"),
            pod("z", {"cpu": 1}, schedulerName="volcano"),
            pod("a", {"cpu": 1}),
            pod("urgent", {"cpu": 1}, priority=1),
            pod("gated", {}, schedulingGates=[{"name": "quota"}]),
            pod("leaving", {}, {"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        ]
    )
    assert simulate("-", "--batch", 1, stdin=path.read_text()) == {
        "placements": {"default/urgent": "n", "default/z": "n"},
        "unschedulable": {
            "default/a": "0/1 nodes are available: 1 Insufficient cpu.",
            "default/gated": "Scheduling is blocked by spec.schedulingGates: quota",
        },
        "allocations": {},
        "preemptions": {},
        "skipped": [],
    }


def test_a_batch_of_one_knows_nothing_of_later_pods(write):
    key = {"example.com/key": 1}
    nodes = [node("keyed", {"cpu": 4} | key), node("plain", {"cpu": 4})]
    path = write([*nodes, pod("first", {"cpu": 2}), pod("later", {"cpu": 4} | key)])
    assert simulate(path, "--batch", 1)["placements"]["default/first"] == "keyed"
    assert simulate(path, "--batch", 2)["placements"]["default/first"] == "plain"


def test_an_empty_file_gives_an_empty_report(write):
    assert simulate(write("")) == {key: {} for key in KEYS} | {"skipped": []}


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_names_stay_text(write, encoding):
    name = "[bold]\x1b[2J\xe9"
    path = write([node(name, {name: 2}), pod(name, {name: 1}), {"kind": name}])
    result = lambdag("simulate", path, env=os.environ | {"PYTHONIOENCODING": encoding})
    assert result.returncode == 0, result.stderr
    assert "\x1b" not in result.stdout + result.stderr
    assert result.stdout.count("[bold]\\x1b[2J") == 4


def test_a_broken_file_exits_2_with_file_object_and_field(write):
    path = write([pod("p\x1b", {"memory": "1GB"})])
    assert error_line(lambdag("simulate", path), 2).startswith(
        f"lambdag: {path}: Pod default/p\\x1b: spec.containers[0].resources.requests.memory: '1GB'"
    )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (CONFIG + "pools: shared", "unknown field `pools`"),
        (CONFIG + "pool: private", "pool: Invalid enum value 'private'"),
        (CONFIG + "schedulerName: default-scheduler", "schedulerName"),
        (CONFIG + "schedulerName: Not A Name", "schedulerName"),
        (CONFIG.replace("v1", "v2"), "apiVersion: expected lambdag.io/v1"),
        (CONFIG + "---\n" + CONFIG, "exactly one document"),
        ("", "exactly one document"),
    ],
)
def test_a_broken_config_exits_2(write, config, cause):
    path = write(config, "config.yaml")
    line = error_line(lambdag("simulate", *EXAMPLE_FILES, "--config", path), 2)
    assert str(path) in line
    assert cause in line


def test_bad_flags_exit_2():
    assert "'best'" in error_line(lambdag("simulate", *EXAMPLE_FILES, "--profile", "best"), 2)
    assert "HOST:PORT" in error_line(lambdag("run", "--listen", "9259"), 2)
    assert lambdag("simulate", *EXAMPLE_FILES, "--batch", 0).returncode == 2


def test_version():
    assert lambdag("--version").stdout == f"lambdag {__version__}\n"


def test_help_loads_neither_numba_nor_the_api_client():
    command = [sys.executable, "-X", "importtime", "-m", "lambdag", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "lambdag.cli.app" in imports
    assert not [name for name in ("numba", "kubernetes_asyncio", "kopf") if name in imports]


def test_warnings_name_each_kind_of_object(write):
    part = resource_slice("n", [])
    part["spec"]["pool"] = {"name": "p", "generation": 1, "resourceSliceCount": 2}
    objects = [node("n", {}, {"example.com/iops": "lots"}), hypernode("h", 1, pattern="("), part]
    result = lambdag("simulate", write(objects), "--config", EXAMPLES / "declared-dimensions.yaml")
    subjects = [line.split(": ")[1] for line in result.stderr.splitlines()]
    assert subjects == ["node n", "HyperNode h", f"device pool {DRIVER}/p"]
