"""Extended resources that devices back, through the operator and the real claim controller."""

from lambdag.sandbox.manifests import pod
from tests import networks, objects
from tests.cluster.test_extended_claims import claims_by_pod, faults
from tests.extended import BACKING, gpu_node
from tests.helpers import GPU, eventually


def test_a_gang_spans_both_kinds_of_node_and_a_preemptor_gets_its_victims_devices(cluster):
    nodes = *gpu_node("dra", 4, True), *gpu_node("plugin", 2, False)
    cluster.create(objects.priority_class("high", 9), BACKING, *nodes)
    cluster.sandbox.start_controller_manager(["resourceclaim-controller", "garbagecollector"])
    cluster.start()
    cluster.create(*networks.gang("g", 2, requests={GPU: 2}, priorityClassName="high"))
    assert {cluster.wait_for_node(f"g-{at}") for at in range(2)} == {"dra", "plugin"}
    cluster.create(pod("low", {GPU: 1}), pod("plain", {"cpu": 1}))
    assert cluster.wait_for_node("low") == "dra"
    cluster.create(pod("free", {GPU: 1}, priorityClassName="high"))
    assert cluster.wait_for_node("free") == "dra"
    assert "low" in cluster.placements()

    freed = claims_by_pod(cluster)["low"]["status"]["allocation"]["devices"]["results"]
    cluster.create(pod("high", {GPU: 1}, priorityClassName="high"))
    assert cluster.wait_for_node("high") == "dra"
    assert cluster.placements().keys() == {"g-0", "g-1", "plain", "free", "high"}
    assert claims_by_pod(cluster)["high"]["status"]["allocation"]["devices"]["results"] == freed
    eventually(lambda: not faults(cluster))
