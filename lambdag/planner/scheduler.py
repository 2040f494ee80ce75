"""The one engine behind the operator and the offline commands."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.config.config import Config
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Mask
from lambdag.model.pods.membership import GangId
from lambdag.planner import actions, events
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.binding.prebind_results import PreBindResults
from lambdag.planner.binding.recheck import Recheck
from lambdag.planner.gangs.permit import GangPermit
from lambdag.planner.gangs.scheduler import GangScheduler
from lambdag.planner.gangs.stale import StaleGangEviction
from lambdag.planner.nodes import NodeEvents
from lambdag.planner.placement.batch import BatchScheduler
from lambdag.planner.placement.failures import FailureHandler
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.hints import QueueingHints
from lambdag.planner.queue.queue import Queue, SubQueue
from lambdag.planner.warnings import DevicePoolWarnings, HyperNodeWarnings
from lambdag.scoring.profiles import Profiles


class Scheduler:
    def __init__(self, config: Config) -> None:
        self.cluster = cluster = Cluster(config)
        self.queue = Queue(
            cluster.demand, cluster.changes, on_unpark=lambda uid: self._hints.discard(uid)
        )
        self.cache = AssumeCache(cluster, self.queue)
        self.filters = Filters(cluster)
        self.profiles = Profiles(self.filters.allocator)
        self.preemption = Preemption(self.filters, self.cache.nominator)
        self._hints: QueueingHints = QueueingHints(self.filters, self.preemption)
        self.recheck = Recheck(self.filters, self.cache, self.preemption)
        self._nodes = NodeEvents(cluster, self.cache.daemons)
        self._placer = PodPlacer(cluster, self.profiles, self.cache)
        refusals = FailureHandler(
            cluster, self.profiles, self.cache, self._placer, self.preemption, self._hints
        )
        self._launches = GangPermit(cluster, self.cache, self.recheck.assumption_holds)
        self.releases = StaleGangEviction(cluster, self.cache)
        parts = (self.filters, self.profiles, self.cache, self._placer, refusals, self.preemption)
        turns = GangScheduler(*parts, self._launches, self.releases)
        self.waiting_gangs = turns.waiting_room
        self._notices = HyperNodeWarnings(cluster)
        self._pool_notices = DevicePoolWarnings(cluster)
        self._claims = PreBindResults(cluster, self.cache, self._placer, self._launches)
        self._batches = BatchScheduler(
            self.filters, self.profiles, self.queue, self._placer, refusals, self.preemption, turns
        )
        self._had_nodes = False

    def handle(self, event: events.Event, now: float) -> Sequence[actions.Action]:
        planned = self._apply(event, now)
        return self._claims.with_releases(planned) if planned else planned

    def _apply(self, event: events.Event, now: float) -> Sequence[actions.Action]:
        match event:
            case events.Plan():
                return self._plan(event, now)
            case events.Sync():
                self.cache.daemons.review(now)
                self.cluster.changes.take()
            case events.PendingPodSeen(pod):
                self.cache.see_pending(pod, now)
            case events.PendingPodGone(uid):
                self.cache.forget_pending(uid)
            case events.PendingPodsListed(pods, begun_at):
                self.cache.list_pending(pods, begun_at, now)
            case events.BoundPodSeen(pod):
                self.cache.see_bound(pod)
            case events.BoundPodGone(uid):
                self.cache.drop(uid)
            case events.BoundPodsListed(pods, begun_at):
                self.cache.list_bound(pods, begun_at)
            case events.UnboundPodSeen(pod):
                self.cache.see_unbound(pod)
            case events.UnboundPodsListed(pods):
                self.cache.list_unbound(pods)
            case events.BindSucceeded(uid, node_name):
                self.cache.land(uid, node_name, now)
            case events.BindFailed(pod, error):
                return self._placer.retry(pod, error, now)
            case events.AssumedPodGone(uid):
                if self.is_assumed(uid):
                    self.cache.drop(uid)
            case events.VolumesClaimed(claim, versions):
                self.cache.prebind.volumes.note_written(claim.pod.uid, claim.choices, versions)
            case events.VolumesNotClaimed():
                return self._claims.give_up_volumes(event, now)
            case events.DevicesWritten():
                return self._claims.note_devices(event, now)
            case events.DevicesKept():
                self._claims.note_kept(event, now)
            case events.VictimsSpared():
                self._spare_victims(event, now)
            case events.ConditionNotWritten(uid, pod_changed):
                queued = self.queue.entries.get(uid)
                if queued is not None and queued.sub_queue is SubQueue.UNSCHEDULABLE:
                    self.queue.back_off(queued, goes_last=not pod_changed)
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
        timed = (self.cache, self.waiting_gangs, self.releases, self._notices)
        return min(self.queue.next_turn(), *(each.next_deadline() for each in timed))

    def is_assumed(self, uid: str) -> bool:
        return uid in self.cache.assumed

    def _reconfigure(self, config: Config) -> list[actions.Action]:
        cluster, before = self.cluster, self.cluster.config
        cluster.reconfigure(config, waiting=(each.pod for each in self.queue.entries.values()))
        self.profiles.reconfigure()
        self.waiting_gangs.reconfigure()
        if config.pool != before.pool:
            self.filters.reconfigure()
            for uid in self.queue.parked():
                self.queue.wake(uid, at_once=True)
        nodes = filter(None, cluster.table.nodes) if config.dimensions != before.dimensions else ()
        return [warning for node in nodes for warning in self._nodes.warnings(None, node)]

    def _close_nodes(self, rows: Mask) -> None:
        before, self.filters.static.closed = self.filters.static.closed, rows.copy()
        if before is not None:
            self.cluster.changes.opened_rows.update(np.flatnonzero(before & ~rows).tolist())

    def _plan(self, plan: events.Plan, now: float) -> list[actions.Action]:
        self.cache.daemons.review(now)
        planned: list[actions.Action] = []
        # Ending a wait for claims frees room, which the pods that wait must hear of first.
        while True:
            opened_rows, change_keys = self.cluster.changes.take()
            planned += self._claims.review(change_keys, now)
            planned += self._launches.review(now)
            for gang in (
                change_key for change_key in change_keys if isinstance(change_key, GangId)
            ):
                self.releases.note(gang, now)
            self.waiting_gangs.review(opened_rows, change_keys, now)
            self._wake_helped_pods(opened_rows, change_keys)
            if not self.cluster.changes:
                break
        self.queue.activate_due(now, backoffs_until=math.inf if plan.skips_backoff else now)
        planned += self._notices.review(now) + self._pool_notices.review()
        planned += self._batches.plan(plan.limit, now, is_patient=not plan.skips_backoff)
        planned += self.releases.take_due(now)
        return planned + [actions.Verify(pod) for pod in self.cache.take_unconfirmed(now)]

    def _wake_helped_pods(self, opened_rows: set[int], change_keys: set[ChangeKey]) -> None:
        had_nodes, self._had_nodes = self._had_nodes, self.cluster.table.node_count > 0
        if self._had_nodes and not had_nodes:
            helped = self.queue.parked()  # "No nodes" is no longer anyone's reason.
        else:
            helped = self._hints.helped(opened_rows, change_keys)
        nominator = self.cache.nominator
        helped += filter(self._wait_is_over, nominator.ours_on(opened_rows))
        for uid in helped:
            # Room that is held for a pod is idle for as long as the pod waits.
            self.queue.wake(uid, at_once=nominator.is_ours(uid))

    def _wait_is_over(self, uid: str) -> bool:
        """For a nominee whose node has changed. A gang is woken as a whole."""
        if (pod := self.queue.entries[uid].pod).gang is not None:
            return False
        pod_filters = self.filters.for_pod(pod)
        still_waits = self.preemption.awaits_room(uid) and self.preemption.is_waiting(pod_filters)
        return not still_waits or bool(pod_filters.feasible().any())

    def _spare_victims(self, spared: events.VictimsSpared, now: float) -> None:
        nominator, preemptor = self.cache.nominator, spared.preemptor_uid
        if spared.error is not None and (victims := nominator.victims_of(preemptor)):
            queued, node_name = self.queue.entries[preemptor], nominator.node_of(preemptor)
            queued.eviction_error = node_name, spared.error
            if victims <= spared.victim_uids:  # Nothing is lost by going elsewhere.
                queued.failed_nodes |= {node_name}
        for uid in self.preemption.spare(preemptor, spared.victim_uids):
            queued = self.queue.entries[uid]
            self.queue.retry_later(queued, now)
