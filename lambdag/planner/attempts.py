"""One pod's turn: it is booked on a node, makes room by preemption, or is told why it waits."""

from lambdag.model.pod import Pod, Refusal
from lambdag.planner import actions
from lambdag.planner.ledger import Ledger
from lambdag.planner.parking import Parking
from lambdag.planner.preemption import Preemption
from lambdag.planner.queue import Entry
from lambdag.planner.victims import Candidate
from lambdag.rules import diagnosis
from lambdag.rules.feasibility import Assessment, Rules
from lambdag.scoring.ranking import Ranking

# The API server deletes events after an hour; a pod that still waits should keep one.
REANNOUNCE_AFTER = 1800.0


class Attempts:
    def __init__(
        self,
        rules: Rules,
        ranking: Ranking,
        ledger: Ledger,
        preemption: Preemption,
        parking: Parking,
    ) -> None:
        self._cluster = rules.cluster
        self._rules = rules
        self._ranking = ranking
        self._ledger = ledger
        self._queue = ledger.queue
        self._nominations = ledger.nominations
        self._preemption = preemption
        self._parking = parking

    def make(self, entry: Entry, now: float) -> list[actions.Action]:
        pod = entry.pod
        if not entry.attempts:
            self._nominations.adopt(pod)
        self._ledger.daemons.note_pod(pod)
        entry.attempts += 1
        entry.attempted_at = now
        assessment = self._rules.assess(pod)
        if (row := self._choose_row(assessment)) is None:
            return self._make_room(entry, assessment, now)
        node_name = self._cluster.table.names[row]
        choices = assessment.volume_choices(row)
        self._ledger.book(entry, node_name)
        if choices:
            self._ledger.volume_waits.start(pod.uid, choices, now)
            return [actions.ClaimVolumes(pod, node_name, choices)]
        return [actions.Bind(pod, node_name, entry.attempts, entry.queued_at, planned_at=now)]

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
        refusal = Refusal(actions.SCHEDULER_ERROR, error)
        return [actions.Refuse(entry.pod, refusal, _is_news(entry, refusal, now))]

    def _choose_row(self, assessment: Assessment) -> int | None:
        feasible = assessment.feasible()
        nomination = self._cluster.awaited.by_uid.get(assessment.pod.uid)
        if nomination is not None and feasible[nomination.row]:
            return nomination.row
        return self._ranking.best_row(assessment.pod, feasible)

    def _make_room(self, entry: Entry, assessment: Assessment, now: float) -> list[actions.Action]:
        pod, search = entry.pod, self._preemption.search
        message = diagnosis.why_unschedulable(assessment)
        planned: list[actions.Action] = []
        victims: tuple[Pod, ...] = ()
        searches = False
        if not self._preemption.is_waiting(assessment):
            searches = search.may_search(pod) and assessment.cause is None
            if (candidate := search.best(assessment)) is None:
                self._nominations.end(pod.uid)
            elif planned := self._withdraw_bookings(candidate, now):
                self._nominate(pod, candidate._replace(victims=[]))
            else:
                self._nominate(pod, candidate)
                victims = tuple(candidate.victims)

        if planned:
            self._queue.back_off(entry, after_error=True)
        else:
            self._queue.park(entry)
            self._parking.add(assessment)
        if node_name := self._nominations.node_of(pod.uid):
            message += f" Preemption is making room on {node_name}."
            if entry.eviction_error:
                message += f" The last try failed: {entry.eviction_error}"
        refusal = Refusal(actions.UNSCHEDULABLE, message, node_name)
        is_news = _is_news(entry, refusal, now)
        return [*planned, actions.Refuse(pod, refusal, is_news, searches, victims)]

    def _nominate(self, pod: Pod, candidate: Candidate) -> None:
        for uid in self._nominations.outranked(pod, candidate.row):
            self._nominations.end(uid)
            self._queue.wake(uid, at_once=True)
        self._preemption.commit(pod, candidate)

    def _withdraw_bookings(self, candidate: Candidate, now: float) -> list[actions.Action]:
        """A victim that is not bound yet need not be deleted. Evictions wait for the outcome."""
        planned: list[actions.Action] = []
        for victim in candidate.victims:
            if self._ledger.withdraw(victim.uid, now):
                planned.append(actions.Withdraw(victim))
                if victim.uid in self._ledger.volume_waits:
                    self.retry(victim, None, now)
        return planned


def _is_news(entry: Entry, refusal: Refusal, now: float) -> bool:
    if refusal == entry.announced and now < entry.announced_at + REANNOUNCE_AFTER:
        return False
    entry.announced, entry.announced_at = refusal, now
    return True
