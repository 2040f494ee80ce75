"""What a gang's topology constraint comes to in this cluster: a tier, or a node label."""

from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import TIER_KEY, GangId, GangNotReady, TopologyConstraint


class Limit(NamedTuple):
    """How far apart some pods may be."""

    tier: int | None = None  # They must be in one domain of this tier or lower.

    @property
    def is_hard(self) -> bool:
        return self.tier is not None


NO_LIMIT = Limit()


def limit_of(cluster: Cluster, gang: GangId, topology: TopologyConstraint | None) -> Limit:
    """Raises `GangNotReady` if a hard constraint can never be met."""
    if topology is None or topology.mode == "soft":
        return NO_LIMIT
    if (tier := topology.highest_tier) is None:
        cause = f"hard topology needs a highest tier, in {TIER_KEY} or the PodGroup"
        raise GangNotReady.invalid(gang, cause)
    if isinstance(tier, int):
        return Limit(tier)
    if len(tiers := cluster.topology.tree.tiers_named(tier) if tier else set()) != 1:
        how_many = "more than one" if tiers else "no"
        raise GangNotReady.invalid(gang, f"{how_many} tier is named {tier[:253]!r}")
    return Limit(tiers.pop())
