"""Each scorer's name and parameters. The docstrings are the JSON Schema's descriptions."""

import re
from typing import Annotated, ClassVar, Literal

import msgspec

from lambdag.model.errors import BadInput
from lambdag.model.values import quantity
from lambdag.model.values.settings import Settings, Share, Weight

# In a list of resources, it stands for the config's `accelerators`.
ACCELERATORS = "accelerators"
# The Lambda-G proposal calls a node stranded when it has a resource above the first share and
# another below the second.
FULL_SHARE = 0.70
IDLE_SHARE = 0.30

Unevenness = Literal["deviation", "variance"]
BY_NAME: dict[str, type["Scorer"]] = {}  # Each subclass adds itself.


def name_of(scorer: "Scorer") -> str:
    return _dashed(type(scorer).__name__)


def _dashed(class_name: str) -> str:
    return re.sub("(?<!^)(?=[A-Z])", "-", class_name).lower()


class Scorer(Settings, frozen=True, tag_field="name", tag=_dashed):
    """The settings of a scorer. The config calls it by its class's name, in lower case with dashes.

    Its function is in `scoring/plugins`.
    """

    packs: ClassVar[bool] = False
    weight: Weight = 1

    def __init_subclass__(cls) -> None:
        if not cls.__name__.startswith("_"):
            BY_NAME[_dashed(cls.__name__)] = cls

    def check(self) -> None:
        """Raises `BadInput` for settings that have the right types but make no sense."""


class _PackingScorer(Scorer, frozen=True):
    """A function of one node's usage, which can therefore score a move as well as a placement."""

    packs = True


class Balance(_PackingScorer, frozen=True):
    """Even shares in use, over all resources."""

    form: Unevenness = "deviation"
    count_unrequested: bool = False


class _Thresholds(_PackingScorer, frozen=True):
    """The shares at which a node counts as stranded."""

    full: Share = FULL_SHARE
    idle: Share = IDLE_SHARE

    def check(self) -> None:
        if self.idle > self.full:
            raise BadInput("idle must not be above full")


class Stranding(_Thresholds, frozen=True):
    """No resource left under `idle` while another is over `full`."""


class UsableRoom(_PackingScorer, frozen=True):
    """The least loss of room that has some of every resource.

    `whole` is the extra value of room in one piece. `headroom` is that of a node's last part, which
    counts as far as the cluster's pods are replicas: they need room on many nodes.
    """

    whole: Weight = 0.2
    headroom: Weight = 0.1


class Bottlenecks(_Thresholds, frozen=True):
    """Even use of the nodes with an extended resource that is scarcer than CPU and memory."""


class MostAllocated(_PackingScorer, frozen=True):
    """The highest mean share in use."""

    accelerators_only: bool = False


class MostPods(_PackingScorer, frozen=True):
    """The highest share of pod slots in use, so the nodes that get drained have few pods."""


class DominantShare(_PackingScorer, frozen=True):
    """The lowest share of the node's fullest resource."""


class Fragmentation(_PackingScorer, frozen=True):
    """Free accelerators that the cluster's usual pods can still use."""

    weighting: Literal["demand", "popularity"] = "demand"


class DeclaredRoom(_PackingScorer, frozen=True):
    """Room for what the pod asks of the declared dimensions."""


class DeviceChoice(Scorer, frozen=True):
    """The config's `devices.prefer` list, and a claim's own order of alternatives."""


class DeviceFragmentation(Scorer, frozen=True):
    """Free devices, partitions and shares that the cluster's usual claims can still use."""

    weighting: Literal["demand", "popularity"] = "popularity"
    fill: Share = 0.25


class DeviceLocality(Scorer, frozen=True):
    """A pod's devices in few groups, by the attributes of the config's `devices.locality`."""


class DeviceWaste(Scorer, frozen=True):
    """The smallest devices that satisfy the pod's claims."""


class Prefer(Scorer, frozen=True):
    """The config's `prefer` list: nodes that an earlier selector matches."""


class SoftTaints(Scorer, frozen=True):
    """Fewer PreferNoSchedule taints that the pod does not tolerate."""


class NodeAffinity(Scorer, frozen=True):
    """The pod's preferred node affinity."""


class PodAffinity(Scorer, frozen=True):
    """Preferred pod affinity and anti-affinity, the pod's own and that of placed pods."""


