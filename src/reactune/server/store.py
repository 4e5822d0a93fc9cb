"""A server's side of the store of traffic. While that is down, changes wait in memory, and requests go on."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from reactune.core.errors import Busy
from reactune.rollout.context import RunContext
from reactune.staleness import redactor_digest
from reactune.store.recorders import Recording, registered
from reactune.traffic.database import Database, StoreDown, clock, note_late
from reactune.traffic.exchanges import sealed_responses
from reactune.traffic.moving import move_in

Result = TypeVar("Result")

_PATIENCE, _SECONDS_BETWEEN_TRIES, _SECONDS_TO_FINISH = 2, 0.5, 10
_MOST_BYTES_WAITING, _BYTES_OF_ANY_CHANGE = 2**28, 2**12
_TRIES_OF_ONE_CHANGE = 120
_READERS = 4
_STOPPED = "the store of traffic was down when the server stopped"


@dataclass
class _Change:
    make: Callable[[Connection], Any]
    size: int
    done: asyncio.Future[Any] = field(default_factory=asyncio.Future)


class Store:
    def __init__(self, database: Database, note: Callable[[str], None]) -> None:
        self.database, self._note = database, note
        self._writer, self._readers = ThreadPoolExecutor(1), ThreadPoolExecutor(_READERS)
        self._changes, self._bytes_waiting = asyncio.Queue[_Change](), 0
        self._outage = asyncio.Future[None]()
        """It is done from the start of an outage until the last change that waited is in."""
        self.came_back = -float("inf")
        self.waiting = 0

    @classmethod
    @asynccontextmanager
    async def open(cls, run: RunContext) -> AsyncIterator["Store"]:
        home, note = run.folder.home, run.observer.note
        with closing(Database.of(home)) as database:
            try:
                move_in(home, database, note)
            except (Busy, StoreDown) as error:
                note(f"The run's earlier traffic stays where it is, until the next command. {error}")
            with registered(home, Recording(database.engine.name, str(redactor_digest(run.config)))):
                store = cls(database, note)
                work = asyncio.create_task(store._work())
                try:
                    yield store
                finally:
                    await store._finish(work)

    @property
    def is_up(self) -> bool:
        return not self._outage.done()

    async def read(self, look: Callable[[Connection], Result]) -> Result:
        """For what a request waits on. Raises `StoreDown` sooner than hold it up."""
        try:
            async with asyncio.timeout(_PATIENCE):
                return await asyncio.wrap_future(self._readers.submit(self.read_here, look))
        except TimeoutError:
            raise StoreDown("The store of traffic is slow to answer.") from None

    def read_here(self, look: Callable[[Connection], Result]) -> Result:
        """The same, in the caller's own thread, and for as long as it takes."""
        if not self.is_up:
            raise StoreDown("The store of traffic is down.")
        return self._read(look)

    def sealed_responses(self, names: list[str]) -> dict[str, bytes]:
        return self.read_here(lambda connection: sealed_responses(connection, names))

    def write(self, make: Callable[[Connection], Result], size: int = 0) -> asyncio.Future[Result]:
        """Changes are made in the order in which they come."""
        change = _Change(make, size + _BYTES_OF_ANY_CHANGE)
        if self._bytes_waiting + change.size > _MOST_BYTES_WAITING and not self.is_up:
            change.done.set_exception(StoreDown("too much is waiting for the store of traffic"))
        else:
            self.waiting, self._bytes_waiting = self.waiting + 1, self._bytes_waiting + change.size
            self._changes.put_nowait(change)
        return change.done

    async def settle(self, change: asyncio.Future[Any]) -> None:
        """Wait until it is made, unless the store is down."""
        await asyncio.wait([change, self._outage], return_when=asyncio.FIRST_COMPLETED)

    def _read(self, look: Callable[[Connection], Result]) -> Result:
        with self.database.reading() as connection:
            return look(connection)

    def _write(self, make: Callable[[Connection], Result], *, is_late: bool) -> Result:
        with self.database.writing() as connection:
            made = make(connection)
            if is_late:  # for a replica that has started since, and knows of no outage
                note_late(connection)
            return made

    async def _work(self) -> None:
        while True:
            if self._changes.empty() and await self._answers() and self._changes.empty():
                self._end_outage()
            with suppress(TimeoutError):
                await self._take_changes()

    async def _take_changes(self) -> None:
        """Until none has come for a while, or an outage may be over."""
        while True:
            async with asyncio.timeout(_SECONDS_BETWEEN_TRIES * (2 if self.is_up else 1)):
                change = await self._changes.get()
            try:
                change.done.set_result(await self._until_made(change))
                if self._changes.empty():
                    self._end_outage()
            except Exception as error:
                change.done.set_exception(error)
            except asyncio.CancelledError:
                change.done.set_exception(StoreDown(_STOPPED))
                raise
            finally:
                self.waiting, self._bytes_waiting = self.waiting - 1, self._bytes_waiting - change.size

    async def _until_made(self, change: _Change) -> Any:
        """One that fails again and again, though the store answers, must not hold up all the others for ever."""
        tries = 0
        while True:
            try:
                return await self._try(partial(self._write, is_late=not self.is_up), change.make)
            except StoreDown:
                await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
                tries += await self._answers()
                if tries >= _TRIES_OF_ONE_CHANGE:
                    raise

    async def _answers(self) -> bool:
        with suppress(StoreDown):
            return bool(await self._try(self._read, clock))
        return False

    async def _try(self, how: Callable[[Any], Any], what: Callable[[Connection], Any]) -> Any:
        attempt = asyncio.wrap_future(self._writer.submit(how, what))
        try:
            if not (await asyncio.wait([attempt], timeout=_PATIENCE))[0]:
                self._begin_outage("The store of traffic is slow to answer.")
            return await attempt
        except StoreDown as error:
            self._begin_outage(str(error))
            raise

    def _begin_outage(self, cause: str) -> None:
        if self.is_up:
            self._outage.set_result(None)
            self._note(f"{cause.rstrip('.')}. Requests are still answered, and their records wait in memory.")

    def _end_outage(self) -> None:
        if not self.is_up:
            self._outage, self.came_back = asyncio.Future(), time.monotonic()
            self._note("The store of traffic is back, and nothing is waiting for it.")

    async def _finish(self, work: asyncio.Task[None]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        while self.waiting and (self.is_up or time.monotonic() < deadline):
            await asyncio.sleep(0.01)
        work.cancel()
        await asyncio.wait([work])
        while not self._changes.empty():
            self._changes.get_nowait().done.set_exception(StoreDown(_STOPPED))
        await asyncio.sleep(0)  # for those who count what was lost
        for threads in self._writer, self._readers:
            threads.shutdown(wait=False, cancel_futures=True)
