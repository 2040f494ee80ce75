"""NVLink domains, presets and the ComputeDomain driver, from files."""

import dataclasses
import json

import pytest
from msgspec.structs import replace

from lambdag.config.config import Config
from lambdag.config.network_settings import CLIQUE
from lambdag.model.values.quantity import DEVICES
from lambdag.offline.simulate import outcome_of, simulate
from lambdag.sandbox.manifests import node, pod
from tests.audited import audit
from tests.device_manifests import CLASS, claim, claiming, device, device_class, resource_slice
from tests.helpers import GPU, lambdag
from tests.networks import WHOLE, gang, hypernode
from tests.unit.test_label_domains import NVLINK, nodes

ADVICE = "set topology.preset to topograph."


@pytest.mark.parametrize("command", ["topology", "simulate", "explain g-0", "audit", "rebalance"])
def test_each_command_says_which_preset_to_set(write, command):
    path = write(nodes(NVLINK, "xa0", "xb0", preset="topograph") + gang("g", 2, "hard", 1))
    result = lambdag(*command.split(), path, "-o", "json")
    assert result.stderr.count(ADVICE) == 1
    assert json.loads(result.stdout)
    if command == "simulate":
        assert "no network topology. The nodes have network labels" in result.stdout


def test_no_preset_is_advised_to_those_who_have_a_topology_or_no_such_labels(write):
    cluster = nodes(NVLINK, "xa0", preset="topograph")
    config = "apiVersion: lambdag.io/v1\nkind: SchedulerConfig\ntopology: {labels: [rack]}"
    for arguments in (
        [write(cluster), "--config", write(config, "config.yaml")],
        [write([*cluster, hypernode("leaf", 1, ["xa0"])], "hyper.yaml")],
        [write(nodes(CLIQUE, "xa0"), "plain.yaml")],
    ):
        assert "preset" not in lambdag("topology", *arguments).stderr


def test_explain_names_the_value_that_a_gang_gets_or_lacks_room_in(write):
    cluster = nodes(CLIQUE, "xa0", "ya0", "yb0")
    path = write(cluster + gang("g", 2, "hard", CLIQUE))
    assert f"within {CLIQUE}=y" in lambdag("explain", "g-0", path).stdout
    found = json.loads(lambdag("explain", "g-0", path, "-o", "json").stdout)
    assert found["gang"]["labels"] == {CLIQUE: "y"}
    path = write(cluster + gang("g", 3, "hard", CLIQUE))
    advice = lambdag("explain", "g-0", path, "-o", "json").stdout
    assert f"{CLIQUE}=y has room for 2 members" in advice
    assert "Make its topology soft" in advice


@pytest.mark.parametrize(
    ("driver", "config"),
    [
        ("compute-domain.nvidia.com", Config()),
        ("compute-domain.nvidia.com", Config(accelerators=(GPU, "dra:*"))),
        ("dra.net", Config()),
    ],
)
def test_a_compute_domains_channels_are_no_accelerators_and_have_no_price(read, driver, config):
    def results(*, claims):
        own = {"resourceClaims": claiming("channel")} if claims else {}
        devices = [device("channel-0"), device("daemon-0")]
        snapshot = read(
            [
                *(node(name, WHOLE | {"memory": "64Gi"}) for name in "ab"),
                *(resource_slice(name, devices, driver=driver) for name in "ab"),
                device_class(CLASS, f'device.driver == "{driver}"'),
                claim("channel"),
                pod("trainer", {"cpu": 8, GPU: 4}, **own),
                pod("web", {"cpu": 1}),
            ]
        )
        simulation = simulate(snapshot, config, 256)
        assert len(simulation.placements) == 2
        assert DEVICES not in repr(outcome_of(snapshot, config, simulation))
        running = [
            replace(each, node_name=simulation.placements[each.key]) for each in snapshot.pods
        ]
        found = audit(dataclasses.replace(snapshot, pods=running), config)
        return simulation.placements, list(found.resources), found.monthly_waste

    assert results(claims=True) == results(claims=False)
