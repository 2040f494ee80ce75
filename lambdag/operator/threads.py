"""Runs a part of the operator on a thread and an event loop of its own."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Coroutine

import uvloop

STOPPING = " (stopping)"
_STOP_SECONDS = 5.0
_CANCEL_SECONDS = 5.0


async def run_apart(
    name: str, serve: Callable[[asyncio.Event], Coroutine[None, None, None]]
) -> None:
    """Runs `serve`, and raises its errors here. Cancelling sets the event that it is given."""
    loop, stop = uvloop.new_event_loop(), asyncio.Event()
    outcome = concurrent.futures.Future[None]()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                outcome.set_result(runner.run(serve(stop)))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    try:
        await asyncio.wrap_future(outcome)
    except asyncio.CancelledError:
        thread.name += STOPPING
        # kopf can linger after a stop. A loop that outlives the interpreter would crash it.
        for end, seconds in ((stop.set, _STOP_SECONDS), (_cancel_tasks, _CANCEL_SECONDS)):
            with contextlib.suppress(RuntimeError):  # The loop has closed already.
                loop.call_soon_threadsafe(end)
            await asyncio.to_thread(thread.join, seconds)
        raise


def _cancel_tasks() -> None:
    for task in asyncio.all_tasks():
        task.cancel()
