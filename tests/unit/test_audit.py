"""The audit judges the other tests, so it must be able to fail."""

from lambdag.sandbox.manifests import container, node, pod
from tests.audit import ZONE, crowded_replicas, overcommitments


def test_it_sees_each_kind_of_overcommitment():
    nodes = [node("n", {"cpu": 4, "memory": "1Gi", "pods": 2})]
    sidecar = container({"cpu": "1m"}, restartPolicy="Always")
    assert overcommitments(nodes, [pod("a", {"cpu": 4, "memory": "1Gi"}, nodeName="n")]) == []
    assert overcommitments(nodes, [pod("a", {"cpu": 4}, nodeName="n", initContainers=[sidecar])])
    assert overcommitments(nodes, [pod("a", {"memory": "513Mi"}, nodeName="n")] * 2)
    assert overcommitments(nodes, [pod("a", {}, nodeName="n")] * 3)
    assert overcommitments(nodes, [pod("a", {"example.com/gpu": 1}, nodeName="n")])
    assert overcommitments(nodes, [pod("a", {}, nodeName="unknown")])


def test_the_audit_finds_crowded_replicas():
    nodes = [node(name, {}, {ZONE: name[0]}) for name in ("a1", "a2", "b1")]
    groups = {"fine": ["a1", "a2", "b1"], "stacked": ["a1", "a1", "b1"], "skewed": ["a1", "a2"]}
    pods = [
        pod("", {}, {"labels": {"app": app}}, nodeName=host)
        for app in groups
        for host in groups[app]
    ]
    assert crowded_replicas(nodes, pods, "app") == [
        "stacked: 3 pods on 2 nodes, [1, 2] by zone",
        "skewed: 2 pods on 2 nodes, [0, 2] by zone",
    ]
