import pytest
import yaml

from lambdag.sandbox.manifests import node, pod
from tests import gpus, objects
from tests.commands.test_simulate import CONFIG, simulate
from tests.device_manifests import (
    DRIVER,
    claim,
    claiming,
    device_class,
    from_templates,
    resource_slice,
    template,
)
from tests.helpers import EXAMPLES, error_line, lambdag

FOLDER = EXAMPLES / "devices"
SITE = [node("n", {"cpu": 8}), device_class()]


def devices(report):
    return [[f"{r['pool']}/{r['device']}" for r in each] for each in report["allocations"].values()]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("minimum-memory", [["small/gpu-0"]]),
        (
            "alternatives",
            [["large/gpu-0", "large/gpu-2"], ["large/gpu-1", "large/gpu-3"], ["small/gpu-0"]],
        ),
        ("shared-gpus", [["shared/gpu-0"]] * 4),
        ("mig", [*([f"a100/gpu-0-1g5gb-{start}"] for start in range(7)), ["a100/gpu-1-7g40gb-0"]]),
    ],
)
def test_the_examples_do_what_they_say(name, expected):
    assert sorted(devices(simulate(FOLDER / "cluster.yaml", FOLDER / f"{name}.yaml"))) == expected


def test_the_text_names_each_pods_devices_and_draws_their_use():
    lines = lambdag(
        "simulate", FOLDER / "cluster.yaml", FOLDER / "shared-gpus.yaml"
    ).stdout.splitlines()
    assert lines[0] == "default/notebook-new1  shared  gpu=gpu-0 memory:12Gi"
    assert "DRA devices" in lines[5]
    assert next(line for line in lines if line.startswith("shared")).rstrip().endswith("50%")


def test_only_new_allocations_are_reported_and_a_victims_device_is_reused(write):
    held = gpus.allocated(claim("held"), "n", "gpu-0")
    del held["metadata"]["finalizers"]
    report = simulate(
        write(
            [
                *SITE,
                gpus.gpus("n", 2),
                held,
                gpus.allocated(claim("kept"), "n", "gpu-1"),
                template("gpu"),
                objects.priority_class("high", 9),
                pod("low", {}, nodeName="n", resourceClaims=claiming("held")),
                pod("sharer", {}, resourceClaims=claiming("kept")),
                pod("urgent", {}, priorityClassName="high", resourceClaims=from_templates("gpu")),
                pod("lost", {}, resourceClaims=from_templates("x")),
            ]
        )
    )
    result = {"request": "r0", "driver": DRIVER, "pool": "n", "device": "gpu-0"}
    assert report == {
        "placements": {"default/urgent": "n", "default/sharer": "n"},
        "unschedulable": {
            "default/lost": "0/1 nodes are available: the input has no ResourceClaimTemplate x."
        },
        "allocations": {"default/urgent-gpu": [result]},
        "preemptions": {"default/urgent": ["default/low"]},
        "skipped": [],
    }


def test_a_skipped_pool_and_an_unknown_field_are_reported_as_text(write):
    half = {"name": "half\x1b[2J", "generation": 1, "resourceSliceCount": 2}
    path = write([*SITE, resource_slice("n", [gpus.gpu("g") | {"taint": []}], pool=half)])
    errors = lambdag("simulate", path).stderr
    assert rf"device pool {DRIVER}/half\x1b[2J: it is skipped: it is incomplete" in errors
    assert "ResourceSlice spec.devices[].taint" in errors


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (
            resource_slice("n", [gpus.gpu("g", "4 G")]),
            "spec.devices[0]: capacity.memory: '4 GGi' is not a",
        ),
        (resource_slice("", [], "n"), "needs exactly one of nodeName, nodeSelector and allNodes"),
        (resource_slice("n", [gpus.gpu("g", v={"version": 1.2})]), "put it in quotes"),
        (resource_slice("n", [gpus.gpu("g") | {"attributes": {"model": "a"}}]), "attributes"),
        (resource_slice("n", [gpus.gpu("g") | {"taints": [{"key": "k"}]}]), "`effect`"),
    ],
)
def test_a_bad_slice_is_named(write, broken, cause):
    line = error_line(lambdag("simulate", write([*SITE, broken])), 2)
    assert "ResourceSlice n" in line
    assert cause in line


def test_the_config_ranks_devices_and_a_bad_selector_in_it_is_refused(write):
    def config(expression):
        return write(CONFIG + yaml.safe_dump({"devices": {"prefer": [expression]}}), "config.yaml")

    files = FOLDER / "cluster.yaml", FOLDER / "minimum-memory.yaml", "--config"
    assert devices(simulate(*files, config(gpus.having("model", "h100")))) == [["large/gpu-0"]]
    line = error_line(lambdag("simulate", *files, config("model ==")), 2)
    assert "devices.prefer[0]: it does not compile" in line
