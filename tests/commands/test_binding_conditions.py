"""Devices with binding conditions in files and snapshots. Their driver is taken to succeed."""

import pytest

from lambdag.config.config import Config
from lambdag.inputs.live.trimming import Trimmer
from lambdag.model import catalog
from lambdag.model.api import device_wire
from lambdag.sandbox.manifests import node, pod
from tests import gpus
from tests.binding_conditions import FAILED, LISTS, READY, late, report
from tests.commands.test_simulate import simulate
from tests.device_manifests import claim, claiming, device_class, resource_slice
from tests.helpers import lambdag

SITE = [node("n", {"cpu": 8}), device_class(), resource_slice("n", [late("x")])]


def user(name, **spec):
    return pod(name, {"cpu": 1}, {"uid": name}, resourceClaims=claiming("c"), **spec)


def held(consumer, *conditions):
    made = gpus.allocated(claim("c"), "n", "x", pod=consumer, **LISTS)
    made["status"]["allocation"]["allocationTimestamp"] = "2026-01-01T00:00:00Z"
    made["status"]["devices"] = report(made, *conditions)
    return made


@pytest.mark.parametrize(
    "found",
    [
        [claim("c")],
        [held("p")],
        [held("first", READY), user("first", nodeName="n")],
    ],
    ids=["new", "being prepared", "in use"],
)
def test_the_pod_is_placed(write, found):
    path = write([*SITE, *found, user("p")])
    assert simulate(path)["placements"] == {"default/p": "n"}
    assert lambdag("explain", "p", path).stdout.startswith("default/p would go to n")


def test_a_failed_device_is_explained_and_is_allocated_anew(write):
    path = write([*SITE, held("p", FAILED), user("p")])
    assert FAILED in lambdag("explain", "p", path).stdout
    found = simulate(path)
    assert (found["placements"], list(found["allocations"])) == ({"default/p": "n"}, ["default/c"])


def test_a_pod_cannot_join_a_claim_whose_device_has_failed(write):
    found = simulate(
        write([*SITE, held("first", READY, FAILED), user("first", nodeName="n"), user("p")])
    )
    assert f"has the failure condition {FAILED}" in found["unschedulable"]["default/p"]


def test_a_snapshot_keeps_the_conditions_and_none_of_the_drivers_data(read):
    made = held("p", READY, FAILED)
    made["status"]["devices"][0]["data"] = {"token": "hunter2"}
    originals = {device_wire.Claim: made, device_wire.Slice: SITE[2]}
    saved = [
        {key: each[key] for key in ("apiVersion", "kind")} | Trimmer(Config()).trimmed(each, kind)
        for kind, each in originals.items()
    ]
    assert "hunter2" not in str(saved)
    again, before = read(saved).objects, read(list(originals.values())).objects
    assert again[catalog.SLICES] == before[catalog.SLICES]
    allocation = again[catalog.RESOURCE_CLAIMS]["default/c"].allocation
    assert allocation == before[catalog.RESOURCE_CLAIMS]["default/c"].allocation
    assert allocation.allocated_at
    assert [each.type for each in allocation.true_conditions] == [FAILED, READY]
