"""The audit judges the other tests, so it must be able to fail."""

from lambdag.sandbox.manifests import container, node, pod
from tests.audit import overcommitments


def test_it_sees_each_kind_of_overcommitment():
    nodes = [node("n", {"cpu": 4, "memory": "1Gi", "pods": 2})]
    sidecar = container({"cpu": "1m"}, restartPolicy="Always")
    assert overcommitments(nodes, [pod("a", {"cpu": 4, "memory": "1Gi"}, nodeName="n")]) == []
    assert overcommitments(nodes, [pod("a", {"cpu": 4}, nodeName="n", initContainers=[sidecar])])
    assert overcommitments(nodes, [pod("a", {"memory": "513Mi"}, nodeName="n")] * 2)
    assert overcommitments(nodes, [pod("a", {}, nodeName="n")] * 3)
    assert overcommitments(nodes, [pod("a", {"example.com/gpu": 1}, nodeName="n")])
    assert overcommitments(nodes, [pod("a", {}, nodeName="unknown")])
