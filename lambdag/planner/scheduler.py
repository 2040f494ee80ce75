"""The one engine behind the operator and the offline commands."""

import math
from collections.abc import Sequence
from typing import assert_never

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.config.config import Config
from lambdag.filters.pod_filters import Filters
from lambdag.filters.signatures import FOOTPRINT
from lambdag.kernels.jit import Mask
from lambdag.model import catalog
from lambdag.model.api.server import Server
from lambdag.model.gangs.spec import GangId
from lambdag.model.values import times
from lambdag.planner import actions, events
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.binding.foreign_provisioning import ForeignProvisioning
from lambdag.planner.binding.prebind_results import PreBindResults
from lambdag.planner.binding.recheck import Recheck
from lambdag.planner.cycle import SchedulingCycle
from lambdag.planner.daemons import RESERVE_SECONDS, DaemonReservations
from lambdag.planner.gangs.followers.lone_leaders import LoneLeaders
from lambdag.planner.gangs.followers.room import FollowerRoom
from lambdag.planner.gangs.idle_trial import IdleTrial
from lambdag.planner.gangs.inferred import InferredGangs
from lambdag.planner.gangs.no_room import NoRoomHandler
from lambdag.planner.gangs.scheduler import GangScheduler
from lambdag.planner.gangs.stale import StaleGangEviction
from lambdag.planner.gangs.trials import GangTrials
from lambdag.planner.gangs.unschedulable import UnschedulableGangs
from lambdag.planner.moves.automatic.automatic import AutomaticMoves
from lambdag.planner.moves.automatic.pending import PendingPods
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.moves.running.runner import PlanRunner
from lambdag.planner.moves.search.search import MoveSearch
from lambdag.planner.nodes import NodeEvents
from lambdag.planner.placement.batch import BatchScheduler
from lambdag.planner.placement.failures import FailureHandler
from lambdag.planner.placement.overtaking import Overtaking
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.hints import UnschedulablePods
from lambdag.planner.queue.queue import Queue, SubQueue
from lambdag.planner.queue.waiting_list import WaitingList
from lambdag.planner.repeats import Repeats
from lambdag.planner.reserving.lone_pods import PodReserver
from lambdag.planner.reserving.turns import Turns
from lambdag.planner.steps import Budget
from lambdag.planner.warnings import DevicePoolWarnings, HyperNodeWarnings
from lambdag.scoring import registry
from lambdag.scoring.profiles import Profiles


