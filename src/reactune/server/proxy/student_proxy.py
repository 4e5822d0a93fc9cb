"""The student in front of an app's provider. Each request is one turn, and the app runs its own tools."""

import json
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reactune.cascade.guardrails import Guardrails
from reactune.cascade.policy import TOO_LONG, decide, no_proposal, why_handed_over
from reactune.config.schema import ServeConfig
from reactune.core.records import FINISH, Episode, Step
from reactune.core.text import well_formed_json
from reactune.evaluation.arms import Live
from reactune.providers.raw_chat import Json
from reactune.providers.replies import events_of, reply_turns
from reactune.rollout.actions import as_bound, calls_or_reply
from reactune.rollout.policies.base import Policy
from reactune.server.api.protocol import Responder, Trace
from reactune.server.api.stored_responses import StoredResponses
from reactune.server.dispatcher import Dispatcher
from reactune.server.guard import Refusal
from reactune.server.proxy.callers import AcceptedCallers, caller_of
from reactune.server.proxy.forwarding import Forwarder
from reactune.server.proxy.provider import Keep, Provider, is_chat
from reactune.server.proxy.requests import allows, read_request, reply_steps
from reactune.server.proxy.student_replies import student_reply
from reactune.server.recorder import Origin, Recorder
from reactune.tools.tool import Tool, canonical

_NOT_ITS_JOB = "not the student's job"


@dataclass
class _Asked:
    request: Request
    send: Send
    origin: Origin
    caller: str
    body: bytes
    """As the provider is to get it."""
    fields: Json = field(default_factory=dict)
    later_rules: Sequence[str] = ()


