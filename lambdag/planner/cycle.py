"""The scheduling cycle: what the planner does for each `Plan` event."""

import math
from dataclasses import dataclass

from lambdag.cluster.changes import Changed
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import GangId
from lambdag.planner import actions, events
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.binding.prebind_results import PreBindResults
from lambdag.planner.gangs.scheduler import GangScheduler
from lambdag.planner.gangs.stale import StaleGangEviction
from lambdag.planner.gangs.unschedulable import UnschedulableGangs
from lambdag.planner.placement.batch import BatchScheduler
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import Queue
from lambdag.planner.queue.waiting_list import WaitingList
from lambdag.planner.repeats import Repeats
from lambdag.planner.steps import finish
from lambdag.planner.warnings import DevicePoolWarnings, HyperNodeWarnings, of_priority_classes


@dataclass
class SchedulingCycle:
    """Start with `run`. Each step's details are in the part that it calls."""

    cluster: Cluster
    queue: Queue
    cache: AssumeCache
    waiting_list: WaitingList
    unschedulable_gangs: UnschedulableGangs
    batches: BatchScheduler
    gangs: GangScheduler
    preemption: Preemption
    binding: BindingCycle
    prebind_results: PreBindResults
    stale_gangs: StaleGangEviction
    hypernode_warnings: HyperNodeWarnings
    pool_warnings: DevicePoolWarnings
    repeats: Repeats
    _had_nodes: bool = False

    def run(self, plan: events.Plan, now: float) -> list[actions.Action]:
        # 1. Keep room on new nodes for their DaemonSets' pods, and take up unfinished evictions.
        self.cache.daemons.review(now)
        planned = self.cache.evictions.take_due(now) + self.repeats.take_due(now)
        # 2. Act on what has changed: bind the pods whose claims are ready, wake those it helps.
        planned += self._follow_changes(now)
        # 3. Queue the pods whose backoff has ended.
        self.queue.activate_due(now, backoffs_until=math.inf if plan.skips_backoff else now)
        # 4. Report broken HyperNodes and device pools, and PodGroups whose class is ignored.
        planned += self.hypernode_warnings.review(now) + self.pool_warnings.review()
        planned += of_priority_classes(self.cluster, self.queue)
        # 5. Filter, score and assume, in order of priority. What fits nowhere may preempt.
        planned += self._schedule(plan.limit, now, may_wait=not plan.skips_backoff)
        # 6. Evict the gangs that have stayed below their minimum for too long.
        planned += self.stale_gangs.take_due(now)
        # 7. Ask after the bound pods that the informer has not shown.
        return planned + [actions.Verify(pod) for pod in self.cache.take_unconfirmed(now)]

    def next_deadline(self) -> float:
        """When `run` next has work to do. Any event can bring this forward."""
        if self.cluster.changes:
            return -math.inf
        of_pods = self.queue, self.cache, self.cache.daemons, self.cache.evictions, self.repeats
        others = self.unschedulable_gangs, self.stale_gangs, self.hypernode_warnings
        return min(each.next_deadline() for each in (*of_pods, *others))

    def _follow_changes(self, now: float) -> list[actions.Action]:
        planned: list[actions.Action] = []
        while True:  # Giving up a pod frees room, which the pods that wait must hear of first.
            changed = self.cluster.changes.take()
            self.cache.prebind.collisions.note_opened(changed.opened_rows)
            self.prebind_results.wake_claimants(changed.keys)
            planned += self.binding.review(changed.keys, now)
            for key in changed.keys:
                if isinstance(key, GangId):
                    self.stale_gangs.note(key, now)
            self.unschedulable_gangs.review(changed, now)
            self._wake(changed)
            if not self.cluster.changes:
                return planned

    def _wake(self, changed: Changed) -> None:
        self.waiting_list.wake(changed, self.queue)
        # The waiting list counts reserved room as taken, so nominees hear of their nodes here.
        for nominee in self.cache.nominator.nominees_on(changed.opened_rows):
            pod = self.queue.entries[nominee.uid].pod
            if pod.gang is None and self.preemption.is_done_waiting(pod):
                self.queue.wake(pod.uid, at_once=True)
        had_nodes, self._had_nodes = self._had_nodes, self.cluster.table.node_count > 0
        if self._had_nodes and not had_nodes:  # "No nodes" is no longer anyone's reason.
            for uid in self.queue.parked():
                self.queue.wake(uid, at_once=self.preemption.is_nominee(uid))

    def _schedule(self, limit: int, now: float, *, may_wait: bool) -> list[actions.Action]:
        """Attempt pods. With `may_wait`, a new one may wait a moment for its claims or its gang."""
        planned, search = list[actions.Action](), self.preemption.search
        examined = search.nodes_examined
        # A search for victims is slow, so it ends the cycle: events and writes must go on.
        while limit > 0 and search.nodes_examined == examined:
            if (head := self.queue.next_active()) is None:
                break
            if (gang := head.pod.gang) is None:
                priority = head.pod.priority
                found, count = self.batches.schedule(priority, limit, now, may_wait=may_wait)
            else:
                self.stale_gangs.note(gang, now)
                found = finish(self.gangs.schedule(gang, now, may_wait=may_wait))
                count = len(found)
            planned += found
            limit -= count
        return planned
