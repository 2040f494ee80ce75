import asyncio
import threading

from lambdag.operator import threads


def test_a_thread_that_ignores_its_stop_does_not_outlive_the_operator(monkeypatch):
    monkeypatch.setattr(threads, "_STOP_SECONDS", 0.01)
    monkeypatch.setattr(threads, "_CANCEL_SECONDS", None)
    has_started, running = threading.Event(), []

    async def linger(_stop):
        running.append(threading.current_thread())
        has_started.set()
        await asyncio.Event().wait()

    async def start_and_stop():
        task = asyncio.create_task(threads.run_apart("lingering", linger))
        await asyncio.to_thread(has_started.wait)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(start_and_stop())
    assert not running[0].is_alive()
