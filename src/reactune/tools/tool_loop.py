"""The event loop of a user's async tools. They share one, since they may share a client that belongs to it."""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakSet

HELD_UP = "another call blocked the event loop that async tools share"
_SECONDS_TO_START = 1.0
_calls: WeakSet[Any] = WeakSet()
"""The tasks in which calls run."""


def as_exception(error: BaseException) -> Exception:
    """asyncio would take `sys.exit` and the like as meant for itself."""
    is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
    return error if is_plain else RuntimeError(repr(error))  # type: ignore[return-value]


async def on_tool_loop(work: Awaitable[Any], outcome: Future[Any]) -> Any:
    """`outcome` is running for as long as the work is, even after this is cancelled."""
    claim = threading.Lock()
    own: list[Any] = []

    async def attempt() -> None:
        if claim.acquire(blocking=False) and outcome.set_running_or_notify_cancel():
            own.append(asyncio.current_task())
            _calls.add(own[0])
            try:
                outcome.set_result(await work)
            except BaseException as error:
                outcome.set_exception(as_exception(error))

    result, attempts, loop = asyncio.wrap_future(outcome), [], _loop()
    try:
        while not claim.locked():
            attempts.append(asyncio.run_coroutine_threadsafe(attempt(), loop := _loop()))
            await asyncio.wait([result], timeout=_SECONDS_TO_START)
            if not claim.locked():
                _retire(loop)
        return await result
    except asyncio.CancelledError as cancelled:
        running = asyncio.current_task(own[0].get_loop() if own else loop)
        if (never_began := claim.acquire(blocking=False)) and asyncio.iscoroutine(work):
            work.close()
        if never_began or (running in _calls and running not in own):
            cancelled.add_note(HELD_UP)
        if running and running in _calls:
            _retire(running.get_loop())
        raise
    finally:
        result.cancel()
        for one in attempts:
            one.cancel()


def was_held_up(timeout: BaseException) -> bool:
    """Whether a call ran out of time through no fault of its own."""
    return HELD_UP in getattr(timeout.__context__, "__notes__", ())


def _retire(loop: asyncio.AbstractEventLoop) -> None:
    """A tool blocks it, so later calls get another."""
    if loop is _loop():
        _loop.cache_clear()
        loop.call_soon_threadsafe(loop.create_task, _stop_when_idle())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # of a task that a tool has started
                loop.run_forever()
                return loop.close()

    loop = asyncio.new_event_loop()
    threading.Thread(target=run, daemon=True).start()
    return loop


async def _stop_when_idle() -> None:
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others)
    asyncio.get_running_loop().stop()
