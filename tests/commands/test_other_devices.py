"""Devices that are no accelerators are neither packed nor priced as GPUs."""

import pytest
import yaml

from lambdag.model.values.quantity import DEVICES
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.audited import as_json
from tests.device_manifests import (
    CLASS,
    claim,
    claiming,
    device,
    device_class,
    from_templates,
    resource_slice,
    template,
)
from tests.helpers import GPU, ROOT
from tests.manual import blocks

BACKED = "example.com/nic"  # An extended resource that a driver's devices stand behind.
OTHERS = [
    *("dra:compute-domain.nvidia.com", "dra:dra.net", f"dra:dra.net:{BACKED}"),
    *("rdma/hca_shared_devices_a", "nvidia.com/hostdev", "vpc.amazonaws.com/efa"),
]
ACCELERATORS = [GPU, "dra:gpu.nvidia.com", "dra:gpu.nvidia.com:example.com/card"]
WEB = {"labels": {"app": "web"}} | objects.owned_by("ReplicaSet", "web")


class Offer:
    """Nodes with four such devices each, from a plugin or a driver, and pods that use one."""

    def __init__(self, kind):
        _, self.driver, self.resource = (
            (*kind.split(":"), "")[:3] if ":" in kind else ("", "", kind)
        )

    def nodes(self, names):
        if not self.driver:
            return [node(name, {"cpu": 8, self.resource: 4}) for name in names]
        devices = [device(f"device-{n}") for n in range(4)]
        named = {"extendedResourceName": self.resource} if self.resource else {}
        return [
            *(node(name, {"cpu": 8}) for name in names),
            *(resource_slice(name, devices, driver=self.driver) for name in names),
            device_class(CLASS, f'device.driver == "{self.driver}"', **named),
            template("one"),
        ]

    def pod(self, name, cores, metadata=None, **spec):
        if self.resource:
            return pod(name, {"cpu": cores, self.resource: 1}, metadata, **spec)
        return pod(name, {"cpu": cores}, metadata, resourceClaims=from_templates("one"), **spec)


@pytest.mark.parametrize("kind", OTHERS + ACCELERATORS)
def test_only_replicas_with_accelerators_are_packed(write, kind):
    offer = Offer(kind)
    replicas = objects.workload("Deployment", "web", offer.pod("", 1, WEB), replicas=3)
    path = write([*offer.nodes("abc"), replicas])
    found = as_json("simulate", path, "--compare", "--profile=default,pack")["profiles"]
    assert [each["nodesUsed"] for each in found.values()] == [3 if kind in OTHERS else 1] * 2
    assert kind in ACCELERATORS or DEVICES not in found["default"]["allocated"]


@pytest.mark.parametrize("kind", OTHERS + ACCELERATORS)
def test_only_accelerators_keep_other_pods_off_their_nodes(write, kind):
    offer = Offer(kind)
    cluster = [*offer.nodes("a"), node("plain", {"cpu": 64}), offer.pod("user", 1, nodeName="a")]
    found = as_json("explain", "p", write([*cluster, pod("p", {"cpu": 7})]))
    # That tier judges all resources alike, and comes after those for accelerators.
    assert ("usable-room" in found["ranking"]["decidedBy"]["scorers"]) == (kind in OTHERS)


@pytest.mark.parametrize("kind", OTHERS + ACCELERATORS)
def test_rebalance_counts_and_prices_only_accelerators(write, kind):
    offer, is_gpu = Offer(kind), kind in ACCELERATORS
    of_cores, of_gpu = 8 * 34.5, 1460 * is_gpu
    cluster = [*offer.nodes("abc"), *(offer.pod(f"web-{n}", 2, WEB, nodeName=n) for n in "abc")]
    emptied = as_json("rebalance", write(cluster), "--goal=empty-nodes")
    assert emptied["gpus"]["total"] == 12 * is_gpu
    assert (emptied["gain"]["nodes"], emptied["gain"]["gpus"]) == (1, 4 * is_gpu)
    assert emptied["gain"]["monthlyValue"] == of_cores + 4 * of_gpu
    gain = as_json("rebalance", write([*cluster, offer.pod("large", 8)]))["gain"]
    assert (gain["pods"], gain["gpus"], gain["monthlyValue"]) == (1, is_gpu, of_cores + of_gpu)


def test_the_manuals_selector_for_an_l4_does_not_match_an_l40s(write):
    (text,) = (each for each in blocks(ROOT / "docs/devices.md", "yaml") if "productName" in each)
    selector = yaml.safe_load(text)["devices"]["prefer"][0]
    driver, models = "gpu.nvidia.com", ("NVIDIA L40S", "NVIDIA L40", "NVIDIA L4")
    cards = [device(f"gpu-{n}", {}, {"productName": name}) for n, name in enumerate(models)]
    cluster = [node("n", {"cpu": 1}), resource_slice("n", cards, driver=driver)]
    pods = [each for n in "ab" for each in (claim(n), pod(n, {}, resourceClaims=claiming(n)))]
    found = as_json("simulate", write([*cluster, device_class(CLASS, selector), *pods]))
    assert [each["device"] for (each,) in found["allocations"].values()] == ["gpu-2"]
