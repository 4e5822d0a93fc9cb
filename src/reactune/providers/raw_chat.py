"""A chat as a log holds it, before its turns are read."""

from dataclasses import dataclass, field
from typing import Any

from reactune.core.records import Charge

Json = dict[str, Any]


class NotText(ValueError):
    def __init__(self) -> None:
        super().__init__("a turn holds something other than text")


@dataclass
class RawChat:
    turns: list[Any]
    """In any layout that `turns.py` reads."""
    tools: Any = None
    record: Json = field(default_factory=dict)
    """Where its outcome and its other labels may be."""
    agent: str = ""
    ids: list[str] = field(default_factory=list)
    """Such as its trace's, by which an outcome may be joined to it."""
    line: int = 0
    is_request: bool = False
    """Its last turn is a provider's response to the turns before it."""
    charge: Charge | None = None
    """Of that response."""
    failures: frozenset[str] = frozenset()
    """The calls whose spans ended in an error: each by its id or, where the span has none, by its result."""


def system_turns(content: Any) -> list[Json]:
    return [{"role": "system", "content": content}] if content and isinstance(content, str | list) else []


def call_turn(call_id: object, name: object, arguments: Any) -> Json:
    return {"role": "assistant", "content": "", "tool_calls": [{"id": call_id, "name": name, "arguments": arguments}]}


def result_turn(call_id: object, content: Any, *, is_error: bool = False) -> Json:
    return {"role": "tool", "tool_call_id": call_id, "content": content, "is_error": is_error}


def shared_result(call_ids: list[Any], content: Any) -> list[Json]:
    """Some agents show one text after several calls."""
    return [result_turn(name, content if n == len(call_ids) else "") for n, name in enumerate(call_ids, 1)]
