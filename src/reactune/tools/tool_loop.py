"""The event loop of a user's async tools. They share one, since they may share a client that belongs to it."""

import asyncio
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any

_SECONDS_TO_START = 1.0


def as_exception(error: BaseException) -> Exception:
    """asyncio would take `sys.exit` and the like as meant for itself."""
    is_plain = isinstance(error, Exception) and not isinstance(error, StopIteration)
    return error if is_plain else RuntimeError(repr(error))  # type: ignore[return-value]


async def on_tool_loop(work: Awaitable[Any], outcome: Future[Any]) -> Any:
    """`outcome` is running for as long as the work is, even after this is cancelled."""
    claim = threading.Lock()

    async def attempt() -> None:
        if claim.acquire(blocking=False) and outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(await work)
            except BaseException as error:
                outcome.set_exception(as_exception(error))

    result, attempts = asyncio.wrap_future(outcome), []
    try:
        while not claim.locked():
            attempts.append(asyncio.run_coroutine_threadsafe(attempt(), loop := _loop()))
            await asyncio.wait([result], timeout=_SECONDS_TO_START)
            if not claim.locked() and loop is _loop():  # a tool blocks it, so later calls get another
                _loop.cache_clear()
                loop.call_soon_threadsafe(loop.create_task, _stop_when_idle())
        return await result
    finally:
        result.cancel()
        for one in attempts:
            one.cancel()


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
