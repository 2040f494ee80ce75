import pytest

from lambdag.config.device_settings import DeviceSettings
from lambdag.config.profiles import Profile, tier
from lambdag.config.scorers import DeviceLocality, DeviceWaste
from tests import gpus
from tests.device_manifests import (
    DRIVER,
    claim,
    device,
    device_class,
    resource_slice,
    want,
)
from tests.gpus import gpu, mig, model, shared
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import node, pod

either_order = pytest.mark.parametrize(
    "order", [list, lambda items: list(reversed(items))], ids=["ab", "ba"]
)


def share(gibibytes, **fields):
    return want(share={"memory": f"{gibibytes}Gi"}, **fields)


@either_order
def test_the_smallest_device_that_is_enough_on_one_node(order):
    sizes = order([gpu("80", 80), gpu("2", 2), gpu("4", 4), gpu("16", 16)])
    harness = Devices(resource_slice("n", sizes))
    assert [harness.ask(name, want(gpus.at_least(4))) for name in "pqr"] == [
        ["n/4"],
        ["n/16"],
        ["n/80"],
    ]


@either_order
@pytest.mark.parametrize("make", [gpu, shared])
def test_the_smallest_device_that_is_enough_among_nodes(order, make):
    harness = Devices(
        *order([resource_slice(f"n{size}", [make("d", size)]) for size in (80, 4, 16)])
    )
    assert harness.ask("p", share(4)) == ["n4/d"]


def test_the_baseline_takes_the_first_fit():
    harness = Devices(resource_slice("n", [gpu("80", 80), gpu("4", 4)]), profile="kube-default")
    assert harness.ask("p", want(gpus.at_least(4))) == ["n/80"]


@either_order
def test_the_first_choice_wins_across_nodes_over_size_and_the_pods_preferred_node(order):
    slices = [gpus.gpus("big", 1, gibibytes=80, model="h100"), gpus.gpus("small", 2, model="t4")]
    harness, preference = Devices(*order(slices)), [model("b200"), model("h100"), model("t4")]
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["small"]}]}
    affinity = {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]
        }
    }
    assert harness.ask("p", preference, affinity=affinity) == ["big/gpu-0"]
    assert harness.ask("q", preference) == ["small/gpu-0"]
    assert [harness.claim(name).allocation.results[0].request for name in "pq"] == [
        "r0/a1",
        "r0/a2",
    ]


@either_order
@pytest.mark.parametrize("is_one_node", [True, False])
@pytest.mark.parametrize(("precedence", "winner"), [("admin", "old"), ("pod", "new")])
def test_the_admin_decides_whose_order_comes_first(order, is_one_node, precedence, winner):
    devices = order([gpu("old", 80, model="v100"), gpu("new", 40, model="h100")])
    slices = (
        [resource_slice("n", devices)]
        if is_one_node
        else [resource_slice(d["name"], [d]) for d in devices]
    )
    settings = DeviceSettings(prefer=(gpus.having("model", "v100"),), precedence=precedence)
    (chosen,) = Devices(*slices, devices=settings).ask("p", [model("h100"), model("v100")])
    assert chosen.endswith(winner)
    (chosen,) = Devices(*slices, devices=settings).ask("indifferent")
    assert chosen.endswith("old")


def rooted(node_name, *roots, key="root"):
    return resource_slice(node_name, [gpu(f"g{i}", **{key: root}) for i, root in enumerate(roots)])


def test_devices_come_from_one_root_though_the_first_is_alone_on_its_own():
    assert Devices(rooted("n", *"abcb")).ask("p", want(count=2)) == ["n/g1", "n/g3"]


@either_order
def test_the_node_where_they_share_a_root_wins(order):
    harness = Devices(*order([rooted("apart", *"ab"), rooted("close", *"aa")]))
    assert harness.ask("p", want(count=2)) == ["close/g0", "close/g1"]
    assert harness.ask("q", want(count=2)) == ["apart/g0", "apart/g1"]


def test_with_no_shared_root_they_share_a_numa_node():
    numas = [0, 1, {"ints": [1, 0]}]
    devices = [gpu(f"g{index}", root=str(index), numa=numa) for index, numa in enumerate(numas)]
    assert Devices(resource_slice("n", devices)).ask("p", want(count=2)) == ["n/g1", "n/g2"]


def test_a_gpu_and_a_nic_from_two_claims_share_a_root():
    nic = device("nic", {}, {gpus.ROOT_KEY: "b"})
    harness = Devices(
        rooted("n", *"abc"), resource_slice("n", [nic], "nics", driver="nic.example.com")
    )
    harness.having(device_class("nic", 'device.driver == "nic.example.com"'))
    harness.having(claim("gpu"), claim("nic", want(deviceClassName="nic")))
    harness.settle(claimant("p", "gpu", "nic"))
    assert harness.devices("gpu") == ["n/g1"]


def test_a_vendors_own_grouping():
    slices = rooted("n", *"abcb", key="island")
    settings = DeviceSettings(locality=(f"{DRIVER}/island",))
    assert Devices(slices).ask("p", want(count=2)) == ["n/g0", "n/g1"]
    assert Devices(slices, devices=settings).ask("p", want(count=2)) == ["n/g1", "n/g3"]


def test_single_gpus_leave_a_root_whole():
    harness = Devices(rooted("n", *"abab"))
    assert [harness.ask(name) for name in "pq"] == [["n/g0"], ["n/g2"]]


