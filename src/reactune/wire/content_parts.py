"""Content as typed parts: Anthropic's blocks, and the `type` and `value` pairs of LLaMA-Factory."""

from typing import Any

from reactune.core.text import from_json


def as_openai(turn: dict[str, Any]) -> list[dict[str, Any]]:
    """Each result becomes a turn of its own, ahead of what else the turn says."""
    parts = turn.get("content")
    if not isinstance(parts, list) or (turn.get("role") == "tool" and not all(map(_is_text, parts or [None]))):
        return [turn]
    texts, thoughts, calls, results = [], [], [], []
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else None
        if _is_text(part):
            texts.append(part if isinstance(part, str) else str(part.get("text", part.get("value"))))
        elif kind in ("reasoning", "thinking", "redacted_thinking"):
            thoughts.append(str(part.get("value") or part.get(kind) or ""))
        elif kind == "tool_use":
            calls.append({"id": part.get("id"), "name": part["name"], "arguments": part.get("input")})
        elif kind == "tool_call":
            calls.append(from_json(part["value"]) if "value" in part else part | {"arguments": part.get("args")})
        elif kind == "tool_result":
            result = {"role": "tool", "tool_call_id": part.get("tool_use_id"), "is_error": part.get("is_error")}
            results += as_openai(result | {"content": part.get("content")})
        else:
            raise ValueError("a turn holds something other than text")
    # LangChain lists the same calls in both places.
    own = {"content": "\n".join(texts), "thought": "\n".join(thoughts), "tool_calls": turn.get("tool_calls") or calls}
    return results + [turn | own] * bool(texts or not results)


def text_of(parts: list[Any], *kinds: str) -> str:
    """All that the parts of these types say. A part's text is under `text` or its type, and may be parts again."""
    said = (
        part.get("text") or part.get(part["type"].rpartition(".")[2]) or "" for part in parts if part["type"] in kinds
    )
    return "".join(text_of(one, "text") if isinstance(one, list) else one for one in said)


def _is_text(part: Any) -> bool:
    if not isinstance(part, dict):
        return isinstance(part, str)
    kind = part.get("type", "text")
    return kind in ("text", "input_text", "output_text") and (
        set(part) == {"text"} or ("type" in part and not {"text", "value"}.isdisjoint(part))
    )
