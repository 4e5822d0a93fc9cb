"""Content as typed parts: the blocks of Anthropic and Bedrock, and the parts of the AI SDK and LLaMA-Factory."""

from typing import Any

from reactune.core.text import from_json
from reactune.providers.raw_chat import NotText

Part = dict[str, Any]
_RESULTS = ("tool_result", "tool-result", "tool-error", "toolResult")


def as_openai(turn: Part) -> list[Part]:
    """Each result becomes a turn of its own, ahead of what else the turn says."""
    parts = turn.get("content")
    if not isinstance(parts, list):
        return [turn]
    kinds = list(map(_kind, parts))
    if turn.get("role") == "tool" and not (kinds and all(kind in ("text", *_RESULTS) for kind in kinds)):
        return [turn]  # the result is that list
    texts, thoughts, reasons, calls, results = [], [], [], [], []
    for kind, part in zip(kinds, parts, strict=True):
        if kind == "text":
            texts.append(part if isinstance(part, str) else str(part.get("text", part.get("value"))))
        elif kind == "reasoning" and "value" in part:  # a dataset's, and so meant to be learnt
            thoughts.append(str(part["value"]))
        elif kind in ("reasoning", "thinking", "redacted_thinking"):
            reasons.append(str(part.get(kind) or part.get("text") or ""))
        elif kind == "reasoningContent":
            reasons.append((part[kind].get("reasoningText") or {}).get("text") or "")
        elif kind in ("tool_use", "tool_call", "tool-call", "toolUse"):
            calls.append(_call(kind, part))
        elif kind in _RESULTS:
            results += as_openai({"role": "tool", **_result(kind, part)})
        elif kind != "cachePoint":
            raise NotText
    # LangChain lists the same calls in both places.
    own = {"content": "\n".join(texts), "tool_calls": turn.get("tool_calls") or calls}
    if any(thoughts):
        own["thought"] = "\n".join(thoughts)
    if any(reasons):
        own["reasoning"] = "\n".join(reasons)
    return [*results, turn | own] if texts or not results else results


def _kind(part: Any) -> str | None:
    """Bedrock's blocks have no type, and one key."""
    if not isinstance(part, dict):
        return "text" if isinstance(part, str) else None
    if "type" not in part:
        return str(*part) if len(part) == 1 else None
    if part["type"] in ("text", "input_text", "output_text"):
        return "text" if "text" in part or "value" in part else None
    return str(part["type"])


def _call(kind: str, part: Part) -> Any:
    if kind == "tool_call":
        return from_json(part["value"]) if "value" in part else part | {"arguments": part.get("args")}
    if kind == "tool-call":
        arguments = part.get("input", part.get("args"))
        return {"id": part.get("toolCallId"), "name": part["toolName"], "arguments": arguments}
    call = part.get("toolUse", part)
    return {"id": call.get("toolUseId", call.get("id")), "name": call["name"], "arguments": call.get("input")}


def _result(kind: str, part: Part) -> Part:
    if kind == "tool_result":
        name, content, is_error = part.get("tool_use_id"), part.get("content"), part.get("is_error")
    elif kind == "toolResult":
        result = part[kind]
        name, content, is_error = result.get("toolUseId"), result.get("content"), result.get("status") == "error"
        if isinstance(content, list) and list(map(_kind, content)) == ["json"]:
            content = content[0]["json"]
    else:
        name, content = part.get("toolCallId"), part.get("output", part.get("result", part.get("error")))
        is_error = kind == "tool-error" or part.get("isError")
        match content:
            case {"type": "text" | "json" | "content", "value": value}:
                content = value
            case {"type": "error-text" | "error-json", "value": value} | {"type": "execution-denied", "reason": value}:
                content, is_error = value, True
    return {"tool_call_id": name, "content": content, "is_error": is_error}


def text_of(parts: list[Any], *kinds: str) -> str:
    """All that the parts of these types say. A part's text is under `text` or its type, and may be parts again."""
    said = (
        part.get("text") or part.get(part["type"].rpartition(".")[2]) or "" for part in parts if part["type"] in kinds
    )
    return "".join(text_of(one, "text") if isinstance(one, list) else one for one in said)
