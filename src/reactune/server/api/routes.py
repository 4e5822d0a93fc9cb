"""The OpenAI-compatible routes."""

import secrets
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool

from reactune.core.records import Episode, Example, Step, Task
from reactune.envs.base import Session
from reactune.envs.safeguards import can_run
from reactune.evaluation.arms import TEACHER, Live, as_student
from reactune.logs.recorded import user_of
from reactune.models.base import Model
from reactune.providers.openai_chat import ChatRequest
from reactune.providers.openai_responses import ResponsesRequest
from reactune.providers.raw_chat import Json
from reactune.rollout.agent import Agent
from reactune.rollout.loop import OnStep, play
from reactune.rollout.plans import Job
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.confidence import Rating
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.rollout.policies.required import RequiredCall
from reactune.rollout.policies.structured import JsonReply
from reactune.server.api.limits import StopAt, TokenLimit
from reactune.server.api.memory import Memory
from reactune.server.api.protocol import (
    Completion,
    Responder,
    conversation_of,
    offered_tools,
    reply_schema,
    required_tools,
)
from reactune.server.api.responses import ResponseWriter
from reactune.server.api.stored_responses import StoredResponses
from reactune.server.api.streams import Runner, event_stream, outcome
from reactune.server.groups import Ticket
from reactune.server.guard import Refusal
from reactune.server.loading import Served
from reactune.server.proxy.callers import caller_of
from reactune.server.recorder import Origin
from reactune.server.students import MAIN, students_of
from reactune.tools.tool import Tool, canonical


@dataclass(frozen=True)
class Teacher:
    live: Live
    exemplars: Sequence[Example]

    def agent(self, tools: Sequence[Tool] | None) -> Agent:
        own = self.live.arm.agent
        return (
            own
            if tools is None
            else Agent.build(own.env, own.config, "few-shot", exemplars=self.exemplars, tools=tools)
        )


def _system_prompt(given: str, served: Served) -> str:
    """As the student met it in training: in place of the instructions if it learnt so, and else after them."""
    own, student = served.live.arm.agent, served.live.arm.student
    told = own.env.instructions
    if not given or given == own.prompt.system:
        return ""
    if told in given:
        return given
    both = f"{told}\n\n{given}"
    stands_alone = student and student.own_systems and not served.guardrails.template.has_fixed_parts(both)
    return given if stands_alone else both


