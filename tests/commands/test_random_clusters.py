"""The commands that read, on the differential test's clusters, which use every filter."""

import dataclasses
import json

import pytest

from lambdag.config.config import Config
from lambdag.inputs.files import kinds
from lambdag.inputs.live.trimming import Trimmer
from lambdag.inputs.plan_file import dump_plan, parse_plan
from lambdag.model import catalog
from lambdag.offline.explain.explanation import explain
from lambdag.offline.rebalance.planning import Wish, rebalance
from lambdag.offline.simulate import simulate
from tests.audited import audit
from tests.differential.devices import DeviceScenario
from tests.differential.scenario import Scenario, priority_classes
from tests.objects import owned_by

CASES = [(kind, seed) for kind in (Scenario, DeviceScenario) for seed in range(3)]


@pytest.fixture(params=CASES)
def manifests(request):
    kind, seed = request.param
    scenario = kind(seed)
    return [*priority_classes(), *scenario.objects, *scenario.pods]


def test_trimming_loses_nothing_that_scheduling_reads(read, manifests):
    def trimmed(each):
        wire_type = kinds.BY_NAME[each["apiVersion"].rpartition("/")[0], each["kind"]].wire_type
        identity = {key: each[key] for key in ("apiVersion", "kind")}
        return identity | Trimmer(Config()).trimmed(each, wire_type)

    whole, cut = (read(json.dumps(each)) for each in (manifests, list(map(trimmed, manifests))))
    assert whole.objects[catalog.VOLUMES] or whole.objects[catalog.SLICES]
    assert cut == whole


def test_explain_agrees_with_simulate_and_with_itself(read, manifests):
    everything = read(json.dumps(manifests))
    others = [pod for pod in everything.pods if not pod.name.startswith("probe") and pod.node_name]
    for pod in [each for each in everything.pods if each.name.startswith("probe")][:15]:
        snapshot = dataclasses.replace(everything, pods=[*others, pod])
        found = [explain(snapshot, Config(), pod.key, node.name) for node in snapshot.nodes]
        assert sum(each.asked.fits for each in found) == found[0].fitting_nodes
        result = simulate(snapshot, Config(), 1)
        if found[0].preemption and found[0].preemption.node:
            assert found[0].preemption.victims == result.preemptions.get(pod.key, [])
        else:
            assert found[0].node == result.placements.get(pod.key)
            assert found[0].node or found[0].message == result.unschedulable[pod.key]
    for pod in others[:5]:
        assert explain(everything, Config(), pod.key, None).node == pod.node_name


def test_a_plan_for_any_goal_adds_up_and_can_be_read_back(read, manifests):
    for at, each in enumerate(manifests):
        if each["kind"] == "Pod" and each["spec"].get("nodeName"):
            each["metadata"] |= owned_by("ReplicaSet", f"set-{at}")
            each["metadata"].setdefault("annotations", {})["lambdag.io/movable"] = "true"
    snapshot = read(json.dumps(manifests))
    waiting = [pod.key for pod in snapshot.pods if pod.needs_node][:10]
    snapshot.pods[:] = [pod for pod in snapshot.pods if pod.node_name or pod.key in waiting]
    for goal in ("pending", "empty-nodes", "spare-gpu-nodes"):
        found, plan = rebalance(snapshot, Config(), Wish(goal, 2), 2e9)
        assert parse_plan(dump_plan(plan).encode()) == plan
        assert found.lower_bound <= len(found.moves) == len(plan.moves)
        assert found.fit_without_moves + found.gain.pods == len(found.placements)
        if goal == "pending":
            assert sorted([*found.placements, *found.blocked]) == sorted(waiting)


def test_the_audit_adds_up(read, manifests):
    found = audit(read(json.dumps(manifests)))
    waste = sum(each.monthly_waste or 0 for each in found.resources.values())
    assert waste == pytest.approx(found.monthly_waste, abs=0.01)
    comparison = found.comparison
    for cost in comparison.profiles.values():
        assert comparison.repack.unplaced <= cost.unplaced <= comparison.pods
        assert 0 < cost.nodes_needed <= len(found.nodes)
