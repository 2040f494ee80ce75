"""What follows a write to a pod's claims: its binding, another attempt, or a rollback."""

from collections.abc import Sequence

from lambdag.claims.dra import resource_claims
from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.gangs.permit import GangPermit
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.queue.queue import SubQueue


class PreBindResults:
    def __init__(
        self, cluster: Cluster, cache: AssumeCache, attempts: PodPlacer, launches: GangPermit
    ) -> None:
        self._cluster = cluster
        self._cache = cache
        self._waits = cache.prebind
        self._placer = attempts
        self._launches = launches

    def review(self, change_keys: set[ChangeKey], now: float) -> list[actions.Action]:
        self._wake_claimants(change_keys)
        planned: list[actions.Action] = []
        for uid, error in self._waits.review(change_keys, now):
            queued = self._cache.assumed[uid].queued
            node_name = self._cluster.table.names[self._cluster.placements[uid].row]
            if error is not None:
                queued.failed_nodes |= {node_name}
                planned += self._placer.retry(queued.pod, f"Binding volumes: {error}", now)
            elif queued.pod.gang not in self._launches:
                # The check before the write must see any edit made while the pod waited.
                self._cluster.place(queued.pod, node_name)
                planned.append(actions.Bind.of(queued, node_name, now))
        return planned

    def give_up_volumes(
        self, event: events.VolumesNotClaimed, now: float
    ) -> Sequence[actions.Action]:
        pod, error = event.claim.pod, event.error
        if not self._waits.volumes.is_for(pod.uid, event.claim.choices):
            return ()
        return self._give_up(pod, error and f"Binding volumes: {error}", now)

    def note_devices(self, event: events.DevicesWritten, now: float) -> Sequence[actions.Action]:
        claim, error = event.claim, event.error
        self._waits.devices.note_outcome(claim, event.versions)
        if len(event.versions) == len(claim.choices) or not self._waits.devices.is_for(claim):
            return ()
        return self._give_up(claim.pod, error and f"Allocating devices: {error}", now)

    def note_kept(self, event: events.DevicesKept, now: float) -> None:
        for claim in event.claims:
            self._cluster.allocations.end_release(claim, event.uid)
        queued = self._cache.queue.entries.get(event.uid)
        if queued is not None and queued.sub_queue is SubQueue.UNSCHEDULABLE:
            self._cache.queue.retry_later(queued, now)

    def with_releases(self, planned: Sequence[actions.Action]) -> Sequence[actions.Action]:
        """A refused pod keeps no devices. That undoes a failed attempt, even after a crash."""
        releases: list[actions.Action] = []
        for refuse in planned:
            if not (isinstance(refuse, actions.MarkUnschedulable) and refuse.pod.resource_claims):
                continue
            pod = refuse.pod
            if pod.uid in self._cluster.placements:  # It had another turn in the same plan.
                continue
            if claims := resource_claims.releasable(self._cluster, pod):
                for claim in claims:
                    self._cluster.allocations.start_release(claim, pod.uid)
                releases.append(actions.ReleaseDevices(pod, refuse.failure, tuple(claims)))
        return [*planned, *releases] if releases else planned

    def _give_up(self, pod: Pod, error: str | None, now: float) -> Sequence[actions.Action]:
        if error is not None:
            return self._placer.retry(pod, error, now)
        # Until the mirror shows what changed, another attempt would repeat this one.
        if (queued := self._cache.abandon(pod, now)) is not None:
            self._cache.queue.back_off(queued, goes_last=True)
        return ()

    def _wake_claimants(self, change_keys: set[ChangeKey]) -> None:
        for change_key in change_keys:
            if isinstance(change_key, tuple) and change_key[0] is catalog.RESOURCE_CLAIMS:
                for uid, _ in list(self._cluster.demand.claimants(change_key[1])):
                    self._cache.queue.wake(uid, at_once=False)
