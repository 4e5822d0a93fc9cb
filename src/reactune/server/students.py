"""The students in use, one for each agent. A version that is promoted, or restored, is taken up between requests."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from reactune.cascade.experiment import Standing
from reactune.cascade.versions import Version, version_to_serve
from reactune.core.errors import InputError, ReactuneError
from reactune.envs.tools_env import ToolsEnv
from reactune.providers.raw_chat import Json
from reactune.rollout.context import RunContext
from reactune.server.dispatcher import Mode
from reactune.server.loading import Served, load
from reactune.server.metrics import Metrics
from reactune.server.recorder import Recorder
from reactune.store.folder import RunFolder
from reactune.student.card import RECORD_FILE, Student

MAIN = ""
"""The agent of the run's own folder."""
Reopen = Callable[[Path], RunContext]
"""A run as its folder now has it, under this server's settings."""

_SECONDS_BETWEEN_LOOKS, _FIRST_WAIT, _LONGEST_WAIT = 1, 2, 300
_IN_SCOPE = "reactune.students"


@dataclass
class _Seat:
    """Of one agent."""

    state: str = "loading"
    served: Served | None = None
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    seen: object = None
    """How its folder stood at the last look."""
    failure: str = ""
    wait: float = _FIRST_WAIT
    next_try: float = 0


class Students:
    def __init__(
        self, run: RunContext, reopen: Reopen, mode: Mode, metrics: Metrics, recorder: Recorder | None
    ) -> None:
        self._run, self._reopen, self._note = run, reopen, run.observer.note
        self._mode, self._metrics, self._recorder = mode, metrics, recorder
        # Only a provider can stand behind agents whose tools are not the run's.
        self._has_agents = mode != "alone" and bool(run.config.record.base_url)
        self._seats, self._requests = {MAIN: _Seat()}, Counter[Served]()
        self._stop, self._tasks = asyncio.Event(), set[asyncio.Task[None]]()

    @property
    def in_use(self) -> dict[str, Served]:
        return {name: seat.served for name, seat in self._seats.items() if seat.served}

    def around(self, app: ASGIApp) -> ASGIApp:
        """A request has the students that were in use when it began. None of them is closed before it ends."""

        async def holding(scope: Scope, receive: Receive, send: Send) -> None:
            students = self.in_use
            self._requests.update(students.values())
            try:
                await app({**scope, _IN_SCOPE: students}, receive, send)
            finally:
                self._requests -= Counter(students.values())

        return holding

    async def standings(self) -> dict[str, Standing]:
        groups = {name: served.dispatcher.groups for name, served in self.in_use.items()}
        return {name: await one.standing() for name, one in groups.items() if one}

    def health(self, name: str = MAIN) -> Json:
        seat = self._seats[name]
        state: Json = {"student": seat.state}
        if seat.served:
            state["version"] = seat.served.version.number
            if changes := seat.served.guardrails.changed_steps:
                state["changes"] = changes
        if name == MAIN and len(self._seats) > 1:
            state["agents"] = {other: self.health(other) for other in self._seats if other != MAIN}
        return state

    async def load_main(self) -> None:
        """For a server that cannot answer without it. Any fault is raised."""
        seat, folder = self._seats[MAIN], self._run.folder
        seat.seen = _stamp(folder)
        await self._take_up(seat, folder)
        if not seat.served:
            raise InputError(f"{folder.path} has no student to serve yet. Run `reactune train` first.")

    def watch(self) -> None:
        self._tasks.add(asyncio.create_task(self._watch()))

    async def aclose(self) -> None:
        """A model that is loading is waited for, as it may have started a process."""
        self._stop.set()
        while self._tasks:
            self._tasks -= (await asyncio.wait(self._tasks))[0]
        for seat in self._seats.values():
            await seat.resources.aclose()

    async def _watch(self) -> None:
        while not self._stop.is_set():
            with suppress(OSError):  # a shared volume may be away for a while
                for name, (folder, stamp) in (await asyncio.to_thread(self._look)).items():
                    seat = self._seats.setdefault(name, _Seat())
                    if stamp != seat.seen or (seat.failure and time.monotonic() > seat.next_try):
                        seat.seen = stamp
                        await self._try_to_take_up(seat, folder)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), _SECONDS_BETWEEN_LOOKS)

    def _look(self) -> dict[str, tuple[RunFolder, object]]:
        folders = {MAIN: self._run.folder} | (self._run.folder.agents() if self._has_agents else {})
        return {name: (folder, _stamp(folder)) for name, folder in folders.items()}

    async def _try_to_take_up(self, seat: _Seat, folder: RunFolder) -> None:
        try:
            await self._take_up(seat, folder)
            seat.failure, seat.wait = "", _FIRST_WAIT
        except Exception as error:
            cause = str(error) if isinstance(error, ReactuneError) else f"{type(error).__name__}: {error}"
            if cause != seat.failure:
                meanwhile = f"version {seat.served.version.number} stays" if seat.served else "the provider answers"
                self._note(f"The student of {folder.path} could not be loaded, so {meanwhile}. {cause}")
            seat.state, seat.failure, seat.next_try = "failed", cause, time.monotonic() + seat.wait
            seat.wait = min(2 * seat.wait, _LONGEST_WAIT)

    async def _take_up(self, seat: _Seat, folder: RunFolder) -> None:
        run, found = await asyncio.to_thread(self._find, folder)
        old = seat.served
        if not found:
            if not old and seat.state != "none" and self._has_agents:
                self._note(
                    f"{folder.path} has no student yet, so the provider answers. One is taken up once it is trained."
                )
            seat.state = "ready" if old else "none"
            return
        version, weights = found
        if old and (old.version.student, old.version.gates) == (version.student, version.gates):
            old.version, seat.state = version, "ready"
            return
        seat.state = "loading"
        async with AsyncExitStack() as opened:
            new = await opened.enter_async_context(
                load(run, version, weights, self._mode, self._metrics, self._recorder)
            )
            if Student.load(weights).fingerprint != version.student:
                raise ReactuneError("Another student took its place while it was loading.")
            if old:
                self._tasks.add(closing := asyncio.create_task(self._close_once_idle(old, seat.resources)))
                closing.add_done_callback(self._tasks.discard)
            seat.served, seat.resources, seat.state = new, opened.pop_all(), "ready"
        if old or self._has_agents:
            self._note(f"Version {version.number} of the student of {folder.path} is in use.")

    def _find(self, folder: RunFolder) -> tuple[RunContext, tuple[Version, Path] | None]:
        run = self._reopen(folder.path)
        # The tools are started once, and chats that are under way keep their state.
        if folder is self._run.folder:
            if isinstance(self._run.env, ToolsEnv) and isinstance(run.env, ToolsEnv):
                run.env.toolbox = self._run.env.toolbox
            else:
                run.env = self._run.env
        needs_gates = self._mode == "cascade" and not run.config.cascade.threshold
        return run, version_to_serve(run, needs_gates=needs_gates)

    async def _close_once_idle(self, served: Served, resources: AsyncExitStack) -> None:
        while self._requests[served]:
            await asyncio.sleep(0.1)
        await resources.aclose()


def students_of(request: Request) -> dict[str, Served]:
    students: dict[str, Served] = request.scope[_IN_SCOPE]
    return students


def _stamp(folder: RunFolder) -> object:
    files = (path.stat() for path in (folder.versions, folder.adapter / RECORD_FILE) if path.exists())
    return [(one.st_ino, one.st_mtime_ns) for one in files]