@dataclass
class StudentProxy:
    app: ASGIApp
    own_paths: Container[str]
    """Those of `app`. Any other is the provider's."""
    provider: Provider
    live: Live
    guardrails: Guardrails
    dispatcher: Dispatcher
    recorder: Recorder
    settings: ServeConfig

    def __post_init__(self) -> None:
        self._stored, self._accepted = StoredResponses(self.settings.conversations), AcceptedCallers()
        self._forwarder = Forwarder()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in self.own_paths:
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        if not is_chat(request):
            return await self.provider.pass_on(request, body, send)
        asked = _Asked(request, send, Origin.of(request), caller_of(request), body)
        try:
            episode = await run_in_threadpool(self._read, asked)
        except Refusal:
            raise
        except Exception:  # what is wrong with a request is for the provider to say, as it is under `record`
            episode = None
        if not episode:
            return await self._leave_to_provider(asked, TOO_LONG if self._is_too_long(asked) else _NOT_ITS_JOB)
        return await (self._shadow if self.dispatcher.mode == "shadow" else self._cascade)(asked, episode)

    def _is_too_long(self, asked: _Asked) -> bool:
        return len(asked.body) > self.settings.max_body_bytes

    def _read(self, asked: _Asked) -> Episode | None:
        """None for a request that is of another agent, or that asks for what a student cannot give."""
        given = json.loads(asked.body)
        fields = self._stored.for_provider(asked.caller, given)
        if fields is not given:
            asked.body = json.dumps(fields).encode()
        if self._is_too_long(asked):
            return None
        asked.fields = well_formed_json(fields)
        read = read_request(asked.request.scope["path"], self._stored.for_student(asked.caller, asked.fields))
        if not read:
            return None
        (task, said), tools = read, self.live.arm.agent.prompt.tools
        if not self.guardrails.is_its_job(task.tools):
            return None
        asked.later_rules = said.later_rules
        return Episode.of(task, source="student", steps=[canonical(step, tools) for step in said.steps])

    def _student(self, asked: _Asked) -> Policy:
        agent = self.live.arm.agent
        return self.guardrails.around(
            agent.policy(self.live.model, rated=True), agent, asked.later_rules, has_own_prompt=True
        )

    def _offered(self, episode: Episode) -> list[Tool]:
        """Those that the student knows. With any other on offer, it takes no step."""
        names = {tool["function"]["name"].lower() for tool in episode.tools}
        return [tool for tool in self.live.arm.agent.prompt.tools if tool.name.lower() in names]

    async def _teachers(self, asked: _Asked, reply: bytes) -> list[Step]:
        """The steps of the provider's reply, if it is whole."""
        text = reply.decode(errors="replace")
        steps = as_bound(await run_in_threadpool(reply_steps, text), self.live.arm.agent.prompt.tools)
        if steps and "input" in asked.fields and asked.fields.get("store") is not False:
            self._stored.add_items(asked.caller, await run_in_threadpool(lambda: reply_turns(events_of(text))))
        return [step.model_copy(update={"author": "teacher"}) for step in steps]

    async def _pass_on(self, asked: _Asked, keep: Keep, trace: Callable[[], Json]) -> None:
        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._accepted.note_status(asked.caller, message["status"])
            await asked.send(message)

        pass_on = partial(self.provider.pass_on, asked.request, keep=keep, trace=trace)
        await self._forwarder.send(asked.fields, asked.body, send, pass_on)

    async def _leave_to_provider(self, asked: _Asked, doubt: str) -> None:
        metrics = self.dispatcher.metrics
        metrics.count_step(Step(author="teacher", doubt=doubt))
        if self.dispatcher.mode == "cascade":
            metrics.count_handover(doubt)
        else:
            metrics.not_shadowed.inc()
        await self._pass_on(asked, partial(self.recorder.add, asked.origin, asked.body), lambda: _trace(None, doubt))

    async def _shadow(self, asked: _Asked, episode: Episode) -> None:
        async def keep(reply: bytes) -> None:
            if taken := await self._teachers(asked, reply):
                shadow.taken.set_result(taken)
            await self.recorder.add(asked.origin, asked.body, reply)

        with self.dispatcher.shadowing(asked.origin, episode, self._student(asked), self._offered(episode)) as shadow:
            await self._pass_on(asked, keep, lambda: _trace(shadow.confidence))

    async def _cascade(self, asked: _Asked, episode: Episode) -> None:
        async def keep(reply: bytes) -> None:
            if taken := await self._teachers(asked, reply):
                self._accepted.add(asked.caller)  # only now, since a gateway may put its refusal in a 200
                dispatcher.note(asked.origin, place, proposed, taken)
            await self.recorder.add(asked.origin, asked.body, reply, "teacher")

        dispatcher, place, tools = self.dispatcher, len(episode.steps), self._offered(episode)
        student = _Answering(dispatcher, self._student(asked), tools, asked.fields, asked.caller in self._accepted)
        decision = await decide(student, dispatcher.gate, episode)
        proposed = decision.proposed
        if not decision.is_students:
            return await self._pass_on(asked, keep, partial(_trace, proposed[0].confidence, why_handed_over(proposed)))
        episode.steps += decision.sign(proposed)
        episode.answer = proposed[0].input_text if proposed[0].tool == FINISH else None
        responder = Responder(self.live.arm.name, tools)
        whole, response = await run_in_threadpool(student_reply, asked.request, asked.fields, episode, responder)
        self._stored.add(asked.caller, asked.fields, whole)
        dispatcher.note(asked.origin, place, proposed, proposed)
        await self.recorder.add(asked.origin, asked.body, json.dumps(whole).encode(), "student")
        return await response(asked.request.scope, asked.request.receive, asked.send)


@dataclass
class _Answering(Policy):
    """The student's turn as the app would get it, and none where the provider would not have given one."""

    dispatcher: Dispatcher
    student: Policy
    tools: list[Tool]
    fields: Json
    is_key_accepted: bool

    async def next_steps(self, episode: Episode) -> list[Step]:
        if not self.is_key_accepted:
            return no_proposal("unconfirmed key")
        steps = calls_or_reply(as_bound(await self.dispatcher.propose(self.student, episode), self.tools))
        self.dispatcher.metrics.count_tokens("student", episode.usage)
        for number, step in enumerate(steps):
            step.parallel = bool(number)
        if not allows(self.fields, len(steps), episode.usage.completion_tokens):
            return no_proposal("past the request's limits")
        return steps


def _trace(confidence: float | None, doubt: str = "") -> Json:
    """Of a provider's reply, which is passed on before it is read. So its step says only who took it."""
    steps = [Step(author="teacher", confidence=confidence, doubt=doubt)]
    return Trace.of(steps, "finished", answered=True).model_dump()
