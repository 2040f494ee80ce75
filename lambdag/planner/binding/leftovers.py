"""What an earlier attempt left of a waiting pod's claim for extended resources.

That is the claim, and its name in the pod's status. The attempt was ours, an earlier leader's or
the standby's. The claim's requests suit one node only, so it is deleted and never used again.
"""

import math
from collections.abc import Iterator, Sequence

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra import extended
from lambdag.model.dra.claims import FINALIZER, ResourceClaim
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.model.values.indexes import unfile
from lambdag.planner import actions, events
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.queue.queue import FIRST_BACKOFF, MAX_BACKOFF, Queue, QueuedPod, SubQueue


class Leftovers:
    """Has them cleared as soon as they are seen, and keeps their pods from attempts until then."""

    def __init__(self, cluster: Cluster, queue: Queue, nominator: Nominator) -> None:
        self._cluster = cluster
        self._queue = queue
        self._nominator = nominator
        self._claims: dict[str, dict[str, ResourceClaim]] = {}  # By the pod's uid, then by key.
        self.to_review: dict[str, None] = {}  # The uids of pods that may have some.
        cluster.objects.follow(catalog.RESOURCE_CLAIMS, self._see_claim)

    def note(self, pod: Pod) -> None:
        if pod.extended_requests:
            self.to_review[pod.uid] = None

    def has_any(self, pod: Pod) -> bool:
        """For a pod that has no node. A write that is in flight, or not shown yet, counts too."""
        return bool(pod.extended_requests) and (
            bool(pod.extended_claim or self._claims_of(pod)) or self._is_written(pod)
        )

    def put_off(self, group: Sequence[QueuedPod], now: float) -> list[actions.Action]:
        """Try a lone pod or a gang again once they are cleared. That is no failed attempt."""
        obstacle = next(filter(None, map(self._obstacle, group)), None)
        planned: list[actions.Action] = []
        for queued in group:
            pod, arrival, is_later = queued.pod, queued.arrival, now > queued.attempted_at
            self._queue.retry_later(queued, now)
            queued.arrival = arrival  # Or later pods would take the devices that it gives back.
            queued.awaits_clearing = self.has_any(pod)
            self.note(pod)
            if obstacle is not None:
                self._nominator.end(pod.uid)
                failure = SchedulingFailure(actions.SCHEDULER_ERROR, obstacle)
                is_news = queued.note_failure(failure, now)
                if is_news or (is_later and failure != pod.failure):  # Its write may have failed.
                    planned.append(actions.MarkUnschedulable(pod, failure, is_news))
        return planned

    def take_due(self, now: float) -> Iterator[tuple[Pod, tuple[ResourceClaim, ...]]]:
        """The pods to clear now, with the claims to delete."""
        uids, self.to_review = self.to_review, {}
        for queued in filter(None, map(self._queue.entries.get, uids)):
            pod = queued.pod
            if pod.uid in self._cluster.placements:  # It is in a suspended trial.
                continue
            if not self.has_any(pod):
                self._end_wait(queued)
            elif now >= queued.clears_at:
                claims = self._deletable(pod)
                if claims or pod.extended_claim:
                    queued.clears_at = math.inf
                    self._expect_devices(pod, claims if queued.clearing_error is None else ())
                    yield pod, claims

    def note_outcome(self, event: events.LeftoversCleared, now: float) -> None:
        asked = event.release
        if (queued := self._queue.entries.get(asked.pod.uid)) is None:
            return
        queued.clearing_error = event.error
        if event.error is not None:
            self._cluster.allocations.note_arrival(asked.pod.uid)  # Its devices stay after all.
            queued.clears_at = now + MAX_BACKOFF
        elif not event.needs_retry:
            queued.clears_at = now + FIRST_BACKOFF  # The informer has yet to show it.
        else:
            queued.clears_at = now
            pod = queued.pod
            if (pod.version, self._deletable(pod)) != (asked.pod.version, asked.leftovers):
                self.note(pod)

    def _claims_of(self, pod: Pod) -> list[ResourceClaim]:
        # A template can give the annotation to one of the pod's own claims.
        own = {use.key for use in pod.resource_claims}
        found = self._claims.get(pod.uid, {}).values()
        return [] if "" in own else [claim for claim in found if claim.key not in own]

    def _is_written(self, pod: Pod) -> bool:
        return self._cluster.allocations.is_assumed(extended.claim_key(pod))

    def _deletable(self, pod: Pod) -> tuple[ResourceClaim, ...]:
        return tuple(
            claim
            for claim in self._claims_of(pod)
            if not (self._cluster.allocations.is_assumed(claim.key) or _why_it_stays(claim))
        )

    def _obstacle(self, queued: QueuedPod) -> str | None:
        if not self.has_any(pod := queued.pod):
            return None
        why = next(filter(None, map(_why_it_stays, self._claims_of(pod))), queued.clearing_error)
        return why and f"Deleting the ResourceClaim of an earlier attempt at {pod.name}: {why}"

    def _expect_devices(self, pod: Pod, claims: Sequence[ResourceClaim]) -> None:
        """Count the devices as on their way back, so that nobody is evicted for want of them."""
        cluster = self._cluster
        for claim in (each for each in claims if each.is_reserved_for(pod.uid)):
            results = claim.allocation.results if claim.allocation else ()
            names = (
                d.nodes.node_name for d in filter(None, map(cluster.inventory.device, results))
            )
            for name in {name for name in names if name in cluster.table.rows}:
                cluster.allocations.note_giving_back(pod.uid, cluster.table.rows[name], claim.key)

    def _end_wait(self, queued: QueuedPod) -> None:
        queued.clearing_error, queued.clears_at = None, -math.inf
        if not queued.awaits_clearing:
            return
        queued.awaits_clearing, gang = False, queued.pod.gang
        others = () if gang is None else self._queue.members(gang)
        if queued.sub_queue is SubQueue.BACKOFF and not any(m.awaits_clearing for m in others):
            self._queue.activate(queued)

    def _see_claim(
        self, key: str, before: ResourceClaim | None, claim: ResourceClaim | None
    ) -> None:
        if before is not None and before.is_extended:
            unfile(self._claims, before.controller_uid, key)
            self.to_review[before.controller_uid] = None
        if claim is not None and claim.is_extended:
            self._claims.setdefault(claim.controller_uid, {})[key] = claim
            self.to_review[claim.controller_uid] = None


def _why_it_stays(claim: ResourceClaim) -> str | None:
    if others := [each.name for each in claim.consumers if each.uid != claim.controller_uid]:
        return f'"{claim.name}" is in use by {others[0]}'
    if claim.terminating and claim.finalizers and FINALIZER not in claim.finalizers:
        return f'"{claim.name}" is held by the finalizer {claim.finalizers[0]}'
    return None
