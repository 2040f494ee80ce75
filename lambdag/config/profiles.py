"""A profile ranks scorers in tiers. The built-in ones are ordinary config."""

from typing import TYPE_CHECKING, Annotated, Literal, Union

import msgspec

from lambdag.config import scorers
from lambdag.model.api.server import NEWEST_RELEASE
from lambdag.model.gangs.spec import TopologyConstraint
from lambdag.model.values import quantity
from lambdag.model.values.settings import Points, Settings, Weight

# The pod annotation that picks a profile.
PROFILE_KEY = "lambdag.io/profile"
KUBE_DEFAULT = "kube-default"
KUBE_PACKING = "kube-packing"
MAX_TIERS = 32
if TYPE_CHECKING:
    AnyScorer = scorers.Scorer
else:  # msgspec picks the class by `name`, but only from a union.
    AnyScorer = Union[*scorers.BY_NAME.values()]


class Tier(Settings, frozen=True):
    """A weighted mean of scorers. Nodes within `tolerance` points of the best go on."""

    scorers: Annotated[tuple[AnyScorer, ...], msgspec.Meta(min_length=1)]
    tolerance: Points = 0

    @property
    def packs(self) -> bool:
        return all(each.packs for each in self.scorers)


class Profile(Settings, frozen=True):
    """Tiers in order of rank. `movesPerPod` is the budget for improving a batch.

    `pointsPerPod` is how much of the last packing tier a batch gives up to let one more pod in.
    `topology` is for gangs that state none.
    """

    tiers: Annotated[tuple[Tier, ...], msgspec.Meta(min_length=1, max_length=MAX_TIERS)]
    moves_per_pod: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0
    points_per_pod: Weight = 100
    topology: TopologyConstraint | None = None


def tier(*members: scorers.Scorer, tolerance: float = 0) -> Tier:
    return Tier(members, tolerance)


# With kube-scheduler's weights.
_AFFINITIES = (scorers.SoftTaints(3), scorers.NodeAffinity(2), scorers.PodAffinity(2))


def _preferences(spread: scorers.TopologySpread) -> tuple[Tier, ...]:
    return (
        tier(scorers.Prefer()),
        tier(scorers.DeviceChoice()),
        tier(*_AFFINITIES, spread),
        tier(scorers.DeclaredRoom()),
    )


_EVENNESS = scorers.TopologySpread(2)
_PREFERENCES = _preferences(scorers.TopologySpread(2, form="skew"))
_DEVICES = (
    tier(scorers.DeviceFragmentation(), tolerance=0.1),
    tier(scorers.DeviceLocality()),
    tier(scorers.DeviceWaste()),
)
# Spreading pods that have accelerators would leave no node whole.
_SPREAD = tier(scorers.ReplicaSpread(skip_accelerator_pods=True))
_SPREADING = (*_preferences(_EVENNESS), _SPREAD)
_OFF_ACCELERATORS = scorers.ScarceResources(packed_only=True, count_unrequested=True)
_ACCELERATOR_PACKING = tier(scorers.MostAllocated(accelerators_only=True))
_NETWORK = (
    tier(scorers.BusyDomains(for_gangs_only=True)),
    tier(scorers.HypernodeBinpack(for_gangs_only=True)),
)
_TIE_BREAK = tier(
    scorers.Alignment(),
    scorers.ImageLocality(count_volumes=True),
    # A claim keeps the whole of an existing volume, so a large one would be wasted on it.
    scorers.StorageCapacity(existing_volumes="smallest"),
)


def _on_at_least(nodes: int) -> Tier:
    """Outranks all packing, so that the loss of one node never takes a whole service down."""
    return tier(scorers.ReplicaSpread(skip_accelerator_pods=True, enough_nodes=nodes))


def kube_default(release: int) -> Profile:
    """kube-scheduler's scoring in that release, with its default feature gates."""
    form: Literal["result", "change"] = "change" if release >= 36 else "result"
    balance = scorers.CpuMemoryBalance(form=form, skip_best_effort=release >= 33)
    return _kube_scheduler(release, scorers.LeastAllocated(), balance)


def kube_packing(release: int) -> Profile:
    """The same with MostAllocated in place of LeastAllocated, and BalancedAllocation off."""
    weights = {quantity.CPU: 1, quantity.MEMORY: 1, scorers.ACCELERATORS: 10}
    resources = tuple(scorers.Strategy(name, "most-allocated", w) for name, w in weights.items())
    fit = scorers.PerResource(1, resources, "kube-scheduler", count_backed=release >= 35)
    return _kube_scheduler(release, fit)


def _kube_scheduler(release: int, *of_resources: scorers.Scorer) -> Profile:
    members = [
        *_AFFINITIES,
        _EVENNESS,
        scorers.ReplicaSpread(2),
        *of_resources,
        scorers.ImageLocality(count_volumes=release >= 36),
    ]
    if release >= 35:
        members.append(scorers.FirstAvailable(2))
    if release >= 37:
        members.append(scorers.StorageCapacity())
    return Profile((tier(*members),))


# The profiles that follow the cluster's release.
BY_RELEASE = {KUBE_DEFAULT: kube_default, KUBE_PACKING: kube_packing}
FOR_USE = {
    "default": Profile(
        (
            *_PREFERENCES,
            _on_at_least(2),
            tier(scorers.Fragmentation(), tolerance=1.5),
            *_DEVICES,
            _SPREAD,
            tier(_OFF_ACCELERATORS, scorers.NominalRequests()),
            _ACCELERATOR_PACKING,
            *_NETWORK,
            tier(scorers.UsableRoom(), scorers.Bottlenecks(30), scorers.Stranding(0.001)),
            _TIE_BREAK,
        ),
        moves_per_pod=300,
        points_per_pod=5,
    ),
    "pack": Profile(
        (
            *_PREFERENCES,
            _on_at_least(3),
            tier(scorers.Fragmentation(), tolerance=2),
            *_DEVICES,
            tier(_OFF_ACCELERATORS, scorers.NominalRequests(spread=False)),
            _ACCELERATOR_PACKING,
            tier(
                scorers.UsableRoom(30, whole=0.6, headroom=0),
                scorers.MostPods(5),
                scorers.MostAllocated(),
            ),
            *_NETWORK,
            _SPREAD,
            _TIE_BREAK,
        ),
        moves_per_pod=200,
    ),
    "lambda-g-v3": Profile((*_SPREADING, tier(scorers.LambdaGV3()))),
    "lambda-g-phi": Profile((*_SPREADING, tier(scorers.LambdaGPhi()))),
    "fit-plus": Profile((*_SPREADING, tier(scorers.PerResource(), scorers.ScarceResources()))),
}
BASELINES = {
    **{name: of_release(NEWEST_RELEASE) for name, of_release in BY_RELEASE.items()},
    "least-allocated": Profile((tier(scorers.LeastAllocated()),)),
    "most-allocated": Profile((tier(scorers.MostAllocated()),)),
    "balanced": Profile((tier(scorers.Balance(form="variance", count_unrequested=True)),)),
    "dominant": Profile((tier(scorers.DominantShare()),)),
    "fgd": Profile(
        (
            tier(scorers.Fragmentation(weighting="popularity")),
            tier(scorers.DeviceFragmentation(weighting="popularity", fill=0)),
        )
    ),
}
BUILT_IN = FOR_USE | BASELINES
