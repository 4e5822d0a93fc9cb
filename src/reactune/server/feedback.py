"""The route by which an app says how a conversation went."""

import asyncio
import time
from typing import NamedTuple

from pydantic import AliasChoices, BaseModel, Field, ValidationError
from sqlalchemy import Connection
from starlette.responses import JSONResponse

from reactune.core.text import digest
from reactune.server.guard import Refusal
from reactune.server.store import Store
from reactune.traffic.database import seconds_since_late
from reactune.traffic.linking import conversation_id
from reactune.traffic.verdicts import add_verdict

PATHS = ("/feedback", "/v1/feedback")
# After an outage, the conversation may still be waiting in another replica's memory.
_SECONDS_TO_CATCH_UP, _SECONDS_BETWEEN_TRIES = 60, 5


class _Verdict(BaseModel):
    id: str = Field(min_length=1, validation_alias=AliasChoices("id", "conversation_id", "response_id"))
    reward: float = Field(ge=0, le=1, validation_alias=AliasChoices("reward", "success"))


class _Tried(NamedTuple):
    conversation: int | None
    may_be_early: bool


async def take_feedback(store: Store, body: bytes) -> JSONResponse:
    try:
        verdict = _Verdict.model_validate_json(body)
    except ValidationError:
        example = '{"id": "the id of a response", "success": true}'
        raise Refusal(400, "invalid_request", f"Expected {example}, or a reward from 0 to 1.") from None
    name, when = digest(verdict.id), time.time()

    def add(connection: Connection) -> _Tried:
        found = add_verdict(connection, name, verdict.reward, when)
        since_an_outage = min(time.monotonic() - store.came_back, seconds_since_late(connection)) if store.is_up else 0
        return _Tried(found.number if found else None, not found and since_an_outage < _SECONDS_TO_CATCH_UP)

    def try_it() -> asyncio.Future[_Tried]:
        (tried := store.write(add)).add_done_callback(try_again_if_early)
        return tried

    def try_again_if_early(tried: asyncio.Future[_Tried]) -> None:
        if not tried.exception() and tried.result().may_be_early:
            asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_TRIES, try_it)

    await store.settle(first := try_it())
    if first.done() and first.exception():
        raise Refusal(503, "store_down", "The feedback was not saved, as the store of traffic is down.")
    if not first.done() or first.result().may_be_early:
        return JSONResponse({"status": "queued"}, 202)
    if number := first.result().conversation:
        return JSONResponse({"status": "ok", "conversation": conversation_id(number)})
    advice = "Give the id of a response, or the one that the app sent in X-Reactune-Conversation."
    raise Refusal(404, "unknown_id", f"No recorded conversation has that id. {advice}")
