"""Anthropic's Messages API."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from reactune.core.messages import Message, Reply
from reactune.prompts.escaping import Escaper
from reactune.providers.content_parts import text_of
from reactune.providers.openai_chat import read_call, write_tools

ROUTE = "/messages"
_HOTTEST = 1.0


def write_request(messages: Sequence[Message], escaper: Escaper) -> dict[str, Any]:
    """The results of a turn's calls must share the one user turn that follows it."""
    said = (one for one in messages if one.role != "system")
    turns = [
        {"role": role, "content": [block for one in run for block in _write_blocks(one, escaper)]}
        for role, run in groupby(said, lambda one: "assistant" if one.role == "assistant" else "user")
    ]
    tools = [
        {"name": one["name"], "description": one["description"], "input_schema": {"type": "object"} | one["parameters"]}
        for one in (tool["function"] for tool in write_tools(messages, escaper))
    ]
    system = "\n\n".join(escaper.text(one.content) for one in messages if one.role == "system")
    return {"messages": turns} | {name: value for name, value in (("system", system), ("tools", tools)) if value}


def _write_blocks(message: Message, escaper: Escaper) -> list[dict[str, Any]]:
    if message.echo:
        return list(json.loads(message.echo))
    text = escaper.text(message.content).strip()
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.call_id, "content": text}]
    calls = [
        {"type": "tool_use", "id": one.id, "name": one.name, "input": json.loads(escaper.text(one.arguments))}
        for one in message.calls
    ]
    # An empty block is refused, and so is a turn with none.
    return ([{"type": "text", "text": text or "(no reply)"}] if text or not calls else []) + calls


def write_options(max_tokens: int, temperature: float, seed: int, stop: list[str]) -> dict[str, Any]:
    return {"max_tokens": max_tokens, "temperature": min(temperature, _HOTTEST), "stop_sequences": stop}


def read_reply(body: Any) -> Reply:
    blocks, counted, ending = body["content"], body.get("usage") or {}, body.get("stop_reason")
    kinds = {block["type"] for block in blocks}
    prompt_parts = "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"
    calls = [
        read_call(one | {"arguments": one.get("input")}, one.get("id")) for one in blocks if one["type"] == "tool_use"
    ]
    cut_off = ending in ("max_tokens", "model_context_window_exceeded", "pause_turn")
    return Reply(
        "\n".join(one["text"] for one in blocks if one["type"] == "text"),
        cut_off,
        sum(int(counted.get(name) or 0) for name in prompt_parts),
        int(counted.get("output_tokens") or 0),
        # A call that was cut off still comes as whole JSON, with some arguments missing.
        calls=tuple(calls[:-1] if cut_off and calls and blocks[-1]["type"] == "tool_use" else calls),
        reasoning=text_of(blocks, "thinking"),
        refused=ending == "refusal",
        is_blank=bool(kinds) and kinds.isdisjoint(("text", "tool_use")),
        echo=json.dumps(blocks) if kinds & {"thinking", "redacted_thinking"} and not cut_off else "",
        other_parts=tuple(sorted(kinds - {"text", "tool_use", "thinking", "redacted_thinking"})),
    )


def whole_body(events: list[dict[str, Any]]) -> dict[str, Any]:
    """The body that a stream would have had unstreamed."""
    if "content" in events[0]:
        return events[0]
    blocks: dict[int, dict[str, Any]] = {}
    pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    ending = None
    for event in events:
        delta = event.get("delta") or {}
        ending = delta.get("stop_reason") or ending
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        for name in filter(delta.get, ("text", "thinking", "partial_json")):
            pieces[event["index"], name].append(delta[name])
    for (index, name), texts in pieces.items():
        if name == "partial_json":
            blocks[index]["input"] = "".join(texts)
        else:
            blocks[index][name] = "".join([blocks[index].get(name, ""), *texts])
    return {
        "content": list(blocks.values()),
        "stop_reason": ending,
        "error": None if ending else "the stream broke off",
    }


def write_reply(name: str, model: str, reply: Reply) -> dict[str, Any]:
    calls = [
        {"type": "tool_use", "id": one.id, "name": one.name, "input": json.loads(one.arguments)} for one in reply.calls
    ]
    return {
        "id": f"msg_{name}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": ([{"type": "text", "text": reply.text}] if reply.text else []) + calls,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": reply.prompt_tokens, "output_tokens": reply.completion_tokens},
    }


def as_events(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = (
                block | {"input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}
