"""Writes to the status of assumed pods, whose Bindings must then carry the new version."""

from collections.abc import Awaitable, Callable

from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import writes
from lambdag.model.pods.pod import Pod
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import FairSlots, Tenants, flow_of
from lambdag.planner import actions, events, queries

_CONCURRENT_REQUESTS = 32
_MAX_SENDS = 4


class AssumedStatus:
    """Writes on the planner's newest version of a pod, and gives it the one that results."""

    def __init__(
        self, api: Api, guard: WriteGuard, tenants: Tenants, report: Callable[[events.Event], None]
    ) -> None:
        self._api = api
        self._guard = guard
        self._report = report
        self._slots = FairSlots(_CONCURRENT_REQUESTS, tenants)

    async def write(
        self,
        plan: actions.Nominate | actions.ClaimDevices,
        send: Callable[[Pod], Awaitable[Pod]],
    ) -> bool:
        """False if the plan is out of date. `send` must be conditional on the pod's version."""
        backoff, sends_left, has_changed = Backoff(0.2, 2), _MAX_SENDS, False
        while True:
            sends_left -= 1
            try:
                async with self._slots.one_for(flow_of(plan.pod)):
                    await self._guard.until_open()
                    if has_changed and not await self._read_again(plan.pod):
                        return False
                    if not self._guard.allows(plan):
                        return False
                    pod = queries.assumed_pod(self._guard.scheduler, plan.pod.uid)
                    self._report(events.PendingPodSeen(await send(pod)))
                    return True
            except ApiError as error:
                if not (sends_left and (error.stale or error.transient)):
                    raise
                has_changed |= error.stale
                if not error.stale:
                    await backoff.wait(error)

    async def _read_again(self, pod: Pod) -> bool:
        """Whether the pod still waits for a node."""
        if (current := await writes.read_back(self._api, pod)) is None or not current.needs_node:
            return False
        self._report(events.PendingPodSeen(current))
        return True
