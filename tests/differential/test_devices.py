"""The quick set for claims. `make differential ARGS=--devices` runs many more."""

import dataclasses
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from lambdag.config.config import Config
from lambdag.filters import registry
from lambdag.filters.plugins import devices
from lambdag.model import catalog
from lambdag.offline.api_server.server import load
from lambdag.sandbox import manifests
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.releases import LATER_GATES
from tests import gpus
from tests.device_manifests import (
    DRIVER,
    claim,
    claiming,
    device_class,
    resource_slice,
    want,
)
from tests.differential.comparison import FAULT, Reference, compare
from tests.differential.later_devices import LaterDeviceScenario
from tests.objects import HOSTNAME

SEEDS = range(12)


@pytest.fixture(scope="module")
def reference():
    with open_sandbox(LATER_GATES) as sandbox:
        yield Reference(sandbox, LATER_GATES)


@pytest.fixture(scope="module")
def recordings(reference):
    return [reference.record(LaterDeviceScenario(seed)) for seed in SEEDS]


def disagreements(recordings):
    return (line for recording in recordings for line in compare(recording)[0])


def test_lambdag_finds_devices_exactly_where_kube_scheduler_does(recordings):
    assert list(disagreements(recordings)) == []
    answers = [each for recording in recordings for each in recording.expected.values()]
    assert sum(bool(each.feasible) for each in answers) > 120
    assert sum(each.reasons == FAULT for each in answers) > 10


@pytest.mark.parametrize("plugin", [devices.free_devices, devices.allocated_claims])
def test_it_fails_with_either_filter_off(recordings, monkeypatch, plugin):
    others = [each for each in registry.PLUGINS if each.prepare is not plugin]
    monkeypatch.setattr(registry, "PLUGINS", others)
    assert any(disagreements(recordings))


def each_device(edit):
    return catalog.SLICES, lambda found: replace(found, devices=tuple(map(edit, found.devices)))


def each_spec(edit):
    return catalog.RESOURCE_CLAIMS, lambda claim: replace(claim, spec=edit(claim.spec))


def each_request(edit):
    return each_spec(lambda spec: replace(spec, requests=tuple(map(edit, spec.requests))))


def each_alternative(edit):
    return each_request(lambda request: tuple(map(edit, request)))


def wanting(**fields):
    return each_alternative(
        lambda each: replace(each, device_filter=replace(each.device_filter, **fields))
    )


def without_policies(device):
    plain = (type(each)(each.name, each.value) for each in device.capacities)
    return replace(device, capacities=tuple(plain))


FIELDS = {
    "taints": each_device(lambda device: replace(device, taints=())),
    "consumesCounters": each_device(lambda device: replace(device, consumed_counters=())),
    "requestPolicy": each_device(without_policies),
    "nodeSelector": each_device(lambda each: replace(each, nodes=replace(each.nodes, term=None))),
    "DeviceTaintRule": (catalog.TAINT_RULES, lambda _: None),
    "a class's selectors": (catalog.DEVICE_CLASSES, lambda found: replace(found, selectors=())),
    "extendedResourceName": (catalog.DEVICE_CLASSES, lambda c: replace(c, extended_resource="")),
    "selectors": wanting(selectors=()),
    "tolerations": wanting(tolerations=()),
    "capacity": wanting(capacity=()),
    "count": each_alternative(lambda each: replace(each, count=min(each.count, 1))),
    "All": each_alternative(lambda each: replace(each, count=each.count or 1)),
    "adminAccess": each_alternative(lambda each: replace(each, is_admin=False)),
    "firstAvailable": each_request(lambda request: request[:1]),
    "matchAttribute": each_spec(lambda spec: replace(spec, constraints=())),
}


@pytest.mark.parametrize("name", FIELDS)
def test_it_fails_with_any_one_field_ignored(recordings, name):
    kind, edit = FIELDS[name]

    def edited(snapshot):
        values = {key: edit(value) for key, value in snapshot.objects[kind].items()}
        return dataclasses.replace(snapshot, objects=snapshot.objects | {kind: values})

    assert any(disagreements(each._replace(snapshot=edited(each.snapshot)) for each in recordings))


def test_where_kube_scheduler_breaks_the_apis_rules_we_keep_them(reference):
    """The scenarios leave out the first two of these bugs. The judge allows for the third."""
    on_twins, on_a100 = ({"nodeSelector": {HOSTNAME: name}} for name in ("twins", "a100"))
    twins = [gpus.gpu(name, model="a") for name in "xy"]
    lacking = [{"matchAttribute": "example.com/lacking", "requests": ["r0/a0"]}]
    cases = {
        "distinct": (
            on_twins,
            claim(
                "distinct", want(), want(), constraints=[{"distinctAttribute": f"{DRIVER}/model"}]
            ),
        ),
        "all": (
            on_twins,
            claim("all", [gpus.model("b"), gpus.model("a", allocationMode="All")], want()),
        ),
        "counters": (on_a100, claim("counters", [gpus.mig("7g.40gb")] * 2, constraints=lacking)),
    }
    pods = [
        manifests.pod(
            name, {}, schedulerName="default-scheduler", resourceClaims=claiming(name), **where
        )
        for name, (where, _) in cases.items()
    ]
    made = [manifests.node(name, {}) for name in ("twins", "a100")]
    made += [device_class(), resource_slice("twins", twins), gpus.a100s("a100", 1)]
    made += [each for _, each in cases.values()]
    recording = reference.record(
        SimpleNamespace(seed=0, namespace_labels={}, objects=made, pods=pods, probes=pods)
    )
    filters = load(recording.snapshot, Config()).filters
    fits = {
        pod.name: (
            bool(recording.expected[pod.uid].feasible),
            bool(filters.for_pod(pod).feasible().any()),
        )
        for pod in recording.snapshot.pods
    }
    assert fits == {"distinct": (True, False), "all": (True, False), "counters": (False, True)}
