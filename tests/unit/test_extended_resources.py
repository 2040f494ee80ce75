"""Extended resources that devices back, through the planner."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from lambdag.config.config import Config, GangSettings
from lambdag.config.device_settings import DeviceSettings
from lambdag.kube.watch.kinds import read_node
from lambdag.model.api.server import Server
from lambdag.model.pods.pod import KUBE_SCHEDULER
from lambdag.planner import actions, events
from lambdag.planner.binding.foreign_pods import Shape
from lambdag.planner.binding.shared_node import SharedNode
from lambdag.sandbox import manifests
from tests import gpus, networks, objects
from tests.device_manifests import CLASS, claim, device_class, resource_slice, want
from tests.extended import BACKING, IMPLICIT
from tests.helpers import GPU
from tests.unit import invariants
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import gone, node, pod, seen
from tests.unit.move_harness import World, ours, replica

NIC = "example.com/nic"
NO_DEVICES = "cannot allocate all claims"
HOST = {"cpu": 64, "memory": "256Gi"}


class Site(Devices):
    """Nodes with so many GPUs: from a device plugin if the name starts with `plugin`."""

    def __init__(self, *more, config=None, **counts):
        plugins = {name for name in counts if name.startswith("plugin")}
        nodes = [node(n, HOST | ({GPU: counts[n]} if n in plugins else {})) for n in counts]
        slices = [gpus.gpus(n, count) for n, count in counts.items() if count and n not in plugins]
        super().__init__(*slices, nodes=nodes, **config or {})
        self.having(BACKING, *more)

    def run(self, *pods):
        """Places the pods, and shows them bound as the writers would leave them."""
        outcomes = self.settle(*pods)
        for bind in self.of_type(actions.Bind):
            assert self.scheduler.recheck.binding_holds(bind.pod.uid)
            placed = self.cluster.placements[bind.pod.uid].pod
            self.running(replace(placed, node_name=bind.node_name))
        return outcomes

    def held_by(self, name):
        key = self.cluster.placements[name].pod.extended_claim
        return key and self.devices(key.removeprefix("default/"))

    def victims(self):
        return sorted(v.name for a in self.of_type(actions.MarkUnschedulable) for v in a.victims)


def asking(name, count=1, resource=GPU, **spec):
    return pod(name, {"cpu": 1, resource: count}, **spec)


def on(name):
    return {"nodeSelector": {objects.HOSTNAME: name}}


def dated(name, model, created):
    made = device_class(name, gpus.having("model", model), extendedResourceName=GPU)
    return made | {"metadata": {"name": name, "creationTimestamp": f"2026-01-0{created}T00:00:00Z"}}


def members(name, *sizes, **spec):
    metadata = networks.gang(name, len(sizes))[0]["metadata"]
    own = {key: metadata[key] for key in ("labels", "annotations")}
    return [asking(f"{name}-{at}", size, metadata=own, **spec) for at, size in enumerate(sizes)]


def test_one_pod_needs_a_claim_on_one_node_and_none_on_another():
    site = Site(dra=2, plugin=1, bare=0)
    outcomes = site.run(asking("a", **on("dra")), asking("b", **on("plugin")), asking("c"))
    assert outcomes == {"a": "dra", "b": "plugin", "c": "dra"}
    assert [site.held_by(name) for name in "abc"] == [["dra/gpu-0"], "", ["dra/gpu-1"]]
    assert site.run(asking("d")) == {
        "d": f"0/3 nodes are available: 1 Insufficient {GPU}, 2 {NO_DEVICES}."
    }


def test_a_lack_of_devices_is_the_last_reason_that_a_node_gives():
    site = Site(bare=0)
    assert site.run(pod("big", {"cpu": 99, GPU: 1}))["big"].endswith(": 1 Insufficient cpu.")
    site.running(pod("there", metadata={"labels": {"a": "b"}}, nodeName="bare"))
    apart = objects.required("podAntiAffinity", objects.pod_term({"a": "b"}))
    assert "anti-affinity" in site.run(asking("shy", affinity=apart))["shy"]


def test_with_two_names_each_node_gives_the_claim_that_it_lacks():
    nics = resource_slice("plugin", [gpus.gpu("nic-0")], name="nics", driver="nic.example.com")
    site = Site(
        nics,
        device_class("nic", 'device.driver == "nic.example.com"', extendedResourceName=NIC),
        dra=1,
        plugin=1,
    )
    site.seeing(node("dra", HOST | {NIC: 1}))
    both = [pod(name, {GPU: 1, NIC: 1}, **on(name)) for name in ("dra", "plugin")]
    assert site.run(*both) == {"dra": "dra", "plugin": "plugin"}
    assert (site.held_by("dra"), site.held_by("plugin")) == (["dra/gpu-0"], ["nics/nic-0"])


def test_it_is_allocated_together_with_the_pods_own_claims():
    cards = resource_slice("dra", [gpus.gpu("a", model="x"), gpus.gpu("b", model="y")])
    site = Site(cards, claim("p", gpus.model("x")), dra=0, config={"profile": "kube-default"})
    assert site.run(claimant("p", requests={GPU: 1})) == {"p": "dra"}
    assert (site.devices("p"), site.held_by("p")) == (["dra/a"], ["dra/b"])


def test_the_newest_class_wins_and_a_waiting_pod_follows_the_mapping():
    cards = resource_slice("dra", [gpus.gpu(name, model=name) for name in "xyz"])
    site = Site(cards, device_class(), dra=0)
    assert "Insufficient" in site.run(asking("first"))["first"]
    site.having(dated("old", "x", 1), dated("new-b", "z", 2), dated("new-a", "y", 2))
    assert site.settle(after=20) == {"first": "dra"}
    site.running(replace(site.cluster.placements["first"].pod, node_name="dra"))
    assert site.held_by("first") == ["dra/y"]
    assert NO_DEVICES in site.run(asking("second"))["second"]
    site.send(gone(dated("new-a", "y", 2)))
    assert site.settle(after=20) == {"second": "dra"}
    assert site.held_by("second") == ["dra/z"]


@pytest.mark.parametrize(
    ("release", "is_named", "setting", "works"),
    [
        (36, False, None, True),
        (35, False, None, False),
        (35, True, None, True),
        (34, True, None, False),
        (35, False, True, True),
        (37, True, False, False),
    ],
)
def test_when_the_implicit_name_works(release, is_named, setting, works):
    config = {"devices": DeviceSettings(implicit_resource_names=setting)}
    site = Site(BACKING if is_named else device_class(), dra=1, config=config)
    site.send(events.ServerSeen(Server(release)))
    refusal = f"0/1 nodes are available: 1 Insufficient {IMPLICIT}."
    assert site.run(asking("p", resource=IMPLICIT)) == {"p": "dra" if works else refusal}


def test_a_waiting_pod_wakes_when_the_config_turns_the_implicit_name_on():
    site = Site(dra=1, config={"devices": DeviceSettings(implicit_resource_names=False)})
    site.run(asking("p", resource=IMPLICIT))
    site.send(events.Reconfigured(Config()))
    assert site.is_busy()
    assert site.settle(after=20) == {"p": "dra"}


@pytest.mark.parametrize(("kubelet", "expected"), [("v1.34.3", "Insufficient"), ("v1.35.0", "dra")])
def test_an_old_kubelet_keeps_a_name_that_it_lists_as_zero(kubelet, expected):
    listing = manifests.node("dra", HOST | {GPU: 0})
    listing["status"]["nodeInfo"] = {"kubeletVersion": kubelet}
    assert expected in Site(dra=1).seeing(read_node(listing)).run(asking("p"))["p"]


def test_a_pod_wakes_when_a_slice_comes_or_the_plugin_goes():
    site = Site(dra=0, plugin=1)
    site.having(gpus.gpus("plugin", 4))
    assert all("nodes are" in each for each in site.run(asking("a", 2), asking("b", 4)).values())
    assert site.having(gpus.gpus("dra", 2)).settle(after=20) == {"a": "dra"}
    assert site.seeing(node("plugin", HOST)).settle(after=20) == {"b": "plugin"}


def test_claims_and_both_names_compete_for_the_same_devices():
    site = Site(claim("own"), claim("late"), dra=3)
    placed = site.run(claimant("own"), asking("named"), asking("implicit", resource=IMPLICIT))
    assert set(placed.values()) == {"dra"}
    assert len({*site.devices("own"), *site.held_by("named"), *site.held_by("implicit")}) == 3
    assert all(NO_DEVICES in each for each in site.run(asking("more"), claimant("late")).values())
    site.leave("own")
    assert site.settle(after=20)["more"] == "dra"


def test_a_pod_fills_the_node_whose_devices_other_claims_have_nearly_all_taken():
    site = Site(claim("own", want(count=7)), empty=8, half=8, claimed=8)
    site.run(claimant("own", **on("claimed")), asking("four", 4, **on("half")))
    assert site.run(asking("p")) == {"p": "claimed"}


@pytest.mark.parametrize("profile", ["default", "pack"])
@pytest.mark.parametrize("partitions_in_use", [0, 1, 7])
@pytest.mark.parametrize("other", ["plugin", "plain"])
def test_a_card_that_can_be_split_is_the_last_to_go_whole(profile, partitions_in_use, other):
    whole = device_class("whole", gpus.having("profile", "7g.40gb"), extendedResourceName=GPU)
    site = Site(gpus.a100s("mig", 2), config={"profile": profile}, mig=0, plain=0, plugin=4)
    if other == "plain":
        site.send(events.NodeGone("plugin"))
        site.having(gpus.gpus("plain", 4, gibibytes=80, profile="7g.40gb"))
    site.send(gone(BACKING))
    site.having(device_class(), whole)
    for number in range(partitions_in_use):
        site.ask(f"small-{number}", gpus.mig("1g.5gb"))
    assert list(site.run(asking("a")).values()) == [other]
    assert Counter(site.run(*map(asking, "bcde")).values()) == {other: 3, "mig": 1}


def test_a_device_that_is_tainted_under_its_pod_costs_the_node_no_other():
    site = Site(dra=2)
    site.run(asking("a"))
    ill = gpus.gpu("gpu-0") | {"taints": [{"key": "ill", "effect": "NoSchedule"}]}
    site.having(resource_slice("dra", [ill, gpus.gpu("gpu-1")]), version=2)
    assert site.run(asking("b")) == {"b": "dra"}
    assert site.cluster.allocatable(0)[GPU] == site.used("dra", GPU) == 2


def test_a_shared_device_serves_as_many_pods_as_its_default_share_allows():
    policy = {"default": "8Gi", "validRange": {"min": "1Gi"}}
    site = Site(resource_slice("dra", [gpus.shared("gpu-0", 16, policy)]), dra=0)
    assert [each == "dra" for each in site.run(*map(asking, "abc")).values()].count(True) == 2


def test_more_devices_than_a_claim_holds_leave_only_the_nodes_with_a_plugin():
    site = Site(dra=40, plugin=40)
    assert site.run(asking("a", 33)) == {"a": "plugin"}
    assert "would take 33 devices" in site.run(asking("b", 33))["b"]


def test_a_selector_that_fails_is_an_error():
    broken = device_class(CLASS, gpus.having("absent", 1), extendedResourceName=GPU)
    assert "CEL error" in Site(broken, dra=1).run(asking("p"))["p"]


def test_nobody_is_evicted_while_a_device_is_free():
    site = Site(dra=2, plugin=1).running(asking("low", nodeName="plugin"))
    assert site.run(asking("high", priority=9)) == {"high": "dra"}


@pytest.mark.parametrize("victim", [asking("low"), claimant("low")], ids=["name", "claim"])
@pytest.mark.parametrize(
    "high", [asking("high", priority=9), claimant("high", priority=9)], ids=["name", "claim"]
)
def test_a_victims_device_is_held_for_the_preemptor_until_it_is_released(victim, high):
    site = Site(claim("low"), claim("high"), claim("rival"), dra=2)
    site.run(victim, asking("other", priority=5), pod("plain"))
    freed = site.held_by("low") or site.devices("low")
    assert "making room" in site.run(high)["high"]
    assert site.victims() == ["low"]
    leaver = site.leave("low", is_cleared=False)
    site.settle(after=20)
    assert not site.victims()
    assert not site.of_type(actions.Bind)
    site.clear_up_after(leaver)
    outcomes = site.run(claimant("rival", priority=9), asking("rival-by-name", priority=9))
    assert [name for name, outcome in outcomes.items() if outcome == "dra"] == ["high"]
    assert (site.held_by("high") or site.devices("high")) == freed


def test_the_victim_is_the_pod_whose_device_suits_the_preemptor():
    cards = resource_slice("dra", [gpus.gpu(name, model=name) for name in "xyz"])
    site = Site(cards, claim("high", gpus.model("y")), dra=0)
    site.run(*map(asking, "abc"))
    site.run(claimant("high", priority=9))
    assert [site.held_by(name) for name in site.victims()] == [["dra/y"]]


@pytest.mark.parametrize(
    "change",
    [
        events.NodeSeen(node("dra", HOST | {GPU: 1})),
        seen(dated("other", "x", 1) | {"metadata": {"name": "another"}}),
        seen(gpus.allocated(claim("theirs"), "dra", "gpu-0", pod="theirs")),
    ],
    ids=["a plugin comes", "the name moves", "another scheduler takes the device"],
)
def test_the_check_before_the_binding_sees_that_the_claim_is_out_of_date(change):
    cards = resource_slice("dra", [gpus.gpu("gpu-0", model="x")])
    site = Site(cards, dra=0)
    site.settle(asking("p"))
    assert site.scheduler.recheck.binding_holds("p")
    site.send(change)
    assert not site.scheduler.recheck.binding_holds("p")


def test_a_pod_with_no_claim_is_not_bound_once_the_plugin_has_gone():
    site = Site(gpus.gpus("plugin", 1), plugin=1)
    site.settle(asking("p"))
    assert not site.seeing(node("plugin", HOST)).scheduler.recheck.binding_holds("p")


def test_a_batch_is_rearranged_to_let_one_more_pod_in():
    sizes = 2, 2, 2, 3, 3, 4
    for count in (1, 0):
        site = Site(dra=8, **{"plugin" if count else "second": 8})
        assert set(site.run(*(asking(f"p{at}", n) for at, n in enumerate(sizes))).values()) <= {
            *site.cluster.table.names
        }
        held = [device for at in range(6) for device in site.held_by(f"p{at}")]
        assert len(set(held)) == len(held) == 16 - 8 * count
        assert any("moved from" in each.reason for each in site.of_type(actions.Bind))


def test_a_gang_spans_both_kinds_of_node_and_counts_what_claims_hold():
    site = Site(claim("own", want(count=3)), dra=8, plugin=4)
    site.run(claimant("own"))
    assert "has room for 4" in site.run(*members("big", 2, 2, 2, 2, 2))["big-0"]
    outcomes = site.run(*members("g", 3, 2, 2, 2))
    assert sorted(outcomes[f"g-{at}"] for at in range(4)) == ["dra", "dra", "plugin", "plugin"]


def test_a_gang_that_waits_long_keeps_devices_from_pods_with_claims():
    site = Site(claim("rival"), dra=4, config={"gangs": GangSettings(reserve_min_members=2)})
    site.run(asking("a", 2), asking("b", 2))
    site.run(*members("g", 2, 2))
    site.settle(after=site.cluster.config.gangs.reserve_after_seconds + 1)
    site.leave("a")
    assert NO_DEVICES in site.run(claimant("rival"))["rival"]
    site.leave("b")
    assert site.settle(after=20).items() >= {"g-0": "dra", "g-1": "dra"}.items()


def test_a_new_node_keeps_a_device_for_a_daemon_set():
    template = manifests.pod("agent", {GPU: 1}, {"labels": {"app": "agent"}})
    site = Site(objects.workload("DaemonSet", "agent", template), claim("own", want(count=2)))
    site.having(gpus.gpus("new", 2)).seeing(node("new", HOST))
    outcomes = site.run(asking("two", 2), claimant("own"), asking("one"))
    assert [name for name, outcome in outcomes.items() if outcome == "new"] == ["one"]


def test_kube_schedulers_pod_collides_wherever_the_devices_would_do_for_it():
    site = Site(dra=3)
    site.settle(asking("mine", 2))
    mine = site.cluster.placements["mine"].pod
    shared = SharedNode(site.cluster, mine, site.cluster.node("dra"), lambda _: True)
    shapes = [
        Shape(KUBE_SCHEDULER, 0, each.requests, each.constraints, each.ports, has_claims=False)
        for each in (asking("theirs", count) for count in (1, 3, 4))
    ]
    assert not shared.is_overfilled()
    assert [shared.could_take(s) and shared.collides_with(s) for s in shapes] == [True, True, False]


def test_only_a_pod_that_devices_could_serve_waits_for_their_kernels():
    site = Site(plugin=1)
    site.send(events.DeviceKernels(are_ready=False))
    assert site.run(asking("a")) == {"a": "plugin"}
    site.seeing(node("dra", HOST)).having(gpus.gpus("dra", 1))
    assert site.run(asking("b", priority=9), pod("plain")).keys() == {"plain"}
    site.send(events.DeviceKernels(are_ready=True))
    assert site.settle(after=20) == {"b": "dra"}


@pytest.mark.parametrize("destination", ["plugin", "dra"])
def test_a_moved_pod_frees_its_device_and_its_replacement_gets_its_own(destination):
    there = node(destination, HOST | ({GPU: 1} if destination == "plugin" else {}))
    held = gpus.allocated(claim("held"), "source", "gpu-0", pod="web-1")
    held["metadata"] |= objects.owned_by("Pod", "web-1", "web-1")
    named = {"extendedResourceClaimStatus": {"resourceClaimName": "held"}}
    requests = {"containers": [manifests.container({"cpu": 1, GPU: 1})]}
    world = World(
        [node("source", HOST), there],
        replica("web-1", 1, "source", status=named, **requests),
        ours("big", 1, containers=[manifests.container({"cpu": 1, GPU: 2})]),
        manifests=[BACKING, held, gpus.gpus("source", 2), gpus.gpus("dra", 1)],
    )
    world.make = lambda made: replace(made, extended_claim="")
    world.submit(world.clearing(("web-1", destination), big="source")).finish()
    assert (world.landings(), world.node_of("big")) == ({"web-1": destination}, "source")
    claims = world.cluster.allocations.claims.values()
    devices = sorted(f"{r.pool.name}/{r.device}" for c in claims for r in c.allocation.results)
    assert devices == ["dra/gpu-0"] * (destination == "dra") + ["source/gpu-0", "source/gpu-1"]


@pytest.mark.parametrize("is_dra", [True, False])
def test_automatic_moves_need_the_kernels_for_devices_only_if_some_node_has_any(is_dra):
    def using(count):
        return {"containers": [manifests.container({"cpu": 1, GPU: count})]}

    world = World(
        [node("a", HOST | {GPU: 2}), node("b", HOST | ({} if is_dra else {GPU: 1}))],
        replica("web-1", 1, "a", **using(1)),
        manifests=[BACKING, *[gpus.gpus("b", 1)] * is_dra],
        automatic=("pending",),
    )
    world.send(events.DeviceKernels(are_ready=False))
    world.put(ours("big", 1, **using(2)))
    assert world.run(20).evicted == ([] if is_dra else ["web-1"])
    world.send(events.DeviceKernels(are_ready=True))
    world.run_until(lambda: world.node_of("big") == "a")
    assert world.landings() == {"web-1": "b"}


@pytest.mark.parametrize("seed", range(8))
def test_in_any_history_each_pod_has_its_own_devices_and_none_waits_beside_free_ones(seed):
    rng, site = random.Random(seed), Site(a=4, b=4, plugin=4)
    for step in range(25):
        name, size, priority = f"p{step}", rng.choice([1, 1, 2, 3]), rng.randrange(3)
        pods = rng.choice(
            [
                [asking(name, size, priority=priority), asking(f"{name}-too", priority=priority)],
                [asking(name, size, IMPLICIT, priority=priority)],
                [claimant(name, priority=priority)],
                members(name, size, 2, priority=priority),
            ]
        )
        site.having(claim(name, want(count=size))).run(*pods)
        for _ in range(10):
            leaving = site.cluster.pending_victims & site.cluster.placements.keys()
            for uid in sorted(leaving) or rng.sample(sorted(site.cluster.placements), 1)[: _ == 0]:
                site.leave(uid)
            site.now += 11
            if not site.run():
                break
        invariants.check(site.scheduler)
        taken = []
        for placed, _ in site.cluster.placements.values():
            asked = sum(each.amount for each in placed.extended_requests)
            own = site.held_by(placed.uid) or []
            assert len(own) == asked * (placed.node_name != "plugin")
            own += site.devices(placed.uid) if placed.resource_claims else []
            assert {each.partition("/")[0] for each in own} <= {placed.node_name}
            taken += own
        assert len(set(taken)) == len(taken)
        for queued in site.scheduler.queue.entries.values():
            assert (
                queued.pod.gang or not site.scheduler.filters.for_pod(queued.pod).feasible().any()
            )