def test_the_profile_ranks_locality_against_size():
    devices = [
        gpu("small-a", 4, root="a"),
        gpu("small-b", 4, root="b"),
        gpu("large-b", 80, root="b"),
    ]
    thrifty = Profile((tier(DeviceWaste()), tier(DeviceLocality())))
    assert Devices(resource_slice("n", devices)).ask("p", want(count=2)) == [
        "n/small-b",
        "n/large-b",
    ]
    assert Devices(resource_slice("n", devices), profile=thrifty).ask("p", want(count=2)) == [
        "n/small-a",
        "n/small-b",
    ]


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("nodes", [{"n": 2}, {"m": 1, "n": 1}], ids=["one node", "two nodes"])
def test_seven_small_partitions_fill_one_card(nodes, at_once):
    harness, names = Devices(*(gpus.a100s(*each) for each in nodes.items())), "abcdefg"
    harness.having(*(claim(name, mig("1g.5gb")) for name in names))
    for group in [names] if at_once else names:
        harness.settle(*map(claimant, group))
    assert len({harness.devices(name)[0].partition("-1g")[0] for name in names}) == 1
    assert harness.ask("whole", mig("7g.40gb"))[0].endswith("7g40gb-0")
    assert "cannot allocate" in harness.ask("eighth", mig("1g.5gb"))


@pytest.mark.parametrize(("gibibytes", "profile", "count"), [(4, "1g5gb", 7), (9, "2g10gb", 3)])
def test_a_minimum_of_memory_gets_the_smallest_partition(gibibytes, profile, count):
    harness = Devices(gpus.a100s("n", 2))
    chosen = [harness.ask(f"p{at}", want(gpus.at_least(gibibytes)))[0] for at in range(count)]
    assert {name.rpartition("-")[0] for name in chosen} == {f"n/gpu-0-{profile}"}


@either_order
@pytest.mark.parametrize(("whole", "winner"), [(80, "shared"), (10, "whole")])
def test_a_share_takes_a_whole_device_only_if_little_is_lost(order, whole, winner):
    harness = Devices(resource_slice("n", order([gpu("whole", whole), shared("shared", 16)])))
    assert harness.ask("p", share(10)) == [f"n/{winner}"]


def test_devices_that_must_match_are_the_smallest_as_a_set():
    sizes = {"a4": 4, "a80": 80, "b8": 8, "b9": 9}
    harness = Devices(resource_slice("n", [gpu(n, size, bus=n[0]) for n, size in sizes.items()]))
    chosen = harness.ask("p", want(count=2), constraints=[{"matchAttribute": f"{DRIVER}/bus"}])
    assert chosen == ["n/b8", "n/b9"]


def test_several_partitions_of_one_claim_come_from_one_card():
    chosen = Devices(gpus.a100s("n", 2)).ask("p", mig("2g.10gb", count=3))
    assert len({name.partition("-2g")[0] for name in chosen}) == 1


def test_a_partition_is_cut_where_it_leaves_room_for_the_pods_that_wait():
    harness = Devices(
        gpus.a100s("n", 1), claim("small", mig("1g.5gb")), claim("large", mig("3g.20gb"))
    )
    harness.having(claim("largest", mig("2g.10gb")))
    assert set(harness.settle(*map(claimant, ["small", "largest", "large"])).values()) == {"n"}


def test_a_share_goes_where_it_leaves_no_useless_rest():
    harness = Devices(resource_slice("n", [shared("a", 10), shared("b", 10)]))
    taken = {"shareID": "s"}
    for name, card, size in (("x", "a", 4), ("y", "b", 3)):
        made = gpus.allocated(
            claim(name, share(5)),
            "n",
            card,
            pod=name,
            consumedCapacity={"memory": f"{size}Gi"},
            **taken,
        )
        harness.having(made).running(claimant(name, nodeName="n"))
    # The tightest fit is on a, which would leave 4 GiB where the usual pod needs 5.
    assert harness.ask("p", share(2)) == ["n/b"]


def test_two_shares_of_one_request_go_on_two_devices_if_they_can():
    assert Devices(resource_slice("n", [shared("a"), shared("b")])).ask("p", share(1, count=2)) == [
        "n/a",
        "n/b",
    ]
    assert Devices(resource_slice("n", [shared("a")])).ask("p", share(1, count=2)) == ["n/a", "n/a"]


@either_order
def test_small_pods_leave_a_node_whole_for_a_large_one(order):
    harness = Devices(*order([gpus.gpus("a", 8), gpus.gpus("b", 8)]))
    for name in "pqrs":
        harness.ask(name, want(count=2))
    assert len(harness.ask("large", want(count=8))) == 8


@either_order
def test_cpu_pods_keep_off_nodes_with_devices(order):
    harness = Devices(gpus.gpus("gpu", 2), nodes=order([node("gpu", {"cpu": 64}), node("cpu")]))
    harness.ask("p")
    assert set(harness.plan(pod("a"), pod("b"), pod("c")).values()) == {"cpu"}


@either_order
def test_cpu_pods_leave_the_cores_that_free_devices_need(order):
    nodes = order([node("tight", {"cpu": 12}), node("roomy", {"cpu": 24})])
    harness = Devices(gpus.gpus("tight", 2), gpus.gpus("roomy", 2), nodes=nodes)
    harness.having(*(claim(name) for name in "pqrs"))
    cpu_pods = [pod(f"cpu{index}", {"cpu": 4}) for index in range(3)]
    outcomes = harness.settle(*cpu_pods, *(claimant(name, requests={"cpu": 6}) for name in "pqrs"))
    assert sorted(outcomes.values()) == ["roomy"] * 5 + ["tight"] * 2


def test_devices_that_are_not_accelerators_do_not_repel_cpu_pods():
    def node_of_cpu_pod(**config):
        harness = Devices(gpus.gpus("a", 2), nodes=[node("a"), node("b")], profile="pack", **config)
        harness.ask("p")
        return harness.outcome(pod("cpu"))

    assert (node_of_cpu_pod(), node_of_cpu_pod(accelerators=("dra:other.example.com",))) == (
        "b",
        "a",
    )
