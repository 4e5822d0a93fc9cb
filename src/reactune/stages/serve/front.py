"""The student in front of an app's provider. Each request is one turn, and the app runs its own tools."""

import json
from collections.abc import Container
from dataclasses import dataclass
from functools import partial

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from reactune.core.familiarity import Familiarity
from reactune.core.records import FINISH, Episode, Step
from reactune.core.text import from_json, well_formed_json
from reactune.policies.base import Policy
from reactune.policies.cascade import no_proposal, why_handed_over
from reactune.rollout.actions import as_bound
from reactune.rollout.arms import Live
from reactune.rollout.doubts import Doubting
from reactune.stages.serve.modes import Dispatcher
from reactune.stages.serve.protocol import Responder, Trace
from reactune.stages.serve.provider import Provider, is_chat
from reactune.stages.serve.recorder import Origin, Recorder
from reactune.stages.serve.responses import StoredResponses
from reactune.stages.serve.student_replies import student_reply
from reactune.tools.tool import canonical, find_tool
from reactune.wire.live_requests import allows, read_request, reply_steps
from reactune.wire.raw_chat import Json

_NOT_ITS_JOB = "not the student's job"


@dataclass(frozen=True)
class _Asked:
    request: Request
    send: Send
    origin: Origin
    body: bytes
    fields: Json


@dataclass
class Front:
    app: ASGIApp
    own_paths: Container[str]
    """Those of `app`. Any other is the provider's."""
    provider: Provider
    live: Live
    familiarity: Familiarity
    dispatcher: Dispatcher
    recorder: Recorder
    stored: StoredResponses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in self.own_paths:
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        if not (is_chat(request) and isinstance(given := from_json(body.decode(errors="replace")), dict)):
            return await self.provider.pass_on(request, body, send)
        if (fields := self.stored.spelt_out(given)) is not given:
            body = json.dumps(fields).encode()
        asked = _Asked(request, send, Origin.of(request), body, well_formed_json(fields))
        if not (episode := self._episode(scope["path"], asked.fields)):
            return await self._leave_to_provider(asked)
        return await (self._shadow if self.dispatcher.mode == "shadow" else self._cascade)(asked, episode)

    def _episode(self, route: str, fields: Json) -> Episode | None:
        """None for a request that is of another agent, or that asks for what a student cannot give."""
        if not (read := read_request(route, fields)):
            return None
        (task, steps), agent = read, self.live.arm.agent
        known = [find_tool(one["function"]["name"], agent.prompt.tools) for one in task.tools]
        # A prompt may hold today's date, and was learnt redacted.
        is_told_alike = (told := agent.env.instructions) in task.system or Familiarity([task.system]).knows(told)
        if not (all(known) and bool(known) == bool(agent.prompt.tools) and is_told_alike):
            return None
        return Episode.of(task, source="student", steps=[canonical(step, agent.prompt.tools) for step in steps])

    def _student(self) -> Policy:
        agent = self.live.arm.agent
        return Doubting(agent.policy(self.live.model, rated=True), agent, self.familiarity)

    def _teachers(self, reply: bytes) -> list[Step]:
        steps = as_bound(reply_steps(reply.decode(errors="replace")), self.live.arm.agent.prompt.tools)
        return [step.model_copy(update={"author": "teacher"}) for step in steps]

    async def _leave_to_provider(self, asked: _Asked) -> None:
        metrics, step = self.dispatcher.metrics, Step(author="teacher", doubt=_NOT_ITS_JOB)
        metrics.count_step(step)
        if self.dispatcher.mode == "cascade":
            metrics.count_handover(_NOT_ITS_JOB)
        else:
            metrics.not_shadowed.inc()
        keep = partial(self.recorder.add, asked.origin, asked.body)
        await self.provider.pass_on(asked.request, asked.body, asked.send, keep, lambda: _trace(None, _NOT_ITS_JOB))

    async def _shadow(self, asked: _Asked, episode: Episode) -> None:
        async def keep(reply: bytes) -> None:
            if taken := self._teachers(reply):
                shadow.taken.set_result(taken)
            await self.recorder.add(asked.origin, asked.body, reply)

        tools = self.live.arm.agent.prompt.for_episode(episode).tools
        with self.dispatcher.shadowing(asked.origin, episode, self._student(), tools) as shadow:
            await self.provider.pass_on(asked.request, asked.body, asked.send, keep, lambda: _trace(shadow.confidence))

    async def _cascade(self, asked: _Asked, episode: Episode) -> None:
        async def keep(reply: bytes) -> None:
            if taken := self._teachers(reply):
                dispatcher.note(asked.origin, place, proposed, taken)
            await self.recorder.add(asked.origin, asked.body, reply, "teacher")

        dispatcher, place = self.dispatcher, len(episode.steps)
        tools = self.live.arm.agent.prompt.for_episode(episode).tools
        proposed = as_bound(await dispatcher.propose(self._student(), episode), tools)
        proposed = [step for step in proposed if step.tool != FINISH] or proposed[:1]
        dispatcher.metrics.count_tokens("student", episode.usage)
        if not allows(asked.fields, len(proposed), episode.usage.completion_tokens):
            proposed = no_proposal("past the request's limits")
        if not dispatcher.gate(episode, proposed):
            trace = partial(_trace, proposed[0].confidence, why_handed_over(proposed))
            return await self.provider.pass_on(asked.request, asked.body, asked.send, keep, trace)
        for number, step in enumerate(proposed):
            step.author, step.parallel = "student", bool(number)
        episode.steps += proposed
        episode.answer = proposed[0].input_text if proposed[0].tool == FINISH else None
        whole, response = student_reply(asked.request, asked.fields, episode, Responder(self.live.arm.name, tools))
        self.stored.add(asked.fields, whole)
        dispatcher.note(asked.origin, place, proposed, proposed)
        await self.recorder.add(asked.origin, asked.body, json.dumps(whole).encode(), "student")
        return await response(asked.request.scope, asked.request.receive, asked.send)


def _trace(confidence: float | None, doubt: str = "") -> Json:
    """Of a provider's reply, which is passed on before it is read. So its step says only who took it."""
    steps = [Step(author="teacher", confidence=confidence, doubt=doubt)]
    return Trace.of(steps, "finished", answered=True).model_dump()
