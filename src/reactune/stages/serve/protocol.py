"""OpenAI's chat completions: a request as a task, and an episode as a response."""

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, Field

from reactune.core.messages import Message, ToolCall
from reactune.core.records import FINISH, Episode, Step, StopReason, Task
from reactune.prompts.formats.native import answered_steps
from reactune.prompts.prompt import named_input
from reactune.tools.schemas import described_tool
from reactune.tools.tool import Tool
from reactune.wire.openai_chat import Call, CalledFunction, ChatRequest, Turn


def task_of(request: ChatRequest) -> tuple[Task, list[Step]]:
    """The last user turn, with the talk before it and the steps that the caller has run since."""
    last = max((number for number, turn in enumerate(request.messages) if turn.role == "user"), default=None)
    if last is None or not request.messages[last].text.strip():
        raise ValueError("messages needs a user turn with text in it")
    history = [
        Message(role=turn.role, content=turn.text)
        for turn in request.messages[:last]
        if (turn.role == "user" or turn.role == "assistant") and turn.text and not turn.tool_calls
    ]
    return Task(id="", question=request.messages[last].text, history=history), _steps(request.messages[last + 1 :])


def offered_tools(request: ChatRequest) -> list[Tool]:
    try:
        tools = [described_tool(one.model_dump()) for one in request.tools or ()]
    except (AttributeError, TypeError):
        raise ValueError("a tool's parameters are not a JSON Schema") from None
    if any(tool.name.lower() == FINISH for tool in tools):
        raise ValueError(f"no tool may be named {FINISH}")
    return [] if request.tool_choice == "none" else tools


def _steps(turns: Sequence[Turn]) -> list[Step]:
    replies: list[tuple[Turn, list[Message]]] = []
    for turn in turns:
        if turn.role == "assistant" and turn.tool_calls:
            replies.append((turn, []))
        elif turn.role == "tool" and replies:
            replies[-1][1].append(Message(role="tool", content=turn.text, call_id=turn.tool_call_id or ""))
        elif turn.role in ("assistant", "tool"):
            raise ValueError("only tool calls and their results may follow the last user turn")
    steps = []
    for reply, results in replies:
        calls = [ToolCall(id=call.id, **call.function.model_dump()) for call in reply.tool_calls or ()]
        steps += answered_steps(reply.text, calls, results)
    return steps


class Trace(BaseModel):
    answered: bool = Field(description="False if the episode ended with neither an answer nor calls to run.")
    stop_reason: StopReason
    steps: list[Step]


class Choice(BaseModel):
    index: int = 0
    message: Turn
    finish_reason: Literal["stop", "tool_calls", "length"]


class Completion(BaseModel):
    id: str
    object: str = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: dict[str, int]
    reactune: Trace


@dataclass(frozen=True)
class Responder:
    """Writes the response to one request."""

    model: str
    tools: Sequence[Tool]
    """The caller's."""
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def completion(self, episode: Episode) -> Completion:
        waiting = [step for step in episode.calls if step.observation is None and self.tools]
        answered = bool(waiting or episode.answer)
        # The thought goes with the calls, so that it comes back in the next request.
        text = waiting[0].thought or None if waiting else episode.answer or ""
        message = Turn(role="assistant", content=text, tool_calls=list(map(self._call, waiting)) or None)
        ending: Any = "tool_calls" if waiting else "stop" if episode.stop_reason == "finished" else "length"
        return Completion(
            id=self.id,
            created=self.created,
            model=self.model,
            choices=[Choice(message=message, finish_reason=ending)],
            usage=episode.usage.model_dump() | {"total_tokens": episode.usage.total},
            reactune=Trace(answered=answered, stop_reason=episode.stop_reason, steps=episode.steps),
        )

    def _call(self, step: Step) -> Call:
        arguments = json.dumps(named_input(step, self.tools), ensure_ascii=False)
        return Call(
            id=f"call_{uuid.uuid4().hex[:24]}", function=CalledFunction(name=str(step.tool), arguments=arguments)
        )

    def chunk(self, delta: dict[str, Any], ending: str | None = None, **extra: Any) -> dict[str, Any]:
        head = {"id": self.id, "object": "chat.completion.chunk", "created": self.created, "model": self.model}
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]} | extra

    def step_chunk(self, step: Step) -> dict[str, Any]:
        """Chat front ends show `reasoning_content` as the model's thinking."""
        call = f"{step.tool}[{step.input_text}]" if step.tool not in (None, FINISH) else None
        text = "".join(f"{line}\n\n" for line in (step.thought, call, step.observation) if line)
        return self.chunk({"reasoning_content": text}, reactune={"step": step.model_dump()})

    def last_chunks(self, episode: Episode, *, with_usage: bool) -> list[dict[str, Any]]:
        whole = self.completion(episode)
        [choice] = whole.choices
        calls = [call.model_dump() | {"index": number} for number, call in enumerate(choice.message.tool_calls or ())]
        said = self.chunk({"content": choice.message.text} | ({"tool_calls": calls} if calls else {}))
        ending = self.chunk({}, choice.finish_reason, reactune=whole.reactune.model_dump())
        return [said, ending, *[self.chunk({}, usage=whole.usage) | {"choices": []}] * with_usage]
