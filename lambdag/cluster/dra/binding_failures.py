"""The claims whose binding conditions have failed or timed out, and the devices that they had."""

from collections.abc import Iterable

from lambdag.cluster.objects import Objects
from lambdag.model import catalog
from lambdag.model.dra.claims import Allocation, ResourceClaim, Result
from lambdag.model.dra.devices import PoolId

TIMEOUT_SECONDS = 600.0  # kube-scheduler's default.
AVOID_SECONDS = 3600.0

DeviceId = tuple[PoolId, str]


class BindingFailures:
    """Says why a claim is of no use, and which devices a pod's attempt leaves out.

    The choice of devices is deterministic, so it would repeat for ever. An attempt therefore leaves
    out those that have failed lately. If the pod then fits nowhere, it tries again with fewer left
    out, before it preempts or is marked unschedulable.
    """

    def __init__(self, objects: Objects) -> None:
        self._timed_out: dict[str, tuple[str, int | None]] = {}  # By claim: `_identity_of` it.
        self._failed_at: dict[DeviceId, float] = {}  # Oldest first.
        self.avoided: dict[str, tuple[DeviceId, ...]] = {}  # By the pod's uid; oldest first.
        objects.follow(catalog.RESOURCE_CLAIMS, self._see_claim)

    def problem(self, claim: ResourceClaim) -> str | None:
        """Why the claim must give its devices back."""
        if (allocation := claim.allocation) is None or not allocation.has_binding_conditions:
            return None
        for failure in allocation.failures():
            said = f" ({failure.text})" if failure.text else ""
            return f"device {failure.result.title} has the failure condition {failure.type}{said}"
        for result, name in allocation.unmet() if claim.key in self._timed_out else ():
            return f"device {result.title} lacks the condition {name} after {TIMEOUT_SECONDS:.0f} s"
        return None

    def time_out(self, claim: ResourceClaim) -> None:
        self._timed_out[claim.key] = _identity_of(claim)

    def blame(self, allocation: Allocation, now: float) -> None:
        """Note the devices that have failed, or else those that were not ready in time."""
        failed = [each.result for each in allocation.failures()]
        for device in map(_id_of, failed or [result for result, _ in allocation.unmet()]):
            self._failed_at.pop(device, None)
            self._failed_at[device] = now

    def avoid(self, uid: str, now: float) -> None:
        """Let the pod's next attempt leave out the failed devices, unless it has begun to."""
        if self._failed_at and uid not in self.avoided:
            self._failed_at = {
                d: at for d, at in self._failed_at.items() if now < at + AVOID_SECONDS
            }
            self.avoided[uid] = tuple(self._failed_at)

    def avoid_fewer(self, uids: Iterable[str]) -> bool:
        """These pods found no room. Lets the older half back in, and says if there were any."""
        uids = [uid for uid in uids if uid in self.avoided]
        has_any = any(map(self.avoided.__getitem__, uids))
        for uid in uids:
            devices = self.avoided.pop(uid)
            if has_any:
                self.avoided[uid] = devices[max(len(devices) // 2, 1) :]
        return has_any

    def forget(self, uid: str) -> None:
        self.avoided.pop(uid, None)

    def _see_claim(
        self, key: str, before: ResourceClaim | None, claim: ResourceClaim | None
    ) -> None:
        if not (self._timed_out or self._failed_at):
            return
        if claim is None or claim.allocation is None:
            self._timed_out.pop(key, None)
            return
        if claim.allocation.is_ready or self._timed_out.get(key) != _identity_of(claim):
            self._timed_out.pop(key, None)
        if claim.allocation.is_ready and before and before.allocation != claim.allocation:
            for result in claim.allocation.results:
                self._failed_at.pop(_id_of(result), None)


def _identity_of(claim: ResourceClaim) -> tuple[str, int | None]:
    """It tells one allocation from the next, though the informer may skip the gap between them."""
    return claim.uid, claim.allocation.allocated_at if claim.allocation else None


def _id_of(result: Result) -> DeviceId:
    return result.pool, result.device
