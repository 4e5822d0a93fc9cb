"""The thread and the state that the user's code has to itself for one episode."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property
from queue import SimpleQueue
from typing import Any

Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class Workspace:
    """One thread runs an episode's calls, since a database connection may belong to the one that opened it."""

    def __init__(self, new_state: Callable[[], Any] = lambda: None) -> None:
        self._new_state = new_state
        self._jobs: Jobs | None = None
        self._running = 0

    @cached_property
    def state(self) -> Any:
        """To be used inside `run`."""
        return self._new_state()

    @property
    def has_state(self) -> bool:
        return vars(self).get("state") is not None

    async def run(self, function: Callable[[], Any], *, anywhere: bool = False) -> Any:
        """A function that may run `anywhere` does not wait for that thread."""
        if anywhere and self._running:
            spare = Workspace()
            try:
                return await spare.run(function)
            finally:
                spare._release()
        if self._jobs is None:
            self._jobs = SimpleQueue()
            # A pool would wait at exit for a tool that hangs.
            threading.Thread(target=_work, args=(self._jobs,), daemon=True).start()
        outcome: Future[Any] = Future()
        self._jobs.put((function, outcome))
        self._running += 1
        try:
            result = await asyncio.wrap_future(outcome)
        except asyncio.CancelledError:
            self._release()  # the call may never return, so later ones get another thread
            raise
        finally:
            self._running -= 1
        return await result if inspect.isawaitable(result) else result

    async def close(self) -> None:
        try:
            if close := getattr(vars(self).get("state"), "close", None):
                await self.run(close)
        finally:
            self._release()

    def _release(self) -> None:
        if self._jobs:
            self._jobs.put(None)
        self._jobs = None


def _work(jobs: Jobs) -> None:
    for function, outcome in iter(jobs.get, None):
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except (SystemExit, StopIteration) as error:  # asyncio would take these as its own
                outcome.set_exception(RuntimeError(repr(error)))
            except Exception as error:
                outcome.set_exception(error)
