"""LangChain's messages, as `model_dump`, `messages_to_dict` or `dumpd` writes them."""

from typing import Any


def is_turn(row: dict[str, Any]) -> bool:
    return row.get("type") in ("human", "ai", "system", "tool", "constructor") and not {
        "content",
        "data",
        "kwargs",
    }.isdisjoint(row)


def as_openai(turn: dict[str, Any]) -> dict[str, Any]:
    if "role" in turn or "from" in turn or "type" not in turn:
        calls = (turn.get("additional_kwargs") or {}).get("tool_calls")
        return turn | {"tool_calls": calls} if calls and not turn.get("tool_calls") else turn
    fields = turn.get("kwargs") or turn.get("data") or turn
    kind = turn["id"][-1] if turn["type"] == "constructor" else turn["type"]
    calls = [
        {"id": one.get("id"), "function": {"name": one["name"], "arguments": one.get("args")}}
        for one in fields.get("tool_calls") or ()
    ]
    return {
        "role": fields.get("role") or kind.removesuffix("Chunk").removesuffix("Message"),
        "content": fields.get("content"),
        "tool_calls": calls or (fields.get("additional_kwargs") or {}).get("tool_calls"),
        "tool_call_id": fields.get("tool_call_id"),
        "is_error": fields.get("status") == "error",
        "weight": turn.get("weight"),
    }
