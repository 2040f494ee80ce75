"""What follows a write to a pod's claims: its binding, another attempt, or a rollback."""

from collections.abc import Sequence

from lambdag.claims.dra import resource_claims
from lambdag.cluster.changes import Topic
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.gangs.permit import Launches
from lambdag.planner.placement.place_pod import Attempts
from lambdag.planner.queue.queue import Stage


class ClaimOutcomes:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, attempts: Attempts, launches: Launches
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._waits = ledger.claim_waits
        self._attempts = attempts
        self._launches = launches

    def review(self, topics: set[Topic], now: float) -> list[actions.Action]:
        self._wake_claimants(topics)
        planned: list[actions.Action] = []
        for uid, error in self._waits.review(topics, now):
            entry = self._ledger.bookings[uid].entry
            node_name = self._cluster.table.names[self._cluster.placements[uid].row]
            if error is not None:
                entry.shunned_nodes |= {node_name}
                planned += self._attempts.retry(entry.pod, f"Binding volumes: {error}", now)
            elif entry.pod.gang not in self._launches:
                # The check before the write must see any edit made while the pod waited.
                self._cluster.place(entry.pod, node_name)
                planned.append(actions.Bind.of(entry, node_name, now))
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
        entry = self._ledger.queue.entries.get(event.uid)
        if entry is not None and entry.stage is Stage.UNSCHEDULABLE:
            self._ledger.queue.retry_later(entry, now)

    def with_releases(self, planned: Sequence[actions.Action]) -> Sequence[actions.Action]:
        """A refused pod keeps no devices. That undoes a failed attempt, even after a crash."""
        releases: list[actions.Action] = []
        for refuse in planned:
            if not (isinstance(refuse, actions.Refuse) and refuse.pod.device_claims):
                continue
            pod = refuse.pod
            if pod.uid in self._cluster.placements:  # It had another turn in the same plan.
                continue
            if claims := resource_claims.releasable(self._cluster, pod):
                for claim in claims:
                    self._cluster.allocations.start_release(claim, pod.uid)
                releases.append(actions.ReleaseDevices(pod, refuse.refusal, tuple(claims)))
        return [*planned, *releases] if releases else planned

    def _give_up(self, pod: Pod, error: str | None, now: float) -> Sequence[actions.Action]:
        if error is not None:
            return self._attempts.retry(pod, error, now)
        # Until the mirror shows what changed, another attempt would repeat this one.
        if (entry := self._ledger.abandon(pod, now)) is not None:
            self._ledger.queue.back_off(entry, goes_last=True)
        return ()

    def _wake_claimants(self, topics: set[Topic]) -> None:
        for topic in topics:
            if isinstance(topic, tuple) and topic[0] is catalog.DEVICE_CLAIMS:
                for uid, _ in list(self._cluster.demand.claimants(topic[1])):
                    self._ledger.queue.wake(uid, at_once=False)
