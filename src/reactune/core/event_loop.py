"""Running a coroutine from plain code."""

import asyncio
import gc
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_to_end(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run` that also works in a notebook, where this thread already has a loop."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(coroutine)
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)
    finally:
        loop.close()


async def run_jobs(take: Callable[[], Coroutine[Any, Any, None] | None], concurrency: int) -> None:
    running: set[asyncio.Task[None]] = set()
    ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
    gc.freeze()  # a collection would walk all the tasks and libraries, while every episode waits
    try:
        while True:
            while len(running) < concurrency and (job := take()):
                running.add(task := asyncio.create_task(job))
                task.add_done_callback(ended.put_nowait)
                # Episodes that start together stay in step, and each then waits for the work of all.
                await asyncio.sleep(0)
            if not running:
                return
            running.remove(task := await ended.get())
            task.result()
    finally:
        gc.unfreeze()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
