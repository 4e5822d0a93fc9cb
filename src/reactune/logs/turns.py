"""Logged turns as messages. Each turn is known by its own shape, as one tool's log may hold another's turns."""

from collections.abc import Iterable, Iterator
from typing import Any

from reactune.core.messages import Message
from reactune.core.records import with_plain_keys
from reactune.logs.formats import action_events, genai_parts, langchain, pydantic_ai, sharegpt
from reactune.logs.formats.hermes import untagged
from reactune.providers import content_parts, gemini, responses_items
from reactune.providers.openai_chat import read_message

_LAYOUTS = (pydantic_ai, genai_parts, gemini, responses_items, action_events)
# What trainers call a turn's weight.
_WEIGHTS = ("weight", "loss_mask", "step_loss_mask", "loss", "train", "training", "trainable")


def is_turn(row: Any) -> bool:
    return isinstance(row, dict) and (
        ("role" in row and not {"content", "tool_calls"}.isdisjoint(row))
        or langchain.is_turn(row)
        or any(layout.is_turn(row) for layout in _LAYOUTS)
    )


def read_turns(turns: Iterable[Any]) -> Iterator[Message]:
    """Raises `ValueError`, or what a wrong layout causes, at the first that cannot be read."""
    held: dict[str, str] = {}
    for message in _messages(turns):
        is_own = message.role == "assistant"
        thoughts = {name: text for name in ("thought", "reasoning") if (text := getattr(message, name))}
        if is_own and thoughts and not (message.content or message.calls):
            held |= thoughts  # as a turn of their own, they belong to the next
            continue
        yield message.model_copy(update=held) if is_own and held else message
        held = {}


def _messages(turns: Iterable[Any]) -> Iterator[Message]:
    for number, turn in enumerate(map(with_plain_keys, turns)):
        layout = next((one for one in _LAYOUTS if one.is_turn(turn)), None)
        for plain in layout.as_openai(turn) if layout else [langchain.as_openai(turn)]:
            if not (number and plain.get("is_repeated")):
                for one in content_parts.as_openai(sharegpt.as_openai(plain)):
                    yield from untagged(read_message(one | _flags(turn, one)))


def _flags(logged: dict[str, Any], turn: dict[str, Any]) -> dict[str, Any]:
    """The log's own word that a turn is not to be learnt, or that a call failed."""
    if turn["role"] in ("tool", "function"):
        has_failed = turn.get("status") in ("error", "failed") or turn.get("iserror") or turn.get("error")
        return {"is_error": True} if has_failed else {}
    is_masked = logged.get("masked") is True or any(logged.get(name) in (0, "0") for name in _WEIGHTS)
    return {"weight": 0} if is_masked else {}
