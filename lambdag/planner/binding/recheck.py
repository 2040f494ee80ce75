"""Whether a planned write is still right. The cluster may have changed since the plan."""

from lambdag.filters.pod_filters import Filters
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.preemption.preemption import Preemption


class Recheck:
    """The checks that run just before each write."""

    def __init__(self, filters: Filters, cache: AssumeCache, preemption: Preemption) -> None:
        self._filters = filters
        self._cache = cache
        self._preemption = preemption

    def assumption_holds(self, uid: str) -> bool:
        assumed_pod = self._cache.assumed.get(uid)
        if assumed_pod is None or assumed_pod.withdrawn_at is not None:
            return False
        pod, row = self._filters.cluster.placements[uid]
        if not pod.extended_claim and self._cache.leftovers.has_any(assumed_pod.queued.pod):
            return False  # They were shown late, and nobody would clear those of a bound pod.
        return self._filters.for_pod(pod).still_holds(row)

    def binding_holds(self, uid: str) -> bool:
        return self.assumption_holds(uid) and not self._cache.prebind.collisions.is_contested(uid)

    def nomination_holds(self, nominate: actions.Nominate) -> bool:
        return self._cache.prebind.nominations.is_for(nominate)

    def volumes_hold(self, claim: actions.ClaimVolumes) -> bool:
        uid, waits = claim.pod.uid, self._cache.prebind.volumes
        return waits.is_for(uid, claim.choices) and self.assumption_holds(uid)

    def devices_hold(self, claim: actions.ClaimDevices) -> bool:
        waits = self._cache.prebind.devices
        return waits.still_holds(claim) and self.assumption_holds(claim.pod.uid)

    def eviction_holds(self, preemptor: Pod, victim: Pod) -> bool:
        queued = self._cache.queue.entries.get(preemptor.uid)
        current = self._filters.cluster.placements.get(victim.uid)
        if queued is None or (current and not current.pod.is_preemptible_by(queued.pod.priority)):
            return False  # A gang's priority can change.
        return self._preemption.still_works(queued.pod, victim.uid)
