"""What the pods of one batch share if they have one signature: scores, and limits on moves."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from lambdag.claims.dra import resource_claims
from lambdag.claims.dra.match import DeviceMatch
from lambdag.cluster.state import Cluster
from lambdag.kernels.candidates import MoveRanks
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.placement.constraints import InterPodConstraint
from lambdag.scoring import registry
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.equal_nodes import EqualNodes
from lambdag.scoring.pipeline import NodeRanking
from lambdag.scoring.profiles import Profiles

# Each has about ten numbers for each node.
_MOST_SIGNATURES = 16
# Scorers take each pod's own amounts and claims. `look_up` adds what must agree of those.
_SIGNATURE = Signature(registry.READS - {"requests", "resource_claims"})


@dataclass(slots=True)
class Shared:
    """One signature's entry."""

    ranking: NodeRanking
    placements_seen: int
    # These two are set by the first pod that needs them.
    constraints: tuple[InterPodConstraint, ...] | None = None
    eligible: MoveRanks | None = None


class SignatureCache:
    """Entries by signature. It follows placements, and must be cleared after any other change."""

    def __init__(self, cluster: Cluster, profiles: Profiles) -> None:
        self._profiles = profiles
        self._terms = cluster.existing_constraints.affinity_weights
        self._claims_of = partial(resource_claims.signature_of, cluster)
        self._entries: dict[Hashable, Shared] = {}  # The least recently used is first.
        self._terms_seen = self._terms.generation
        self._placed_rows: list[int] = []
        self._equal = EqualNodes(self._placed_rows)

    def note_placement(self, row: int) -> None:
        """A pod has left the queue for this node. The demand is therefore as it was."""
        self._placed_rows.append(row)

    def clear(self) -> None:
        self._entries.clear()
        self._equal = EqualNodes(self._placed_rows)

    def look_up(self, pod: Pod, devices: DeviceMatch | None) -> tuple[ScoreContext, Shared]:
        """The pod's context, and its entry with the ranking turned to this pod."""
        entries, placed = self._entries, self._placed_rows
        context = self._profiles.context(pod, devices, is_demand_known=bool(entries))
        if self._terms_seen != self._terms.generation:  # A new term may select any of them.
            self._terms_seen = self._terms.generation
            entries.clear()
        key = _SIGNATURE(pod), tuple(context.load), pod.resource_claims and self._claims_of(pod)
        if (entry := entries.pop(key, None)) is None:
            ranking = NodeRanking(self._profiles.pipeline(pod), context, self._equal)
            entry = Shared(ranking, len(placed))
            if len(entries) == _MOST_SIGNATURES:
                del entries[next(iter(entries))]
        else:
            entry.ranking.go_on(context, placed[entry.placements_seen :])
            entry.placements_seen = len(placed)
        entries[key] = entry
        return context, entry
