"""What follows a write to a pod's claims: another attempt, or a release of its devices."""

from collections.abc import Sequence

from lambdag.claims.dra import resource_claims
from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.queue.queue import SubQueue


class PreBindResults:
    """Applies the outcomes of the writes to pods' volume claims and ResourceClaims."""

    def __init__(self, cluster: Cluster, cache: AssumeCache, binding: BindingCycle) -> None:
        self._cluster = cluster
        self._cache = cache
        self._waits = cache.prebind
        self._binding = binding

    def give_up_volumes(
        self, event: events.VolumesNotClaimed, now: float
    ) -> Sequence[actions.Action]:
        pod, error = event.claim.pod, event.error
        if not self._waits.volumes.is_for(pod.uid, event.claim.choices):
            return ()
        return self._give_up(pod, error and f"Binding volumes: {error}", now)

    def note_devices(self, event: events.DevicesWritten, now: float) -> Sequence[actions.Action]:
        claim, error = event.claim, event.error
        self._waits.devices.note_outcome(claim, event.versions, is_complete=event.is_complete)
        self._cache.leftovers.note(claim.pod)
        if event.is_complete or not self._waits.devices.is_for(claim):
            return ()
        if error is not None and not all(each.claim.exists for each in claim.choices):
            # What refused the new claim would on any node, but a device plugin needs none.
            queued = self._cache.assumed[claim.pod.uid].queued
            queued.failed_nodes |= self._cluster.extended.nodes_backing(claim.pod)
        return self._give_up(claim.pod, error and f"Allocating devices: {error}", now)

    def note_kept(self, event: events.DevicesKept, now: float) -> None:
        for claim in event.claims:
            self._cluster.allocations.end_release(claim, event.uid)
        queued = self._cache.queue.entries.get(event.uid)
        if queued is not None and queued.sub_queue is SubQueue.UNSCHEDULABLE:
            self._cache.queue.retry_later(queued, now)

    def with_releases(
        self, planned: Sequence[actions.Action], now: float
    ) -> Sequence[actions.Action]:
        """Add the writes that free unschedulable pods' devices, even those from before a crash."""
        releases: dict[str, actions.ReleaseDevices] = {}
        failures = {m.pod.uid: m for m in planned if isinstance(m, actions.MarkUnschedulable)}
        for uid, failed in failures.items():
            # A pod that is placed had another attempt in the same plan.
            if not (pod := failed.pod).resource_claims or uid in self._cluster.placements:
                continue
            if failed.failure.reason == actions.WAITING_FOR_KERNELS or (
                resource_claims.needs_kernels(self._cluster, pod)
            ):
                continue  # It has had no attempt, and a driver may be preparing its devices.
            if (queued := self._cache.queue.entries.get(uid)) is not None:
                queued.releases_devices = True
            if claims := resource_claims.releasable(self._cluster, pod):
                for claim in claims:
                    self._cluster.allocations.start_release(claim, uid)
                releases[uid] = actions.ReleaseDevices(pod, failed.failure, tuple(claims))
        for pod, leftovers in self._cache.leftovers.take_due(now):
            # One write to its status must do for all, or the first would make the others stale.
            failure = failures[pod.uid].failure if pod.uid in failures else None
            others = releases[pod.uid].claims if pod.uid in releases else ()
            releases[pod.uid] = actions.ReleaseDevices(pod, failure, others, leftovers)
        return [*planned, *releases.values()] if releases else planned

    def _give_up(self, pod: Pod, error: str | None, now: float) -> Sequence[actions.Action]:
        if error is not None:
            return self._binding.retry(pod, error, now)
        # Until the informer shows what changed, another attempt would repeat this one.
        if (queued := self._cache.forget(pod, now)) is not None:
            self._cache.queue.back_off(queued, goes_last=True)
        return ()

    def wake_claimants(self, change_keys: set[ChangeKey]) -> list[actions.Action]:
        """Queue the pods whose own ResourceClaims have changed. Returns the next releases."""
        keys: list[str] = []
        for change_key in change_keys:
            if isinstance(change_key, tuple) and change_key[0] is catalog.RESOURCE_CLAIMS:
                for uid, _ in list(self._cluster.demand.claimants(str(change_key[1]))):
                    self._cache.queue.wake(uid, at_once=False)
                keys.append(str(change_key[1]))
        return [mark for key in sorted(keys) for mark in self._next_release(key)]

    def _next_release(self, key: str) -> list[actions.Action]:
        """Pods let go of a shared claim one at a time, and need no attempt between the writes."""
        claim, entries = self._cluster.allocations.claims.get(key), self._cache.queue.entries
        for consumer in claim.consumers if claim else ():
            queued = entries.get(consumer.uid)
            if not (queued and queued.announced and queued.releases_devices):
                continue
            if claim in resource_claims.releasable(self._cluster, queued.pod):
                return [actions.MarkUnschedulable(queued.pod, queued.announced, announce=False)]
        return []
