"""A spec is read once for all its replicas, and each still has what is its own."""

from lambdag.model.pods.mark_keys import EXPENDABLE_VOLUMES
from lambdag.sandbox.manifests import container
from tests import objects
from tests.unit.harness import pod

LISTENING = [container({"cpu": 1}, ports=[{"containerPort": 80, "hostPort": 80}])]


def test_replicas_share_one_reading_whatever_their_nodes_and_tokens():
    first, second = (
        pod(name, containers=LISTENING, nodeName=name, volumes=[{"name": name, "projected": {}}])
        for name in ("a", "b")
    )
    assert first.ports.holds
    assert first.ports is second.ports
    assert [(each.uid, each.node_name) for each in (first, second)] == [("a", "a"), ("b", "b")]


def test_rules_follow_each_pods_namespace_and_labels():
    plain, by_revision = objects.spread({"app": "web"}), {"matchLabelKeys": ["revision"]}
    for spread, expected in ((plain, 2), (plain | by_revision, 4)):
        metadata = [{"namespace": n, "labels": {"revision": r}} for n in "ab" for r in "12"]
        pods = [pod("p", None, each, topologySpreadConstraints=[spread]) for each in metadata]
        assert len({each.inter_pod for each in pods}) == expected


def test_volumes_follow_each_pods_name_and_annotations():
    volumes = [{"name": "data", "ephemeral": {}}]
    careful = pod("a", volumes=volumes)
    careless = pod("b", None, {"annotations": {EXPENDABLE_VOLUMES: "data"}}, volumes=volumes)
    assert [each.pvcs[0].key for each in (careful, careless)] == [
        "default/a-data",
        "default/b-data",
    ]
    assert (careful.local_volumes, careless.local_volumes) == (("data",), ())


def test_a_refusal_is_of_that_pod_alone():
    known = {"key": "k", "operator": "Exists"}
    refusals = [
        pod("plain", tolerations=[known]).unsupported,
        pod("newer", tolerations=[known | {"until": "noon"}]).unsupported,
        pod("shares", None, {"annotations": {"gpu-memory": "1"}}, tolerations=[known]).unsupported,
        pod("plain-again", tolerations=[known]).unsupported,
    ]
    assert refusals == [
        None,
        "lambdag does not support spec.tolerations[0].until",
        "lambdag does not support the annotation gpu-memory",
        None,
    ]


def test_a_resize_is_of_that_pod_alone():
    status = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}
    pods = [pod("p", status=each, nodeName="n") for each in ({}, status, {})]
    assert [dict(each.requests)["cpu"] for each in pods] == [1000, 3000, 1000]


def test_specs_that_have_no_key_are_not_taken_for_each_other():
    for amount in (2**70, 2**71):
        containers = [{"name": "main", "resources": {"requests": {"memory": amount}}}]
        assert dict(pod("p", containers=containers).requests)["memory"] == amount
