"""The student in front of an app's provider. Each request is one turn, and the app runs its own tools."""

import asyncio
import json
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reactune.cascade.bill import tokens_of
from reactune.cascade.guardrails import Guardrails
from reactune.cascade.policy import TOO_LONG, decide, no_proposal
from reactune.config.schema import ServeConfig
from reactune.core.records import FINISH, Charge, Episode, Step
from reactune.core.text import well_formed_json
from reactune.evaluation.arms import Live
from reactune.models.api.meter import estimate_tokens
from reactune.providers.charges import read_charge
from reactune.providers.raw_chat import Json
from reactune.providers.replies import events_of, reply_id, reply_turns
from reactune.rollout.actions import as_bound, calls_or_reply
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.confidence import Rating
from reactune.server.api.protocol import Responder, Trace
from reactune.server.api.stored_responses import StoredResponses
from reactune.server.dispatcher import CONTROL_GROUP, Dispatcher
from reactune.server.groups import Ticket
from reactune.server.guard import Refusal
from reactune.server.proxy.callers import AcceptedCallers, caller_of
from reactune.server.proxy.forwarding import Forwarder
from reactune.server.proxy.provider import Keep, Provider, is_chat
from reactune.server.proxy.requests import UNREADABLE, NotItsJob, allows, read_reply, read_request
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
    ids: list[str] = field(default_factory=list)
    """Of the response or the call that it goes on from."""


