"""Forgetting old conversations while a server runs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from reactune.core.errors import Busy, ReactuneError
from reactune.rollout.context import RunContext

_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_START = 3600, 5


@asynccontextmanager
async def expiring(run: RunContext, expire: Callable[[], None]) -> AsyncIterator[None]:
    async def every_hour() -> None:
        await asyncio.sleep(_SECONDS_TO_START)
        while run.config.record.retention_days:
            try:
                with suppress(Busy):  # by another replica, most likely
                    await asyncio.to_thread(expire)
            except (ReactuneError, OSError) as error:
                run.observer.note(f"Old conversations could not be forgotten, and are tried again in an hour. {error}")
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)

    task = asyncio.create_task(every_hour())
    try:
        yield
    finally:
        task.cancel()
