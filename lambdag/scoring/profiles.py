"""A profile ranks scorers in tiers. This module imports no kernel, so naming one is cheap."""

import msgspec

from lambdag.model.errors import BadInput


class Tier(msgspec.Struct, frozen=True):
    """A weighted mean of scorers, from 0 to 100."""

    weights: dict[str, float]
    tolerance: float = 0.0  # Nodes this many points from the best go on to the next tier.


Profile = tuple[Tier, ...]

PROFILES: dict[str, Profile] = {
    "default": (Tier({"balance": 1}, tolerance=1.0), Tier({"alignment": 1})),
}


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        raise BadInput(f"unknown profile {name!r}; choose from: {', '.join(PROFILES)}")
    return PROFILES[name]
