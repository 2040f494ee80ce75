"""A profile ranks scorers in tiers. This module imports no kernel, so naming one is cheap."""

import msgspec

from lambdag.model.errors import BadInput


class Tier(msgspec.Struct, frozen=True):
    """A weighted mean of scorers, from 0 to 100."""

    weights: dict[str, float]
    tolerance: float = 0.0  # Nodes this many points from the best go on to the next tier.


Profile = tuple[Tier, ...]

# With kube-scheduler's weights.
_PREFERENCES = {"soft-taints": 3.0, "node-affinity": 2, "pod-affinity": 2, "topology-spread": 2}

PROFILES: dict[str, Profile] = {
    "default": (
        Tier(_PREFERENCES),
        Tier({"cpu-replica-spread": 1}),
        Tier({"balance": 1}, tolerance=1.0),
        Tier({"alignment": 1, "image-locality": 1}),
    ),
    "kube-default": (
        Tier(
            _PREFERENCES
            | {
                "replica-spread": 2,
                "least-allocated": 1,
                "cpu-memory-balance": 1,
                "image-locality": 1,
            }
        ),
    ),
}


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        raise BadInput(f"unknown profile {name!r}; choose from: {', '.join(PROFILES)}")
    return PROFILES[name]
