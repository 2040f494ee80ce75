"""Each scorer's name and parameters. The docstrings are the JSON Schema's descriptions."""

import re
import typing
from typing import Literal

from lambdag.model.values import quantity
from lambdag.model.values.settings import Settings, Share, Weight

# In a list of resources, it stands for the config's `accelerators`.
ACCELERATORS = "accelerators"
# The Lambda-G proposal calls a node stranded when it has a resource above the first share and
# another below the second.
FULL_SHARE = 0.70
IDLE_SHARE = 0.30

Unevenness = Literal["deviation", "variance"]


def _dashed(class_name: str) -> str:
    return re.sub("(?<!^)(?=[A-Z])", "-", class_name).lower()


class _Scorer(Settings, frozen=True, tag_field="name", tag=_dashed):
    weight: Weight = 1


class Prefer(_Scorer, frozen=True):
    """The config's `prefer` list: nodes that an earlier selector matches."""


class SoftTaints(_Scorer, frozen=True):
    """Fewer PreferNoSchedule taints that the pod does not tolerate."""


class NodeAffinity(_Scorer, frozen=True):
    """The pod's preferred node affinity."""


class PodAffinity(_Scorer, frozen=True):
    """Preferred pod affinity and anti-affinity, the pod's own and that of placed pods."""


class TopologySpread(_Scorer, frozen=True):
    """The pod's ScheduleAnyway constraints."""


class ReplicaSpread(_Scorer, frozen=True):
    """Nodes and zones with fewer pods of the same Services and controller."""

    skip_accelerator_pods: bool = False


class ImageLocality(_Scorer, frozen=True):
    """Nodes that hold the pod's images."""


class LeastAllocated(_Scorer, frozen=True):
    """More CPU and memory left free, as in kube-scheduler."""


class CpuMemoryBalance(_Scorer, frozen=True):
    """Even shares of CPU and memory in use: kube-scheduler's BalancedAllocation."""


class Alignment(_Scorer, frozen=True):
    """Free room that has the shape of the request."""


class Balance(_Scorer, frozen=True):
    """Even shares in use, over all resources."""

    form: Unevenness = "deviation"
    count_unrequested: bool = False


class Stranding(_Scorer, frozen=True):
    """No resource left under `idle` while another is over `full`."""

    full: Share = FULL_SHARE
    idle: Share = IDLE_SHARE


class MostAllocated(_Scorer, frozen=True):
    """The highest mean share in use."""

    accelerators_only: bool = False


class DominantShare(_Scorer, frozen=True):
    """The lowest share of the node's fullest resource."""


class Fragmentation(_Scorer, frozen=True):
    """Free accelerators that the cluster's usual pods can still use."""

    weighting: Literal["demand", "popularity"] = "demand"


class DeviceChoice(_Scorer, frozen=True):
    """The config's `devices.prefer` list, and a claim's own order of alternatives."""


class DeviceFragmentation(_Scorer, frozen=True):
    """Free devices, partitions and shares that the cluster's usual claims can still use."""

    weighting: Literal["demand", "popularity"] = "popularity"
    fill: Share = 0.25


class DeviceLocality(_Scorer, frozen=True):
    """A pod's devices in few groups, by the attributes of the config's `devices.locality`."""


class DeviceWaste(_Scorer, frozen=True):
    """The smallest devices that satisfy the pod's claims."""


class DeclaredRoom(_Scorer, frozen=True):
    """Room for what the pod asks of the declared dimensions."""


class BusyDomains(_Scorer, frozen=True):
    """Network domains that are far from emptying, because they hold many jobs."""


class HypernodeBinpack(_Scorer, frozen=True):
    """The fullest network domains, at every tier. The config's `topology.binpack` tunes it."""


class LambdaGV3(_Scorer, frozen=True, tag="lambda-g-v3"):
    """Balance, alignment and headroom, less penalties for pressure and stranding."""

    form: Unevenness = "variance"
    balance: Weight = 0.6
    alignment: Weight = 0.2
    headroom: Weight = 0.1
    pressure: Weight = 1
    stranding: Weight = 1


class LambdaGPhi(_Scorer, frozen=True, tag="lambda-g-phi"):
    """The first version of Lambda-G. Only the general form has an entropy term."""

    form: Literal["general", "two-resource"] = "general"
    entropy: Literal["published", "reversed"] = "reversed"


class Strategy(Settings, frozen=True):
    """How to score one resource. The name may end in `*`, or be `accelerators`."""

    name: str
    strategy: Literal["most-allocated", "least-allocated"]
    weight: Weight = 1


class PerResource(_Scorer, frozen=True):
    """A strategy and a weight for each resource that the pod requests."""

    resources: tuple[Strategy, ...] = (
        Strategy(ACCELERATORS, "most-allocated", 2),
        Strategy(quantity.CPU, "least-allocated"),
        Strategy(quantity.MEMORY, "least-allocated"),
    )


class ScarceResources(_Scorer, frozen=True):
    """Nodes with no scarce resource that the pod would leave idle."""

    resources: tuple[str, ...] = (ACCELERATORS,)
    packed_only: bool = False


# Each is a function of one node's state, so it can judge a move as well as a placement.
PackingScorer = Balance | Stranding | MostAllocated | DominantShare | Fragmentation | DeclaredRoom
# These also choose the devices within a node.
DeviceScorer = DeviceChoice | DeviceFragmentation | DeviceLocality | DeviceWaste
Scorer = (
    PackingScorer
    | DeviceScorer
    | Prefer
    | SoftTaints
    | NodeAffinity
    | PodAffinity
    | TopologySpread
    | ReplicaSpread
    | ImageLocality
    | LeastAllocated
    | CpuMemoryBalance
    | Alignment
    | BusyDomains
    | HypernodeBinpack
    | LambdaGV3
    | LambdaGPhi
    | PerResource
    | ScarceResources
)
BY_NAME: dict[str, type[Scorer]] = {
    kind.__struct_config__.tag: kind for kind in typing.get_args(Scorer)
}


def name_of(scorer: Scorer) -> str:
    return str(scorer.__struct_config__.tag)
