"""Tells the volume controllers which volume, or which node, each of a pod's claims gets."""

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import writes
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import FairSlots, Tenants, flow_of
from lambdag.planner import actions, events

_CONCURRENT_PODS = 16


class VolumeClaimer:
    """Carries out `ClaimVolumes`."""

    def __init__(self, api: Api, guard: WriteGuard, tenants: Tenants) -> None:
        self._api = api
        self._guard = guard
        self._slots = FairSlots(_CONCURRENT_PODS, tenants)

    async def claim(
        self, claim: actions.ClaimVolumes
    ) -> events.VolumesClaimed | events.VolumesNotClaimed:
        """Writes each choice. It undoes nothing: the next attempt honours whatever was written."""
        versions = {}
        async with self._slots.one_for(flow_of(claim.pod)):
            for choice in claim.choices:
                await self._guard.until_open()
                if not self._guard.allows(claim):
                    return events.VolumesNotClaimed(claim, None)
                try:
                    versions[choice.claim.key] = await writes.claim_volume(self._api, choice)
                except ApiError as error:
                    return events.VolumesNotClaimed(claim, None if error.stale else str(error))
        return events.VolumesClaimed(claim, versions)
