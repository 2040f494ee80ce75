"""Writes take turns by flow."""

import asyncio
import heapq
import itertools
from types import SimpleNamespace

import pytest

from lambdag.operator.writers import turns
from lambdag.operator.writers.turns import FairQueue, FairSlots, Tenants


def test_a_queue_gives_each_flow_a_turn_and_keeps_its_order():
    queue = FairQueue()
    for item in ("a1", "a2", "a3", "b1", "b2", "c1"):
        queue.put_nowait((item[0], item))
    taken = [queue.get_nowait()[1] for _ in range(queue.qsize())]
    assert taken == ["a1", "b1", "c1", "a2", "b2", "a3"]


class Requests:
    """Each takes a slot for the flow that its name starts with, and keeps it until it is ended."""

    def __init__(self, slots):
        self._slots, self._tasks, self.running = FairSlots(slots, Tenants()), {}, set()

    async def start(self, *names):
        self._tasks |= {name: asyncio.create_task(self._run(name)) for name in names}
        return await self._settled()

    async def end(self, *names):
        for name in names:
            self._tasks[name].cancel()
        return await self._settled()

    async def _run(self, name):
        async with self._slots.one_for(name[0]):
            self.running.add(name)
            try:
                await asyncio.Future()
            finally:
                self.running.remove(name)

    async def _settled(self):
        for _ in range(5):
            await asyncio.sleep(0)
        return " ".join(sorted(self.running))


def test_requests_that_hang_stop_no_other_flow_and_all_are_bounded():
    async def story():
        requests = Requests(slots=2)
        assert await requests.start("a1", "a2", "a3", "a4") == "a1 a2"
        assert await requests.start("b1", "b2", "c1", "d1") == "a1 a2 b1 c1"
        assert await requests.end("b1") == "a1 a2 b2 c1"
        assert await requests.end("b2", "c1", "a1", "a2") == "a3 d1"

    asyncio.run(story())


def test_a_request_that_is_cancelled_while_it_waits_takes_no_slot():
    async def story():
        requests = Requests(slots=1)
        assert await requests.start("a1", "a2", "a3", "a4") == "a1"
        assert await requests.end("a2") == "a1"
        assert await requests.end("a1") == "a3"
        assert await requests.end("a3", "a4") == ""
        assert await requests.start("a5", "a6") == "a5"

    asyncio.run(story())


@pytest.mark.parametrize(
    ("namespaces", "served_at_once", "least", "most"),
    [("ab", 2, 4, 8), ("ab", 100, 32, 32), ("aa", 2, 32, 32)],
    ids=["saturated", "distant", "saturated for one tenant"],
)
def test_fewer_requests_fly_only_if_they_would_queue_before_another_tenants(
    monkeypatch, namespaces, served_at_once, least, most
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(turns, "time", clock)
    tenants, replies, numbers = Tenants(), [], itertools.count()
    slots = FairSlots(32, tenants)
    for namespace in namespaces:
        tenants.note(namespace)

    async def request():
        async with slots.one_for("a"):
            seconds = 0.01 * max(1, (len(replies) + 1) / served_at_once)
            heapq.heappush(replies, (clock.now + seconds, next(numbers), reply := asyncio.Future()))
            await reply

    async def in_flight_at_the_end():
        tasks = [asyncio.create_task(request()) for _ in range(300)]
        for _ in range(200):
            for _ in range(3):
                await asyncio.sleep(0)
            count, (clock.now, _, reply) = len(replies), heapq.heappop(replies)
            reply.set_result(None)
        for task in tasks:
            task.cancel()
        return count

    assert least <= asyncio.run(in_flight_at_the_end()) <= most
