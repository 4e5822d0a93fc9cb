"""A streamed chat completion, joined into the body that it would have had unstreamed."""

from dataclasses import dataclass, field

from reactune.core.text import from_json
from reactune.providers.raw_chat import Json


@dataclass
class _Call:
    id: str | None = None
    name: str | None = None
    arguments: list[str] = field(default_factory=list)

    def is_followed_by(self, call_id: str | None, function: Json) -> bool:
        """Whether a piece opens another call. Some servers give every call one index, or name it in every piece."""
        if not (self.name and function.get("name")):
            return False
        if self.id and call_id and self.id != call_id:
            return True
        opens_arguments = (function.get("arguments") or "").startswith("{")
        return opens_arguments and isinstance(from_json("".join(self.arguments)), dict)


def whole_body(chunks: list[Json]) -> Json:
    """Of its first choice."""
    choices = [one for chunk in chunks for one in chunk.get("choices") or () if one.get("index") in (None, 0, "0")]
    if choices and "message" in choices[0]:
        return chunks[0] | {"choices": choices[:1]}
    deltas = [one.get("delta") or {} for one in choices]
    message = {
        "content": [part for delta in deltas for part in _parts(delta.get("content"))],
        "tool_calls": _joined_calls([piece for delta in deltas for piece in _call_pieces(delta)]),
        "reasoning_details": [part for delta in deltas for part in delta.get("reasoning_details") or ()],
    }
    texts = {
        name: "".join(one.get(name) or "" for one in deltas) for name in ("reasoning_content", "reasoning", "refusal")
    }
    # A gateway may send an error after the model's own ending.
    ending = next((one["finish_reason"] for one in reversed(choices) if one.get("finish_reason")), "error")
    error = next((one["error"] for one in (*chunks, *choices) if one.get("error")), None)
    return {"choices": [{"message": message | texts, "finish_reason": ending}], "error": error}


def _parts(content: str | list[Json] | None) -> list[Json]:
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def _call_pieces(delta: Json) -> list[Json]:
    return [{"function": delta["function_call"]}] if delta.get("function_call") else delta.get("tool_calls") or []


def _joined_calls(pieces: list[Json]) -> list[Json]:
    calls: list[_Call] = []
    latest: dict[int | None, _Call] = {}  # by index
    by_id: dict[tuple[int | None, str | None], _Call] = {}
    for piece in pieces:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = by_id.get((index, call_id)) or latest.get(index)
        if not call or call.is_followed_by(call_id, function):
            call = _Call()
            calls.append(call)
        call.id, call.name = call.id or call_id, call.name or function.get("name")
        call.arguments.append(function.get("arguments") or "")
        latest[index] = call
        if call_id:
            by_id[index, call_id] = call
    return [{"id": one.id, "function": {"name": one.name, "arguments": "".join(one.arguments)}} for one in calls]