@dataclass(frozen=True)
class _Answer:
    events: list[Json]
    steps: list[Step]
    ids: list[str]
    """Of the response and its calls."""
    charge: Charge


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
        self._forwarder, self._known_tools = Forwarder(), self.live.arm.agent.prompt.tools
        self._said: set[str] = set()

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
        except Exception as error:  # what is wrong with a request is for the provider to say, as it is under `record`
            return await self._leave_to_provider(asked, str(error) if isinstance(error, NotItsJob) else UNREADABLE)
        ticket = self.dispatcher.ticket(asked.origin, episode, asked.ids)
        return await (self._cascade if ticket.gate else self._shadow)(asked, episode, ticket)

    def _read(self, asked: _Asked) -> Episode:
        given = json.loads(asked.body)
        asked.ids = [before] if isinstance(before := given.get("previous_response_id"), str) else []
        fields = self._stored.for_provider(asked.caller, given)
        if fields is not given:
            asked.body = json.dumps(fields).encode()
        if len(asked.body) > self.settings.max_body_bytes:
            raise NotItsJob(TOO_LONG)
        asked.fields = well_formed_json(fields)
        task, said = read_request(asked.request.scope["path"], self._stored.for_student(asked.caller, asked.fields))
        if not self.guardrails.is_its_job(task.tools):
            raise NotItsJob("it offers none of the student's tools")
        asked.later_rules = said.later_rules
        asked.ids += filter(None, said.call_ids[-1:] if said.steps and said.steps[-1].is_call else ())
        return Episode.of(task, source="student", steps=[canonical(step, self._known_tools) for step in said.steps])

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.dispatcher.warn(text)

    def _student(self, asked: _Asked, rating: Rating) -> Policy:
        agent = self.live.arm.agent
        return self.guardrails.around(
            agent.policy(self.live.model, rating=rating), agent, asked.later_rules, has_own_prompt=True
        )

    def _offered(self, episode: Episode) -> list[Tool]:
        """Those that the student knows."""
        names = {tool["function"]["name"].lower() for tool in episode.tools}
        return [tool for tool in self._known_tools if tool.name.lower() in names]

    def _read_answer(self, asked: _Asked, body: bytes) -> _Answer:
        """Not for the event loop, as a stream may be long."""
        events = events_of(body.decode(errors="replace"))
        said, charge = read_reply(events), read_charge(events) or Charge()
        steps = [one.model_copy(update={"author": "teacher"}) for one in as_bound(said.steps, self._known_tools)]
        if not charge.prompt_tokens:
            if self.dispatcher.groups and steps:
                self._say_once("A reply has no token counts, so its cost is an estimate. A stream needs include_usage.")
            charge.prompt_tokens, charge.completion_tokens = estimate_tokens(asked.fields), tokens_of(steps)
        return _Answer(events, steps, [reply_id(events), *said.call_ids], charge)

    async def _teachers(self, asked: _Asked, reply: bytes, ticket: Ticket, before: Episode | None) -> list[Step]:
        """Take note of the provider's reply. Return its steps, if it is whole."""
        answer = await run_in_threadpool(self._read_answer, asked, reply)
        if answer.steps and "input" in asked.fields and asked.fields.get("store") is not False:
            self._stored.add_items(asked.caller, await run_in_threadpool(reply_turns, answer.events))
        if answer.steps:
            self._accepted.add(asked.caller)  # only now, since a gateway may put its refusal in a 200
        after = before.model_copy(update={"steps": [*before.steps, *answer.steps]}) if before and answer.steps else None
        await self.dispatcher.answered(ticket, asked.origin, after, answer.ids, calls=1, charge=answer.charge)
        return answer.steps

    async def _pass_on(self, asked: _Asked, keep: Keep, trace: Callable[[], Json]) -> None:
        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._accepted.note_status(asked.caller, message["status"])
            await asked.send(message)

        pass_on = partial(self.provider.pass_on, asked.request, keep=keep, trace=trace)
        await self._forwarder.send(asked.fields, asked.body, send, pass_on)

    async def _leave_to_provider(self, asked: _Asked, cause: str) -> None:
        async def keep(reply: bytes) -> None:
            # It may go on from a conversation of the experiment, whose cost and outcome must not be lost.
            if groups and (member := groups.find(asked.origin, asked.ids)):
                await self._teachers(asked, reply, Ticket(member, None), None)
            await self.recorder.add(asked.origin, asked.body, reply)

        metrics, groups = self.dispatcher.metrics, self.dispatcher.groups
        doubt, cause = (TOO_LONG, "") if cause == TOO_LONG else (_NOT_ITS_JOB, cause)
        metrics.count_step(Step(author="teacher", doubt=doubt))
        if groups:
            metrics.count_handover(doubt)
        else:
            metrics.not_shadowed.inc()
        if cause:
            metrics.count_other_job(cause)
            self._say_once(f"A request is not the student's job, as {cause}. The provider answers such requests.")
        await self._pass_on(asked, keep, lambda: _trace(None, doubt) | ({"cause": cause} if cause else {}))

    async def _shadow(self, asked: _Asked, episode: Episode, ticket: Ticket) -> None:
        async def keep(reply: bytes) -> None:
            if taken := await self._teachers(asked, reply, ticket, episode):
                shadow.taken.set_result(taken)
            await self.recorder.add(asked.origin, asked.body, reply)

        student, doubt = partial(self._student, asked), CONTROL_GROUP if self.dispatcher.groups else ""
        with self.dispatcher.shadowing(asked.origin, episode, student, self._offered(episode)) as shadow:
            await self._pass_on(asked, keep, lambda: _trace(shadow.confidence, doubt))

    async def _cascade(self, asked: _Asked, episode: Episode, ticket: Ticket) -> None:
        async def keep(reply: bytes) -> None:
            if taken := await self._teachers(asked, reply, ticket, episode):
                dispatcher.note(asked.origin, episode, proposed, decision.sign(taken), "cascade")
            await self.recorder.add(asked.origin, asked.body, reply, "teacher")

        assert ticket.gate
        dispatcher, tools = self.dispatcher, self._offered(episode)
        proposing = dispatcher.proposing(partial(self._student, asked), ticket.gate)
        student = _Answering(dispatcher, proposing, tools, asked.fields, asked.caller in self._accepted)
        decision = await decide(student, ticket.gate, episode)
        proposed = decision.proposed
        if not decision.is_students:
            return await self._pass_on(asked, keep, partial(_trace, proposed[0].confidence, decision.doubt))
        dispatcher.note(asked.origin, episode, proposed, decision.sign(proposed), "cascade")
        episode.steps += proposed
        episode.answer = proposed[0].input_text if proposed[0].tool == FINISH else None
        responder = Responder(self.live.arm.name, tools)
        whole, response = await run_in_threadpool(student_reply, asked.request, asked.fields, episode, responder)
        self._stored.add(asked.caller, asked.fields, whole)
        body = json.dumps(whole).encode()
        events = events_of(body.decode())
        ids = [reply_id(events), *read_reply(events).call_ids]
        await asyncio.gather(
            dispatcher.answered(ticket, asked.origin, episode, ids, calls=0, charge=Charge()),
            self.recorder.add(asked.origin, asked.body, body, "student"),
        )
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
        steps = calls_or_reply(as_bound(await self.student.next_steps(episode), self.tools))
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
