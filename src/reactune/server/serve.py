"""`reactune serve`: the student behind its guard, alone or with its teacher."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import cast, get_args

import uvicorn
from starlette.routing import Route
from starlette.types import ASGIApp

from reactune.cascade.arm import stored_calibration, threshold_gate
from reactune.cascade.guardrails import Guardrails
from reactune.cascade.policy import Gate, Threshold
from reactune.config.keys import check_provider
from reactune.config.schema import Config
from reactune.core.errors import InputError, did_you_mean
from reactune.core.secrets import api_key
from reactune.envs.safeguards import check_effects
from reactune.evaluation.arms import FEW_SHOT, TEACHER, Arm, Live, few_shot_exemplars, live_arm
from reactune.rollout.context import RunContext
from reactune.server.api.memory import Memory
from reactune.server.api.routes import Teacher, chat_routes
from reactune.server.app import OPEN_PATHS, OTHER_PATHS, build_app
from reactune.server.dispatcher import Dispatcher, Mode
from reactune.server.guard import Guard, is_loopback
from reactune.server.listening import KEY_VARIABLE, listen, web_server
from reactune.server.metrics import Metrics
from reactune.server.proxy.provider import Provider
from reactune.server.proxy.student_proxy import StudentProxy
from reactune.server.recorder import Recorder
from reactune.server.ui.library import WhyDropped
from reactune.server.ui.routes import Side, page_routes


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


def _gate(student: Arm, run: RunContext) -> Gate:
    """Without a threshold that holds for this student, it takes no step."""
    note, calibration = run.observer.note, stored_calibration(student, run)
    if least := run.config.cascade.threshold:
        note(f"The student acts at a confidence of {least:g} or more, by cascade.threshold. Its loss has no bound.")
    elif calibration and (least := calibration.threshold):
        note(f"The student acts at a confidence of {least:g} or more, and the teacher takes the other steps.")
    elif calibration:
        note(f"The teacher takes every step. {calibration.missing}")
    else:
        choose = f"reactune compare {run.folder.path} --arms cascade"
        note(f"The teacher takes every step, until this student has a threshold under these settings: {choose}")
    return threshold_gate(least or math.inf, run)


@asynccontextmanager
async def open_server(
    run: RunContext, host: str, mode: str, why_dropped: WhyDropped, token: str
) -> AsyncIterator[uvicorn.Server]:
    """`token` opens the page's own routes."""
    config, known_mode = run.config, _check_mode(mode, run.config)
    if base_url := config.record.base_url if mode != "alone" else None:
        check_provider(base_url)
    else:
        _check_effects(run)

    if mode != "alone":
        config.student_server.retries = 0  # the teacher answers sooner than a retry would

    async with AsyncExitStack() as opened:
        recorder = opened.enter_context(Recorder.open(run)) if mode != "alone" else None
        live = await opened.enter_async_context(Live.open(live_arm(config), run))
        assert live.arm.student
        guardrails = Guardrails(live.arm.student, run, has_teacher=mode != "alone")
        sides, loading = {"tuned": live}, asyncio.Lock()

        async def open_side(side: Side) -> Live:
            async with loading:
                if side not in sides:  # a second model in memory, so only once the page asks for it
                    sides[side] = await opened.enter_async_context(Live.open(FEW_SHOT, run))
            return sides[side]

        teacher = None
        if recorder and not base_url:
            teacher = Teacher(await opened.enter_async_context(Live.open(TEACHER, run)), few_shot_exemplars(run))
        gate = _gate(live.arm, run) if mode == "cascade" else Threshold(math.inf)
        metrics = Metrics(tool.name for tool in live.arm.agent.prompt.tools)
        dispatcher = Dispatcher(known_mode, gate, metrics, recorder, config.serve.concurrency, run.observer.note)
        opened.push_async_callback(dispatcher.aclose)
        memory = await opened.enter_async_context(aclosing(Memory(config.serve)))
        page = page_routes(open_side, run.env, run.folder, why_dropped)
        page_paths = {route.path for route in page.routes if isinstance(route, Route)}
        app: ASGIApp = build_app(
            [chat_routes(live, guardrails, teacher, dispatcher, memory, config), page], dispatcher, guardrails
        )
        if recorder and base_url:
            provider = await opened.enter_async_context(Provider.open(base_url))
            own = {*OPEN_PATHS, *OTHER_PATHS, *page_paths}
            app = StudentProxy(app, own, provider, live, guardrails, dispatcher, recorder, config.serve)
        key, is_proxy = api_key(KEY_VARIABLE), bool(base_url)
        guard = Guard(
            app,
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


async def serve(run: RunContext, mode: str, host: str, port: int, why_dropped: WhyDropped) -> None:
    token = secrets.token_urlsafe()

    def greet(url: str) -> None:
        places = f"The page is at {url}/?token={token} and the API at {url}/v1."
        run.observer.note(f"Serving {run.folder.path}. {places} Ctrl-C stops it.")

    await listen(open_server(run, host, mode, why_dropped, token), host, port, greet, run.observer.note)
