"""A new gang source is one adapter, and an owner can arrive before or after its pods."""

import pytest

from lambdag.inputs.snapshot import Snapshot
from lambdag.kube.watch.kinds import read_pod
from lambdag.model import catalog
from lambdag.model.gangs import sources
from lambdag.model.gangs.source import GangSource
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY, GangId, GangNotReady, GangSpec, Membership
from lambdag.sandbox import manifests
from tests import objects
from tests.networks import WHOLE, leaf_nodes
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import gone, seen


class TriosSource(GangSource):
    """The pods of a StatefulSet are a gang of three, with no label to say so."""

    name = "StatefulSet"
    kind = catalog.STATEFUL_SETS
    reads_owner = True

    def member_of_owner(self, reference, owner, labels):
        if owner is None and "waits" not in labels:
            return None
        return Membership(GangId(self.name, *reference.key.split("/")))

    def spec(self, gang, declared, found, succeeded):
        if found is None:
            raise GangNotReady.waiting(gang, "its StatefulSet")
        return GangSpec(3)


OWNER = objects.manifest("apps/v1", "StatefulSet", "set", "default", spec={})
GANG = GangId(TriosSource.name, "default", "set")


@pytest.fixture(autouse=True)
def source(monkeypatch):
    monkeypatch.setitem(sources.BY_NAME, TriosSource.name, TriosSource())


def owned(number, metadata=None, api_version="apps/v1", **spec):
    owner = {"apiVersion": api_version, "kind": "StatefulSet", "name": "set", "controller": True}
    metadata = {"ownerReferences": [owner], **(metadata or {})}
    return manifests.pod(f"set-{number}", WHOLE, metadata, **spec)


@pytest.mark.parametrize("owner_first", [True, False])
def test_the_pods_of_an_owner_are_a_gang_whichever_arrives_first(owner_first):
    pods, nodes = [owned(number) for number in range(3)], leaf_nodes("a", 3)
    harness = Gangs(*nodes[:2])
    outcomes = harness.settle(*([OWNER, *pods] if owner_first else [*pods, OWNER]))
    assert set(outcomes.values()) == {
        "Gang default/set needs room for 3 pods, and the cluster has room for 2."
    }
    assert len(placed(harness.settle(nodes[2]))) == 3


def test_a_source_can_keep_pods_waiting_until_their_owner_arrives():
    harness, waits = Gangs(*leaf_nodes("a", 3)), {"labels": {"waits": ""}}
    outcomes = harness.settle(*(owned(number, waits) for number in range(3)))
    assert set(outcomes.values()) == {"Gang default/set is waiting for its StatefulSet."}
    assert len(placed(harness.settle(OWNER))) == 3


def test_the_offline_commands_see_the_gangs_of_owners():
    owner = seen(OWNER)
    snapshot = Snapshot([], [read_pod(owned(0))], {owner.kind: {owner.key: owner.value}})
    assert snapshot.pods[0].gang == GANG


def test_bound_pods_join_the_gang_when_the_owner_arrives_and_leave_when_it_goes():
    harness = Gangs(*leaf_nodes("a", 2), owned(0, nodeName="a-0"), owned(1, nodeName="a-1"))
    cluster = harness.scheduler.cluster
    assert not cluster.gangs[GANG].placed()
    harness.add(OWNER)
    assert [pod.name for pod in cluster.gangs[GANG].placed()] == ["set-0", "set-1"]
    assert cluster.job_counts.jobs(2).sum() == 1
    harness.send(gone(OWNER))
    assert not cluster.gangs[GANG].placed()
    assert cluster.job_counts.jobs(2).sum() == 2


def test_a_waiting_member_is_a_lone_pod_again_once_its_owner_has_gone():
    harness = Gangs(*leaf_nodes("a", 1))
    assert not placed(harness.settle(OWNER, owned(0)))
    harness.send(gone(OWNER))
    assert harness.plan() == {"set-0": "a-0"}


def test_a_gang_that_the_pod_names_and_an_owner_of_another_api_group_are_left_alone():
    labelled = owned(0, {"labels": {GANG_KEY: "own"}, "annotations": {SIZE_KEY: "1"}})
    foreign = owned(1, api_version="apps.kruise.io/v1beta1")
    assert len(placed(Gangs(*leaf_nodes("a", 2)).settle(OWNER, labelled, foreign))) == 2
