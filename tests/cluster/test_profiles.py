"""Profiles, batches and config changes, through the real operator."""

import pytest

from lambdag.config.profiles import PROFILE_KEY
from lambdag.sandbox.manifests import node, pod
from tests.helpers import GPU, eventually
from tests.objects import HOSTNAME

HEADER = "apiVersion: lambdag.io/v1\nkind: SchedulerConfig\n"
RELOADED = "lambdag_config_last_reload_successful"


@pytest.fixture
def configure(tmp_path):
    """Changes the file as the kubelet changes a ConfigMap's: by swapping a link above it."""
    (tmp_path / "config.yaml").symlink_to("data/config.yaml")

    def write(text):
        version = tmp_path / f"version{len(list(tmp_path.iterdir()))}"
        version.mkdir()
        if text is not None:
            (version / "config.yaml").write_text(HEADER + text)
        (tmp_path / "next").symlink_to(version)
        (tmp_path / "next").replace(tmp_path / "data")
        return f"--config={tmp_path / 'config.yaml'}"

    return write


def preferring(name):
    return f"prefer: [{{matchLabels: {{{HOSTNAME}: {name}}}}}]"


def test_a_changed_config_takes_over_and_a_bad_one_does_not(cluster, configure):
    def place(name):
        cluster.create(pod(name, {"cpu": 1}))
        return cluster.wait_for_node(name)

    def logged(text):
        return sum(text in str(line) for line in cluster.logs())

    cluster.create(*(node(name, {"cpu": 8}) for name in "abc"))
    cluster.start(configure(preferring("b")))
    assert place("first") == "b"
    configure(preferring("c"))
    eventually(lambda: logged("config reloaded") == 1)
    assert place("second") == "c"

    for text, cause in [
        ("profiles: {default: {tiers: [{scorers: [{name: luck}]}]}}", "unknown scorer 'luck'"),
        ("schedulerName: other", "needs a restart"),
        (None, "No such file"),
    ]:
        configure(text)
        eventually(lambda cause=cause: logged(cause))
    assert logged("the previous one stays in use") == 3
    assert (place("third"), cluster.metric(RELOADED)) == ("c", 0)

    configure(preferring("a"))
    eventually(lambda: cluster.metric(RELOADED) == 1)
    assert place("fourth") == "a"


def test_pods_pick_profiles_and_declare_amounts(cluster, configure):
    iops = "example.com/iops"
    settings = "defaultProfile: least-allocated\nallowedProfiles: [pack]\n"
    settings += f"dimensions: [{{name: iops, nodeLabel: {iops}, podAnnotation: {iops}}}]"
    cluster.create(
        node("small", {"cpu": 4}, {iops: "many"}), node("large", {"cpu": 64}, {iops: "5k"})
    )
    cluster.start(configure(settings))
    annotated = {
        "packed": {PROFILE_KEY: "pack"},
        "reader": {PROFILE_KEY: "pack", iops: "1k"},
        "forbidden": {PROFILE_KEY: "most-allocated"},
        "unknown": {PROFILE_KEY: "best"},
    }
    outcomes = []
    for name, annotations in annotated.items():
        cluster.create(pod(name, {"cpu": 1}, {"annotations": annotations}))
        outcomes.append(cluster.wait_for_node(name))
    assert outcomes == ["small", "large", "large", "large"]

    def warnings(name):
        return [each for each in cluster.events(name) if each["type"] == "Warning"]

    for name, cause in (("forbidden", "is not in allowedProfiles"), ("unknown", "does not exist")):
        (warning,) = eventually(lambda name=name: warnings(name))
        assert warning["reason"] == "InvalidProfile"
        assert cause in warning["note"]
    assert not warnings("packed")
    assert any(line.get("node") == "small" and "'many'" in str(line) for line in cluster.logs())


def test_pods_that_wait_together_are_rearranged_so_that_all_fit(cluster):
    size = {"cpu": 10, "memory": 10}
    requests = [{"cpu": 3, "memory": 1}] * 2 + [{"cpu": 4, "memory": 4}, size]
    cluster.create(node("a", size), node("b", size))
    cluster.create(*(pod(f"p{index}", each) for index, each in enumerate(requests)))
    cluster.start()
    cluster.wait_until_all_decided()
    assert len(cluster.placements()) == 4
    assert not cluster.overcommitments()


def test_gpu_pods_that_come_one_at_a_time_leave_a_node_whole(cluster):
    size = {"cpu": 8, "memory": 8, GPU: 8}
    cluster.create(node("a", size), node("b", size))
    cluster.start()
    for name in ("p0", "p1", "p2"):
        cluster.create(pod(name, {"cpu": 1, GPU: 1}))
        cluster.wait_for_node(name)
    cluster.create(pod("large", size))
    assert cluster.wait_for_node("large") == "b"
