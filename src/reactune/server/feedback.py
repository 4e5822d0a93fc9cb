"""The route by which an app says how a conversation went."""

import asyncio
import time
from functools import partial
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError
from starlette.responses import JSONResponse

from reactune.core.text import digest
from reactune.server.guard import Refusal
from reactune.server.store import Store
from reactune.traffic.linking import conversation_id
from reactune.traffic.verdicts import add_verdict

PATHS = ("/feedback", "/v1/feedback")
# After an outage, the conversation may still be waiting in another replica's memory.
_SECONDS_TO_CATCH_UP, _SECONDS_BETWEEN_TRIES = 60, 5


class _Verdict(BaseModel):
    id: str = Field(min_length=1, validation_alias=AliasChoices("id", "conversation_id", "response_id"))
    reward: float = Field(ge=0, le=1, validation_alias=AliasChoices("reward", "success"))


async def take_feedback(store: Store, body: bytes) -> JSONResponse:
    try:
        verdict = _Verdict.model_validate_json(body)
    except ValidationError:
        example = '{"id": "the id of a response", "success": true}'
        raise Refusal(400, "invalid_request", f"Expected {example}, or a reward from 0 to 1.") from None
    add = partial(add_verdict, name=digest(verdict.id), reward=verdict.reward, when=time.time())

    def is_catching_up() -> bool:
        return not store.is_up or time.monotonic() < store.came_back + _SECONDS_TO_CATCH_UP

    def try_again_if_unknown(tried: asyncio.Future[Any]) -> None:
        if not (tried.exception() or tried.result()) and is_catching_up():
            loop = asyncio.get_running_loop()
            loop.call_later(_SECONDS_BETWEEN_TRIES, lambda: store.write(add).add_done_callback(try_again_if_unknown))

    written = store.write(add)
    written.add_done_callback(try_again_if_unknown)
    await store.settle(written)
    if written.done() and written.exception():
        raise Refusal(503, "store_down", "The feedback was not saved, as the store of traffic is down.")
    if written.done() and (found := written.result()):
        return JSONResponse({"status": "ok", "conversation": conversation_id(found.number)})
    if is_catching_up():
        return JSONResponse({"status": "queued"}, 202)
    advice = "Give the id of a response, or the one that the app sent in X-Reactune-Conversation."
    raise Refusal(404, "unknown_id", f"No recorded conversation has that id. {advice}")
