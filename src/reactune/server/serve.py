"""`reactune serve`: the student behind its guard, alone or with its teacher."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from typing import cast, get_args

import uvicorn
from starlette.routing import Route
from starlette.types import ASGIApp

from reactune.cascade.arm import calibrated_gate, stored_calibration, threshold_gate
from reactune.cascade.doubts import learnt_episodes
from reactune.cascade.guardrails import Guardrails
from reactune.cascade.policy import Threshold
from reactune.cascade.successors import Successors
from reactune.cascade.wording import free_wording
from reactune.config.keys import check_provider
from reactune.config.schema import Config
from reactune.core.errors import InputError, did_you_mean
from reactune.core.records import FINISH
from reactune.core.secrets import api_key
from reactune.core.text import digest
from reactune.envs.safeguards import check_effects
from reactune.evaluation.arms import FEW_SHOT, TEACHER, Arm, Live, few_shot_exemplars, live_arm
from reactune.evaluation.report import Calibration
from reactune.models import open_model
from reactune.models.conversation_caches import ConversationCaches
from reactune.rollout.context import RunContext
from reactune.server.api.memory import Memory
from reactune.server.api.routes import Teacher, chat_routes
from reactune.server.app import OPEN_PATHS, OTHER_PATHS, build_app
from reactune.server.dispatcher import Dispatcher, Mode
from reactune.server.groups import Gates, Groups
from reactune.server.guard import Guard, is_loopback
from reactune.server.listening import KEY_VARIABLE, listen, web_server
from reactune.server.live_judge import LiveJudge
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


def _gates(student: Arm, calibration: Calibration | None, run: RunContext) -> Gates:
    """Without gates that hold for this student, it takes no step."""
    note, proven, on_trial = run.observer.note, threshold_gate(math.inf, run), None
    if least := run.config.cascade.threshold:
        note(f"The student acts at a confidence of {least:g} or more, by cascade.threshold. No log has tried that.")
        proven = threshold_gate(least, run)
    elif calibration:
        note(_what_is_open(calibration))
        proven, on_trial = calibrated_gate(calibration, run), calibrated_gate(calibration, run, on_trial=True)
    else:
        choose = f"reactune compare {run.folder.path} --arms cascade"
        note(f"The teacher takes every step, until this student has gates under these settings: {choose}")
    others = {FINISH, *(tool.name for tool in run.env.tools)} - run.env.reads
    reads = Threshold(proven.least, {**proven.by_tool, **dict.fromkeys(map(str.lower, others), math.inf)})
    return Gates(proven, on_trial or proven, reads, digest(student.identity(run), repr(proven), repr(on_trial)))


def _what_is_open(calibration: Calibration) -> str:
    if least := calibration.threshold:
        return f"The student acts at a confidence of {least:g} or more, and the teacher takes the other steps."
    if not calibration.is_open:
        return f"The teacher takes every step. {calibration.missing}"
    proven = ", ".join(one.name for one in calibration.routes if one.threshold) or "none"
    has_trial = any(one.trial_threshold for one in calibration.routes)
    trial = " The student also replies in a share of the conversations, which grows as you post outcomes."
    return f"The routes that are open: {proven}.{trial if has_trial else ''}"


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
        live = replace(live, model=ConversationCaches(live.model))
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
        calibration = stored_calibration(live.arm, run)
        free = calibration.free_wording if calibration else free_wording(learnt_episodes(live.arm.student, run))
        successors = Successors(learnt_episodes(live.arm.student, run) if mode == "cascade" else ())
        metrics = Metrics(tool.name for tool in live.arm.agent.prompt.tools)
        dispatcher = Dispatcher(
            known_mode, free, successors, metrics, recorder, config.serve.concurrency, run.observer.note
        )
        if recorder and mode == "cascade":
            dispatcher.groups = groups = Groups(_gates(live.arm, calibration, run), recorder, run)
            metrics.watch(groups.standing)
            if config.score.uses_judge and config.cascade.control_share:
                judge = LiveJudge(open_model(config.judge, spending=run.folder.spending), groups, run)
                dispatcher.judge = await opened.enter_async_context(aclosing(judge))
        opened.push_async_callback(dispatcher.aclose)
        memory = await opened.enter_async_context(aclosing(Memory(config.serve)))
        page = page_routes(open_side, run.env, run.folder, why_dropped, dispatcher.groups)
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
