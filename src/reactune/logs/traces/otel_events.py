"""Messages as OpenTelemetry's events, one to a message: in a span's `events`, or as log records of their own."""

from typing import Any

from reactune.logs.traces.spans import decoded
from reactune.providers.raw_chat import Json

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_BLOCKS = ("text", "toolUse", "toolResult", "reasoningContent")


def read(name: str, body: Any, attributes: Json) -> tuple[list[Json], list[Json]]:
    """What the model was shown, and what it replied. An event of another name holds neither."""
    # A span's event has no body.
    fields = decoded(body or attributes.get("gen_ai.event.content")) or attributes
    if not isinstance(fields, dict):
        return [], []
    if name in _ROLES:
        turn = _turn(fields, _ROLES[name])
        return [turn] if turn["content"] is not None or turn["tool_calls"] else [], []
    if name != "gen_ai.choice" or int(fields.get("index") or 0):
        return [], []
    message = fields.get("message")
    said = message if isinstance(message, dict) else {"content": message or fields.get("content")}
    turn = _turn({"tool_calls": fields.get("tool_calls")} | said, "assistant")
    is_cut = fields.get("finish_reason") in ("length", "max_tokens", "content_filter", "error")
    return [], [turn | {"weight": int(not is_cut)}]


def _turn(fields: Json, role: str) -> Json:
    content = fields.get("content")
    # An attribute holds a list of blocks as text.
    blocks = decoded(content)
    if isinstance(blocks, list) and blocks and all(_is_block(one) for one in blocks):
        content = blocks
    call_id = fields.get("id") or fields.get("tool_call_id")
    return {"role": role, "content": content, "tool_calls": decoded(fields.get("tool_calls")), "tool_call_id": call_id}


def _is_block(part: Any) -> bool:
    return isinstance(part, dict) and len(part) == 1 and next(iter(part)) in _BLOCKS
