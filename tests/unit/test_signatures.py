"""Filters read only what they declare, and a new one needs nothing but its own file."""

import numpy as np
import pytest
from msgspec.structs import replace

from lambdag.filters import registry, signatures
from lambdag.filters.diagnosis import why_unschedulable
from lambdag.filters.filter import FixedFilter, NodeDryRun
from lambdag.filters.inputs import FilterInput
from lambdag.filters.registry import filter_plugin
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.model.api import fields, wire
from lambdag.model.dra.extended import IMPLICIT_PREFIX
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import IDENTITY, Signature
from tests.device_manifests import CLASS, claim, device, resource_slice, want
from tests.differential.scenario import Scenario
from tests.unit.device_harness import Devices, claimant
from tests.unit.gang_harness import Gangs
from tests.unit.harness import Harness, node, pod, seen
from tests.unit.test_changing_cluster import admitted
from tests.unit.test_gang_capacity import host, member


class Recording:
    """A pod that notes which of its fields are read, through its properties too."""

    def __init__(self, real, read):
        self._real, self._read = real, read

    def __getattr__(self, name):
        if name in Pod.__struct_fields__:
            self._read.add(name)
            return getattr(self._real, name)
        return getattr(Pod, name).__get__(self)


def crowded(seed):
    harness = Devices(resource_slice("gpus", [device(f"gpu-{n}") for n in range(2)]))
    harness.ask("running", want())
    harness.having(claim("new", want()))
    waiting, scenario = [claimant("new"), claimant("sharing", "running")], Scenario(seed)
    waiting.append(pod("extended", {f"{IMPLICIT_PREFIX}{CLASS}": 1}))
    for manifest in map(admitted, scenario.objects + scenario.pods):
        if manifest["kind"] == "Node":
            harness.seeing(read_node(manifest))
        elif manifest["kind"] != "Pod":
            harness.send(seen(manifest))
        elif (found := read_pod(manifest)).node_name:
            harness.running(found)
        else:
            waiting.append(found)
    return harness.scheduler, waiting


@pytest.fixture(scope="module")
def clusters():
    return [crowded(seed) for seed in range(4)]


@pytest.fixture
def restore_filters():
    before = list(registry.PLUGINS)
    yield
    registry.PLUGINS[:] = before


def reads_of(plugin, clusters):
    own, others, prepared = set(), set(), 0
    for scheduler, waiting in clusters:
        cluster = scheduler.cluster
        for pod_filters in (f for f in map(scheduler.filters.for_pod, waiting) if not f.cause):
            spied = Recording(pod_filters.pod, own)
            if pod_filters.devices is not None:
                pod_filters.devices.pod = spied
            given = FilterInput(cluster, spied, pod_filters._volumes, devices=pod_filters.devices)
            if plugin.prepare.__name__ == "affinity_without_reserved":
                given = replace(given, reserved=["any"])
            for filter_ in plugin.prepare(given) if plugin.concerns(spied) else ():
                prepared += 1
                mask = np.ones(len(cluster.table), np.bool_)
                filter_.keep_passing(mask.copy())
                filter_.keep_resolvable(mask.copy())
                filter_.reasons(mask)
                for other, row in list(cluster.placements.values())[:8]:
                    filter_.is_affected_by(Recording(other, others))
                    dry_run = NodeDryRun([filter_], row, ())
                    dry_run.shift(Recording(other, others), -1)
                    dry_run.passes()
    assert prepared
    return own - IDENTITY, others - IDENTITY


@pytest.mark.parametrize("plugin", registry.PLUGINS, ids=lambda each: each.prepare.__name__)
def test_a_filter_reads_only_the_fields_that_it_declares(plugin, clusters):
    own, others = reads_of(plugin, clusters)
    assert own <= set(plugin.reads) <= set(Pod.__struct_fields__)
    assert others <= set(plugin.reads_of_others) <= set(Pod.__struct_fields__)


def test_a_pod_stripped_of_every_undeclared_field_gets_the_same_answer(clusters):
    for scheduler, waiting in clusters:
        for each in waiting:
            bare = Pod(**{name: getattr(each, name) for name in signatures.READS | IDENTITY})
            whole, stripped = scheduler.filters.for_pod(each), scheduler.filters.for_pod(bare)
            assert whole.feasible().tolist() == stripped.feasible().tolist()
            assert why_unschedulable(whole) == why_unschedulable(stripped)


def test_a_new_filter_that_reads_labels_sets_the_members_of_a_gang_apart(restore_filters):
    @filter_plugin(15, ("labels",))
    def own_tenant(given):
        rows, tenant = np.arange(len(given.cluster.table)), given.pod.labels["tenant"]
        is_own = given.cluster.attributes.label("tenant").is_one_of([tenant], rows)
        yield FixedFilter({"node(s) were another tenant's": ~is_own})

    nodes = [host(name, cpu=1, tenant=name) for name in "ab"]
    members = [member(f"g-{name}", "g", 2, {"tenant": name}) for name in "ab"]
    assert Gangs(*nodes).settle(*members) == {"g-a": "a", "g-b": "b"}


def test_a_signature_sees_its_own_fields_and_never_the_identity():
    signature = Signature({"uid", "name", "labels", "priority"})
    labelled = {"labels": {"a": "1", "b": "2"}}
    key = signature(pod("p", metadata=labelled))
    assert key == signature(pod("q", {"cpu": 9}, {"labels": {"b": "2", "a": "1"}}))
    assert key != signature(pod("p"))
    assert key != signature(pod("p", metadata=labelled, priority=1))


def test_a_new_filter_is_obeyed_by_batches_and_named_in_messages(restore_filters):
    @filter_plugin(15, ("priority",))
    def urgent_only(given):
        rows = np.arange(len(given.cluster.table))
        kept = given.cluster.attributes.label("urgent").is_present(rows)
        if not given.pod.priority:
            yield FixedFilter({"node(s) were kept for urgent pods": kept})

    harness = Harness(node("kept", labels={"urgent": ""}), node("open"))
    outcomes = harness.plan(*(pod(f"p{n}") for n in range(5)))
    assert [outcomes[f"p{n}"] for n in range(4)] == ["open"] * 4
    assert "1 node(s) were kept for urgent pods" in outcomes["p4"]
    assert harness.outcome(pod("urgent", {"cpu": 4}, priority=1)) == "kept"


def test_a_field_that_a_wire_type_decodes_is_known_without_being_listed():
    class Affinity(wire.Affinity):
        device_affinity: str = ""

    schema = dict(fields.CONSTRAINTS["affinity"])
    fields._add_decoded(schema, Affinity | None)
    assert schema.keys() - fields.CONSTRAINTS["affinity"].keys() == {"deviceAffinity"}


def test_a_bound_pod_keeps_all_that_is_needed_to_place_it_again():
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    given = {
        "metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        "affinity": {
            "nodeAffinity": {wire.PREFERRED: [{"weight": 5, "preference": zone}]},
            "deviceAffinity": {},
        },
    }
    waiting = pod("p", **given)
    assert all((waiting.annotations, waiting.preferred_nodes, waiting.images, waiting.unsupported))
    assert pod("p", nodeName="n", **given) == replace(waiting, node_name="n")
