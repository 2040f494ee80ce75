"""The scores that differ by release. tests/differential has those that the sandbox can run."""

import pytest

from lambdag.config import scorers
from lambdag.config.profiles import Profile, kube_default, kube_packing, tier
from lambdag.kube.watch.kinds import read_node
from lambdag.model.api.server import Server
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests import gpus, objects
from tests.device_manifests import claim, device_class, want
from tests.gpus import model
from tests.helpers import GPU
from tests.objects import DRIVER, HOSTNAME
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import Harness, node, pod, scores_of

SIZE = {"cpu": 10, "memory": "10Gi"}


def on(release, harness):
    harness.send(events.ServerSeen(Server(release)))
    return harness


def points(harness, scorer, waiting):
    context = harness.scheduler.profiles.context(waiting)
    scores = scores_of(scorer, context, range(len(context.cluster.table)))
    return None if scores is None else scores.tolist()


def using(name, cores, gibibytes):
    return pod(f"on-{name}", {"cpu": cores, "memory": f"{gibibytes}Gi"}, nodeName=name)


def test_the_change_in_balance():
    harness = Harness(*(node(name, SIZE) for name in "abc"))
    harness.running(using("a", 0, 5), using("b", 5, 0), using("c", 0, 2.5))
    waiting, scorer = pod("p", {"cpu": 5}), scorers.CpuMemoryBalance(form="change")
    assert points(harness, scorers.CpuMemoryBalance(), waiting) == [100, 50, 87]
    assert points(harness, scorer, waiting) == [87, 62, 75]
    assert points(harness, scorer, pod("best-effort", {})) is None


def lopsided(profile):
    """The pod leaves `even` the more even, but does more for the balance of `lopsided`."""
    harness = Harness(node("even", SIZE), node("lopsided", SIZE), profile=profile)
    return harness.running(using("even", 3, 3), using("lopsided", 0.2, 6))


@pytest.mark.parametrize(
    ("profile", "after"), [("kube-default", "lopsided"), (kube_default(35), "even")]
)
def test_an_upgrade_changes_kube_default_but_not_a_copy_of_it(profile, after):
    harness, requests = on(35, lopsided(profile)), {"cpu": 2, "memory": "1Mi"}
    assert harness.outcome(pod("p", requests)) == "even"
    harness.send(events.BoundPodGone("p"))
    assert on(36, harness).outcome(pod("q", requests)) == after


def test_a_kube_default_from_the_config_is_the_same_in_every_release():
    own = {"kube-default": Profile((tier(scorers.CpuMemoryBalance()),))}
    harness = Harness(
        node("even", SIZE), node("lopsided", SIZE), profile="kube-default", profiles=own
    )
    harness.running(using("even", 3, 3), using("lopsided", 0.2, 6))
    assert on(36, harness).outcome(pod("p", {"cpu": 2})) == "even"


def test_the_points_of_node_resources_fit_when_it_packs():
    (fit,) = (s for s in kube_packing(34).tiers[0].scorers if isinstance(s, scorers.PerResource))
    small = {"cpu": 1, "memory": "1000Mi"}
    harness = Harness(
        node("idle", small | {GPU: 3}), node("full", small | {GPU: 3}), node("bare", {"cpu": 1})
    )
    harness.running(pod("r", small | {GPU: 1}, nodeName="full"), pod("s", {}, nodeName="bare"))
    # A missing request is 100m or 200 MiB, and what the node lacks has no weight.
    assert points(harness, fit, pod("best-effort", {})) == [15, 100, 20]
    # (10 + 20 + 10 x 33) // 12 and (100 + 100 + 10 x 66) // 12.
    assert points(harness, fit, pod("gpu", {GPU: 1}))[:2] == [30, 71]


def test_kube_packing_does_not_see_the_devices_of_claims():
    harness = Devices(gpus.gpus("a", 4), gpus.gpus("b", 1), profile="kube-packing")
    assert harness.ask("p", want()) == ["a/gpu-0"]


@pytest.mark.parametrize(("release", "chosen"), [(34, "plugin"), (35, "backed")])
def test_kube_packing_counts_devices_behind_an_extended_resource_from_1_35(release, chosen):
    nodes, mapped = (
        (node("backed", SIZE), node("plugin", SIZE | {GPU: 2})),
        {"extendedResourceName": GPU},
    )
    harness = Devices(
        gpus.gpus("backed", 1), device_class(**mapped), nodes=nodes, profile="kube-packing"
    )
    on(release, harness).settle(pod("p", {GPU: 1}))
    assert harness.cluster.table.names[harness.cluster.placements["p"].row] == chosen