def chat_routes(name: str, teacher: Teacher | None, memory: Memory) -> APIRouter:
    """`name` is that of the student's arm."""
    router, started, stored = APIRouter(prefix="/v1"), int(time.time()), StoredResponses()

    @router.get("/models")
    async def models() -> dict[str, Any]:
        """The one model that is served."""
        return {"object": "list", "data": [await model(name)]}

    @router.get("/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        """The student, which answers to any name."""
        return {"id": name, "object": "model", "created": started, "owned_by": "reactune"}

    @router.post("/chat/completions", response_model=Completion)
    async def complete(request: ChatRequest, http: Request) -> Any:
        """Take the agent's next turn in a conversation. With `stream`, each step arrives as it happens."""
        run, responder = await run_in_threadpool(next_turn, request, http, "chatcmpl-")
        if not request.stream:
            return responder.completion(await outcome(run))
        with_usage = bool((request.stream_options or {}).get("include_usage"))
        return event_stream(
            run,
            [responder.first_chunk()],
            responder.step_chunk,
            lambda episode: responder.last_chunks(episode, with_usage=with_usage),
        )

    @router.post("/responses")
    async def respond(request: ResponsesRequest, http: Request) -> Any:
        """The same, in the shape of the Responses API. A request holds the whole chat, or references to it."""
        caller = caller_of(http)
        try:
            held = stored.items_named_in(caller, request.model_dump(include={"input"}))
            chat = await run_in_threadpool(request.as_chat, held)
            run, responder = await run_in_threadpool(next_turn, chat, http, "resp_")
        except ValueError as error:
            raise Refusal(400, "invalid_request", str(error)) from None
        writer = ResponseWriter(responder, request.model_dump(exclude={"input"}, exclude_none=True))

        def last_events(episode: Episode) -> list[Json]:
            events = writer.last_events(episode)
            stored.add_items(caller, events[-1]["response"]["output"])
            return events

        if not request.stream:
            return last_events(await outcome(run))[-1]["response"]
        return event_stream(run, [writer.first_event()], writer.step_event, last_events, writer.failure_event)

    def next_turn(request: ChatRequest, http: Request, id_prefix: str) -> tuple[Runner, Responder]:
        served, origin = students_of(http)[MAIN], Origin.of(http)
        live, guardrails, dispatcher, config = (
            served.live,
            served.guardrails,
            served.dispatcher,
            served.dispatcher.config,
        )
        own, student, origin.user = live.arm.agent, live.arm.student, user_of({"user": request.user})
        try:
            said, form = conversation_of(request, own.prompt.tools)
            offered = offered_tools(request, own.prompt.tools, in_text=bool(form))
            last_said = next(filter(None, (step.user_message for step in reversed(said.steps))), said.question)
            if offered is None and guardrails.is_about_a_chat(last_said):
                offered = []
            agent = (
                as_student(student.agent(own.env, config, offered), config) if student and offered is not None else own
            )
            required, schema = required_tools(request, agent.prompt.tools), reply_schema(request)
        except ValueError as error:
            raise Refusal(400, "invalid_request", str(error)) from None
        task = Task(id="", question=said.question, history=said.history, system=_system_prompt(said.system, served))
        marks = origin.marks.with_turns(said, len(said.steps), origin.user)
        caller_runs_tools = offered is not None or not can_run(own.env, task)
        sent = [canonical(step, agent.prompt.tools) for step in said.steps]

        def within_limits(player: Agent, model: Model, start: Sequence[Step], rating: Rating | None) -> Policy:
            limit = request.max_completion_tokens or request.max_tokens
            model = TokenLimit(model, limit) if limit else model
            # Its threshold was chosen for the steps that it finds most probable.
            temperature = 0.0 if rating and teacher else request.temperature or 0.0
            seed = secrets.randbits(32) if request.seed is None else request.seed
            if rating and required:  # its own turn may not be the one that is sent, so it is written to its end
                rating = replace(rating, needs=None)
            chosen = player.policy(model, temperature, seed, rating=rating)
            actor = ModelPolicy(
                model,
                player.prompt,
                player.config.max_reply_tokens,
                temperature,
                seed,
                None,
                rating,
                player.constrained,
            )
            if required:
                chosen = RequiredCall(actor, required, len(start), own.prompt.tools)
            if request.stop:
                chosen = StopAt(chosen, request.stop)
            return chosen if schema is None else JsonReply(chosen, actor, schema)

        def policy(start: Sequence[Step], ticket: Ticket) -> Policy:
            def students(rating: Rating) -> Policy:
                return guardrails.around(within_limits(agent, live.model, start, rating), agent, said.later_rules)

            def teachers() -> Policy:
                assert teacher
                return within_limits(teacher.agent(offered), teacher.live.model, start, None)

            return dispatcher.policy(origin, ticket, students, teachers, agent.prompt.tools)

        async def until_a_call(ticket: Ticket, on_step: OnStep) -> tuple[Episode, int]:
            session = Session()
            session.tools = agent.prompt.tools
            episode = await play(
                Job(task, start=sent), session, policy(sent, ticket), agent.config, source="student", on_step=on_step
            )
            return episode, len(sent)

        async def is_allowed(step: Step) -> bool:
            if step.tool in config.serve.allow:
                memory.claim_effect(request.user, task, sent, step)
            return step.tool in config.serve.allow

        async def to_the_reply(ticket: Ticket, on_step: OnStep) -> tuple[Episode, int]:
            start, held = memory.recall(request.user, task, sent)
            async with AsyncExitStack() as on_failure:
                session = await on_failure.enter_async_context(aclosing(held or agent.start(task)))
                session.permit = is_allowed
                if not held:
                    await session.restore(start)
                episode = await play(
                    Job(task, start=start),
                    session,
                    policy(start, ticket),
                    agent.config,
                    source="student",
                    on_step=on_step,
                )
                if episode.steps and episode.stop_reason != "error":
                    on_failure.pop_all()
                    memory.remember(request.user, task, episode.steps, session)
            return episode, len(start)

        async def run(on_step: OnStep) -> Episode:
            ticket = await dispatcher.ticket(origin, marks, Episode.of(task, source="student", steps=sent))
            episode, start = await (until_a_call if caller_runs_tools else to_the_reply)(ticket, on_step)
            schemas = [tool.schema for tool in offered or ()]
            await dispatcher.finish(origin, ticket, episode, schemas, id_prefix + responder.name, start)
            return episode

        responder = Responder(
            TEACHER if dispatcher.mode == "shadow" else live.arm.name,
            agent.prompt.tools if caller_runs_tools else [],
            form,
        )
        return run, responder

    return router
