"""Passing on a chat in which a student has taken turns, to a provider that wants its own marks on each."""

import json
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.types import Message, Send

from reactune.models.api.endpoint import Refusal
from reactune.providers.placeholders import demanded_by, with_placeholders
from reactune.providers.raw_chat import Json

PassOn = Callable[[bytes, Send], Awaitable[None]]


class Forwarder:
    """A provider says what it wants only by refusing a request, and others refuse the placeholders."""

    def __init__(self) -> None:
        self._demands: dict[str, set[str]] = {}  # by model, as a gateway has those of many providers

    async def send(self, fields: Json, body: bytes, send: Send, pass_on: PassOn) -> None:
        """`body` spells `fields`. The app sees a refusal only if placeholders cannot answer it."""
        if not isinstance(messages := fields.get("messages"), list):
            return await pass_on(body, send)
        model = str(fields.get("model"))
        demands = self._demands.get(model, set())
        while True:
            filled = with_placeholders(messages, demands)
            if filled != messages:
                body = (await run_in_threadpool(json.dumps, fields | {"messages": filled})).encode()
            reply = _RefusalHeldBack(send)
            await pass_on(body, reply)
            demands = demands | demanded_by(reply.cause)
            if with_placeholders(messages, demands) == filled:
                return await reply.release()
            self._demands[model] = demands


class _RefusalHeldBack:
    """Sends any response but a 400 on as it comes."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._held: list[Message] = []

    async def __call__(self, message: Message) -> None:
        if self._held or message.get("status") == 400:
            self._held.append(message)
        else:
            await self._send(message)

    @property
    def cause(self) -> str:
        body = b"".join(message.get("body", b"") for message in self._held)
        return Refusal(400, body.decode(errors="replace"), "").message

    async def release(self) -> None:
        for message in self._held:
            await self._send(message)
