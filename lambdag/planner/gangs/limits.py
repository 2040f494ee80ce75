"""What a gang's topology constraint comes to in this cluster: a tier, or a node label."""

from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.domains import Domains
from lambdag.cluster.topology.tree import ROOT
from lambdag.config.network_settings import CLIQUE, NVLINK_LABELS
from lambdag.model.gangs.spec import (
    TIER_KEY,
    ExactLabel,
    GangId,
    GangNotReady,
    LabelKey,
    TopologyConstraint,
    WithPreference,
)
from lambdag.model.values import selectors


class Limit(NamedTuple):
    """How far apart some pods may be. At most one of the first two fields is set."""

    tier: int | None = None  # They must be in one domain of this tier or lower.
    label: str | None = None  # Their nodes must have one value of this label.
    preferred: str | None = None  # The same, if there is room.

    @property
    def is_hard(self) -> bool:
        return self.tier is not None or self.label is not None

    def domains(self, cluster: Cluster, labels: tuple[str, ...] = ()) -> Domains:
        """Those that meet it, and have one value of these labels. The root meets no hard limit."""
        domains = cluster.topology.domains((self.label, *labels) if self.label else labels)
        if self.tier is None:
            return domains
        return domains.take((domains.tiers <= self.tier) & (domains.enclosing != ROOT))

    def shared_labels(self, cluster: Cluster, rows: list[int]) -> dict[str, str]:
        """Of its own label and NVLink's, those that all of these nodes have one value of."""
        node = cluster.table.nodes[rows[0]] if rows else None
        return {
            key: node.labels[key]
            for key in (self.label, self.preferred, *NVLINK_LABELS)
            if node and key and node.labels.get(key)
            if len(cluster.topology.domains((key,)).holding(rows))
        }

    def implies(self, other: "Limit") -> bool:
        """Whether pods that meet it also meet the other, which is hard."""
        if self.tier is not None and other.tier is not None:
            return self.tier <= other.tier
        return (self.tier, self.label) == (other.tier, other.label)


NO_LIMIT = Limit()


def limit_of(cluster: Cluster, gang: GangId, topology: TopologyConstraint | None) -> Limit:
    """Raises `GangNotReady` if no new node could make sense of a hard constraint."""
    if topology is None:
        return NO_LIMIT
    stated = topology.highest_tier
    if topology.mode == "soft":
        is_label = isinstance(stated, str) and not cluster.topology.tiers_named(stated)
        return Limit(preferred=str(stated)) if is_label else NO_LIMIT
    if stated is None:
        cause = f"hard topology needs a highest tier, in {TIER_KEY} or the PodGroup"
        raise GangNotReady.invalid(gang, cause)
    limit = (
        _of_tier(cluster, stated) if isinstance(stated, int) else _of_name(cluster, gang, stated)
    )
    if isinstance(topology, WithPreference) and not cluster.topology.tiers_named(
        topology.preferred
    ):
        return limit._replace(preferred=topology.preferred)
    return limit


def _of_tier(cluster: Cluster, tier: int) -> Limit:
    """An NVLink domain is whole at the lowest tier, though the tree cuts it at each leaf."""
    labels, has_label = cluster.config.topology.label_by_tier, cluster.topology.has_label
    if tier != min(labels, default=None) or labels[tier] not in NVLINK_LABELS:
        return Limit(tier)
    # Topograph can be told to leave NVLink to the GPU operator's label.
    return Limit(
        label=CLIQUE if not has_label(labels[tier]) and has_label(CLIQUE) else labels[tier]
    )


def _of_name(cluster: Cluster, gang: GangId, name: str) -> Limit:
    topology = cluster.topology
    tiers = set[int]() if isinstance(name, ExactLabel) else topology.tiers_named(name)
    if len(tiers) == 1 and not (name in NVLINK_LABELS and topology.has_label(name)):
        return Limit(tiers.pop())
    # A pool that is scaled to zero shows no labels. A bare word may be a misspelt tier.
    is_meant_as_label = "/" in name or isinstance(name, LabelKey)
    may_come = not tiers and is_meant_as_label and selectors.is_label_key(name)
    if may_come or topology.has_label(name):
        return Limit(label=str(name))
    how_many = "more than one" if tiers else "no"
    cause = f"{how_many} tier is named {name[:253]!r}, and no node has that label"
    raise GangNotReady.invalid(gang, cause)
