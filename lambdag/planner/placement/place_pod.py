"""One pod's turn: it is booked on the best node that it fits, and queued again if that fails."""

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.config import dimensions
from lambdag.filters.pod_filters import Assessment
from lambdag.kernels.jit import Mask
from lambdag.model.choices import Choices
from lambdag.model.node import ZONE
from lambdag.model.pods.pod import Pod, Refusal
from lambdag.planner import actions
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.placement.plan import Draft, Seat, is_immovable
from lambdag.planner.placement.signature_cache import Precedents
from lambdag.planner.queue.queue import FIRST_BACKOFF, Entry
from lambdag.scoring.profiles import Policy
from lambdag.scoring.result import Ruling


class Attempts:
    def __init__(self, cluster: Cluster, policy: Policy, ledger: Ledger) -> None:
        self._cluster = cluster
        self._policy = policy
        self._ledger = ledger
        self._queue = ledger.queue
        self._nominations = ledger.nominations

    def awaits_claims(self, entry: Entry, now: float) -> bool:
        """Whether the pod is so new that its ResourceClaims may be on their way."""
        is_new = now < entry.queued_at + FIRST_BACKOFF and entry.pod.blocker is None
        return is_new and resource_claims.is_missing_any(self._cluster, entry.pod)

    def put_off(self, entry: Entry) -> None:
        """Without a word, since a write to its status would only slow its binding."""
        self._queue.retry_later(entry, entry.queued_at)

    def begin(self, entry: Entry, now: float) -> list[actions.Action]:
        pod = entry.pod
        if not entry.attempts:
            self._nominations.adopt(pod)
        self._ledger.daemons.note_pod(pod)
        self._nominations.keep_volumes(pod.uid, ())  # Any node may do now.
        entry.attempts += 1
        entry.attempted_at = now
        return self._warnings(entry) if pod.annotations else []

    def book(
        self, entry: Entry, assessment: Assessment, now: float, draft: Draft | None
    ) -> Seat | None:
        """None if the pod fits nowhere. With no draft, it stays where it is booked."""
        pod, feasible = entry.pod, assessment.feasible()
        if not feasible.any():
            return None
        ranking, subject = self._policy.ranking(pod), self._policy.subject(pod, assessment.devices)
        if entry.shunned_nodes:
            feasible, draft = self._without_shunned(entry, feasible), None
        nomination = self._cluster.awaited.by_uid.get(pod.uid)
        if nomination is not None and feasible[nomination.row]:
            row, entry.reason = nomination.row, "room was made and held for it there"
        else:
            row = self._accept(entry, ranking.best(subject, feasible))
        standings = None
        if draft and ranking.moves_per_pod and nomination is None and not is_immovable(pod):
            allowed = feasible | (assessment.feasible_given_room() & draft.reopenable)
            standings = ranking.standings(subject, allowed, feasible, row)
        choices = Choices(assessment.volume_choices(row), subject.devices.choices(row))
        self._ledger.book(entry, node_name := self._cluster.table.names[row])
        writes = self._ledger.claim_waits.start(pod, node_name, choices, now)
        return Seat(entry, row, row, writes, ranking, standings)

    def book_by_precedent(self, entry: Entry, precedents: Precedents) -> Seat | None:
        if (found := precedents.follow(entry)) is None:
            return None
        ruling, standings = found
        row = self._accept(entry, ruling)
        self._ledger.book(entry, self._cluster.table.names[row])
        return Seat(entry, row, row, [], self._policy.ranking(entry.pod), standings, False)

    def announce(self, seat: Seat, now: float) -> list[actions.Action]:
        entry, names = seat.entry, self._cluster.table.names
        if seat.row != seat.first_row:
            entry.reason = (
                f"profile {self._policy.profile_name(entry.pod)}: moved from"
                f" {names[seat.first_row]}, to pack better with the pods that waited with it"
            )
        return seat.writes or [actions.Bind.of(entry, names[seat.row], now)]

    def retry(self, pod: Pod, error: str | None, now: float) -> list[actions.Action]:
        """The pod's booking has come to nothing."""
        entry = self._ledger.abandon(pod, now)
        if entry is None:
            return []
        if error is None:
            self._queue.activate(entry)
            return []
        self._queue.retry_later(entry, now)
        refusal = Refusal(actions.SCHEDULER_ERROR, error, self._nominations.node_of(pod.uid))
        return [actions.Refuse(entry.pod, refusal, entry.note_refusal(refusal, now))]

    def _accept(self, entry: Entry, ruling: Ruling) -> int:
        entry.reason = f"profile {self._policy.profile_name(entry.pod)}: {ruling}"
        return ruling.row

    def _warnings(self, entry: Entry) -> list[actions.Action]:
        """Each is given once."""
        pod, declared = entry.pod, self._cluster.config.dimensions
        problems = {
            actions.INVALID_PROFILE: self._policy.profile_problem(pod),
            actions.INVALID_DIMENSION: dimensions.requested(declared, pod.annotations).problem,
        }
        news = {why: text for why, text in problems.items() if text and text not in entry.warned}
        entry.warned = entry.warned.union(news.values())
        return [actions.Warn(pod, why, text) for why, text in news.items()]

    def _without_shunned(self, entry: Entry, feasible: Mask) -> Mask:
        """Another zone if there is one, since storage runs out by zone; else another node."""
        attributes, rows = self._cluster.attributes, np.arange(len(feasible))
        nodes = filter(None, map(self._cluster.node, entry.shunned_nodes))
        zones = [node.labels[ZONE] for node in nodes if ZONE in node.labels]
        other_nodes = feasible & ~attributes.name.is_one_of(entry.shunned_nodes, rows)
        other_zones = other_nodes & ~attributes.label(ZONE).is_one_of(zones, rows)
        if not other_nodes.any():
            entry.shunned_nodes = frozenset()  # All have been tried, so go round again.
        return next((mask for mask in (other_zones, other_nodes) if mask.any()), feasible)
