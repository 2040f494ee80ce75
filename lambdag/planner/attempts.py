"""One pod's turn: it is booked on a node, makes room by preemption, or is told why it waits."""

import numpy as np

from lambdag.kernels.jit import Mask
from lambdag.model import dimensions, exclusive
from lambdag.model.node import ZONE
from lambdag.model.pod import Pod, Refusal
from lambdag.planner import actions
from lambdag.planner.draft import Draft, Seat
from lambdag.planner.ledger import Ledger
from lambdag.planner.parking import Parking
from lambdag.planner.preemption import Preemption
from lambdag.planner.queue import Entry
from lambdag.planner.victims import Candidate
from lambdag.rules import diagnosis
from lambdag.rules.feasibility import Assessment, Rules
from lambdag.scoring.policy import Policy


class Attempts:
    def __init__(
        self,
        rules: Rules,
        policy: Policy,
        ledger: Ledger,
        preemption: Preemption,
        parking: Parking,
    ) -> None:
        self._cluster = rules.cluster
        self._policy = policy
        self._ledger = ledger
        self._queue = ledger.queue
        self._nominations = ledger.nominations
        self._preemption = preemption
        self._parking = parking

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
        ranking, subject = self._policy.ranking(pod), self._policy.subject(pod)
        if entry.shunned_nodes:
            feasible, draft = self._without_shunned(entry, feasible), None
        nomination = self._cluster.awaited.by_uid.get(pod.uid)
        if nomination is not None and feasible[nomination.row]:
            row = nomination.row
        else:
            row = ranking.best_row(subject, feasible)
        standings = None
        if draft and ranking.moves_per_pod and nomination is None and not _has_storage(pod):
            allowed = feasible | (assessment.feasible_given_room() & draft.reopenable)
            standings = ranking.standings(subject, allowed, feasible, row)
        seat = Seat(entry, row, assessment.volume_choices(row), ranking, standings)
        self._ledger.book(entry, self._cluster.table.names[row])
        if seat.volumes:
            self._ledger.volume_waits.start(pod.uid, seat.volumes, now)
        return seat

    def announce(self, seat: Seat, now: float) -> actions.Action:
        entry, node_name = seat.entry, self._cluster.table.names[seat.row]
        if seat.volumes:
            return actions.ClaimVolumes(entry.pod, node_name, seat.volumes)
        return actions.Bind(entry.pod, node_name, entry.attempts, entry.queued_at, planned_at=now)

    def make_room(self, entry: Entry, assessment: Assessment, now: float) -> list[actions.Action]:
        pod, message = entry.pod, diagnosis.why_unschedulable(assessment)
        withdrawals: list[actions.Action] = []
        victims: list[Pod] = []
        searches = False
        if not self._preemption.is_waiting(assessment):
            searches = self._preemption.search.may_search(pod) and assessment.cause is None
            if (candidate := self._find_room(entry, assessment)) is None:
                self._nominations.end(pod.uid)
            else:
                withdrawals = self.withdraw_bookings(candidate.victims, now)
                victims = [] if withdrawals else candidate.victims
                self._preemption.commit(pod, candidate._replace(victims=victims))

        if node_name := self._nominations.node_of(pod.uid):
            self._cluster.hold(pod, node_name, is_ours=True)  # It may have been edited.
            row = self._cluster.table.rows[node_name]
            self._nominations.keep_volumes(pod.uid, assessment.volume_choices(row))
            message += f" Preemption is making room on {node_name}."
            if entry.eviction_error is not None and entry.eviction_error[0] == node_name:
                message += f" An earlier try failed: {entry.eviction_error[1]}"
        if withdrawals:
            self._queue.back_off(entry, after_error=True)
        else:
            self._queue.park(entry)
            self._parking.add(assessment)
        refusal = Refusal(actions.UNSCHEDULABLE, message, node_name)
        is_news = entry.note_refusal(refusal, now)
        return [*withdrawals, actions.Refuse(pod, refusal, is_news, searches, tuple(victims))]

    def retry(self, pod: Pod, error: str | None, now: float) -> list[actions.Action]:
        """The pod's booking has come to nothing."""
        entry = self._ledger.abandon(pod, now)
        if entry is None:
            return []
        if error is None:
            self._queue.activate(entry)
            return []
        entry.attempted_at = now
        self._queue.back_off(entry, after_error=True)
        refusal = Refusal(actions.SCHEDULER_ERROR, error, self._nominations.node_of(pod.uid))
        return [actions.Refuse(entry.pod, refusal, entry.note_refusal(refusal, now))]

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
        if feasible.any() and not other_nodes.any():
            entry.shunned_nodes = frozenset()  # All have been tried, so go round again.
        return next((mask for mask in (other_zones, other_nodes) if mask.any()), feasible)

    def _find_room(self, entry: Entry, assessment: Assessment) -> Candidate | None:
        search = self._preemption.search
        if self._parking.has_twin(entry.pod):
            return None  # If eviction could help, the twin would not be parked.
        if (candidate := search.best(assessment, entry.shunned_nodes)) is None:
            return None
        outranked = self._nominations.outranked(entry.pod, candidate.row)
        for uid in outranked:
            self._nominations.end(uid)
            self._queue.wake(uid, at_once=True)
        # The victims of those pods may now stay, unless this one evicts them.
        return search.candidate_on(assessment, candidate.row) if outranked else candidate

    def withdraw_bookings(self, victims: list[Pod], now: float) -> list[actions.Action]:
        """A victim that is not bound yet need not be deleted. Evictions wait for the outcome."""
        planned: list[actions.Action] = []
        for victim in victims:
            if self._ledger.withdraw(victim.uid, now):
                planned.append(actions.Withdraw(victim))
                if victim.uid in self._ledger.volume_waits:
                    self.retry(victim, None, now)
        return planned


def _has_storage(pod: Pod) -> bool:
    """What a node can attach depends on its other pods in ways that moves do not follow."""
    return bool(pod.claims or pod.inline_attachables) or pod.disks != exclusive.NO_USE
