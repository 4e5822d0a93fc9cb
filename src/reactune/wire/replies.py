"""A provider's response in a log, whole or streamed, as turns. One that was cut off or refused has the weight 0."""

from collections import defaultdict
from typing import Any

from reactune.core.text import from_json
from reactune.wire import gemini
from reactune.wire.raw_chat import Json

_STREAM_EVENTS = ("response.", "message_", "content_block_", "ping")


def is_reply(row: Any) -> bool:
    match row:
        case {"choices": [{}, *_]} | {"candidates": [{}, *_]} | {"object": "response" | "chat.completion.chunk"}:
            return True
        case {"type": "message", "stop_reason": _}:
            return True
    return isinstance(row, dict) and str(row.get("type")).startswith(_STREAM_EVENTS)


def events_of(response: Any) -> list[Json]:
    """The chunks of a stream, or the one body of a whole response."""
    if isinstance(response, str):
        lines = [line.removeprefix("data:") for line in response.split("\n") if line.startswith("data:")]
        response = list(map(from_json, lines or [response]))
        response = response[0] if isinstance(response[0], list) else response
    elif isinstance(response, dict) and response.get("body"):
        return events_of(response["body"])
    return [
        one for one in (response if isinstance(response, list) else [response]) if is_reply(one) or _has_output(one)
    ]


def _has_output(body: Any) -> bool:
    match body:
        case {"object": "response", "output": list()} | {"output": [{"type": _} | {"role": _}, *_]}:
            return True
    return False


def reply_id(events: list[Json]) -> str:
    bodies = (event.get("response") or event.get("message") or event for event in events)
    return next((str(name) for body in bodies if (name := body.get("id") or body.get("responseId"))), "")


def reply_turns(events: list[Json]) -> list[Json]:
    if not events:
        return []
    if any("choices" in event for event in events):
        return _chat(events)
    if any("candidates" in event for event in events):
        return gemini.read_reply(events)
    return _responses(events) if any(_has_output(one.get("response", one)) for one in events) else _anthropic(events)


def _chat(events: list[Json]) -> list[Json]:
    choices = [one for event in events for one in event.get("choices") or () if not one.get("index")]
    if not choices:
        return []
    ending = next((one["finish_reason"] for one in choices if one.get("finish_reason")), None)
    if "message" in choices[0]:
        message, is_whole = choices[0]["message"], ending not in ("length", "content_filter")
    else:
        message, is_whole = (
            _joined_deltas([one.get("delta") or {} for one in choices]),
            ending not in (None, "length", "content_filter"),
        )
    thought = {"thought": message["reasoning_content"]} if isinstance(message.get("reasoning_content"), str) else {}
    return [{"role": "assistant"} | message | thought | ({} if is_whole else {"weight": 0})]


def _joined_deltas(deltas: list[Json]) -> Json:
    calls: defaultdict[object, Json] = defaultdict(lambda: {"id": "", "name": "", "arguments": ""})
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or ()):
        call, function = calls[piece.get("index", piece.get("id"))], piece.get("function") or {}
        call["id"], call["name"] = call["id"] or piece.get("id"), call["name"] or function.get("name")
        call["arguments"] += function.get("arguments") or ""
    texts = {name: "".join(delta.get(name) or "" for delta in deltas) for name in ("content", "reasoning_content")}
    return texts | {"tool_calls": list(calls.values())}


def _responses(events: list[Json]) -> list[Json]:
    last = [body for event in events if _has_output(body := event.get("response", event))][-1]
    items = last["output"] or [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    is_whole = last.get("status") in (None, "completed")
    return [item if is_whole else item | {"weight": 0} for item in items]


def _anthropic(events: list[Json]) -> list[Json]:
    blocks = dict(enumerate(events[0].get("content") or ()))
    inputs: defaultdict[int, str] = defaultdict(str)
    ending = events[0].get("stop_reason")
    for event in events:
        delta = event.get("delta") or {}
        ending = delta.get("stop_reason") or ending
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif delta.get("partial_json"):
            inputs[event["index"]] += delta["partial_json"]
        for name in {"text", "thinking"} & set(delta):
            blocks[event["index"]][name] = blocks[event["index"]].get(name, "") + delta[name]
    content = [block | ({"input": inputs[index]} if index in inputs else {}) for index, block in blocks.items()]
    # A stream with no reason has broken off. A whole message may have been logged without one.
    is_whole = ending in ("end_turn", "tool_use", "stop_sequence") or (not ending and "content" in events[0])
    return [{"role": "assistant", "content": content, "weight": int(is_whole)}]