class TopologySpread(Scorer, frozen=True):
    """The pod's ScheduleAnyway constraints.

    The form `evenness` gives kube-scheduler's points, which favour the emptiest domain. The form
    `skew` ranks nodes by how far they would exceed `maxSkew`, so all that are within it tie.
    """

    form: Literal["evenness", "skew"] = "evenness"


class ReplicaSpread(Scorer, frozen=True):
    """Nodes and zones with fewer pods of the same Services and controller.

    With `enoughNodes`, it ignores zones, and stops once the replicas are on that many nodes.
    """

    skip_accelerator_pods: bool = False
    enough_nodes: Annotated[int, msgspec.Meta(ge=2)] | None = None


class ImageLocality(Scorer, frozen=True):
    """Nodes that hold the pod's images. With `countVolumes`, those of its image volumes too."""

    count_volumes: bool = False


class StorageCapacity(Scorer, frozen=True):
    """The most storage left beside the pod's new volumes: kube-scheduler's VolumeBinding.

    `existingVolumes` says which of the free volumes on different nodes is the better.
    """

    existing_volumes: Literal["largest", "smallest"] = "largest"


class FirstAvailable(Scorer, frozen=True):
    """Earlier alternatives of the pod's device requests: kube-scheduler's DynamicResources."""


class LeastAllocated(Scorer, frozen=True):
    """More CPU and memory left free, as in kube-scheduler."""


class NominalRequests(Scorer, frozen=True):
    """Room for a nominal 100m of CPU and 200 MiB, for a pod that requests none of one of them.

    With `spread`, pods that request neither are shared out by the nodes' free room.
    """

    spread: bool = True


class CpuMemoryBalance(Scorer, frozen=True):
    """Even shares of CPU and memory in use: kube-scheduler's BalancedAllocation.

    The form `change` scores what the pod does to the balance, and `result` what it leaves.
    """

    form: Literal["result", "change"] = "result"
    skip_best_effort: bool = True


class Alignment(Scorer, frozen=True):
    """Free room that has the shape of the request."""


class BusyDomains(Scorer, frozen=True):
    """Network domains that are far from emptying, because they hold many jobs."""

    for_gangs_only: bool = False  # Keep only accelerators and the expected gangs' room whole.


class HypernodeBinpack(Scorer, frozen=True):
    """The fullest network domains, at every tier. The config's `topology.binpack` tunes it."""

    for_gangs_only: bool = False  # As for `BusyDomains`.


class LambdaGV3(Scorer, frozen=True):
    """Balance, alignment and headroom, less penalties for pressure and stranding."""

    form: Unevenness = "variance"
    balance: Weight = 0.6
    alignment: Weight = 0.2
    headroom: Weight = 0.1
    pressure: Weight = 1
    stranding: Weight = 1


class LambdaGPhi(Scorer, frozen=True):
    """The first version of Lambda-G. Only the general form has an entropy term."""

    form: Literal["general", "two-resource"] = "general"
    entropy: Literal["published", "reversed"] = "reversed"


class Strategy(Settings, frozen=True):
    """How to score one resource. The name may end in `*`, or be `accelerators`."""

    name: str
    strategy: Literal["most-allocated", "least-allocated"]
    weight: Weight = 1


class PerResource(Scorer, frozen=True):
    """A strategy and a weight for each resource that the pod requests.

    The form `kube-scheduler` is NodeResourcesFit. It counts CPU and memory for every pod, and
    leaves out ResourceClaims, declared dimensions and what a node lacks. Without `countBacked`,
    it takes a node to lack an extended resource that DRA devices back there.
    """

    resources: tuple[Strategy, ...] = (
        Strategy(ACCELERATORS, "most-allocated", 2),
        Strategy(quantity.CPU, "least-allocated"),
        Strategy(quantity.MEMORY, "least-allocated"),
    )
    form: Literal["koordinator", "kube-scheduler"] = "koordinator"
    count_backed: bool = True

    def check(self) -> None:
        if not self.resources:
            raise BadInput("resources: the list is empty")
        if self.form == "koordinator" and not self.count_backed:
            raise BadInput("countBacked: false needs the form kube-scheduler")


class ScarceResources(Scorer, frozen=True):
    """Nodes with no scarce resource that the pod would leave idle.

    `countUnrequested` adds to `packedOnly` the scarce resources that no pod requests yet.
    """

    resources: tuple[str, ...] = (ACCELERATORS,)
    packed_only: bool = False
    count_unrequested: bool = False

    def check(self) -> None:
        if not self.resources:
            raise BadInput("resources: the list is empty")
