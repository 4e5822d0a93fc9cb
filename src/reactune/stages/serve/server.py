"""Listening, and stopping cleanly."""

import asyncio
import signal
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager

import uvicorn

from reactune.core.errors import InputError, did_you_mean
from reactune.core.secrets import api_key
from reactune.rollout.arms import FEW_SHOT, Live, live_arm
from reactune.rollout.context import RunContext
from reactune.stages.serve.app import build_app
from reactune.stages.serve.guard import Guard, is_loopback
from reactune.stages.serve.memory import Memory
from reactune.stages.serve.page_routes import Side

KEY_VARIABLE = "REACTUNE_API_KEY"
_SECONDS_TO_FINISH = 20


@asynccontextmanager
async def open_server(run: RunContext, host: str) -> AsyncIterator[uvicorn.Server]:
    config, env, folder, observer = run.config, run.env, run.folder, run.observer
    names = [tool.name for tool in env.tools]
    if unknown := [name for name in config.serve.allow if name not in names]:
        raise InputError(f"serve.allow names {unknown[0]!r}, which is no tool. {did_you_mean(unknown[0], names)}")
    if held := [tool.name for tool in env.tools if tool.has_effects and tool.name not in config.serve.allow]:
        observer.note(f"These have effects, and will not run unless --allow names them: {', '.join(held)}.")
    try:
        env.check_effects()
    except InputError as unmarked:
        observer.note(str(unmarked))

    async with AsyncExitStack() as models:
        sides: dict[Side, Live] = {"tuned": await models.enter_async_context(Live.open(live_arm(config), run))}
        loading, memory = asyncio.Lock(), await models.enter_async_context(aclosing(Memory(config.serve)))

        async def open_side(side: Side) -> Live:
            async with loading:
                if side not in sides:  # a second model in memory, so only once the page asks for it
                    sides[side] = await models.enter_async_context(Live.open(FEW_SHOT, run))
            return sides[side]

        app = build_app(sides["tuned"], memory, open_side, config, folder)
        guarded = Guard(app, config.serve, key=api_key(KEY_VARIABLE), on_loopback=is_loopback(host))
        yield uvicorn.Server(
            uvicorn.Config(
                guarded, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH
            )
        )


async def serve(run: RunContext, host: str, port: int) -> None:
    if not is_loopback(host) and not api_key(KEY_VARIABLE):
        raise InputError(f"Others can reach {host or 'that address'}, so it needs a key. Put one in {KEY_VARIABLE}.")
    with _listen(host, port) as listener, ExitStack() as restore:
        async with open_server(run, host) as server:
            if threading.current_thread() is threading.main_thread():
                # Once it has drained, uvicorn raises the signal again. That is no failure, and the models must close.
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, server.handle_exit))
            url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            run.observer.note(
                f"Serving {run.folder.path}. The page is at {url} and the API at {url}/v1. Ctrl-C stops it."
            )
            await server.serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
