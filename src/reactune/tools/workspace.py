"""The thread and the state that the user's code has to itself for one episode."""

import asyncio
import inspect
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import cached_property
from queue import SimpleQueue
from typing import Any

from reactune.tools.tool_loop import as_exception, on_tool_loop

Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

MOST_HANGING = 32
_hanging: defaultdict[Hashable, set[Future[Any]]] = defaultdict(set)
"""By tool, the calls that were given up on and still hold a thread. Python cannot end one."""


class Workspace:
    """One thread runs an episode's calls, since a database connection may belong to the one that opened it."""

    def __init__(self, new_state: Callable[[], Any] = lambda: None, *, isolated: bool = False) -> None:
        """With `isolated`, coroutines run apart from reactune's own, which they then cannot block or end."""
        self._new_state, self._isolated = new_state, isolated
        self._jobs: Jobs | None = None
        self._running = 0

    @cached_property
    def state(self) -> Any:
        """To be used inside `run`."""
        return self._new_state()

    @property
    def has_state(self) -> bool:
        return vars(self).get("state") is not None

    async def run(self, function: Callable[[], Any], *, anywhere: bool = False, of: Hashable = None) -> Any:
        """A function that may run `anywhere` does not wait for that thread. `of` stands for its tool."""
        if of is not None and len(_hanging.get(of, ())) >= MOST_HANGING:
            raise TimeoutError(f"{MOST_HANGING} earlier calls of it have never returned")
        if anywhere and self._running:
            spare = Workspace(isolated=self._isolated)
            try:
                return await spare.run(function, of=of)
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
            if inspect.isawaitable(result) and self._isolated:
                return await on_tool_loop(result, outcome := Future())
        except asyncio.CancelledError:
            self._release()  # the call may never return, so later ones get another thread
            if outcome.running():
                _hanging[of].add(outcome)
                outcome.add_done_callback(_hanging[of].discard)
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
            except BaseException as error:
                outcome.set_exception(as_exception(error))
