"""The fast path through a batch. It gives the same node and reason as the plain path.

A pod like an earlier one skips the rules and scorers that had nothing to say about that one.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from lambdag.filters.plugins.resources import Fit
from lambdag.filters.pod_filters import Rules
from lambdag.kernels.batch.arrays import Standings
from lambdag.model.pods.inter_pod import NO_PEERS
from lambdag.model.pods.pod import Pod
from lambdag.planner.placement.plan import Draft, is_immovable
from lambdag.planner.queue.queue import Entry
from lambdag.scoring.cached import Shortcut, find_shortcut
from lambdag.scoring.profiles import Policy
from lambdag.scoring.result import Ruling

# Finding a shortcut costs about as much as placing a pod.
_PODS_BEFORE_A_SHORTCUT = 2


@dataclass(slots=True)
class _Kin:
    likeness: Pod
    pods: int = 0
    shortcut: Shortcut | None = None
    standings: Standings | None = None
    seats_seen: int = 0


class Precedents:
    """Valid while pods are added to the draft, and none is moved."""

    def __init__(self, rules: Rules, policy: Policy, draft: Draft) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self._policy = policy
        self._seats = draft.seats
        self._kins: dict[Hashable, _Kin] = {}
        self._terms_seen = self._cluster.imprints.terms_recorded

    def follow(self, entry: Entry) -> tuple[Ruling, Standings | None] | None:
        """None if the pod must take the plain path, as one that fits nowhere does."""
        pod, cluster = entry.pod, self._cluster
        if pod.peers is not NO_PEERS or cluster.awaited.by_uid or entry.shunned_nodes:
            return None
        if self._terms_seen != cluster.imprints.terms_recorded:  # They may name these pods.
            self._terms_seen = cluster.imprints.terms_recorded
            self._kins.clear()
        kin = self._kin_of(pod)
        if kin.pods == _PODS_BEFORE_A_SHORTCUT:
            self._look_for_shortcut(kin, pod)
        kin.pods += 1
        if kin.shortcut is None or self._policy.is_watched(pod.uid):
            return None
        changed_rows = [seat.row for seat in self._seats[kin.seats_seen :]]
        kin.seats_seen = len(self._seats)
        ruling = kin.shortcut.best(pod, changed_rows)
        return ruling and (ruling, kin.standings)

    def _kin_of(self, pod: Pod) -> _Kin:
        # Every field but these must be equal, so a rule that reads a new one cannot be missed.
        likeness = replace(pod, uid="", name="", version="", created="", requests=(), refusal=None)
        key = (pod.namespace, pod.controller, *pod.labels.values(), *dict(pod.requests), pod.images)
        if (kin := self._kins.get(key)) is None or kin.likeness != likeness:
            kin = self._kins[key] = _Kin(likeness)
        return kin

    def _look_for_shortcut(self, kin: _Kin, pod: Pod) -> None:
        assessment, ranking = self._rules.assess(pod), self._policy.ranking(pod)
        if is_immovable(pod) or [type(each) for each in assessment.checks] != [Fit]:
            return
        eligible = assessment.with_verdict()
        if eligible.any() and not ranking.replica_spreads(self._cluster, pod):
            kin.shortcut = find_shortcut(ranking, self._policy.subject(pod), eligible)
            kin.seats_seen = len(self._seats)
            # These also allow nodes that lack room, where no move of this batch can make any.
            kin.standings = eligible.astype(np.int16) if ranking.moves_per_pod else None
