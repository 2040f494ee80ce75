"""Finds the function for each scorer of the config."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.scoring.context import ScoreContext, ScoreFunction
from lambdag.scoring.plugins import devices, inter_pod, network, nodes, resources, third_party

_PLAIN: dict[type, ScoreFunction] = {
    scorers.Prefer: nodes.prefer,
    scorers.SoftTaints: nodes.soft_taints,
    scorers.NodeAffinity: nodes.node_affinity,
    scorers.ImageLocality: nodes.image_locality,
    scorers.PodAffinity: inter_pod.pod_affinity,
    scorers.TopologySpread: inter_pod.topology_spread,
    scorers.LeastAllocated: resources.least_allocated,
    scorers.CpuMemoryBalance: resources.cpu_memory_balance,
    scorers.BusyDomains: network.busy_domains,
    scorers.HypernodeBinpack: network.hypernode_binpack,
    scorers.DeviceChoice: devices.choice,
    scorers.DeviceFragmentation: devices.fragmentation,
    scorers.DeviceLocality: devices.locality,
    scorers.DeviceWaste: devices.waste,
}
_WITH_PARAMETERS: dict[type, Callable[[Any, ScoreContext, Ints, float, Floats], bool]] = {
    scorers.Alignment: resources.alignment,
    scorers.ReplicaSpread: inter_pod.replica_spread,
    scorers.LambdaGV3: third_party.lambda_g_v3,
    scorers.LambdaGPhi: third_party.lambda_g_phi,
    scorers.PerResource: third_party.per_resource,
    scorers.ScarceResources: third_party.scarce_resources,
}


def scorer_for(settings: scorers.Scorer) -> ScoreFunction:
    if isinstance(settings, scorers.PackingScorer):
        return partial(resources.packing, settings)
    return _PLAIN.get(type(settings)) or partial(_WITH_PARAMETERS[type(settings)], settings)
