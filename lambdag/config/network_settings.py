"""The config's `topology` and `gangs` sections."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from lambdag.config.scorers import ACCELERATORS
from lambdag.model.values import quantity
from lambdag.model.values.settings import Settings, Share, Weight

Seconds = Annotated[float, msgspec.Meta(ge=1, le=10**9)]
if TYPE_CHECKING:
    SecondsOrNever = float | None
else:  # `never` is read as null, which Helm and GitOps tools can drop.
    SecondsOrNever = Seconds | Literal["never"] | None
# A label for each tier. In all of them a leaf switch is tier 1, and what is closer is tier 0.
_PRESETS = {
    "eks": [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (4, 3, 2, 1)],
    "gke": [f"cloud.google.com/gce-topology-{level}" for level in ("host", "subblock", "block")],
    "topograph": [
        "accelerator.topograph.run/domain",
        *(f"fabric.topograph.run/tier-{level}" for level in range(4)),
    ],
    "topograph-0": [
        f"network.topology.nvidia.com/{level}" for level in ("accelerator", "leaf", "spine", "core")
    ],
}
CLIQUE = "nvidia.com/gpu.clique"
# The labels of NVLink domains, narrowest first. One of those can span leaves and spines.
NVLINK_LABELS = (
    "accelerator.topograph.run/sub-domain",
    CLIQUE,
    _PRESETS["topograph"][0],
    _PRESETS["topograph-0"][0],
)


def preset_advice(nodes_with: Callable[[str], int]) -> str | None:
    """Which preset to set, given how many nodes have each label. None if they have no preset's."""
    counts = {preset: sum(map(nodes_with, keys)) for preset, keys in _PRESETS.items()}
    if not counts[best := max(counts, key=counts.__getitem__)]:
        return None
    return f"The nodes have network labels: to use them, set topology.preset to {best}."


class Weighted(Settings, frozen=True):
    """The name may end in `*`, or be `accelerators`."""

    name: str
    weight: Weight = 1


class Binpack(Settings, frozen=True):
    """How full a domain is. Each tier counts `fading` times as much as the one below."""

    enabled: bool = True
    fading: Share = 0.8
    resources: tuple[Weighted, ...] = (
        Weighted(quantity.CPU),
        Weighted(quantity.MEMORY),
        Weighted(ACCELERATORS, 10),
    )


class TopologySettings(Settings, frozen=True):
    """`labels` are node labels, from tier 1 up. With no labels or preset, HyperNodes count."""

    preset: Literal["eks", "gke", "topograph", "topograph-0"] | None = None
    labels: Annotated[tuple[str, ...], msgspec.Meta(max_length=16)] = ()
    binpack: Binpack = Binpack()

    @property
    def label_by_tier(self) -> dict[int, str]:
        if self.preset is not None:
            return dict(enumerate(_PRESETS[self.preset]))
        return dict(enumerate(self.labels, start=1))


class GangSettings(Settings, frozen=True):
    """`never` or null switches a step off. `releaseStarted` covers gangs that once ran whole."""

    hold_for_followers_seconds: SecondsOrNever = 1800
    infer: bool = True
    inferred_wait_seconds: SecondsOrNever = 120
    largest_first_seconds: SecondsOrNever = 7200
    release_after_seconds: SecondsOrNever = 120
    release_started: bool = False
    reserve_after_seconds: SecondsOrNever = 7200
    reserve_for_seconds: Seconds = 7200
    reserve_min_members: Annotated[int, msgspec.Meta(ge=1)] = 1

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if getattr(self, name) == "never":
                msgspec.structs.force_setattr(self, name, None)
