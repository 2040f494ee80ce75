"""Fields of newer releases: those that keep devices out, and those that ask nothing."""

import copy
import json

import pytest
from structlog.testing import capture_logs

from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.api import fields
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests import gpus
from tests.device_manifests import DRIVER, claim, device_class, resource_slice, want
from tests.gpus import gpu, shared
from tests.helpers import term
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import node, pod

REFUSED = "cannot allocate all claims."
FEATURE = "DRAOptionalNodeOperations"
TAKES_CPU = {"nodeAllocatableResources": {"cpu": {"mapping": {"deviceMultiplier": "6"}}}}
SKIPS = {"skipNodeOperations": ["*"]}


def draw(amount=1):
    return {"consumesCounters": [{"counterSet": "card", "counters": {"m": {"value": amount}}}]}


def card(amount=2):
    return {"sharedCounters": [{"name": "card", "counters": {"m": {"value": amount}}}]}


def rule(effect="NoSchedule", **spec):
    spec = {"taint": {"key": "bad", "effect": effect, "timeAdded": "2026-01-01T00:00:00Z"}} | spec
    return device_class("r") | {"kind": "DeviceTaintRule", "spec": spec}


def places_in(value, path=()):
    """The path of each object within the value, and the object."""
    if isinstance(value, dict):
        yield path, value
    for step, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, dict | list):
            yield from places_in(child, (*path, step))


def test_an_unknown_field_at_any_depth_keeps_the_device_out_by_name():
    full = shared("g", policy={"default": "1Gi", "validRange": {"min": "1Gi"}}, numa={"ints": [0]})
    full |= draw() | {"taints": [{"key": "k", "effect": "None", "timeAdded": "2026"}]}
    full["nodeSelector"] = {"nodeSelectorTerms": [term("kubernetes.io/hostname", "In", "n")]}
    whole = resource_slice("", [full], "n", perDeviceNodeSelection=True, **card())
    assert Devices(whole, nodes=[node("n")]).ask("p") == ["n/g"]
    maps, named = {("attributes",), ("capacity",), ("counters",), ("metadata",)}, set()
    for path in (path for path, _ in places_in(whole) if path[-1:] not in maps):
        edited = copy.deepcopy(whole)
        dict(places_in(edited))[path]["newer"] = False
        message = Devices(edited, nodes=[node("n")]).ask("p")
        assert f"{REFUSED} Devices on 1 node(s) would do, but lambdag does not support" in message
        named.add(message.rpartition("support ")[2].removesuffix(" of a ResourceSlice."))
        as_text = kinds.of(catalog.SLICES).read(json.dumps(edited).encode())
        assert as_text == kinds.of(catalog.SLICES).read(edited)
    assert len(named) == 16
    assert named > {"newer", "spec.devices[].capacity[].requestPolicy.validRange.newer"}


def test_only_that_device_is_kept_out_and_the_field_is_named_only_if_it_is_why():
    harness = Devices(resource_slice("n", [gpu("new", model="a") | TAKES_CPU, gpu("b", model="b")]))
    assert "nodeAllocatableResources" in harness.ask("all", want(allocationMode="All"))
    assert harness.ask("other", gpus.model("c")).endswith(REFUSED)
    assert harness.ask("many", want(count=3)).endswith(REFUSED)
    assert "support" not in harness.ask("elsewhere", gpus.model("a"), nodeSelector={"x": "y"})
    assert harness.ask("p") == ["n/b"]
    assert "support spec.devices[].nodeAllocatableResources of" in harness.ask("q")
    harness.having(resource_slice("n", [gpu("new", model="a"), gpu("b", model="b")]), version=2)
    assert harness.settle(after=10)["q"] == "n"


def test_an_attribute_of_an_unknown_type_is_no_selector_error():
    newer = resource_slice("a", [gpu("g", model={"float": 1.5})])
    harness = Devices(newer, gpus.gpus("b", 1, model="x"))
    assert harness.ask("p", gpus.model("x")) == ["b/gpu-0"]
    assert "support spec.devices[].attributes[].float" in harness.ask("q", gpus.model("x"))


def test_a_device_that_is_kept_out_still_uses_its_counters_and_no_pod_joins_its_claim():
    devices = [gpu("held") | draw() | TAKES_CPU, gpu("a") | draw(), gpu("b") | draw()]
    harness = Devices(resource_slice("n", devices, **card()))
    harness.having(gpus.allocated(claim("held"), "n", "held", pod="theirs"))
    assert harness.ask("p") == ["n/a"]
    assert harness.ask("q").endswith(REFUSED)
    assert "nodeAllocatableResources" in harness.settle(claimant("joiner", "held"))["joiner"]


@pytest.mark.parametrize(("added", "victims"), [({}, ["low"]), (TAKES_CPU, [])])
def test_nobody_is_evicted_for_a_device_that_is_kept_out(added, victims):
    harness = Devices(resource_slice("n", [gpu("g") | added]))
    harness.having(gpus.allocated(claim("low"), "n", "g", pod="low"), claim("urgent"))
    harness.running(claimant("low", nodeName="n")).plan(claimant("urgent", priority=10))
    assert [each.name for each in harness.actions[-1].victims] == victims


def test_a_field_in_a_slice_of_counters_keeps_out_their_users():
    pool = {"name": "n", "generation": 1, "resourceSliceCount": 2}
    harness = Devices(
        resource_slice("n", None, "counters", pool=pool, newer=1, **card()),
        resource_slice("n", [gpu("partition") | draw(), gpu("whole", 80)], pool=pool),
    )
    assert harness.ask("p") == ["n/whole"]
    assert "support spec.newer of a ResourceSlice" in harness.ask("q")


