"""The commands on devices of other releases: with unsupported fields, and in v1beta1."""

import json

import pytest

from lambdag.sandbox.manifests import node, pod
from tests.commands.test_devices import devices
from tests.commands.test_simulate import simulate
from tests.device_manifests import (
    CLASS,
    claim,
    claiming,
    device_class,
    from_templates,
    resource_slice,
    selectors,
    template,
    want,
)
from tests.gpus import gpu, having
from tests.helpers import error_line, lambdag
from tests.job_files import snapshot_of

SECRET = "hunter2"
SITE = [node("n", {"cpu": 8, "memory": "8Gi"}), device_class(CLASS, "true")]
USER = pod("p", {"cpu": 1}, resourceClaims=claiming("c"))
ONE = resource_slice("n", [gpu("g")])
OPAQUE = {"opaque": {"driver": "d", "parameters": {"key": SECRET}}}


@pytest.mark.parametrize("field", ["nodeAllocatableResources", "nodeAllocatableResourceMappings"])
def test_explain_and_the_audit_name_the_field(write, field):
    cards = resource_slice("n", [gpu("g") | {field: {"cpu": {}}}], driver="gpu.nvidia.com")
    path = write([*SITE, cards, claim("c"), USER])
    named = f"lambdag does not support spec.devices[].{field} of a ResourceSlice"
    explained = lambdag("explain", "p", path, "-o", "json")
    assert f"not allocated: ResourceSlice spec.devices[].{field}" in explained.stderr
    report = json.loads(explained.stdout)
    assert named in report["message"]
    assert [*report["nearestMisses"][0].values()] == [
        "n",
        [f"has devices that would do, but {named}"],
    ]
    (unusable,) = json.loads(lambdag("audit", path, "-o", "json").stdout)["unusableGpus"]
    assert (unusable["amount"], unusable["nodes"]) == (1, ["n"])
    assert f"they are kept out: {named}" in unusable.values()


@pytest.mark.parametrize(
    ("objects", "named"),
    [
        ([resource_slice("n", [gpu("g")], newer=SECRET)], "spec.newer"),
        ([resource_slice("n", [gpu("g", config={"bytes": SECRET})])], "attributes[].bytes"),
        ([ONE, device_class("other", config=[OPAQUE, {"typed": SECRET}])], "spec.config[1].typed"),
        ([ONE, claim("c", config=[OPAQUE | {"scope": SECRET}])], "config[0].scope"),
        ([ONE, claim("c", want(derivedAttributes=[{"name": "a/b"}]))], "exactly.derivedAttributes"),
    ],
)
def test_a_snapshot_keeps_the_name_of_an_unknown_field_and_no_secret(write, objects, named):
    kinds = {each["kind"] for each in objects}
    wanted = want(deviceClassName="other" if "DeviceClass" in kinds else CLASS)
    manifests = [*SITE, *objects, USER, *[claim("c", wanted)] * ("ResourceClaim" not in kinds)]
    saved = snapshot_of(manifests)
    assert SECRET not in saved
    refused = simulate(write(saved, "snapshot.json"))["unschedulable"]
    assert refused == simulate(write(manifests))["unschedulable"]
    assert named in refused["default/p"]


def beta(manifest, **spec):
    return manifest | {"apiVersion": "resource.k8s.io/v1beta1", "spec": manifest["spec"] | spec}


def basic(name, model, **fields):
    return {"name": name, "basic": {"attributes": {"model": {"string": model}}, **fields}}


def of_model(name, model):
    return {"name": name, "deviceClassName": CLASS, "selectors": selectors(having("model", model))}


def test_claims_templates_and_alternatives_in_v1beta1(write):
    tainted = basic("tainted", "b", taints=[{"key": "k", "effect": "NoSchedule"}])
    either = {"name": "r", "firstAvailable": [of_model("x", "x"), of_model("b", "b")]}
    report = simulate(
        write(
            [
                SITE[0],
                beta(SITE[1]),
                beta(ONE, devices=[basic("a0", "a"), basic("a1", "a"), tainted, basic("b", "b")]),
                beta(claim("c"), devices={"requests": [of_model("r", "a") | {"count": 2}]}),
                beta(
                    template("t"),
                    spec={"devices": {"requests": [either | {"deviceClassName": ""}]}},
                ),
                USER,
                pod("q", {}, resourceClaims=from_templates("t")),
            ]
        )
    )
    assert sorted(devices(report)) == [["n/a0", "n/a1"], ["n/b"]]
    assert report["allocations"]["default/q-t"][0]["request"] == "r/b"


@pytest.mark.parametrize(
    ("offered", "requests", "said"),
    [
        (basic("g", "a", newer=1), [of_model("r", "a")], "support spec.devices[].newer"),
        ({"name": "g", "composite": {}}, [of_model("r", "a")], "support spec.devices[].composite"),
        ({"name": "g", "basic": "a"}, [of_model("r", "a")], "support spec.devices[].basic"),
        (basic("g", "a"), [of_model("r", "a") | {"newer": 0}], "requests[0].exactly.newer"),
        (basic("g", "a"), [{"name": "r"}], "needs either exactly or firstAvailable"),
        (
            basic("g", "a"),
            [of_model("r", "a") | {"firstAvailable": [of_model("x", "a")]}],
            "needs either exactly or firstAvailable",
        ),
        (basic("g", "a"), ["r"], "devices.requests[0]: Expected `object`"),
        (basic("g", "a"), "r", "devices.requests: Expected `array`"),
    ],
)
def test_what_is_unknown_or_malformed_in_v1beta1_is_named(write, offered, requests, said):
    objects = beta(ONE, devices=[offered]), beta(claim("c"), devices={"requests": requests})
    assert said in simulate(write([*SITE, *objects, USER]))["unschedulable"]["default/p"]


@pytest.mark.parametrize("offered", ["g", ["g"], [{"name": "g", "basic": {"attributes": []}}]])
def test_a_malformed_slice_in_v1beta1_is_an_error(write, offered):
    line = error_line(lambdag("simulate", write([*SITE, beta(ONE, devices=offered)])), 2)
    assert "ResourceSlice n: spec.devices" in line
