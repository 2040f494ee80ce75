"""The one engine behind the operator and the offline commands."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from lambdag.cluster.changes import Topic
from lambdag.cluster.state import Cluster
from lambdag.config.config import Config
from lambdag.filters.pod_filters import Rules
from lambdag.kernels.jit import Mask
from lambdag.model.pods.membership import GangId
from lambdag.planner import actions, events
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.binding.prebind_results import ClaimOutcomes
from lambdag.planner.binding.recheck import WriteChecks
from lambdag.planner.gangs.permit import Launches
from lambdag.planner.gangs.scheduler import Turns
from lambdag.planner.gangs.stale import Releases
from lambdag.planner.nodes import NodeNews
from lambdag.planner.placement.batch import Batches
from lambdag.planner.placement.failures import Refusals
from lambdag.planner.placement.place_pod import Attempts
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.hints import Parking
from lambdag.planner.queue.queue import Queue, Stage
from lambdag.planner.warnings import HyperNodeNotices, PoolNotices
from lambdag.scoring.profiles import Policy


class Scheduler:
    def __init__(self, config: Config) -> None:
        self.cluster = cluster = Cluster(config)
        self.queue = Queue(
            cluster.demand, cluster.changes, on_unpark=lambda uid: self._parking.discard(uid)
        )
        self.ledger = Ledger(cluster, self.queue)
        self.rules = Rules(cluster)
        self.policy = Policy(self.rules.allocator)
        self.preemption = Preemption(self.rules, self.ledger.nominations)
        self._parking: Parking = Parking(self.rules, self.preemption)
        self.write_checks = WriteChecks(self.rules, self.ledger, self.preemption)
        self._nodes = NodeNews(cluster, self.ledger.daemons)
        self._attempts = Attempts(cluster, self.policy, self.ledger)
        refusals = Refusals(
            cluster, self.policy, self.ledger, self._attempts, self.preemption, self._parking
        )
        self._launches = Launches(cluster, self.ledger, self.write_checks.booking_holds)
        self.releases = Releases(cluster, self.ledger)
        parts = (self.rules, self.policy, self.ledger, self._attempts, refusals, self.preemption)
        turns = Turns(*parts, self._launches, self.releases)
        self.waiting_gangs = turns.waiting_room
        self._notices = HyperNodeNotices(cluster)
        self._pool_notices = PoolNotices(cluster)
        self._claims = ClaimOutcomes(cluster, self.ledger, self._attempts, self._launches)
        self._batches = Batches(
            self.rules, self.policy, self.queue, self._attempts, refusals, self.preemption, turns
        )
        self._had_nodes = False

    def handle(self, event: events.Event, now: float) -> Sequence[actions.Action]:
        planned = self._apply(event, now)
        return self._claims.with_releases(planned) if planned else planned

    def _apply(self, event: events.Event, now: float) -> Sequence[actions.Action]:
        match event:
            case events.Plan():
                return self._plan(event, now)
            case events.Followed():
                self.ledger.daemons.review(now)
                self.cluster.changes.take()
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
            case events.UnboundPodSeen(pod):
                self.ledger.see_unbound(pod)
            case events.UnboundPodsListed(pods):
                self.ledger.list_unbound(pods)
            case events.BindLanded(uid, node_name):
                self.ledger.land(uid, node_name, now)
            case events.BindAbandoned(pod, error):
                return self._attempts.retry(pod, error, now)
            case events.BookedPodGone(uid):
                if self.is_booked(uid):
                    self.ledger.drop(uid)
            case events.VolumesClaimed(claim, versions):
                self.ledger.claim_waits.volumes.note_written(claim.pod.uid, claim.choices, versions)
            case events.VolumesNotClaimed():
                return self._claims.give_up_volumes(event, now)
            case events.DevicesWritten():
                return self._claims.note_devices(event, now)
            case events.DevicesKept():
                self._claims.note_kept(event, now)
            case events.VictimsSpared():
                self._spare_victims(event, now)
            case events.ConditionNotWritten(uid, pod_changed):
                entry = self.queue.entries.get(uid)
                if entry is not None and entry.stage is Stage.UNSCHEDULABLE:
                    self.queue.back_off(entry, goes_last=not pod_changed)
            case events.NodeSeen(node):
                return self._nodes.see(node, is_new=True)
            case events.NodeGone(name):
                self._nodes.remove(name)
            case events.NodesListed(nodes, new_since):
                return self._nodes.list_all(nodes, new_since)
            case events.NodesClosed(rows):
                self._close_nodes(rows)
            case events.ObjectSeen(kind, key, value):
                self.cluster.objects.put(kind, key, value)
            case events.ObjectsListed(kind, values):
                self.cluster.objects.replace_all(kind, values)
            case events.Reconfigured(config):
                return self._reconfigure(config)
            case _:
                assert_never(event)
        return ()

    def next_plan(self) -> float:
        """When a `Plan` event next has work to do. Any other event can bring this forward."""
        if self.cluster.changes:
            return -math.inf
        timed = (self.ledger, self.waiting_gangs, self.releases, self._notices)
        return min(self.queue.next_turn(), *(each.next_deadline() for each in timed))

    def is_booked(self, uid: str) -> bool:
        return uid in self.ledger.bookings

    def is_placed(self, uid: str) -> bool:
        """Bound, or booked with nothing left to wait for. Any thread may ask: it only looks."""
        if (placement := self.cluster.placements.get(uid)) is None:
            return False
        waits = uid in self.ledger.claim_waits or placement.pod.gang in self._launches
        return bool(placement.pod.node_name) or (self.is_booked(uid) and not waits)

    def _reconfigure(self, config: Config) -> list[actions.Action]:
        cluster, before = self.cluster, self.cluster.config
        cluster.reconfigure(config, waiting=(each.pod for each in self.queue.entries.values()))
        self.policy.reconfigure()
        self.waiting_gangs.reconfigure()
        if config.pool != before.pool:
            self.rules.reconfigure()
            for uid in self.queue.parked():
                self.queue.wake(uid, at_once=True)
        nodes = filter(None, cluster.table.nodes) if config.dimensions != before.dimensions else ()
        return [warning for node in nodes for warning in self._nodes.warnings(None, node)]

    def _close_nodes(self, rows: Mask) -> None:
        before, self.rules.eligibility.closed = self.rules.eligibility.closed, rows.copy()
        if before is not None:
            self.cluster.changes.opened_rows.update(np.flatnonzero(before & ~rows).tolist())

    def _plan(self, plan: events.Plan, now: float) -> list[actions.Action]:
        self.ledger.daemons.review(now)
        planned: list[actions.Action] = []
        # Ending a wait for claims frees room, which the pods that wait must hear of first.
        while True:
            opened_rows, topics = self.cluster.changes.take()
            planned += self._claims.review(topics, now)
            planned += self._launches.review(now)
            for gang in (topic for topic in topics if isinstance(topic, GangId)):
                self.releases.note(gang, now)
            self.waiting_gangs.review(opened_rows, topics, now)
            self._wake_helped_pods(opened_rows, topics)
            if not self.cluster.changes:
                break
        self.queue.activate_due(now, backoffs_until=math.inf if plan.skips_backoff else now)
        planned += self._notices.review(now) + self._pool_notices.review()
        planned += self._batches.plan(plan.limit, now, is_patient=not plan.skips_backoff)
        planned += self.releases.take_due(now)
        return planned + [actions.Verify(pod) for pod in self.ledger.take_unconfirmed(now)]

    def _wake_helped_pods(self, opened_rows: set[int], topics: set[Topic]) -> None:
        had_nodes, self._had_nodes = self._had_nodes, self.cluster.table.node_count > 0
        if self._had_nodes and not had_nodes:
            helped = self.queue.parked()  # "No nodes" is no longer anyone's reason.
        else:
            helped = self._parking.helped(opened_rows, topics)
        nominations = self.ledger.nominations
        helped += filter(self._wait_is_over, nominations.ours_on(opened_rows))
        for uid in helped:
            # Room that is held for a pod is idle for as long as the pod waits.
            self.queue.wake(uid, at_once=nominations.is_ours(uid))

    def _wait_is_over(self, uid: str) -> bool:
        """For a nominee whose node has changed. A gang is woken as a whole."""
        if (pod := self.queue.entries[uid].pod).gang is not None:
            return False
        assessment = self.rules.assess(pod)
        still_waits = self.preemption.awaits_room(uid) and self.preemption.is_waiting(assessment)
        return not still_waits or bool(assessment.feasible().any())

    def _spare_victims(self, spared: events.VictimsSpared, now: float) -> None:
        nominations, preemptor = self.ledger.nominations, spared.preemptor_uid
        if spared.error is not None and (victims := nominations.victims_of(preemptor)):
            entry, node_name = self.queue.entries[preemptor], nominations.node_of(preemptor)
            entry.eviction_error = node_name, spared.error
            if victims <= spared.victim_uids:  # Nothing is lost by going elsewhere.
                entry.shunned_nodes |= {node_name}
        for uid in self.preemption.spare(preemptor, spared.victim_uids):
            entry = self.queue.entries[uid]
            self.queue.retry_later(entry, now)
