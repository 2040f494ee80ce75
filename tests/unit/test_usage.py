from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.offline.usage import measure
from tests.unit.harness import node, pod


def test_a_node_is_stranded_above_70_and_below_30_percent():
    loads = {"stranded": (71, 29), "at-70": (70, 10), "at-30": (90, 30), "empty": (0, 0)}
    size = {"cpu": 100, "memory": 100, "ephemeral-storage": 100, "example.com/idle": 1}
    nodes = [node(name, size) for name in loads]
    pods = [pod(name, {"cpu": cpu, "memory": memory}) for name, (cpu, memory) in loads.items()]
    usage = measure(Snapshot(nodes, pods), Config(), {f"default/{name}": name for name in loads})
    assert [each.stranded for each in usage.nodes] == [{"memory": 71}, {}, {}, {}]
    assert (usage.stranded_nodes, usage.occupied_nodes) == (1, 4)
    assert usage.share("cpu") == 231 / 400


def test_a_spare_network_device_strands_no_node_but_a_spare_gpu_does():
    extras = {"nic": "rdma/hca", "gpu": "nvidia.com/gpu"}
    nodes = [node(name, {"cpu": 10, extra: 8}) for name, extra in extras.items()]
    pods = [pod(name, {"cpu": 9, extra: 1}) for name, extra in extras.items()]
    usage = measure(Snapshot(nodes, pods), Config(), {f"default/{name}": name for name in extras})
    assert [each.stranded for each in usage.nodes] == [{}, {"nvidia.com/gpu": 7}]
