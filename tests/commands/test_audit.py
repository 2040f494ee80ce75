"""Statuses, money and free room, on clusters small enough to work out."""

import pytest
from pytest import approx

from lambdag.inputs.prices.price_file import load_prices
from lambdag.model.values.quantity import DEVICES
from lambdag.sandbox.manifests import node, pod
from tests import gpus, networks
from tests.audited import (
    CARD,
    CORE,
    GIB,
    NIC,
    SIZE,
    TYPE,
    as_json,
    audit,
    filled,
    half_used_gpus,
    opposites,
    worked_example,
)
from tests.device_manifests import claim, claiming, device_class
from tests.helpers import GPU, error_line, lambdag

WITH_GPUS = SIZE | {GPU: 4}


def test_each_status_and_each_dollar(write):
    found = as_json("audit", write(worked_example()))
    assert {each["name"]: each["status"] for each in found["nodes"]} == {
        "even": "balanced",
        "just-30": "balanced",
        "leaks-memory": "leaking",
        "just-60": "leaking",
        "starved": "critical",
        "gpus-busy": "balanced",
        "gpus-idle": "critical",
        "empty": "balanced",
    }
    assert found["statuses"] == {"balanced": 4, "leaking": 2, "critical": 2}
    # The five nodes that are in use and have no GPUs could be four.
    assert found["monthlyWaste"] == 10 * CORE + 100 * GIB
    assert found["comparison"]["today"]["monthlyCost"] == 7 * (10 * CORE + 100 * GIB) + 8 * CARD
    assert "request" in found["basis"]


def test_the_thresholds_can_be_moved(write):
    path = write(worked_example())
    found = as_json("audit", path, "--leaking=29", "--critical=59", "--no-replay")
    statuses = {each["name"]: each["status"] for each in found["nodes"]}
    assert (statuses["just-30"], statuses["just-60"]) == ("leaking", "critical")
    assert found["comparison"] is None
    assert "--critical 60 is below" in error_line(lambdag("audit", path, "--leaking=70"), 2)


def test_only_resources_that_packing_counts_make_a_gap(read):
    size = SIZE | {"ephemeral-storage": "1Ti", "example.com/dongle": 1, GPU: 8}
    scratch = pod("scratch", {"ephemeral-storage": "1Gi"}, nodeName="n")
    (found,) = audit(read([*filled("n", 9, 90, size=size), scratch])).nodes
    assert (found.status, list(found.resources)) == ("balanced", ["cpu", "memory"])


def test_an_overcommitted_node_strands_nothing(read):
    (found,) = audit(read(filled("n", 30, 50))).nodes
    assert (found.resources["cpu"].usage, found.resources["memory"].stranded) == (3, 0)


def test_a_resource_with_no_price_is_not_free_and_blanks_no_cost(write):
    cluster = write([*half_used_gpus(), *opposites()])
    flags = cluster, "--prices", write("resources: {cpu: 10, memory: 1}", "p.yaml")
    found = as_json("audit", *flags)
    assert (found["monthlyWaste"], found["unpriced"]) == (10 * 10 + 100, [GPU])
    assert found["resources"][GPU]["monthlyWaste"] is None
    comparison = found["comparison"]
    assert (comparison["today"]["monthlyCost"], comparison["unpriced"]) == (5 * 200, [GPU])
    text = lambdag("audit", *flags).stdout
    assert "worth at least 200 a month" in text
    assert "Unpriced, and not in the costs: nvidia.com/gpu." in text


def test_an_unpriced_network_device_leaves_the_default_cost_whole(read):
    cluster = [node("n", WITH_GPUS | {NIC: 8}), pod("p", {GPU: 4, NIC: 1}, nodeName="n")]
    found = audit(read(cluster))
    assert found.comparison.today.monthly_cost == 10 * CORE + 100 * GIB + 4 * CARD
    assert found.comparison.unpriced == found.unpriced == [NIC]


def test_an_instances_price_is_shared_among_its_resources(read, write):
    prices = "resources: {cpu: 10, memory: 1}\ninstanceTypes: {m5.large: 400}"
    cluster = read(opposites(labels={TYPE: "m5.large"}))
    found = audit(cluster, prices=load_prices(write(prices, "prices.yaml")))
    assert [each.monthly_waste for each in found.resources.values()] == approx([200, 200])

    found = audit(cluster, prices=load_prices(write(prices.split("\n")[1], "p.yaml")))
    assert found.resources["cpu"].monthly_waste == approx(400 * 10 * CORE / (10 * CORE + 100 * GIB))
    assert found.monthly_waste == 400


