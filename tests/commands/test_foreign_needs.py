"""What a pod asks of another scheduler leaves it Pending by name, also after a snapshot."""

import json

import pytest

from lambdag.config.config import Config
from lambdag.inputs.live.trimming import Trimmer
from lambdag.model.api import wire
from lambdag.sandbox.manifests import node, pod
from tests.unit.gang_harness import Gangs

KOORDINATOR, GANG = "scheduling.koordinator.sh", "gang.scheduling.koordinator.sh"
GATHER = '{"gatherStrategy": [{"layer": "SpineLayer", "strategy": "%s"}]}'
NEEDS = [
    ("annotations", "gpu-fraction", "0.5"),
    ("annotations", "gpu-memory", "2000"),
    ("annotations", "gpu-fraction-num-devices", "2"),
    ("annotations", "nvidia.com/container.main.gpu-memory.request", "8Gi"),
    ("annotations", "nvidia.com/mig-1g.5gb", "1"),
    ("labels", "kai.scheduler/node-pool", "h100"),
    ("annotations", f"{KOORDINATOR}/resource-spec", '{"requiredCPUBindPolicy": "FullPCPUs"}'),
    ("annotations", f"{KOORDINATOR}/resource-spec", "{"),
    ("annotations", f"{KOORDINATOR}/numa-topology-spec", '{"numaTopologyPolicy": "Restricted"}'),
    ("annotations", f"{KOORDINATOR}/device-allocate-hint", '{"rdma": {}}'),
    ("annotations", f"{KOORDINATOR}/device-joint-allocate", '{"deviceTypes": ["gpu", "rdma"]}'),
    ("annotations", f"{KOORDINATOR}/gpu-partition-spec", '{"allocatePolicy": "Restricted"}'),
    ("annotations", f"{KOORDINATOR}/reservation-affinity", '{"name": "r"}'),
    ("labels", "koordinator.sh/qosClass", "LSR"),
    ("annotations", f"{GANG}/groups", '["default/a", "default/b"]'),
    ("annotations", f"{GANG}/match-policy", "only-waiting"),
    ("annotations", f"{GANG}/network-topology-spec", GATHER % "MustGather"),
    ("annotations", "volcano.sh/numa-topology-policy", "single-numa-node"),
]
WISHES = [
    ("labels", "kai.scheduler/queue", "q"),
    ("labels", "quota.scheduling.koordinator.sh/name", "q"),
    ("labels", "koordinator.sh/qosClass", "BE"),
    ("annotations", "scheduling.volcano.sh/queue-name", "q"),
    ("annotations", f"{KOORDINATOR}/resource-spec", '{"preferredCPUBindPolicy": "FullPCPUs"}'),
    ("annotations", f"{GANG}/network-topology-spec", GATHER % "PreferGather"),
    ("annotations", "volcano.sh/numa-topology-policy", "best-effort"),
]


@pytest.mark.parametrize(("place", "key", "value"), NEEDS + WISHES)
def test_only_a_hard_need_blocks(read, place, key, value):
    manifest = pod("p", {"cpu": 1}, {place: {key: value}})
    cause = f"lambdag does not support the {place[:-1]} {key}"
    is_need = (place, key, value) in NEEDS
    outcome = Gangs(node("n", {"cpu": 8})).settle(manifest)["p"]
    assert cause in outcome if is_need else outcome == "n"
    saved = json.dumps({"kind": "Pod"} | Trimmer(Config()).trimmed(manifest, wire.Pod))
    assert [each.unsupported for each in read(saved).pods] == [cause if is_need else None]
