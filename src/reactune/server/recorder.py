"""The journals of a server's traffic. No fault in them ever reaches the app."""

import asyncio
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError
from starlette.requests import Request

from reactune.core.errors import ReactuneError
from reactune.core.files import append_record, mend
from reactune.core.records import Episode
from reactune.core.redaction import Redact
from reactune.core.secrets import SHORTEST_KEY, without_keys
from reactune.core.text import counted, digest, well_formed_json
from reactune.logs.recorded import Author, Feedback, Proposal, Recorded, Visit
from reactune.providers.raw_chat import Json, NotText
from reactune.rollout.context import RunContext
from reactune.server.guard import Refusal

# Each request holds its whole conversation again.
_TEXTS_REMEMBERED = 4096
_MOST_CAUSES = 20
_THREADS = 32
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


@dataclass(frozen=True)
class Origin:
    """What a request's records need of its headers."""

    conversation: str | None = None
    keys: Sequence[str] = field(default=(), repr=False)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, request: Request) -> "Origin":
        given = [request.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS]
        keys = [key for key in (*given, *request.query_params.getlist("key")) if len(key) >= SHORTEST_KEY]
        return cls(request.headers.get("x-reactune-conversation"), keys)


class _Verdict(BaseModel):
    id: str = Field(min_length=1, validation_alias=AliasChoices("id", "conversation_id", "response_id"))
    reward: float = Field(ge=0, le=1, validation_alias=AliasChoices("reward", "success"))


class Recorder:
    """Once a method returns, what it was given outlives this process."""

    def __init__(self, run: RunContext, threads: ThreadPoolExecutor) -> None:
        self._folder, self._note, redact = run.folder, run.observer.note, run.env.redact
        self._redact = lru_cache(_TEXTS_REMEMBERED)(lambda text: (redact or str)(without_keys(text)))
        # A long request, or a slow `redact`, is to hold up no other client. Only the writing itself takes turns.
        self._threads, self._writing = threads, threading.Lock()
        self._causes: set[str] = set()
        self.kept = self.lost = 0
        mend(self._folder.recorded, Recorded)
        mend(self._folder.proposals, Proposal)
        mend(self._folder.feedback, Feedback)
        mend(self._folder.groups, Visit)

    @classmethod
    @contextmanager
    def open(cls, run: RunContext) -> Iterator["Recorder"]:
        with run.folder.recording(), ThreadPoolExecutor(_THREADS) as threads:
            yield (recorder := cls(run, threads))
        lost = f" {recorder.lost:,} could not be." if recorder.lost else ""
        run.observer.note(f"Recorded {counted(recorder.kept, 'request')}.{lost}")

    async def add(self, origin: Origin, request: bytes, response: bytes, author: Author | None = None) -> None:
        def exchange() -> Recorded:
            asked = well_formed_json(json.loads(request))
            return Recorded.of(origin.name, asked, response.decode(errors="replace"), origin.conversation, author)

        await self._add_request(origin, exchange)

    async def add_episode(
        self, origin: Origin, episode: Episode, tools: list[Json], response_id: str, *, signed: bool
    ) -> None:
        await self._add_request(
            origin,
            lambda: Recorded.of_episode(origin.name, episode, tools, response_id, origin.conversation, signed=signed),
        )

    async def add_proposal(self, origin: Origin, proposal: Proposal) -> None:
        def hidden(hide: Redact) -> Proposal:
            return proposal.model_copy(update={"proposed": hide(proposal.proposed), "tool": hide(proposal.tool)})

        await self._append(self._folder.proposals, origin, hidden)

    async def add_visit(self, origin: Origin, visit: Visit) -> None:
        await self._append(self._folder.groups, origin, lambda _: visit)

    def add_feedback(self, body: bytes) -> dict[str, str]:
        try:
            verdict = _Verdict.model_validate_json(body)
            given = Feedback(id=digest(verdict.id), reward=verdict.reward, time=round(time.time(), 3))
            append_record(self._folder.feedback, given)
        except ValidationError:
            example = '{"id": "the id of a response", "success": true}'
            raise Refusal(400, "invalid_request", f"Expected {example}, or a reward from 0 to 1.") from None
        except OSError as error:
            raise Refusal(500, "server_error", f"The feedback was not saved: {error.strerror}") from None
        return {"status": "ok"}

    async def _add_request(self, origin: Origin, make: Callable[[], Recorded]) -> None:
        is_kept = await self._append(self._folder.recorded, origin, lambda hide: make().hidden(hide))
        self.kept, self.lost = self.kept + is_kept, self.lost + (not is_kept)

    async def _append(self, path: Path, origin: Origin, make: Callable[[Redact], BaseModel]) -> bool:
        def hide(text: str) -> str:
            for key in origin.keys:
                text = text.replace(key, "[key]")
            return self._redact(text)

        def write() -> bool:
            try:
                record = make(hide)
                with self._writing:
                    append_record(path, record, sync=False)
            except Exception as error:
                if (cause := _cause(error)) not in self._causes and len(self._causes) < _MOST_CAUSES:
                    self._causes.add(cause)
                    self._note(f"A request was answered, and not recorded: {cause}")
                return False
            return True

        return await asyncio.shield(asyncio.wrap_future(self._threads.submit(write)))


def _cause(error: Exception) -> str:
    if type(error) in (ValueError, NotText) or isinstance(error, OSError):
        return str(error)
    # Another error's words may quote what was not redacted.
    return "env.redact failed" if isinstance(error, ReactuneError) else type(error).__name__
