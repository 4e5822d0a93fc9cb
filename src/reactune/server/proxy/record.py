"""`reactune record`: a proxy that hands every request to the app's provider, and keeps the chats among them."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from reactune.core.secrets import api_key
from reactune.core.text import digest, from_json
from reactune.rollout.context import RunContext
from reactune.server import feedback
from reactune.server.api.protocol import OURS
from reactune.server.api.stored_responses import StoredResponses
from reactune.server.guard import Guard, is_loopback
from reactune.server.health import health
from reactune.server.listening import KEY_VARIABLE, listen, web_server
from reactune.server.proxy.callers import caller_of
from reactune.server.proxy.provider import Provider, is_chat
from reactune.server.recorder import Origin, Recorder
from reactune.server.retention import expiring


@dataclass
class Proxy:
    provider: Provider
    recorder: Recorder

    def __post_init__(self) -> None:
        self._stored = StoredResponses(self.recorder.store.sealed_responses)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, recorder = Request(scope, receive), self.recorder
        body = await request.body()
        if scope["path"] == "/health":  # it needs no key, so it is never passed on
            return await JSONResponse(health(recorder.health))(scope, receive, send)
        if request.method == "POST" and scope["path"] in feedback.PATHS:
            return await (await feedback.take_feedback(recorder.store, body))(scope, receive, send)
        origin = Origin.of(request)
        if is_chat(request) and f"_{OURS}".encode() in body:
            body = await run_in_threadpool(self._for_provider, request, origin, body)
        return await self.provider.pass_on(request, body, send, lambda reply: recorder.add(origin, body, reply))

    def _for_provider(self, request: Request, origin: Origin, body: bytes) -> bytes:
        """After a step back from a cascade, an app may still go on from a student's response."""
        if not isinstance(given := from_json(body.decode(errors="replace")), dict):
            return body
        origin.earlier = [digest(name) for name in [given.get("previous_response_id")] if name]
        fields = self._stored.resolve(caller_of(request), given).for_provider
        return body if fields is given else json.dumps(fields).encode()


@asynccontextmanager
async def open_proxy(run: RunContext, host: str, expire: Callable[[], None]) -> AsyncIterator[uvicorn.Server]:
    async with (
        Recorder.open(run) as recorder,
        Provider.open(str(run.config.record.base_url)) as provider,
        expiring(run, expire),
    ):
        guard = Guard(
            Proxy(provider, recorder),
            run.config,
            key=api_key(KEY_VARIABLE),
            on_loopback=is_loopback(host),
            is_proxy=True,
            open_paths={"/health"},
            note=run.observer.note,
        )
        yield web_server(guard, server_header=False, date_header=False)


async def record(run: RunContext, host: str, port: int, expire: Callable[[], None]) -> None:
    def greet(url: str) -> None:
        run.observer.note(f"Recording into {run.folder.path}. Point your app at {url}/v1. Ctrl-C stops it.")

    await listen(open_proxy(run, host, expire), host, port, greet, run.observer.note)
