"""A provider's response in a log, whole or streamed, as turns. One that did not end well has the weight 0."""

from typing import Any

from reactune.core.text import from_json
from reactune.providers import (
    anthropic_messages,
    chat_streams,
    gemini,
    gemini_interactions,
    openai_chat,
    openai_responses,
)
from reactune.providers.apis import UNREADABLE, Api, error_within
from reactune.providers.raw_chat import Json, NotText

_STREAM_EVENTS = ("response.", "message_", "content_block_", "ping")


def is_reply(row: Any) -> bool:
    match row:
        case {"choices": [{}, *_]} | {"candidates": [{}, *_]} | {"object": "response" | "chat.completion.chunk"}:
            return True
        case {"type": "message", "stop_reason": _}:
            return True
    return gemini_interactions.is_reply(row) or (
        isinstance(row, dict) and str(row.get("type")).startswith(_STREAM_EVENTS)
    )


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
    inner = ([event.get(name) for name in ("response", "message", "interaction")] + [event] for event in events)
    bodies = (next(body for body in own if isinstance(body, dict)) for own in inner)
    return next((str(name) for body in bodies if (name := body.get("id") or body.get("responseId"))), "")


def reply_turns(events: list[Json]) -> list[Json]:
    if not events:
        return []
    if any("choices" in event for event in events):
        return _as_a_client_reads(openai_chat, chat_streams.whole_body(events))
    if any("candidates" in event for event in events):
        return gemini.read_reply(events)
    if any(map(gemini_interactions.is_reply, events)):
        return gemini_interactions.read_reply(events)
    if any(_has_output(one.get("response", one)) for one in events):
        return _responses(events)
    return _as_a_client_reads(anthropic_messages, anthropic_messages.whole_body(events))


def _as_a_client_reads(api: Api, body: Json) -> list[Json]:
    try:
        reply = api.read_reply(body)
    except UNREADABLE:
        raise ValueError("its response is not laid out as its provider's API says") from None
    if reply.other_parts:
        raise NotText
    is_whole = not (reply.cut_off or reply.refused or error_within(body))
    said = {"content": reply.text, "reasoning": reply.reasoning, "tool_calls": [dict(one) for one in reply.calls]}
    return [{"role": "assistant", "weight": int(is_whole)} | said]


def _responses(events: list[Json]) -> list[Json]:
    """Its items stay apart, since a later request may name one."""
    body = [body for event in events if _has_output(body := event.get("response", event))][-1]
    streamed = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    items = openai_responses.output_items({"output": body["output"] or streamed})
    is_whole = not (openai_responses.is_cut_off(body) or error_within(body))
    return [item if is_whole else item | {"weight": 0} for item in items]
