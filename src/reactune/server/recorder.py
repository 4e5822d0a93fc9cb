"""Keeping a server's traffic. No fault in that ever reaches the app."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from starlette.requests import Request

from reactune.core.errors import ReactuneError
from reactune.core.records import Episode
from reactune.core.secrets import SHORTEST_KEY, without_keys
from reactune.core.text import counted, digest, well_formed_json
from reactune.logs.recorded import Author, Proposal, Recorded
from reactune.providers.raw_chat import Json, NotText
from reactune.providers.replies import events_of, reply_id
from reactune.rollout.context import RunContext
from reactune.server.store import Store
from reactune.traffic.agents import NAME, Agents
from reactune.traffic.database import StoreDown
from reactune.traffic.exchanges import Exchange, add_exchange, add_proposal
from reactune.traffic.marks import Marks
from reactune.traffic.members import Assignment, Cost

# Each request holds its whole conversation again.
_TEXTS_REMEMBERED = 4096
_MOST_CAUSES = 20
_THREADS = 32
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


@dataclass
class Origin:
    """What is to be kept with a request, beside its text. It is filled in while the request is answered."""

    conversation: str | None = None
    agent: str | None = None
    """These two as the app names them."""
    keys: Sequence[str] = field(default=(), repr=False)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    user: str | None = None
    earlier: list[str] = field(default_factory=list)
    """Digests, of its user's id and of those of the responses that it goes on from."""
    assignment: Assignment | None = None
    cost: Cost | None = None
    sealed: dict[str, bytes] = field(default_factory=dict)
    proposals: list[Proposal] = field(default_factory=list)
    is_recorded: bool = False

    @classmethod
    def of(cls, request: Request) -> "Origin":
        given = [request.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS]
        keys = [key for key in (*given, *request.query_params.getlist("key")) if len(key) >= SHORTEST_KEY]
        agent = "-".join(NAME.findall(request.headers.get("x-reactune-agent", "").lower()))[:64]
        return cls(request.headers.get("x-reactune-conversation"), agent or None, keys)

    @property
    def marks(self) -> Marks:
        return Marks(self.conversation and digest(self.conversation), self.earlier)


class Recorder:
    """Once `add` returns, what it was given outlives this process, unless the store is down."""

    def __init__(self, run: RunContext, store: Store, threads: ThreadPoolExecutor) -> None:
        self.store, self._note, redact = store, run.observer.note, run.env.redact
        self._redact = lru_cache(_TEXTS_REMEMBERED)(lambda text: (redact or str)(without_keys(text)))
        # A long request, or a slow `redact`, is to hold up no other client. Only the writing itself takes turns.
        self._threads, self._agents = threads, Agents()
        self._causes: set[str] = set()
        self._background: set[asyncio.Task[None]] = set()
        self.kept = self.lost = 0

    @classmethod
    @asynccontextmanager
    async def open(cls, run: RunContext) -> AsyncIterator["Recorder"]:
        with ThreadPoolExecutor(_THREADS) as threads:
            async with Store.open(run) as store:
                yield (recorder := cls(run, store, threads))
                while recorder._background:
                    await asyncio.wait(recorder._background)
        lost = f" {recorder.lost:,} could not be." if recorder.lost else ""
        run.observer.note(f"Recorded {counted(recorder.kept, 'request')}.{lost}")

    @property
    def health(self) -> Json:
        state = "up" if self.store.is_up else "down"
        return {"store": state, "recorded": self.kept, "not_recorded": self.lost, "waiting": self.store.waiting}

    async def add(self, origin: Origin, request: bytes, response: bytes, author: Author | None = None) -> None:
        def read() -> Exchange:
            exchange = Exchange(origin.name, origin.marks, [], origin.user)
            with self._minding_faults():
                events = events_of(response.decode(errors="replace"))
                exchange.ids = [digest(name) for name in [reply_id(events)] if name]
                asked = well_formed_json(json.loads(request))
                recorded = Recorded.of(origin.name, asked, events, origin.conversation, author)
                exchange = Exchange.of(recorded)
                exchange.set_text(recorded.hidden(partial(self._hide, origin)))
            return exchange

        await asyncio.shield(self._start(self._add(origin, read, len(request) + len(response))))

    async def add_episode(
        self, origin: Origin, episode: Episode, tools: list[Json], response_id: str, start: int, *, signed: bool
    ) -> None:
        """One that was played here, from the step at `start`."""

        def read() -> Exchange:
            exchange = Exchange(origin.name, origin.marks, [digest(response_id)], origin.user)
            with self._minding_faults():
                recorded = Recorded.of_episode(
                    origin.name, episode, tools, response_id, origin.conversation, signed=signed
                )
                recorded.user = origin.user
                exchange = Exchange.of(recorded, start)
                exchange.set_text(recorded.hidden(partial(self._hide, origin)), is_own_agent=True)
            return exchange

        size = sum(len(step.observation or "") + len(step.input_text) for step in episode.steps)
        await asyncio.shield(self._start(self._add(origin, read, size)))

    def add_proposal(self, origin: Origin, proposal: Proposal) -> None:
        """It is stored after its request, whichever of the two comes first."""
        if origin.is_recorded:
            self._start(self._add_proposal(origin, proposal))
        else:
            origin.proposals.append(proposal)

    async def _add(self, origin: Origin, read: Callable[[], Exchange], size: int) -> None:
        def count(written: asyncio.Future[None]) -> None:
            if error := written.exception():
                self._say_why_not(error)
            is_kept = bool(exchange.packed and not error)
            self.kept, self.lost = self.kept + is_kept, self.lost + (not is_kept)

        exchange = await asyncio.wrap_future(self._threads.submit(read))
        if not (exchange.packed or exchange.ids):
            self.lost += 1
            return
        exchange.marks = replace(exchange.marks, ids=[*origin.earlier, *exchange.marks.ids])
        exchange.agent, exchange.sealed = origin.agent, origin.sealed
        exchange.assignment, exchange.cost = origin.assignment, origin.cost
        written = self.store.write(partial(add_exchange, exchange=exchange, agents=self._agents), size)
        written.add_done_callback(count)
        origin.is_recorded = True
        for proposal in origin.proposals:
            self.add_proposal(origin, proposal)
        await self.store.settle(written)

    async def _add_proposal(self, origin: Origin, proposal: Proposal) -> None:
        def hidden() -> Proposal:
            texts = {name: self._hide(origin, getattr(proposal, name)) for name in ("proposed", "tool")}
            return proposal.model_copy(update=well_formed_json(texts))

        with suppress(ReactuneError):  # `redact` has failed on its request too, and that has been said
            stored = await asyncio.wrap_future(self._threads.submit(hidden))
            self.store.write(partial(add_proposal, proposal=stored)).add_done_callback(asyncio.Future.exception)

    def _hide(self, origin: Origin, text: str) -> str:
        for key in origin.keys:
            text = text.replace(key, "[key]")
        return self._redact(text)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)
        return task

    @contextmanager
    def _minding_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._say_why_not(error)

    def _say_why_not(self, error: BaseException) -> None:
        if (cause := _cause(error)) not in self._causes and len(self._causes) < _MOST_CAUSES:
            self._causes.add(cause)
            self._note(f"A request was answered, and not recorded: {cause}")


def _cause(error: BaseException) -> str:
    if type(error) in (ValueError, NotText, StoreDown):
        return str(error)
    # Another error's words may quote what was not redacted.
    return "env.redact failed" if isinstance(error, ReactuneError) else type(error).__name__
