"""OpenAI's Responses API. Nothing is stored on the server, so its reasoning comes back encrypted, and is sent again."""

import json
from collections.abc import Sequence
from typing import Any

from reactune.core.messages import Message, Reply
from reactune.prompts.escaping import Escaper
from reactune.wire.content_parts import text_of
from reactune.wire.openai_chat import read_call, write_tools

ROUTE = "/responses"
_LEAST_OUTPUT_TOKENS = 16


def write_request(messages: Sequence[Message], escaper: Escaper) -> dict[str, Any]:
    # A strict schema, which is the default here, would make every optional parameter a required one.
    tools = [{"type": "function", **one["function"], "strict": False} for one in write_tools(messages, escaper)]
    items = [item for message in messages for item in _write_items(message, escaper)]
    return {"input": items, "store": False} | ({"tools": tools} if tools else {})


def _write_items(message: Message, escaper: Escaper) -> list[dict[str, Any]]:
    if message.echo:
        return list(json.loads(message.echo))
    text = escaper.text(message.content)
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": text}]
    calls = [
        {"type": "function_call", "call_id": one.id, "name": one.name, "arguments": escaper.text(one.arguments)}
        for one in message.calls
    ]
    return [{"role": message.role, "content": text}] * bool(text or not calls) + calls


def write_options(max_tokens: int, temperature: float, seed: int, stop: list[str]) -> dict[str, Any]:
    return {
        "temperature": temperature,
        "max_output_tokens": max(max_tokens, _LEAST_OUTPUT_TOKENS),
        "include": ["reasoning.encrypted_content"],
    }


def read_reply(body: Any) -> Reply:
    items, counted = body["output"], body.get("usage") or {}
    said, thoughts, called = (
        [one for one in items if one["type"] == kind] for kind in ("message", "reasoning", "function_call")
    )
    # Commentary is what a model says on the way, and no part of its answer.
    final = [one for one in said if one.get("phase") != "commentary" or called]
    parts = [part for one in final for part in one["content"]]
    reasons = (
        text_of([part], part["type"]) for one in thoughts for part in one.get("content") or one.get("summary") or ()
    )
    why_incomplete = (body.get("incomplete_details") or {}).get("reason")
    prompt = int(counted.get("input_tokens") or 0)
    return Reply(
        text_of(parts, "output_text"),
        body.get("status") == "incomplete",
        prompt,
        max(int(counted.get("output_tokens") or 0), int(counted.get("total_tokens") or 0) - prompt),
        calls=tuple(read_call(one, one["call_id"]) for one in called),
        reasoning="\n".join(reasons),
        refused=why_incomplete == "content_filter" or bool(text_of(parts, "refusal")),
        is_blank=not (final or called),
        echo=json.dumps(items) if any(one.get("encrypted_content") or one.get("content") for one in thoughts) else "",
    )
