"""The student in front of an app's provider. Each request is one turn, and the app runs its own tools."""

import json
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reactune.cascade.bill import tokens_of
from reactune.cascade.policy import TOO_LONG, decide, no_proposal
from reactune.core.records import FINISH, Charge, Episode, Step, Task
from reactune.core.text import digest, well_formed_json
from reactune.logs.recorded import Proposal, user_of
from reactune.logs.rows import ODD_LAYOUT
from reactune.models.api.meter import estimate_tokens
from reactune.providers.charges import read_charge
from reactune.providers.raw_chat import Json
from reactune.providers.replies import events_of, reply_id, reply_turns
from reactune.rollout.actions import as_bound, calls_or_reply
from reactune.rollout.context import RunContext
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.confidence import Rating
from reactune.server.api.protocol import Responder, Trace
from reactune.server.api.stored_responses import History, StoredResponses
from reactune.server.dispatcher import CONTROL_GROUP, Dispatcher, Mode
from reactune.server.groups import Ticket, cost_of
from reactune.server.guard import Refusal
from reactune.server.loading import Served
from reactune.server.metrics import Metrics
from reactune.server.proxy.callers import AcceptedCallers, caller_of
from reactune.server.proxy.forwarding import Forwarder
from reactune.server.proxy.provider import Keep, Provider, is_chat
from reactune.server.proxy.requests import UNREADABLE, NotItsJob, allows, read_reply, read_request
from reactune.server.proxy.student_replies import student_reply
from reactune.server.recorder import Origin, Recorder
from reactune.server.students import students_of
from reactune.tools.tool import Tool, canonical
from reactune.traffic.marks import Marks

_NOT_ITS_JOB, _NO_STUDENT = "not the student's job", "no student is loaded"


@dataclass
class _Asked:
    request: Request
    send: Send
    origin: Origin
    caller: str
    body: bytes
    """As the provider is to get it."""
    whole: bytes
    """With all that it goes on from, as the student reads it and as it is recorded."""
    fields: Json = field(default_factory=dict)
    """Those of `body`."""
    history: History | None = None


@dataclass(frozen=True)
class _Turn:
    """A request that is a student's job."""

    served: Served
    episode: Episode
    marks: Marks
    later_rules: Sequence[str]

    def student(self, rating: Rating) -> Policy:
        live = self.served.live
        policy = live.arm.agent.policy(live.model, rating=rating)
        return self.served.guardrails.around(policy, live.arm.agent, self.later_rules, has_own_prompt=True)

    @property
    def tools(self) -> list[Tool]:
        """Those on offer that the student knows."""
        names = {tool["function"]["name"].lower() for tool in self.episode.tools}
        return [tool for tool in self.served.live.arm.agent.prompt.tools if tool.name.lower() in names]


