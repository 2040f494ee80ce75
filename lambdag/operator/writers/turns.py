"""Lets writes take turns, so that thousands for one job hold up no other job's."""

import asyncio
import contextlib
import math
import time
from collections import Counter, OrderedDict, deque
from collections.abc import AsyncIterator, Hashable
from typing import Generic, TypeVar

from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import tally

T = TypeVar("T")
Flow = Hashable  # As in the API server's flow control: the writes of one flow keep their order.
_MEMORY_SECONDS = 60.0
_QUEUED_FACTOR = 3
_LEAST_ROUND_TRIP = 0.001


def flow_of(pod: Pod) -> Flow:
    """A namespace's gangs share a flow. In turns, each would stay partly bound for longer."""
    return pod.namespace, pod.priority, pod.gang is None


class _RoundRobin(Generic[T]):
    """A queue for each flow. Its methods are named as `asyncio.Queue` expects of a deque."""

    def __init__(self) -> None:
        self.flows: OrderedDict[Flow, deque[T]] = OrderedDict()  # Whose turn it is comes first.
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append(self, entry: tuple[Flow, T]) -> None:
        flow, item = entry
        if flow not in self.flows:
            self.flows[flow] = deque()
        self.flows[flow].append(item)
        self._size += 1

    def popleft(self) -> tuple[Flow, T]:
        flow = next(iter(self.flows))
        return flow, self.pop_from(flow)

    def pop_from(self, flow: Flow) -> T:
        item = self.flows[flow].popleft()
        self._size -= 1
        self.flows.move_to_end(flow)
        if not self.flows[flow]:
            del self.flows[flow]
        return item


class FairQueue(asyncio.Queue[tuple[Flow, T]]):
    """A queue of items, each with its flow, which gives one item of each flow in turn."""

    def _init(self, maxsize: int) -> None:
        self._queue = _RoundRobin[T]()


class Tenants:
    """Whether pods of more than one namespace have been scheduled lately."""

    def __init__(self) -> None:
        self._namespace: str | None = None
        self._shared_until = -math.inf

    def note(self, namespace: str) -> None:
        if self._namespace not in (None, namespace):
            self._shared_until = time.monotonic() + _MEMORY_SECONDS
        self._namespace = namespace

    def are_several(self) -> bool:
        return time.monotonic() < self._shared_until


class _UnqueuedLimit:
    """How many requests can be in flight before they queue up in the API server.

    As in TCP Vegas, a reply that takes much longer than the quickest one shows a queue.
    """

    def __init__(self, most: int) -> None:
        self._least, self._most = min(max(most // 8, 2), most), most
        self.count = self._least
        self._quickest, self._quickest_at = math.inf, -math.inf

    def note_reply(self, seconds: float, now: float) -> None:
        if seconds < _LEAST_ROUND_TRIP:  # Nothing was sent.
            return
        if seconds < self._quickest or now > self._quickest_at + _MEMORY_SECONDS:
            self._quickest, self._quickest_at = seconds, now
        change = -1 if seconds > _QUEUED_FACTOR * self._quickest else +1
        self.count = min(max(self.count + change, self._least), self._most)


class FairSlots:
    """A semaphore for requests, whose slots go to the flows in turn.

    As many again are kept for flows that have none, so that requests which hang stop no other flow.
    With several tenants it gives out fewer if the API server is saturated, since a queue in there
    would hold up their requests too.
    """

    def __init__(self, count: int, tenants: Tenants) -> None:
        self._count = count
        self._tenants = tenants
        self._unqueued = _UnqueuedLimit(count)
        self._held = Counter[Flow]()
        self._total = 0
        self._waiting = _RoundRobin[asyncio.Future[None]]()

    @contextlib.asynccontextmanager
    async def one_for(self, flow: Flow) -> AsyncIterator[None]:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append((flow, granted))
        self._hand_out(flow)
        try:
            await granted
            begun_at = time.monotonic()
            yield
            now = time.monotonic()
            self._unqueued.note_reply(now - begun_at, now)
        finally:
            granted.cancel()  # If it still waits.
            if not granted.cancelled():
                self._count_held(flow, -1)
                self._hand_out(flow)

    def _hand_out(self, changed: Flow) -> None:
        waiting = self._waiting
        limit = self._unqueued.count if self._tenants.are_several() else self._count
        while waiting and self._total < limit:
            self._grant(*waiting.popleft())
        while changed in waiting.flows and not self._held[changed] and self._total < 2 * limit:
            self._grant(changed, waiting.pop_from(changed))

    def _grant(self, flow: Flow, waiter: asyncio.Future[None]) -> None:
        if not waiter.cancelled():
            self._count_held(flow, +1)
            waiter.set_result(None)

    def _count_held(self, flow: Flow, change: int) -> None:
        self._total += change
        tally(self._held, flow, change)
