"""The OpenAI-compatible routes."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter

from reactune.config.schema import Config
from reactune.core.records import Episode
from reactune.envs.base import Session
from reactune.rollout.actions import as_observation
from reactune.rollout.arms import Live
from reactune.rollout.loop import OnStep, run_episode
from reactune.rollout.plans import Job
from reactune.stages.serve.guard import Refusal
from reactune.stages.serve.protocol import Completion, Responder, offered_tools, task_of
from reactune.stages.serve.streams import event_stream, outcome
from reactune.tools.tool import Arguments, Tool
from reactune.wire.openai_chat import ChatRequest


def chat_routes(live: Live, config: Config) -> APIRouter:
    router, started = APIRouter(prefix="/v1"), int(time.time())
    own, student = live.arm.agent, live.arm.student

    async def is_allowed(tool: Tool, arguments: Arguments) -> bool:
        return tool.name in config.serve.allow

    @router.get("/models")
    async def models() -> dict[str, Any]:
        """The one model that is served."""
        return {"object": "list", "data": [await model(live.arm.name)]}

    @router.get("/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        """The student, which answers to any name."""
        return {"id": name, "object": "model", "created": started, "owned_by": "reactune"}

    @router.post("/chat/completions", response_model=Completion)
    async def complete(request: ChatRequest) -> Any:
        """Run one episode. With `stream`, each step arrives as it happens."""
        try:
            task, start = task_of(request)
            tools: Sequence[Tool] = offered_tools(request)
        except ValueError as error:
            raise Refusal(400, "invalid_request", str(error)) from None
        for step in start:
            step.observation = as_observation(step.observation or "", own.config)
        agent = student.agent(own.env, config, tools) if student and request.tools else own
        seed = secrets.randbits(32) if request.seed is None else request.seed
        policy = agent.policy(live.model, request.temperature or 0.0, seed)

        async def run(on_step: OnStep) -> Episode:
            session = Session() if request.tools else agent.start(task)
            session.permit = is_allowed
            if request.tools:
                session.tools = agent.prompt.tools
            return await run_episode(
                Job(task, start=start), session, policy, own.config, source="student", on_step=on_step
            )

        responder = Responder(live.arm.name, agent.prompt.tools if request.tools else [])
        if not request.stream:
            return responder.completion(await outcome(run))
        with_usage = bool((request.stream_options or {}).get("include_usage"))
        return event_stream(
            run,
            [responder.chunk({"role": "assistant", "content": ""})],
            responder.step_chunk,
            lambda episode: responder.last_chunks(episode, with_usage=with_usage),
        )

    return router