@dataclass
class StudentProxy:
    app: ASGIApp
    own_paths: Container[str]
    """Those of `app`. Any other is the provider's."""
    provider: Provider
    recorder: Recorder
    metrics: Metrics
    mode: Mode
    run: RunContext

    def __post_init__(self) -> None:
        self._stored, self._accepted = StoredResponses(self.recorder.store.sealed_responses), AcceptedCallers()
        self._forwarder, self._say_once = Forwarder(), cache(self.run.observer.note)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in self.own_paths:
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        if not is_chat(request):
            return await self.provider.pass_on(request, body, send)
        asked = _Asked(request, send, Origin.of(request), caller_of(request), body, body)
        try:
            turn = await run_in_threadpool(self._read, asked)
        except Refusal:
            raise
        except Exception as error:  # what is wrong with a request is for the provider to say, as it is under `record`
            cause = str(error) if isinstance(error, NotItsJob) else UNREADABLE
            is_a_doubt = cause in (TOO_LONG, _NO_STUDENT)
            return await self._leave_to_provider(asked, *((cause, "") if is_a_doubt else (_NOT_ITS_JOB, cause)))
        ticket = await turn.served.dispatcher.ticket(asked.origin, turn.marks, turn.episode)
        if ticket.doubt:
            return await self._leave_to_provider(asked, ticket.doubt)
        return await (self._cascade if ticket.gate else self._shadow)(asked, turn, ticket)

    def _read(self, asked: _Asked) -> _Turn:
        given, origin = json.loads(asked.body), asked.origin
        origin.user = user_of(given)
        origin.earlier = [digest(name) for name in [given.get("previous_response_id")] if name]
        request = self._stored.resolve(asked.caller, given)
        if request.for_provider is not given:
            asked.body = json.dumps(request.for_provider).encode()
        if request.whole is not given:
            asked.whole = json.dumps(request.whole).encode()
        asked.fields, asked.history = well_formed_json(request.for_provider), request.history
        if not (students := students_of(asked.request)):
            raise NotItsJob(_NO_STUDENT)
        if len(asked.whole) > self.run.config.serve.max_body_bytes:
            raise NotItsJob(TOO_LONG)
        whole = asked.fields if request.whole is request.for_provider else well_formed_json(request.whole)
        task, said = read_request(asked.request.scope["path"], whole)
        served = _whose_job(task, origin.agent, students)
        steps = [canonical(step, served.live.arm.agent.prompt.tools) for step in said.steps]
        marks = origin.marks.with_turns(said, len(said.steps), origin.user)
        return _Turn(served, Episode.of(task, source="student", steps=steps), marks, said.later_rules)

    def _read_answer(self, asked: _Asked, body: bytes, tools: Sequence[Tool]) -> tuple[list[Step], Charge]:
        """The provider's steps, if its reply is whole. Not for the event loop, as a stream may be long."""
        try:
            events = events_of(body.decode(errors="replace"))
            said, charge = read_reply(events), read_charge(events) or Charge()
        except (ValueError, *ODD_LAYOUT):  # the app is to get it all the same
            return [], Charge()
        steps = [one.model_copy(update={"author": "teacher"}) for one in as_bound(said.steps, tools)]
        if not charge.prompt_tokens:
            if self.mode == "cascade" and steps:
                self._say_once("A reply has no token counts, so its cost is an estimate. A stream needs include_usage.")
            charge.prompt_tokens, charge.completion_tokens = estimate_tokens(asked.fields), tokens_of(steps)
        if steps:
            self._hold(asked, reply_id(events), reply_turns(events))
        return steps, charge

    def _hold(self, asked: _Asked, name: str, output: list[Json]) -> None:
        is_stored = (
            asked.request.scope["path"].rstrip("/").endswith("/responses") and asked.fields.get("store") is not False
        )
        if is_stored and name:
            asked.origin.sealed = self._stored.add(asked.caller, asked.history, name, output)

    async def _teachers(self, asked: _Asked, reply: bytes, turn: _Turn, ticket: Ticket) -> list[Step]:
        """Take note of the provider's reply. Return its steps, if it is whole."""
        before, tools = turn.episode, turn.served.live.arm.agent.prompt.tools
        steps, charge = await run_in_threadpool(self._read_answer, asked, reply, tools)
        if steps:
            self._accepted.add(asked.caller)  # only now, since a gateway may put its refusal in a 200
        after = before.model_copy(update={"steps": [*before.steps, *steps]}) if steps else None
        turn.served.dispatcher.answered(ticket, asked.origin, after, calls=1, charge=charge)
        return steps

    async def _pass_on(self, asked: _Asked, keep: Keep, trace: Callable[[], Json]) -> None:
        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._accepted.note_status(asked.caller, message["status"])
            await asked.send(message)

        pass_on = partial(self.provider.pass_on, asked.request, keep=keep, trace=trace)
        await self._forwarder.send(asked.fields, asked.body, send, pass_on)

    async def _leave_to_provider(self, asked: _Asked, doubt: str, cause: str = "") -> None:
        async def keep(reply: bytes) -> None:
            # It may go on from a conversation of the experiment, whose cost must not be lost.
            _, charge = await run_in_threadpool(self._read_answer, asked, reply, ())
            asked.origin.cost = cost_of(self.run.config, None, 1, charge)
            await self.recorder.add(asked.origin, asked.whole, reply)

        self.metrics.count_step(Step(author="teacher", doubt=doubt))
        if self.mode == "cascade":
            self.metrics.count_handover(doubt)
            why = f"{doubt}, as {cause}" if cause else doubt
            handover = Proposal(request=asked.origin.name, mode="cascade", author="teacher", doubt=why)
            self.recorder.add_proposal(asked.origin, handover)
        else:
            self.metrics.not_shadowed.inc()
        if cause:
            self.metrics.count_other_job(cause)
            self._say_once(f"A request is not the student's job, as {cause}. The provider answers such requests.")
        await self._pass_on(asked, keep, lambda: _trace(None, doubt) | ({"cause": cause} if cause else {}))

    async def _shadow(self, asked: _Asked, turn: _Turn, ticket: Ticket) -> None:
        async def keep(reply: bytes) -> None:
            if taken := await self._teachers(asked, reply, turn, ticket):
                shadow.taken.set_result(taken)
            await self.recorder.add(asked.origin, asked.whole, reply)

        doubt = CONTROL_GROUP if self.mode == "cascade" else ""
        with turn.served.dispatcher.shadowing(asked.origin, turn.episode, turn.student, turn.tools) as shadow:
            await self._pass_on(asked, keep, lambda: _trace(shadow.confidence, doubt))

    async def _cascade(self, asked: _Asked, turn: _Turn, ticket: Ticket) -> None:
        async def keep(reply: bytes) -> None:
            if taken := await self._teachers(asked, reply, turn, ticket):
                dispatcher.note(asked.origin, episode, proposed, decision.sign(taken), "cascade")
            await self.recorder.add(asked.origin, asked.whole, reply, "teacher")

        assert ticket.gate
        dispatcher, episode, tools = turn.served.dispatcher, turn.episode, turn.tools
        proposing = dispatcher.proposing(turn.student, ticket.gate)
        student = _Answering(dispatcher, proposing, tools, asked.fields, asked.caller in self._accepted)
        decision = await decide(student, ticket.gate, episode)
        proposed = decision.proposed
        if not decision.is_students:
            return await self._pass_on(asked, keep, partial(_trace, proposed[0].confidence, decision.doubt))
        dispatcher.note(asked.origin, episode, proposed, decision.sign(proposed), "cascade")
        episode.steps += proposed
        episode.answer = proposed[0].input_text if proposed[0].tool == FINISH else None
        responder = Responder(turn.served.live.arm.name, tools)
        whole, response = await run_in_threadpool(student_reply, asked.request, asked.fields, episode, responder)
        await run_in_threadpool(self._hold, asked, whole.get("id", ""), whole.get("output", []))
        dispatcher.answered(ticket, asked.origin, episode, calls=0, charge=Charge())
        await self.recorder.add(asked.origin, asked.whole, json.dumps(whole).encode(), "student")
        return await response(asked.request.scope, asked.request.receive, asked.send)


def _whose_job(task: Task, agent: str | None, students: dict[str, Served]) -> Served:
    """The student of the agent that the app names. Otherwise one that knows its tools, and by choice its prompt."""
    named = [students[agent]] if agent in students else students.values()
    if not (able := [one for one in named if one.guardrails.is_its_job(task.tools)]):
        raise NotItsJob("it offers none of the student's tools")
    return next(
        (one for one in able if len(able) > 1 and one.guardrails.template.has_fixed_parts(task.system)), able[0]
    )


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