def by_model():
    models = "t4", "h100", "b200"
    return [gpus.gpus(each, 2, model=each) for each in models]


def test_the_points_of_alternatives():
    first = [model("b200"), model("h100"), model("t4")]
    second = [model("a10"), model("t4"), model("l4"), model("l40"), model("b200"), model("h100")]
    harness = Devices(*by_model(), claim("p", first, second), claim("plain"))
    # 6 + 7, 7 + 3 and 8 + 4.
    assert points(harness, scorers.FirstAvailable(), claimant("p")) == [100, 76, 92]
    assert points(harness, scorers.FirstAvailable(), claimant("plain")) is None


def test_alternatives_count_between_a_node_with_a_device_plugin_and_one_without():
    nodes = node("t4", SIZE | {GPU: 1}), node("b200", SIZE)
    mapped, either = device_class(extendedResourceName=GPU), [model("b200"), model("t4")]
    harness = Devices(*by_model()[::2], mapped, claim("p", either), nodes=nodes)
    waiting = claimant("p", requests={GPU: 1})
    assert points(harness, scorers.FirstAvailable(), waiting) == [87, 100]
    assert points(harness, scorers.DeviceChoice(), waiting) == [0, 100]


@pytest.mark.parametrize(
    ("profile", "release", "chosen"),
    [
        ("kube-default", 34, "t4"),
        ("kube-default", 35, "b200"),
        ("kube-packing", 34, "t4"),
        ("kube-packing", 35, "b200"),
        ("default", 34, "b200"),
    ],
)
def test_an_earlier_alternative_draws_the_pod(profile, release, chosen):
    harness = on(release, Devices(*by_model(), profile=profile))
    assert harness.ask("p", [model("b200"), model("h100"), model("t4")]) == [f"{chosen}/gpu-0"]


@pytest.mark.parametrize(
    ("profile", "release", "chosen"),
    [
        ("kube-default", 35, "cold"),
        ("kube-default", 36, "warm"),
        ("default", 35, "warm"),
        (Profile((tier(scorers.ImageLocality()),)), 37, "cold"),
    ],
)
def test_an_image_volume_counts_as_an_image(profile, release, chosen):
    warm = manifests.node("warm", SIZE)
    warm["status"]["images"] = [{"names": ["weights:latest"], "sizeBytes": 2**32}]
    harness = on(release, Harness(node("cold", SIZE), read_node(warm), profile=profile))
    volumes = [{"name": "model", "image": {"reference": "weights"}}]
    assert harness.outcome(pod("p", volumes=volumes)) == chosen


def with_storage(profile, *supply):
    harness = Harness(*(node(name) for name in ("middling", "tight", "roomy")), profile=profile)
    usual = objects.storage_class("s"), objects.csi_driver(DRIVER, True), objects.claim("c", "s")
    return harness.having(*usual, *supply)


SIZES = {"middling": 10, "tight": 2, "roomy": 100}
CAPACITIES = [objects.capacity(n, "s", {HOSTNAME: n}, capacity=f"{s}Gi") for n, s in SIZES.items()]
VOLUMES = [objects.volume(name, "s", size, {HOSTNAME: name}) for name, size in SIZES.items()]


@pytest.mark.parametrize(
    ("profile", "release", "supply", "chosen"),
    [
        ("kube-default", 36, CAPACITIES, "middling"),
        ("kube-default", 37, CAPACITIES, "roomy"),
        ("kube-default", 37, VOLUMES, "roomy"),
        ("default", 34, CAPACITIES, "roomy"),
        ("default", 37, VOLUMES, "tight"),
    ],
)
def test_storage_breaks_a_tie(profile, release, supply, chosen):
    harness = on(release, with_storage(profile, *supply))
    assert harness.outcome(pod("p", volumes=objects.mounts("c"))) == chosen


def test_a_capacity_may_state_only_its_largest_volume_or_be_vast():
    harness = with_storage(
        "default",
        objects.capacity("a", "s", {HOSTNAME: "middling"}, maximumVolumeSize="4Gi"),
        objects.capacity("b", "s", {HOSTNAME: "tight"}, maximumVolumeSize="4Gi", capacity="0"),
        objects.capacity("c", "s", {HOSTNAME: "roomy"}, capacity="1e400"),
    )
    waiting = pod("p", volumes=objects.mounts("c"))
    assert points(harness, scorers.StorageCapacity(), waiting) == [75, 0, 100]
