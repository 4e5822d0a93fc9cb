"""`reactune serve`: the student behind its guard, alone or with its teacher."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from pathlib import Path
from typing import Protocol, cast, get_args

import uvicorn
from starlette.routing import Route
from starlette.types import ASGIApp

from reactune.config.keys import check_provider
from reactune.config.schema import Config
from reactune.core.errors import InputError, did_you_mean
from reactune.core.records import Key
from reactune.core.secrets import api_key
from reactune.envs.safeguards import check_effects
from reactune.evaluation.arms import FEW_SHOT, TEACHER, Live, few_shot_exemplars, live_arm
from reactune.rollout.context import RunContext
from reactune.server.api.memory import Memory
from reactune.server.api.routes import Teacher, chat_routes
from reactune.server.app import OPEN_PATHS, OTHER_PATHS, build_app
from reactune.server.dispatcher import Mode
from reactune.server.guard import Guard, is_loopback
from reactune.server.listening import KEY_VARIABLE, listen, web_server
from reactune.server.metrics import Metrics
from reactune.server.proxy.provider import Provider
from reactune.server.proxy.student_proxy import StudentProxy
from reactune.server.recorder import Recorder
from reactune.server.retention import expiring
from reactune.server.students import Students
from reactune.server.ui.conversations import PageTraffic, conversation_routes
from reactune.server.ui.routes import page_routes


def _check_effects(run: RunContext) -> None:
    config, env, observer = run.config, run.env, run.observer
    names = [tool.name for tool in env.tools]
    if unknown := [name for name in config.serve.allow if name not in names]:
        raise InputError(f"serve.allow names {unknown[0]!r}, which is no tool. {did_you_mean(unknown[0], names)}")
    if held := [tool.name for tool in env.tools if tool.has_effects and tool.name not in config.serve.allow]:
        observer.note(f"These have effects, and will not run unless --allow names them: {', '.join(held)}.")
    try:
        check_effects(env)
    except InputError as unmarked:
        observer.note(str(unmarked))


def _check_mode(mode: str, config: Config) -> Mode:
    if mode not in get_args(Mode):
        raise InputError(f"There is no mode {mode!r}. {did_you_mean(mode, get_args(Mode))}")
    if mode != "alone" and not (config.record.base_url or config.teacher.model):
        raise InputError(
            f"The mode {mode} needs a teacher. Give your app's provider in --base-url, or set teacher.model."
        )
    return cast(Mode, mode)


class ServedRun(Protocol):
    """What a server needs of its run that lies above it."""

    def why_dropped(self) -> dict[Key, str]: ...
    def reopened(self, folder: Path) -> RunContext: ...


@asynccontextmanager
async def open_server(
    run: RunContext, above: ServedRun, host: str, mode: str, token: str, expire: Callable[[], None]
) -> AsyncIterator[uvicorn.Server]:
    """`token` opens the page's own routes. In front of a provider, the students load while requests are passed on."""
    config, known_mode = run.config, _check_mode(mode, run.config)
    if base_url := config.record.base_url if mode != "alone" else None:
        check_provider(base_url)
    else:
        _check_effects(run)

    async with AsyncExitStack() as opened:
        metrics, recorder, teacher = Metrics(), None, None
        if mode != "alone":
            recorder = await opened.enter_async_context(Recorder.open(run))
            metrics.watch_recorder(lambda: recorder.health)
            await opened.enter_async_context(expiring(run, expire))
        students = await opened.enter_async_context(
            aclosing(Students(run, above.reopened, known_mode, metrics, recorder))
        )
        if not base_url:
            await students.load_main()
        if recorder and not base_url:
            teacher = Teacher(await opened.enter_async_context(Live.open(TEACHER, run)), few_shot_exemplars(run))
        students.watch()
        untuned, loading = list[Live](), asyncio.Lock()

        async def few_shot() -> Live:
            async with loading:
                if not untuned:  # a second model in memory, so only once the page asks for it
                    untuned.append(await opened.enter_async_context(Live.open(FEW_SHOT, run)))
            return untuned[0]

        memory = await opened.enter_async_context(aclosing(Memory(config.serve)))
        pages = [
            page_routes(few_shot, run.env, run.folder, above.why_dropped),
            conversation_routes(opened.enter_context(closing(PageTraffic(run.folder, recorder))), students),
        ]
        page_paths = {route.path for page in pages for route in page.routes if isinstance(route, Route)}
        chats = [] if base_url else [chat_routes(live_arm(config), teacher, memory)]
        app: ASGIApp = build_app([*chats, *pages], students, metrics, recorder)
        if recorder and base_url:
            provider = await opened.enter_async_context(Provider.open(base_url))
            own = {*OPEN_PATHS, *OTHER_PATHS, *page_paths}
            app = StudentProxy(app, own, provider, recorder, metrics, known_mode, run)
        key, is_proxy = api_key(KEY_VARIABLE), bool(base_url)
        guard = Guard(
            students.around(app),
            config,
            key=key,
            token=token,
            page_paths=page_paths,
            on_loopback=is_loopback(host),
            is_proxy=is_proxy,
            open_paths=OPEN_PATHS,
            note=run.observer.note,
        )
        yield web_server(metrics.around(guard), server_header=not is_proxy, date_header=not is_proxy, interface="asgi3")


async def serve(run: RunContext, above: ServedRun, mode: str, host: str, port: int, expire: Callable[[], None]) -> None:
    token = secrets.token_urlsafe()

    def greet(url: str) -> None:
        places = f"The page is at {url}/?token={token} and the API at {url}/v1."
        run.observer.note(f"Serving {run.folder.path}. {places} Ctrl-C stops it.")

    await listen(open_server(run, above, host, mode, token, expire), host, port, greet, run.observer.note)
