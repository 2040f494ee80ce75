"""Whether a planned write is still right. The cluster may have changed since the plan."""

from lambdag.filters.pod_filters import Rules
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.binding.assume import Ledger
from lambdag.planner.preemption.preemption import Preemption


class WriteChecks:
    def __init__(self, rules: Rules, ledger: Ledger, preemption: Preemption) -> None:
        self._rules = rules
        self._ledger = ledger
        self._preemption = preemption

    def booking_holds(self, uid: str) -> bool:
        booking = self._ledger.bookings.get(uid)
        if booking is None or booking.withdrawn_at is not None:
            return False
        pod, row = self._rules.cluster.placements[uid]
        return self._rules.assess(pod).still_holds(row)

    def volumes_hold(self, claim: actions.ClaimVolumes) -> bool:
        uid, waits = claim.pod.uid, self._ledger.claim_waits.volumes
        return waits.is_for(uid, claim.choices) and self.booking_holds(uid)

    def devices_hold(self, claim: actions.ClaimDevices) -> bool:
        waits = self._ledger.claim_waits.devices
        return waits.still_holds(claim) and self.booking_holds(claim.pod.uid)

    def eviction_holds(self, preemptor: Pod, victim: Pod) -> bool:
        entry = self._ledger.queue.entries.get(preemptor.uid)
        return entry is not None and self._preemption.still_works(entry.pod, victim.uid)
