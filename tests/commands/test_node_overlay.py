"""A hand-written Node over its dumped copy."""

import pytest
from msgspec.structs import replace

from lambdag.model.api.wire import Taint
from lambdag.model.values.taints import CORDON
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.audited import as_json
from tests.helpers import GPU, error_line, lambdag

TEAM = {"key": "team", "value": "ml", "effect": "NoSchedule"}
SPOT = {"key": "spot", "effect": "NoExecute"}
CORDONED = {"unschedulable": True, "taints": [TEAM, {"key": CORDON.key, "effect": CORDON.effect}]}


def dumped(name="a", **spec):
    made = node(name, {"cpu": 4, GPU: 2}, {"rack": "1"}, **spec)
    made["metadata"] |= {"uid": name, "creationTimestamp": "2020-01-01T00:00:00Z"}
    made["status"]["nodeInfo"] = {"kubeletVersion": "v1.33.2"}
    return made


def written(name="a", **fields):
    return objects.manifest("v1", "Node", name, **fields)


def size(cores):
    return (("cpu", 1000 * cores), (GPU, 2), ("pods", 110))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("spec", "fields", "changes"),
    [
        (CORDONED, {}, {}),
        (
            CORDONED,
            {"metadata": {"labels": {"rack": "2", "disk": "ssd"}}},
            {"labels": {objects.HOSTNAME: "a", "rack": "2", "disk": "ssd"}},
        ),
        (
            {},
            {"metadata": {"labels": {"rack": None, "absent": None, "empty": ""}}},
            {"labels": {objects.HOSTNAME: "a", "empty": ""}},
        ),
        (
            {"taints": [TEAM]},
            {"spec": {"taints": [SPOT]}},
            {"taints": (Taint(**TEAM), Taint(**SPOT))},
        ),
        (
            {"taints": [TEAM]},
            {"spec": {"taints": [TEAM | {"value": "web"}]}},
            {"taints": (Taint("team", "NoSchedule", "web"),)},
        ),
        ({"taints": [TEAM]}, {"spec": {"taints": []}}, {"taints": ()}),
        ({}, {"spec": {"unschedulable": True}}, {"cordoned": True}),
        (
            CORDONED,
            {"spec": {"unschedulable": False}},
            {"cordoned": False, "taints": (Taint(**TEAM),)},
        ),
        ({}, {"status": {"allocatable": {"cpu": "16"}}}, {"allocatable": size(16)}),
        ({}, {"status": {"capacity": {"cpu": "8"}}}, {"allocatable": size(8)}),
    ],
)
def test_the_node_keeps_all_that_the_manifest_does_not_state(read, order, spec, fields, changes):
    dump = [dumped("first"), dumped(**spec), dumped("last")]
    first, node_a, last = read(dump).nodes
    one, other = [dump, [written(**fields)]][::order]
    assert read([*one, *other]).nodes == [first, replace(node_a, **changes), last]


def test_several_manifests_apply_in_turn_even_among_overlapping_dumps(read):
    clear, taint = written(spec={"taints": []}), written(spec={"taints": [SPOT]})
    (found,) = read([clear, dumped(taints=[TEAM]), taint, dumped(taints=[TEAM])]).nodes
    assert found.taints == (Taint(**SPOT),)


def test_the_node_is_not_new_so_no_daemon_set_reserves_room(write):
    agent = objects.workload("DaemonSet", "agent", pod("", {"cpu": 1}, {"labels": {"app": "a"}}))
    whole = pod("p", {"cpu": 4}, nodeSelector={"disk": "ssd"})
    labelled = written(metadata={"labels": {"disk": "ssd"}})
    assert as_json("simulate", write([labelled, dumped(), agent, whole]))["placements"]
    new = node("a", {"cpu": 4}, {"disk": "ssd"})
    assert not as_json("simulate", write([new, agent, whole]))["placements"]


def test_mistakes_are_named(write):
    dump = write([dumped()], "dump.yaml")
    bad = write([written(status={"allocatable": {"cpu": "many"}})], "bad.yaml")
    assert "bad.yaml: Node a: status.allocatable" in error_line(lambdag("simulate", bad, dump), 2)
    misspelt = write([written("aa", spec={"unschedulable": True})])
    assert "no exported node has its name" in lambdag("simulate", dump, misspelt).stderr
    twice = write([node("a", {"cpu": 1}), node("a", {"cpu": 2})])
    assert "Node a: defined twice" in error_line(lambdag("simulate", twice), 2)
