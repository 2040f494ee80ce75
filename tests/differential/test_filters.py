"""The quick set. `make differential` runs many more."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.state import Cluster
from lambdag.filters import registry
from lambdag.filters.plugins import devices
from lambdag.filters.registry import PLUGINS
from lambdag.model import catalog
from lambdag.model.values import taints
from lambdag.planner.preemption.pdb import PdbTracker
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.releases import LATER_GATES
from tests.differential.comparison import Reference, compare
from tests.differential.scenario import Scenario

SEEDS = range(12)


@pytest.fixture(scope="module")
def recordings():
    with open_sandbox(LATER_GATES) as sandbox:
        reference = Reference(sandbox, LATER_GATES)
        return [reference.record(Scenario(seed)) for seed in SEEDS]


def disagreements(recordings):
    return (line for recording in recordings for line in compare(recording)[0])


def test_lambdag_agrees_with_kube_scheduler(recordings):
    assert list(disagreements(recordings)) == []
    answers = [each for recording in recordings for each in recording.expected.values()]
    assert sum(bool(each.feasible) for each in answers) > 100
    assert sum(bool(each.victims) for each in answers) > 50
    assert len({each.reasons for each in answers}) > 100


# test_devices.py has the others.
OWN_FILTERS = [plugin for plugin in PLUGINS if plugin.prepare.__module__ != devices.__name__]


@pytest.mark.parametrize("plugin", OWN_FILTERS, ids=lambda plugin: plugin.prepare.__name__)
def test_it_fails_with_any_one_filter_off(recordings, monkeypatch, plugin):
    monkeypatch.setattr(registry, "PLUGINS", [each for each in PLUGINS if each is not plugin])
    assert any(disagreements(recordings))


OTHER_CHECKS = {
    "cordon": (taints, "heeds_cordon", lambda _: False),
    "taints": (taints, "blocks", lambda *_: False),
    "node affinity": (Selection, "selected", lambda _, __, rows: np.ones(len(rows), bool)),
    "nominations": (Cluster, "set_reservation", lambda *_, **__: None),
    "disruption budgets": (PdbTracker, "covering", lambda *_: []),
}


@pytest.mark.parametrize("name", OTHER_CHECKS)
def test_it_fails_with_any_other_check_off(recordings, monkeypatch, name):
    monkeypatch.setattr(*OTHER_CHECKS[name])
    assert any(disagreements(recordings))


def spreads_with(**fields):
    def edit(pod):
        spreads = tuple(replace(each, **fields) for each in pod.inter_pod.hard_spread)
        return replace(pod, inter_pod=replace(pod.inter_pod, hard_spread=spreads))

    return "pods", edit


FIELDS = {
    "minDomains": spreads_with(min_domains=1),
    "maxSkew": spreads_with(max_skew=1),
    "nodeTaintsPolicy": spreads_with(honors_taints=False),
    "nodeAffinityPolicy": spreads_with(honors_affinity=True),
    "preemptionPolicy": ("pods", lambda pod: replace(pod, may_preempt=True)),
    "namespace labels": (catalog.NAMESPACES, lambda _: None),
    "disruptedPods": (catalog.BUDGETS, lambda budget: replace(budget, disrupted=frozenset())),
    "selected-node": (catalog.PVCS, lambda claim: replace(claim, selected_node=None)),
    "a claim's selector": (catalog.PVCS, lambda claim: replace(claim, selector=())),
    "CSI migration": (catalog.VOLUMES, lambda volume: replace(volume, in_tree_plugin="")),
    "allowedTopologies": (
        catalog.STORAGE_CLASSES,
        lambda found: replace(found, provisions_on=None) if found.provisions_on else found,
    ),
    "storage capacity": (catalog.CSI_DRIVERS, lambda _: None),
    "VolumeAttachments": (catalog.ATTACHMENTS, lambda _: None),
}


@pytest.mark.parametrize("name", FIELDS)
def test_it_fails_with_any_one_field_ignored(recordings, name):
    kind, edit = FIELDS[name]

    def edited(snapshot):
        if kind == "pods":
            return dataclasses.replace(snapshot, pods=list(map(edit, snapshot.pods)))
        values = {key: edit(value) for key, value in snapshot.objects[kind].items()}
        return dataclasses.replace(snapshot, objects=snapshot.objects | {kind: values})

    assert any(disagreements(each._replace(snapshot=edited(each.snapshot)) for each in recordings))
