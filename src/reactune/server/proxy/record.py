"""`reactune record`: a proxy that hands every request to the app's provider, and keeps the chats among them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from reactune.core.secrets import api_key
from reactune.rollout.context import RunContext
from reactune.server.guard import Guard, is_loopback
from reactune.server.listening import KEY_VARIABLE, listen, web_server
from reactune.server.proxy.provider import Provider
from reactune.server.recorder import Origin, Recorder


@dataclass
class Proxy:
    provider: Provider
    recorder: Recorder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, recorder = Request(scope, receive), self.recorder
        body = await request.body()
        match request.method, scope["path"]:
            case _, "/health":  # it needs no key, so it is never passed on
                health = {"status": "ok", "recorded": recorder.kept, "not_recorded": recorder.lost}
                await JSONResponse(health)(scope, receive, send)
            case "POST", "/feedback" | "/v1/feedback":
                await JSONResponse(recorder.add_feedback(body))(scope, receive, send)
            case _:
                await self.provider.pass_on(
                    request, body, send, lambda reply: recorder.add(Origin.of(request), body, reply)
                )


@asynccontextmanager
async def open_proxy(run: RunContext, host: str) -> AsyncIterator[uvicorn.Server]:
    with Recorder.open(run) as recorder:
        async with Provider.open(str(run.config.record.base_url)) as provider:
            key, proxy = api_key(KEY_VARIABLE), Proxy(provider, recorder)
            guard = Guard(
                proxy,
                run.config,
                key=key,
                on_loopback=is_loopback(host),
                is_proxy=True,
                open_paths={"/health"},
                note=run.observer.note,
            )
            yield web_server(guard, server_header=False, date_header=False)


async def record(run: RunContext, host: str, port: int) -> None:
    def greet(url: str) -> None:
        run.observer.note(f"Recording into {run.folder.path}. Point your app at {url}/v1. Ctrl-C stops it.")

    await listen(open_proxy(run, host), host, port, greet, run.observer.note)
