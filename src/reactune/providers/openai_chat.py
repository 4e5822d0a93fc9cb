"""OpenAI's chat completions: the one place that reads or writes their messages."""

import json
from collections.abc import Sequence
from functools import lru_cache
from operator import not_
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, Field, PositiveInt, model_validator

from reactune.core.messages import Message, Reply, ToolCall
from reactune.core.records import FINISH
from reactune.core.text import from_json, well_formed, well_formed_json
from reactune.prompts.escaping import Escaper
from reactune.providers.content_parts import text_of
from reactune.providers.raw_chat import NotText

ROUTE = "/chat/completions"
_WANTED_BACK = (
    *("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks"),
    *("extra_content", "provider_specific_fields"),
)
_TEXT_PARTS, _REASONING_PARTS = ("text", "output_text"), ("thinking", "reasoning")
_OTHER_ROLES = {"developer": "system", "function": "tool"}


class Body(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_lone_surrogates(cls, given: Any) -> Any:
        return well_formed_json(given) if isinstance(given, dict) else given


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class CalledFunction(BaseModel):
    name: str
    arguments: str


class Call(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart] | None = None
    tool_calls: list[Call] | None = Field(None, exclude_if=not_)
    tool_call_id: str | None = Field(None, exclude_if=not_)

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


class Function(BaseModel):
    name: str = Field(pattern=r"^[\w.-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, description="A call then keeps every rule of the schema.")


class OfferedTool(BaseModel):
    type: Literal["function"]
    function: Function


class NamedSchema(BaseModel):
    json_schema: dict[str, Any] = Field(alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> Self:
        if self.type == "json_schema" and not self.json_schema:
            raise ValueError("the type json_schema needs a schema")
        return self

    @property
    def reply_schema(self) -> dict[str, Any] | None:
        if self.type == "json_schema" and self.json_schema:
            return self.json_schema.json_schema
        return {"type": "object"} if self.type == "json_object" else None


class ChatRequest(Body):
    model: str = Field("", description="Any name: the student answers.")
    messages: list[Turn] = Field(description="The whole conversation so far, with earlier calls and their results.")
    tools: list[OfferedTool] | None = Field(None, max_length=128, description="Given these, the caller runs the calls.")
    tool_choice: Literal["auto", "none", "required"] | OfferedTool | None = None
    max_tokens: PositiveInt | None = Field(None, description="Over all of the student's steps, thoughts included.")
    max_completion_tokens: PositiveInt | None = Field(None, description="The same.")
    stop: str | Annotated[list[str], Field(max_length=16)] | None = Field(None, description="Where the answer ends.")
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    temperature: float | None = Field(None, ge=0, le=2, description="By default 0, as in the report.")
    seed: int | None = None
    user: str | None = Field(None, description="Keeps apart the conversations of different people.")
    n: Literal[1] | None = None
    response_format: ResponseFormat | None = Field(None, description="The answer is then JSON that fits it.")


def write_chat(
    messages: Sequence[Message], escaper: Escaper, *, parsed_arguments: bool = False, weights: bool = False
) -> dict[str, Any]:
    """The `messages` and `tools` of a request or, with `parsed_arguments`, of a chat template.

    With `weights`, a reply that is left out of the loss has the weight 0, as in a file for fine-tuning.
    """
    chat = {"messages": [dict(_write_message(message, escaper, parsed_arguments)) for message in messages]}
    for message, written in zip(messages, chat["messages"], strict=True):
        written |= {"weight": 0} if weights and not message.trained else {}
    return chat | ({"tools": tools} if (tools := write_tools(messages, escaper)) else {})


def write_tools(messages: Sequence[Message], escaper: Escaper) -> list[dict[str, Any]]:
    return [json.loads(escaper.text(tool)) for message in messages for tool in message.tools]


@lru_cache(maxsize=512)  # the exemplars are in every request
def _write_message(message: Message, escaper: Escaper, parsed_arguments: bool) -> dict[str, Any]:
    if message.echo and not parsed_arguments:
        echo: dict[str, Any] = json.loads(escaper.text(message.echo))
        for theirs, ours in zip(echo.get("tool_calls", ()), message.calls, strict=False):
            theirs["id"] = ours.id  # some servers give none
        return echo
    read = json.loads if parsed_arguments else str
    functions = {
        call.id: {"name": escaper.text(call.name), "arguments": read(escaper.text(call.arguments))}
        for call in message.calls
    }
    optional = {
        "tool_calls": [{"id": name, "type": "function", "function": one} for name, one in functions.items()],
        "tool_call_id": message.call_id,
    }
    return {"role": message.role, "content": escaper.text(message.content)} | {k: v for k, v in optional.items() if v}


def read_message(given: dict[str, Any]) -> Message:
    """One whose content is text, or parts of text."""
    role = str(given.get("role")).strip().lower()
    if (role := _OTHER_ROLES.get(role, role)) not in ("system", "user", "assistant", "tool"):
        raise ValueError("a turn has an unknown role")
    content = given.get("content")
    if isinstance(content, list) and content and all(isinstance(one, dict) and "text" in one for one in content):
        content = "\n".join(str(one["text"]) for one in content)
    if not isinstance(content, str | None) and role != "tool":
        raise NotText
    text = content or "" if isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)
    return Message(
        role=cast(Any, role),
        content=text.strip(),
        calls=_read_calls(given),
        call_id=str(given.get("tool_call_id") or ""),
        thought=str(given.get("thought") or "").strip(),
        reasoning=_read_reasoning(given).strip(),
        is_error=given.get("is_error") is True,
        author=author if (author := given.get("author")) in ("student", "teacher") else None,
        trained=given.get("weight") not in (0, "0"),
    )


def _read_calls(message: dict[str, Any]) -> tuple[ToolCall, ...]:
    calls = [read_call(one.get("function", one), one.get("id")) for one in message.get("tool_calls") or ()]
    if message.get("function_call"):
        calls.append(read_call(message["function_call"]))
    return tuple(calls)


def _read_reasoning(message: dict[str, Any]) -> str:
    """Some servers send the same text under several names."""
    for name in "reasoning_content", "reasoning":
        if message.get(name) and isinstance(message[name], str):
            return str(message[name])
    return text_of(message.get("reasoning_details") or [], "reasoning.text", "reasoning.summary")


def read_tools(given: Any, *, keep_strict: bool = False) -> list[dict[str, Any]]:
    """As a request lists them, from any of the usual layouts. Only functions are kept."""
    listed = from_json(given) if isinstance(given, str) else given
    tools = []
    for entry in listed if isinstance(listed, list) else ():
        function = entry.get("function") or entry if isinstance(entry, dict) else {}
        if isinstance(name := function.get("name"), str) and name.lower() != FINISH:
            schema = function.get("parameters") or function.get("input_schema") or {}
            own = {
                "name": name,
                "description": function.get("description") or "",
                "parameters": from_json(schema) if isinstance(schema, str) else schema,
            }
            if keep_strict and function.get("strict"):
                own["strict"] = True
            tools.append({"type": "function", "function": own})
    return tools


def read_call(function: dict[str, Any], call_id: object = None) -> ToolCall:
    arguments = function.get("arguments") or function.get("args") or "{}"
    spelt = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(id=str(call_id or ""), name=well_formed(str(function["name"] or "")), arguments=well_formed(spelt))


def write_request(messages: Sequence[Message], escaper: Escaper) -> dict[str, Any]:
    """A last turn of the assistant's is one to go on from."""
    goes_on = {"continue_final_message": True, "add_generation_prompt": False}
    return write_chat(messages, escaper) | (goes_on if messages[-1].role == "assistant" else {})


def write_options(max_tokens: int, temperature: float, seed: int, stop: list[str]) -> dict[str, Any]:
    return {"stop": stop, "temperature": temperature, "seed": seed, "max_tokens": max_tokens}


def read_reply(body: Any) -> Reply:
    choice, counted = body["choices"][0], body.get("usage") or {}
    message, ending = choice["message"], str(choice.get("finish_reason")).lower()
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    text, calls = text_of(parts, *_TEXT_PARTS), _read_calls(message)
    reasoning = _read_reasoning(message) or text_of(parts, *_REASONING_PARTS)
    given_calls = message.get("tool_calls") or []
    extras = {name: message[name] for name in _WANTED_BACK if message.get(name) is not None}
    is_signed = any(name in call for call in given_calls for name in _WANTED_BACK)
    echo = {"role": "assistant", "content": content, **extras} | ({"tool_calls": given_calls} if given_calls else {})
    prompt, completion = int(counted.get("prompt_tokens") or 0), int(counted.get("completion_tokens") or 0)
    # Hidden reasoning is billed. Some count it among the completion's tokens, and others beside them.
    hidden = int((counted.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
    if hidden > completion:
        completion += hidden
    completion = max(completion, int(counted.get("total_tokens") or 0) - prompt)
    rated = (choice.get("logprobs") or {}).get("content") or ()
    return Reply(
        text,
        ending in ("length", "model_length"),
        prompt,
        completion,
        calls=calls,
        reasoning=reasoning,
        refused=ending.startswith("content_filter") or bool(message.get("refusal") or text_of(parts, "refusal")),
        is_blank=not (text or calls) and (content != "" or bool(reasoning)),
        echo=json.dumps(echo) if extras or is_signed else "",
        logprobs=tuple(float(one["logprob"]) for one in rated),
        tokens=tuple(str(one.get("token", "")) for one in rated),
        other_parts=tuple(
            one["type"] for one in parts if one["type"] not in (*_TEXT_PARTS, *_REASONING_PARTS, "refusal")
        ),
    )
