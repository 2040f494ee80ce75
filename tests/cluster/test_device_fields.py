"""The operator on fields of devices that the sandbox's release drops, and the proxy adds."""

import json

from lambdag.sandbox.manifests import node, pod
from tests import gpus
from tests.cluster.live_cluster import DEVICE_CLAIMS
from tests.cluster.newer import adding
from tests.device_manifests import DRIVER, claim, claiming, device_class, resource_slice, want
from tests.gpus import gpu, model
from tests.helpers import lambdag

FEATURE = "DRAOptionalNodeOperations"
UNSUPPORTED = "not allocating devices or claims with an unsupported field"


def offering(name, *added, **spec):
    """A slice on the node `n`, with a device of that model for each dict of added fields."""
    devices = [gpu(f"g{index}", model=name) for index in range(len(added))]
    return adding(resource_slice("n", devices, name), {"spec": {"devices": added, **spec}})


def test_lists_groups_and_unsupported_fields(cluster, proxy, newer, tmp_path):
    def numa(*values):
        return {"attributes": {"numa": {"ints": values}}}

    def in_group(name):
        draw = {"counterSet": "card", "counters": {"m": {"value": "1"}}}
        return {"consumesCounters": [draw | {"compatibilityGroups": [name]}]}

    card = [{"name": "card", "counters": {"m": {"value": "3"}}}]
    takes_cpu = {"nodeAllocatableResources": {"cpu": {"mapping": {"deviceMultiplier": "6"}}}}
    derived = {"exactly": {"derivedAttributes": [{"name": "a.io/x", "expression": "1"}]}}
    has_two = f'device.attributes["{DRIVER}"].numa.includes(2)'
    includes = {"exactly": {"selectors": [{}, {"cel": {"expression": has_two}}]}}

    def with_request(made, added):
        return adding(made, {"spec": {"devices": {"requests": [added]}}})

    claims = [
        claim("match", model("lists", count=2), constraints=[{"matchAttribute": f"{DRIVER}/numa"}]),
        with_request(claim("includes", model("more")), includes),
        claim("groups", model("groups", count=2)),
        claim("skips", model("skips")),
        claim("cpu", model("cpu")),
        with_request(claim("derived", want()), derived),
    ]
    names = [each["metadata"]["name"] for each in claims]
    cluster.create(
        adding(node("n", {"cpu": 8}), {"status": {"declaredFeatures": [FEATURE]}}),
        device_class(),
        offering("lists", numa(0, 1), numa(2, 3), numa(1, 4), partitionTypeAttribute="a.io/t"),
        offering("more", numa(0, 1), numa(2, 3)),
        offering("groups", *map(in_group, "abb"), sharedCounters=card),
        offering("skips", {}, skipNodeOperations=["*"]),
        offering("cpu", takes_cpu, takes_cpu),
        *claims,
        *(pod(name, {}, resourceClaims=claiming(name)) for name in names),
    )
    saved, written = tmp_path / "snapshot.json", []
    kubeconfig = cluster.sandbox.write_kubeconfig(cluster.token(), server=proxy.url)
    assert lambdag("snapshot", f"--kubeconfig={kubeconfig}", "--file", saved).returncode == 0

    def note_writes(request):
        written.append(request.body)
        newer(request)

    proxy.handle_request_with = note_writes
    cluster.start(server=proxy.url)
    assert [cluster.wait_for_node(name) for name in names[:4]] == ["n"] * 4
    chosen = {
        each["metadata"]["name"]: sorted(result["device"] for result in gpus.results_of(each))
        for each in cluster.client.items(DEVICE_CLAIMS)
    }
    assert [chosen[name] for name in names] == [["g0", "g2"], ["g1"], ["g1", "g2"], ["g0"], [], []]
    assert sum(b'"skipNodeOperations":["*"]' in body for body in written) == 1

    simulated = json.loads(lambdag("simulate", saved, "-o", "json").stdout)
    assert simulated["placements"] == {f"default/{name}": "n" for name in names[:4]}
    for name, field in (("cpu", "nodeAllocatableResources"), ("derived", "derivedAttributes")):
        cluster.wait_for_refusal(name, field)
        assert field in simulated["unschedulable"][f"default/{name}"]
    assert sorted((line["event"], line["field"]) for line in cluster.logs() if "field" in line) == [
        (UNSUPPORTED, "ResourceClaim spec.devices.requests[].exactly.derivedAttributes"),
        (UNSUPPORTED, "ResourceSlice spec.devices[].nodeAllocatableResources"),
    ]
