"""Running many episodes at once."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from reactune.data.records import Episode, Task
from reactune.errors import ReactuneError
from reactune.events import Observer

MAX_ERRORS_IN_A_ROW = 32

Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    task: Task
    sample: int = 0


class Plan(Protocol):
    """Decides what to run next, and when it is enough."""

    total: int

    @property
    def done(self) -> int: ...

    def take(self) -> Job | None:
        """None when nothing should start just now."""

    def report(self, job: Job, episode: Episode) -> None: ...


class FixedPlan:
    """Every one of these jobs."""

    def __init__(self, jobs: Iterable[Job], *, done: int = 0) -> None:
        self._jobs = list(jobs)[::-1]
        self.done = done
        self.total = done + len(self._jobs)

    def take(self) -> Job | None:
        return self._jobs.pop() if self._jobs else None

    def report(self, job: Job, episode: Episode) -> None:
        self.done += 1


@dataclass
class Tally:
    scored: int = 0
    successes: int = 0
    tokens: int = 0
    errors: int = 0

    def add(self, episode: Episode) -> None:
        self.tokens += episode.usage.total
        if episode.stop_reason == "error":
            self.errors += 1
        elif episode.success is not None:
            self.scored += 1
            self.successes += episode.success

    def __str__(self) -> str:
        parts = [f"{self.successes / self.scored:.0%} success" if self.scored else "", f"{self.tokens:,} tokens"]
        return ", ".join(filter(None, [*parts, f"{self.errors} errors" if self.errors else ""]))


async def run_jobs(
    label: str,
    plan: Plan,
    work: Callable[[Job], Awaitable[Episode]],
    observer: Observer,
    *,
    concurrency: int,
    earlier: Iterable[Episode] = (),
) -> None:
    tally = Tally()
    for episode in earlier:
        tally.add(episode)
    errors_in_a_row = 0

    async def run(job: Job) -> None:
        nonlocal errors_in_a_row
        episode = await work(job)
        plan.report(job, episode)
        tally.add(episode)
        observer.advance(plan.done, str(tally))
        errors_in_a_row = errors_in_a_row + 1 if episode.stop_reason == "error" else 0
        if errors_in_a_row >= MAX_ERRORS_IN_A_ROW:
            raise ReactuneError(f"Stopped after {errors_in_a_row} errors in a row. The last: {episode.error}")

    running: set[asyncio.Task[None]] = set()
    ended: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
    with observer.progress(label, plan.done, plan.total):
        gc.freeze()  # a collection would walk all the tasks and libraries, while every episode waits
        try:
            while True:
                while len(running) < concurrency and (job := plan.take()):
                    running.add(task := asyncio.create_task(run(job)))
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