def test_odd_accelerators_are_not_charged_to_the_cpu(read, write):
    slices, labels = "nvidia.com/mig-1g.5gb", {TYPE: "big"}
    cluster = [
        node("n", SIZE | {slices: 7, GPU: 1}, labels),
        pod("p", {"cpu": 1, slices: 7}, nodeName="n"),
    ]
    found = audit(read(cluster), prices=load_prices(write("instanceTypes: {big: 9000}", "p.yaml")))
    assert (found.monthly_waste, found.unpriced) == (0, ["cpu", slices])


def test_why_free_gpus_are_unusable(read):
    taint = {"key": "broken", "effect": "NoSchedule"}
    cluster = [
        *filled("fine", 2, 10, 2, WITH_GPUS),
        *filled("no-cpu", 9, 10, size=WITH_GPUS),
        *filled("some-memory", 1, 85, size=WITH_GPUS),
        *filled("odd", 2, 10, 2, SIZE | {GPU: 3}),
        node("cordoned", WITH_GPUS, unschedulable=True),
        node("tainted", WITH_GPUS, taints=[taint]),
        node("theirs", WITH_GPUS, {"lambdag.io/scheduler": "other"}),
    ]
    found = {
        each.nodes[0]: (each.amount, each.reason) for each in audit(read(cluster)).unusable_gpus
    }
    assert found == {
        "no-cpu": (4, "the node has run out of cpu"),
        "some-memory": (2, "the node has run out of memory"),
        "odd": (1, "too few are left on the node for any pod that asks for them"),
        "cordoned": (4, "the node is cordoned"),
        "tainted": (4, "no pod that asks for them tolerates the node's taints"),
    }


def test_dra_devices_count_like_gpus(read):
    holder = pod("holder", {"cpu": 6, "memory": "60Gi"}, nodeName="n", resourceClaims=claiming("c"))
    held = gpus.allocated(claim("c"), "n", "gpu-0", pod="holder")
    found = audit(read([node("n", SIZE), gpus.gpus("n", 4), device_class(), held, holder]))
    devices = found.resources[DEVICES]
    assert (devices.capacity, devices.requested, devices.stranded) == approx((4, 1, 0))
    (unusable,) = found.unusable_gpus
    assert (unusable.amount, unusable.reason) == (3, "the node has run out of cpu and memory")
    assert found.comparison.profiles["default"].unplaced == 0


def test_the_largest_pod_and_gang_and_the_fragmented_domains(read):
    leaves = {name: networks.leaf_nodes(name, 4) for name in "ab"}
    halves = [pod(f"half-{n}", {"cpu": 1, GPU: 4}, nodeName=f"a-{n}") for n in range(4)]
    cluster = [*leaves["a"], *leaves["b"], *halves, *networks.filling(leaves["b"][:2])]
    found = audit(read(cluster + networks.one_spine("a", "b")))
    largest = {each.resource: (each.node, each.requests) for each in found.largest_pods}
    assert largest[GPU] == ("b-2", {"cpu": 8, GPU: 8})
    gang = found.largest_gang
    assert (gang.requests, gang.members) == ({"cpu": 8, GPU: 8}, 2)
    assert [(each.domain, each.members) for each in gang.by_tier] == [("b", 2), ("spine", 2)]
    domains = {d.name: (d.free_parts, d.whole_parts, d.fragmented) for d in found.domains}
    assert domains == {"spine": (1, 0, True), "a": (2, 0, True), "b": (2, 2, False)}


@pytest.mark.parametrize("cluster", [[], [node("n", SIZE)], [pod("p", {"cpu": 1})]])
def test_an_empty_cluster_gives_an_empty_report(write, tmp_path, cluster):
    path = write([{"apiVersion": "v1", "kind": "List", "items": cluster}])
    found = as_json("audit", path, "--html", tmp_path / "page.html")
    assert (found["monthlyWaste"], found["comparison"], found["resources"]) == (0, None, {})
    assert [each["status"] for each in found["nodes"]] == ["balanced"] * (
        cluster[:1] == [node("n", SIZE)]
    )
    assert "</html>" in (tmp_path / "page.html").read_text()
    assert lambdag("audit", path).returncode == 0


def test_a_failed_audit_leaves_the_earlier_page(write, tmp_path):
    page, bad = write("earlier", "page.html"), write("kind: Pod")
    assert "metadata.name" in error_line(lambdag("audit", bad, "--html", page), 2)
    assert "is an input" in error_line(lambdag("audit", bad, "--html", bad), 2)
    assert "cannot write" in error_line(lambdag("audit", bad, "--html", tmp_path / "no" / "p"), 2)
    assert (page.read_text(), sorted(tmp_path.iterdir())) == ("earlier", [bad, page])