def test_a_new_way_to_select_nodes_is_named():
    harness = Devices(resource_slice("", [gpu("g")], "far", nodeGroup="x"), nodes=[node("n")])
    assert "support spec.nodeGroup of a ResourceSlice" in harness.ask("p")


def test_an_extended_resource_whose_devices_are_all_kept_out_names_the_field():
    harness = Devices(resource_slice("n", [gpu("g") | TAKES_CPU]))
    harness.having(device_class(extendedResourceName="example.com/gpu"), version=2)
    assert "nodeAllocatableResources" in harness.settle(pod("p", {"example.com/gpu": 1}))["p"]


@pytest.mark.parametrize(
    ("spec", "named"),
    [({"newer": 1}, "spec.newer"), ({"config": [{"typed": {}}]}, "spec.config[0].typed")],
)
def test_a_class_with_an_unknown_field_serves_no_claim(spec, named):
    harness = Devices(gpus.gpus("n", 1), device_class(**spec))
    assert f"does not support {named} of device class gpu" in harness.ask("p")


@pytest.mark.parametrize(
    ("written", "placed", "named"),
    [
        (rule(deviceSelector={"device": "gpu-0"}), ["n/gpu-1"], ""),
        (rule(deviceSelector={"device": "gpu-0", "rack": "x"}), ["n/gpu-1"], "deviceSelector.rack"),
        (rule(nodeSelector={}), [], "spec.nodeSelector of DeviceTaintRule r"),
        (rule(deviceSelector={"device": "gpu-0"}, taint=[]), ["n/gpu-1"], "r (spec.taint"),
        (rule("None", deviceSelector={"rack": "x"}), ["n/gpu-0", "n/gpu-1"], ""),
        (rule("Newer", deviceSelector={}), ["n/gpu-0", "n/gpu-1"], ""),
    ],
)
def test_a_rule_that_is_not_understood_keeps_out_what_it_may_select(written, placed, named):
    harness = Devices(gpus.gpus("n", 2)).having(written)
    outcomes = [harness.ask(name) for name in "pqr"]
    assert [each[0] for each in outcomes if isinstance(each, list)] == placed
    assert named in outcomes[-1]
    assert ("support" in outcomes[-1]) == bool(named)


@pytest.mark.parametrize("effect", ["None", "Newer"])
def test_a_taint_with_no_known_effect_bars_nothing(effect):
    tainted = gpu("g") | {"taints": [{"key": "k", "effect": effect}]}
    assert Devices(resource_slice("n", [tainted])).ask("p") == ["n/g"]


def test_a_slice_that_cannot_be_read_does_not_bring_back_an_older_generation():
    pool = {"name": "n", "generation": 2, "resourceSliceCount": 1}
    harness = Devices(gpus.gpus("n", 1), resource_slice("n", [gpu("g", "4 G")], "new", pool=pool))
    assert f"{DRIVER}/n is skipped: its slice new cannot be read: spec.devices" in harness.ask("p")


def test_a_share_is_rounded_up_to_a_fractional_step():
    policy = {"default": "1", "validRange": {"min": "100m", "step": "200m"}}
    sliced = shared("g") | {"capacity": {"share": {"value": "1", "requestPolicy": policy}}}
    harness = Devices(resource_slice("n", [sliced]))
    outcomes = [harness.ask(name, want(share={"share": "250m"})) for name in "pqrs"]
    assert [each == ["n/g"] for each in outcomes] == [True, True, True, False]
    assert harness.claim("p").allocation.results[0].consumed == (("share", 300),)


def declaring(name, *features):
    made = manifests.node(name, {"cpu": 8})
    made["status"]["declaredFeatures"] = list(features)
    return kinds.read_node(made)


def test_devices_that_skip_node_operations_need_a_node_that_declares_the_feature():
    remote = resource_slice("", [gpu("a"), gpu("b")], "far", allNodes=True, **SKIPS)
    harness = Devices(remote, nodes=[declaring("a-old"), declaring("new", FEATURE)])
    on_old = {"nodeSelector": {"kubernetes.io/hostname": "a-old"}}
    assert harness.having(claim("p")).settle(claimant("p")) == {"p": "new"}
    assert harness.claim("p").allocation.results[0].skipped_operations == ("*",)
    assert FEATURE in harness.settle(claimant("joiner", "p", **on_old))["joiner"]
    assert f"skipNodeOperations needs the node to declare the feature {FEATURE}" in harness.ask(
        "q", **on_old
    )
    harness.send(events.NodeSeen(declaring("a-old", FEATURE)))
    assert harness.settle(after=10) == {"joiner": "a-old", "q": "a-old"}


def test_a_request_for_all_does_not_leave_out_devices_that_need_the_feature():
    harness = Devices(
        gpus.gpus("n", 1, model="a"), resource_slice("n", [gpu("g", model="b")], "more", **SKIPS)
    )
    assert FEATURE in harness.ask("p", want(allocationMode="All"))
    assert harness.ask("q", gpus.model("a", allocationMode="All")) == ["n/gpu-0"]


def test_fields_with_no_duty_are_known_and_others_are_logged_once():
    responders = [{"name": "example.com/drain", "priority": 1}]
    policy = {"disableResizePreemption": ["example.com/owner"]}
    assert fields.unknown_in_pod(manifests.pod("p", {}, evictionResponders=responders)) == ([], [])
    with capture_logs() as logs:
        kinds.read_node(manifests.node("n", {}, podPreemptionPolicy=policy))
        harness = Devices(resource_slice("n", [gpu("g")], partitionTypeAttribute=f"{DRIVER}/type"))
        assert (harness.ask("p"), logs) == (["n/g"], [])
        harness.having(*(resource_slice(n, [gpu("g"), gpu("h") | {"once": 1}]) for n in "ab"))
    assert [each["field"] for each in logs] == ["ResourceSlice spec.devices[].once"]
