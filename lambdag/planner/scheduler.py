"""The one engine behind the operator and the offline commands."""

import math
from collections.abc import Sequence
from typing import assert_never

from lambdag.cluster.state import Cluster
from lambdag.model.config import Config
from lambdag.model.node import Node
from lambdag.model.pod import Pod, Refusal
from lambdag.planner import actions, events
from lambdag.planner.ledger import Ledger
from lambdag.planner.queue import Entry, Queue, Stage
from lambdag.rules import diagnosis
from lambdag.rules.feasibility import Rules
from lambdag.scoring.profiles import Profile
from lambdag.scoring.ranking import Ranking

# The API server deletes events after an hour; a pod that still waits should keep one.
REANNOUNCE_AFTER = 1800.0


class Scheduler:
    def __init__(self, config: Config, profile: Profile) -> None:
        self.cluster = Cluster()
        self.queue = Queue(self.cluster.demand)
        self.ledger = Ledger(self.cluster, self.queue)
        self._rules = Rules(self.cluster, config)
        self._ranking = Ranking(self.cluster, profile)
        self._had_nodes = False

    def handle(self, event: events.Event, now: float) -> Sequence[actions.Action]:
        """The only way to change the state."""
        match event:
            case events.Plan(limit):
                return self._plan(limit, now)
            case events.PendingPodSeen(pod):
                self.ledger.see_pending(pod, now)
            case events.PendingPodGone(uid):
                self.ledger.forget_pending(uid)
            case events.PendingPodsListed(pods, begun_at):
                self.ledger.list_pending(pods, begun_at, now)
            case events.BoundPodSeen(pod):
                self.ledger.see_bound(pod)
            case events.BoundPodGone(uid):
                self.ledger.drop(uid)
            case events.BoundPodsListed(pods, begun_at):
                self.ledger.list_bound(pods, begun_at)
            case events.BindLanded(uid, node_name):
                self.ledger.land(uid, node_name, now)
            case events.BindAbandoned(pod, error):
                return self._requeue(pod, error, now)
            case events.BookedPodGone(uid):
                if self.is_booked(uid):
                    self.ledger.drop(uid)
            case events.ConditionNotWritten(uid, pod_changed):
                entry = self.queue.entries.get(uid)
                if entry is not None and entry.stage is Stage.UNSCHEDULABLE:
                    self.queue.back_off(entry, after_error=not pod_changed)
            case events.NodeSeen(node):
                self.cluster.set_node(node)
            case events.NodeGone(name):
                self.cluster.remove_node(name)
            case events.NodesListed(nodes):
                self._list_nodes(nodes)
            case _:
                assert_never(event)
        return ()

    def next_plan(self) -> float:
        """When a `Plan` event next has work to do. Any other event can bring this forward."""
        if self.cluster.has_openings:
            return -math.inf
        return min(self.queue.next_turn(), self.ledger.next_verification())

    def is_booked(self, uid: str) -> bool:
        return uid in self.ledger.bookings

    def booking_holds(self, uid: str) -> bool:
        """The check before each write: the node may have changed or filled since the plan."""
        return self.is_booked(uid) and self._rules.still_allowed(uid)

    def _list_nodes(self, nodes: Sequence[Node]) -> None:
        for name in self.cluster.table.rows.keys() - {node.name for node in nodes}:
            self.cluster.remove_node(name)
        for node in nodes:
            self.cluster.set_node(node)

    def _plan(self, limit: int, now: float) -> list[actions.Action]:
        self._wake_helped_pods()
        self.queue.activate_due(now)
        planned: list[actions.Action] = []
        while len(planned) < limit and (entry := self.queue.next_active()) is not None:
            planned.append(self._attempt(entry, now))
        return planned + [actions.Verify(pod) for pod in self.ledger.take_unconfirmed(now)]

    def _wake_helped_pods(self) -> None:
        rows = self.cluster.take_openings()
        had_nodes, self._had_nodes = self._had_nodes, self.cluster.table.node_count > 0
        if not len(rows) or not self.queue.size(Stage.UNSCHEDULABLE):
            return
        if not had_nodes:
            self.queue.wake(lambda _: True)  # "No nodes" is no longer anyone's reason.
            return
        most_free = self.cluster.tensors.most_free(rows)
        self.queue.wake(
            lambda pod: (
                pod.blocker is None
                # Cheap, and enough to dismiss most shapes.
                and all(amount <= most_free.get(name, 0) for name, amount in pod.requests)
                and self._rules.worth_retrying(pod, rows)
            )
        )

    def _attempt(self, entry: Entry, now: float) -> actions.Action:
        pod = entry.pod
        entry.attempts += 1
        entry.attempted_at = now
        row = None if pod.blocker else self._ranking.best_row(pod, self._rules.feasible(pod))
        if row is None:
            self.queue.park(entry)
            message = diagnosis.why_unschedulable(self._rules, pod)
            return self._refuse(entry, Refusal(actions.UNSCHEDULABLE, message), now)
        node_name = self.cluster.table.names[row]
        self.ledger.book(entry, node_name)
        return actions.Bind(pod, node_name, entry.attempts, entry.queued_at, planned_at=now)

    def _requeue(self, pod: Pod, error: str | None, now: float) -> Sequence[actions.Action]:
        entry = self.ledger.abandon(pod, now)
        if entry is None:
            return ()
        if error is None:
            self.queue.activate(entry)
            return ()
        entry.attempted_at = now
        self.queue.back_off(entry, after_error=True)
        return [self._refuse(entry, Refusal(actions.SCHEDULER_ERROR, error), now)]

    def _refuse(self, entry: Entry, refusal: Refusal, now: float) -> actions.Refuse:
        announce = refusal != entry.announced or now >= entry.announced_at + REANNOUNCE_AFTER
        if announce:
            entry.announced, entry.announced_at = refusal, now
        return actions.Refuse(entry.pod, refusal, announce)
