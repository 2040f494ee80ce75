"""The writes of one eviction, in an order that a successor can take up at any point."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import writes
from lambdag.model.pods.eviction_mark import EvictionMark
from lambdag.model.pods.pod import Pod
from lambdag.operator.writers.fan_out import REQUESTS_PER_JOB, FanOut, for_each
from lambdag.operator.writers.guard import WriteGuard


@dataclass
class Eviction:
    """Gives pods a `DisruptionTarget` condition, and deletes them."""

    api: Api
    guard: WriteGuard
    requests: FanOut
    reason: str
    message: str
    on_deleted: Callable[[Pod], None]
    done: set[str] = field(default_factory=set)  # The uids that are gone, or on their way out.

    async def rehearse(self, pods: Sequence[Pod]) -> None:
        """Raises if admission protects one of them, since the others would go for nothing."""
        await self._write_each(pods, partial(writes.delete, self.api, dry_run=True))

    async def evict(
        self, pods: Sequence[Pod], mark: EvictionMark | None, is_needed: Callable[[], bool]
    ) -> bool:
        """Evicts pods that fall together. False if that was no longer needed, and none is lost.

        The planner has marks that are left behind taken off again.
        """
        first, *rest = pods
        is_in_doubt = False

        async def begin() -> bool:
            nonlocal is_in_doubt
            await self.guard.until_open()
            if not (is_in_doubt or is_needed()):
                return False
            try:
                await self._delete(first)
            except ApiError as error:
                is_in_doubt |= error.unclear and bool(rest)
                raise
            return True

        if mark is not None:
            await self.guard.until_open()
            if not is_needed():
                return False
            await self._write_each(pods, partial(writes.set_eviction_mark, self.api, mark=mark))
        if not await self.requests.send(begin):
            return False
        await self.finish(rest)
        return True

    async def finish(self, pods: Sequence[Pod]) -> None:
        """A gang that has lost one victim must lose the others, whatever has changed since."""
        refusals: list[ApiError] = []

        async def delete(pod: Pod) -> None:
            try:
                await self.requests.send(partial(self._delete, pod))
            except ApiError as error:
                # A pod that cannot be deleted must not keep the others. An outage ends the round.
                if error.transient:
                    raise
                refusals.append(error)

        await for_each(pods, delete, REQUESTS_PER_JOB)
        if refusals:
            raise refusals[0]

    async def _delete(self, pod: Pod) -> None:
        async def disrupt_and_delete() -> None:
            if await writes.mark_as_disrupted(self.api, pod, self.reason, self.message):
                await writes.delete(self.api, pod, dry_run=False)
                self.on_deleted(pod)

        await unless_gone(self.api, pod, disrupt_and_delete())
        self.done.add(pod.uid)

    async def _write_each(
        self, pods: Sequence[Pod], write: Callable[[Pod], Awaitable[None]]
    ) -> None:
        await self.requests.send_each(pods, lambda pod: unless_gone(self.api, pod, write(pod)))


async def unless_gone(api: Api, pod: Pod, write: Awaitable[None]) -> None:
    """A write is no failure if the pod has gone by itself."""
    try:
        await write
    except ApiError:
        if await writes.read_back(api, pod) is not None:
            raise
