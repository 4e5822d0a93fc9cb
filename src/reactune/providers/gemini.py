"""Gemini's `generateContent`, in the camel case of its API or the snake case of its SDK."""

import json
from typing import Any

from reactune.core.messages import Reply
from reactune.providers.raw_chat import Json, NotText, call_turn, result_turn, system_turns

UNSIGNED = "skip_thought_signature_validator"
"""Google's stand-in for the signature of a call that its model did not make."""


def _get(fields: Any, name: str) -> Any:
    return next((value for key, value in fields.items() if key.replace("_", "").lower() == name.lower()), None)


def is_turn(turn: Json) -> bool:
    return isinstance(turn.get("parts"), list) and "content" not in turn


def as_openai(turn: Json) -> list[Json]:
    texts, thoughts, calls, results = list[str](), list[str](), [], []
    for part in turn["parts"]:
        if call := _get(part, "functionCall"):
            calls += call_turn(call.get("id"), call["name"], call.get("args"))["tool_calls"]
        elif result := _get(part, "functionResponse"):
            results.append(result_turn(result.get("id"), result.get("response")))
        elif part.get("text") is not None:
            (thoughts if part.get("thought") else texts).append(part["text"])
        elif any(value for key, value in part.items() if "thought" not in key):
            raise NotText
    own = {"content": "".join(texts), "reasoning": "".join(thoughts), "tool_calls": calls, "weight": turn.get("weight")}
    return results + ([{"role": turn.get("role") or "user", **own}] if texts or calls else [])


def read_request(request: Json) -> tuple[list[Any], list[Json]]:
    """Its turns and its tools."""
    settings, contents = request.get("config") or request, request["contents"]
    system, offered = _get(settings, "systemInstruction"), settings.get("tools") or []
    text = "\n".join(part["text"] for part in system["parts"]) if isinstance(system, dict) else system
    tools = [
        function | {"parameters": _get(function, "parametersJsonSchema") or _as_json_schema(function.get("parameters"))}
        for group in (offered if isinstance(offered, list) else [offered])
        for function in _get(group, "functionDeclarations") or ()
    ]
    turns = contents if isinstance(contents, list) else [contents]
    return [*system_turns(text), *({"parts": [{"text": one}]} if isinstance(one, str) else one for one in turns)], tools


def _as_json_schema(schema: Any) -> Any:
    """Gemini's types are in capitals."""
    if not isinstance(schema, dict):
        return list(map(_as_json_schema, schema)) if isinstance(schema, list) else schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _as_json_schema(value)
        for key, value in schema.items()
        if value is not None
    }


def read_reply(chunks: list[Json]) -> list[Json]:
    """Of a stream, or of one whole response."""
    candidates = [one for chunk in chunks for one in (chunk.get("candidates") or [chunk])[:1]]
    parts = [part for one in candidates for part in (one.get("content") or {}).get("parts") or ()]
    is_whole = any(_get(one, "finishReason") == "STOP" for one in candidates)
    return [{"role": "model", "parts": parts, "weight": int(is_whole)}]


def write_reply(name: str, model: str, reply: Reply) -> Json:
    calls = [
        {
            "functionCall": {"id": one.id, "name": one.name, "args": json.loads(one.arguments)},
            "thoughtSignature": UNSIGNED,
        }
        for one in reply.calls
    ]
    content = {"role": "model", "parts": ([{"text": reply.text}] if reply.text else []) + calls}
    counts = {"promptTokenCount": reply.prompt_tokens, "candidatesTokenCount": reply.completion_tokens}
    return {
        "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
        "usageMetadata": counts | {"totalTokenCount": sum(counts.values())},
        "modelVersion": model,
        "responseId": name,
    }