class Scheduler:
    """Events in, actions out. It does no I/O and reads no clock.

    `avoids_collisions` is for a caller whose Bindings are real, and race with other schedulers'.
    `nominates` is for one whose pods really wait for their volumes and devices.
    """

    def __init__(
        self, config: Config, *, avoids_collisions: bool = False, nominates: bool = False
    ) -> None:
        self.cluster = cluster = Cluster(config, FOOTPRINT, registry.READS_OF_OTHERS)
        self.filters = filters = Filters(cluster)
        self.profiles = profiles = Profiles(filters.allocator)
        self.move_search = MoveSearch(filters, profiles)
        self.queue = queue = Queue(
            cluster,
            lambda uid: unschedulable.discard(uid),
            lambda uid: reserver.note_removal(uid),
            lambda gang: gangs.nodes_needed(gang),
        )
        nominator, daemons = Nominator(cluster), DaemonReservations(filters.allocator)
        self.cache = cache = AssumeCache(cluster, queue, nominator, daemons)
        self._avoids_collisions = avoids_collisions
        self._provisioning = ForeignProvisioning(cluster, nominator)
        self.preemption = preemption = Preemption(filters, nominator)
        self.recheck = Recheck(filters, cache, preemption)
        self.binding = binding = BindingCycle(cluster, cache, self.recheck, nominates=nominates)
        self.waiting_list = waiting_list = WaitingList(filters)
        unschedulable: UnschedulablePods = UnschedulablePods(filters, preemption, waiting_list)
        self.turns = turns = Turns()
        reserver: PodReserver = PodReserver(filters, queue, preemption, turns)
        self.reserver = reserver
        gangs: UnschedulableGangs = UnschedulableGangs(
            filters, cache, waiting_list, turns, reserver
        )
        self.unschedulable_gangs = gangs
        self.stale_gangs = StaleGangEviction(cluster, cache)
        self.followers = followers = FollowerRoom(filters, profiles, cache)
        trials = GangTrials(filters, profiles, queue, gangs, followers)
        idle_trial = IdleTrial(trials)
        self.inferred_gangs = inferred = InferredGangs(cluster, cache, idle_trial)
        placer = PodPlacer(cluster, profiles, cache)
        self._nodes = NodeEvents(cluster, daemons)
        self._claims = PreBindResults(cluster, cache, binding)
        parts = Parts(cluster, filters, profiles, queue, nominator, cache.leftovers, binding, gangs)
        self.moves = moves = PlanRunner(parts)
        self._repeats = repeats = Repeats(cluster, queue)
        pending = PendingPods(queue, preemption, unschedulable, gangs)
        self.automatic = automatic = AutomaticMoves(
            filters, queue, gangs, pending, self.move_search, self.moves
        )
        self._failures = failures = FailureHandler(
            cluster,
            filters,
            profiles,
            queue,
            nominator,
            preemption,
            binding,
            unschedulable,
            repeats,
            reserver,
            moves.give_way,
            automatic.puts_off,
        )
        no_room = NoRoomHandler(
            filters,
            queue,
            nominator,
            binding,
            preemption,
            gangs,
            inferred,
            followers,
            trials,
            repeats,
            moves.give_way,
            automatic.puts_off,
        )
        self._cycle = SchedulingCycle(
            cluster,
            queue,
            cache,
            waiting_list,
            gangs,
            reserver,
            turns,
            BatchScheduler(filters, profiles, queue, placer, binding, preemption, failures),
            GangScheduler(
                filters,
                profiles,
                queue,
                nominator,
                placer,
                binding,
                gangs,
                inferred,
                followers,
                LoneLeaders(filters, cache, followers, gangs, idle_trial),
                trials,
                no_room,
                reserver,
            ),
            Overtaking(filters, profiles, queue, placer, binding),
            preemption,
            binding,
            self._claims,
            self.stale_gangs,
            inferred,
            followers,
            HyperNodeWarnings(cluster),
            DevicePoolWarnings(cluster),
            repeats,
            moves,
            automatic,
        )

    def handle(self, event: events.Event, now: float) -> Sequence[actions.Action]:
        if self._avoids_collisions:
            self.cache.prebind.collisions.follow(event, now)
        if self.cluster.config.rebalance.automatic:
            self.automatic.follow(event, now)
        if self.moves.allowed is not None:
            self.moves.follow(event, now)
        planned = self._apply(event, now)
        if self._avoids_collisions:
            self._provisioning.follow(event)
        self.cache.see_owners(now)
        self.cache.share_priorities(now)
        self.cluster.owners.forget_ended_jobs()
        if planned or self.cache.leftovers.to_review:
            return self._claims.with_releases(planned, now)
        return planned

    def _apply(self, event: events.Event, now: float) -> Sequence[actions.Action]:
        match event:
            case events.Plan():
                self.cluster.extended.refresh()
                return self._cycle.run(event, now)
            case events.Sync():
                self.cluster.extended.refresh()
                self.cache.daemons.review(now)
                self.followers.note(changed := self.cluster.changes.take())
                for key in changed.keys:
                    if isinstance(key, GangId):  # A follower, too, must see gangs start.
                        self.stale_gangs.note(key, now)
                if event.holds_for_followers and (review := self.followers.review(now)):
                    review.go_on(Budget(math.inf), now)
            case events.PendingPodSeen(pod):
                self.cache.see_pending(pod, now)
                self.reserver.see_statuses((pod,))
            case events.PendingPodGone(uid):
                self.cache.forget_pending(uid)
            case events.PendingPodsListed(pods, begun_at):
                self.cache.list_pending(pods, begun_at, now)
                self.reserver.see_statuses(pods)
            case events.BoundPodSeen(pod):
                self.cache.see_bound(pod)
            case events.BoundPodGone(uid):
                self.cache.see_gone(uid)
            case events.BoundPodsListed(pods, begun_at):
                self.cache.list_bound(pods, begun_at)
            case events.UnboundPodSeen(pod):
                self.cache.see_unbound(pod)
            case events.UnboundPodsListed(pods):
                self.cache.list_unbound(pods)
            case events.BindSucceeded(uid, node_name):
                self.cache.finish_binding(uid, node_name, now)
                self._repeats.note_bound(uid)
            case events.BindFailed(pod, error):
                return self.binding.note_unwritten(pod, error, now)
            case events.AssumedPodGone(uid):
                if self.is_assumed(uid):
                    self.cache.see_gone(uid)
            case events.NominationWritten(nominate):
                self.cache.prebind.nominations.note_written(nominate)
            case events.VolumesClaimed(claim, versions):
                self.cache.prebind.volumes.note_written(claim.pod.uid, claim.choices, versions)
            case events.VolumesNotClaimed():
                return self._claims.give_up_volumes(event, now)
            case events.DevicesWritten():
                return self._claims.note_devices(event, now)
            case events.DevicesKept():
                self._claims.note_kept(event, now)
            case events.LeftoversCleared():
                self.cache.leftovers.note_outcome(event, now)
            case events.VictimsSpared():
                self.cache.evictions.note_failure(event.victim_uids if event.error else ())
                self._failures.spare_victims(event, now)
            case events.ConditionNotWritten(uid, pod_changed):
                queued = self.queue.entries.get(uid)
                if queued is not None and queued.sub_queue is SubQueue.UNSCHEDULABLE:
                    self.queue.back_off(queued, goes_last=not pod_changed)
            case events.HoldRefused():
                self.cache.prebind.collisions.holds.note_refused(now)
            case (
                events.MovesAllowed()
                | events.PlanSubmitted()
                | events.PlanCancelled()
                | events.EvictionAnswered()
                | events.ProgressWritten()
            ):
                self.cluster.extended.refresh()
                self.moves.handle(event, now)
            case events.HistoryRead() | events.HistoryWritten():
                self.automatic.see_history(event, now)
            case events.NodeSeen(node):
                return self._nodes.see(node, is_new=True)
            case events.NodeGone(name):
                self._nodes.remove(name)
            case events.NodesListed(nodes, new_since):
                if (unix_time := times.unix_time(new_since)) is not None:
                    self.followers.set_time(unix_time + RESERVE_SECONDS, now)
                    self.cache.prebind.conditions.set_time(unix_time + RESERVE_SECONDS, now)
                return self._nodes.list_all(nodes, new_since)
            case events.NodesClosed(rows):
                self._close_nodes(rows)
            case events.ObjectSeen(kind, key, value):
                self.cluster.objects.put(kind, key, value)
            case events.ObjectsListed(kind, values, is_forbidden):
                self.cluster.native_groups.note_listed(kind, is_forbidden=is_forbidden)
                self.cluster.objects.replace_all(kind, values)
                if kind is catalog.RESOURCE_CLAIMS:
                    self.cluster.allocations.note_listed()
            case events.ServerSeen(server):
                self._see_server(server)
            case events.DeviceKernels(are_ready):
                self.cluster.inventory.has_kernels = are_ready
            case events.ClaimRightsSeen(missing):
                self._see_claim_rights(missing)
            case events.Reconfigured(config):
                return self._reconfigure(config, now)
            case _:
                assert_never(event)
        return ()

    def next_plan(self) -> float:
        """When a `Plan` event next has work to do. Any other event can bring this forward."""
        return self._cycle.next_deadline()

    def is_assumed(self, uid: str) -> bool:
        return uid in self.cache.assumed

    def _reconfigure(self, config: Config, now: float) -> list[actions.Action]:
        self._cycle.end_attempt()
        cluster, before = self.cluster, self.cluster.config
        cluster.reconfigure(config, waiting=(each.pod for each in self.queue.entries.values()))
        self.cache.see_owners(now)
        self.profiles.reconfigure()
        self.unschedulable_gangs.reconfigure()
        self.reserver.reconfigure()
        self.followers.reconfigure()
        self.automatic.reconfigure(now)
        if config.pool != before.pool:
            self._filter_anew()
        nodes = filter(None, cluster.table.nodes) if config.dimensions != before.dimensions else ()
        return [warning for node in nodes for warning in self._nodes.warnings(None, node)]

    def _see_server(self, server: Server) -> None:
        before = self.cluster.server
        self.cluster.set_server(server)
        if server.release != before.release:
            self._cycle.end_attempt()
            self.cluster.configure_extended()
            self.profiles.reconfigure()
            self.unschedulable_gangs.reconfigure()
            self._filter_anew()

    def _see_claim_rights(self, missing: str) -> None:
        if missing != self.cluster.extended.missing_rights:
            self._cycle.end_attempt()
            self.cluster.extended.missing_rights = missing
            self.unschedulable_gangs.reconfigure()
            self._filter_anew()

    def _filter_anew(self) -> None:
        self.filters.reconfigure()
        for uid in self.queue.parked():
            self.queue.wake(uid, at_once=True)

    def _close_nodes(self, rows: Mask) -> None:
        before, self.filters.static.closed = self.filters.static.closed, rows.copy()
        if before is not None:
            self.cluster.changes.opened_rows.extend(np.flatnonzero(before & ~rows).tolist())
