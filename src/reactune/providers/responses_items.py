"""The items of OpenAI's Responses API that are no plain message: in a request, a response or a log."""

from collections.abc import Mapping
from typing import Any

from reactune.providers.content_parts import text_of
from reactune.providers.raw_chat import Json, call_turn, result_turn


def is_turn(item: Json) -> bool:
    kind = item.get("type")
    is_item = isinstance(kind, str) and (kind == "reasoning" or kind.endswith(("_call", "_call_output")))
    return (is_item and "role" not in item) or is_reference(item)


def is_reference(item: Any) -> bool:
    """Whether it only names an item of an earlier response. Its type may be left out."""
    if not (isinstance(item, dict) and isinstance(item.get("id"), str)):
        return False
    return item.get("type") == "item_reference" or all(value is None for key, value in item.items() if key != "id")


def names_reasoning(reference: Json) -> bool:
    """A student is never shown reasoning, so it can do without the item."""
    return bool(reference["id"].startswith("rs_"))


def resolved(items: list[Any], held: Mapping[str, Any]) -> list[Any]:
    """With the item itself in place of each reference to one that is held."""
    return [held.get(item["id"], item) if is_reference(item) else item for item in items]


def as_openai(item: Json) -> list[Json]:
    if is_reference(item):
        if names_reasoning(item):
            return []
        raise ValueError("an item_reference names an item that no known response holds")
    weight = {"weight": item.get("weight")}
    match item["type"]:
        case "function_call":
            return [call_turn(item.get("call_id"), item["name"], item.get("arguments")) | weight]
        case "custom_tool_call":
            return [call_turn(item.get("call_id"), item["name"], {"input": item.get("input")}) | weight]
        case "function_call_output" | "custom_tool_call_output":
            return [result_turn(item.get("call_id"), item.get("output"))]
        case "reasoning":
            reasoning = read_reasoning(item)
            return [{"role": "assistant", "reasoning": reasoning}] if reasoning else []
    raise ValueError(f"the model saw a {item['type']} on its provider's side, which the log does not hold")


def read_reasoning(item: Json) -> str:
    return "\n".join(text_of([part], part["type"]) for part in item.get("content") or item.get("summary") or ())
