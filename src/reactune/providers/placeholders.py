"""What some providers want on every earlier turn of the assistant's, and only their own turns have."""

import re
from typing import Any

from reactune.providers.gemini import UNSIGNED

_DEMANDS = {
    "signatures": re.compile(r".*missing a \W?thought_signature", re.I),
    "reasoning": re.compile(r".*(?:missing \W?reasoning_content|reasoning_content.*(?:passed back|is missing))", re.I),
}


def demanded_by(refusal: str) -> set[str]:
    """What a provider's error message asks for."""
    said = " ".join(refusal[:2000].split())
    return {name for name, sign in _DEMANDS.items() if sign.match(said)}


def with_placeholders(messages: list[Any], demands: set[str]) -> list[Any]:
    """The messages of a chat request. What the provider itself put on a turn stays."""
    return [
        _filled(turn, demands) if isinstance(turn, dict) and turn.get("role") == "assistant" else turn
        for turn in messages
    ]


def _filled(turn: dict[str, Any], demands: set[str]) -> dict[str, Any]:
    if "reasoning" in demands and not turn.get("reasoning_content"):
        turn = turn | {"reasoning_content": " "}
    match turn.get("tool_calls"):
        case [dict(first), *others] if "signatures" in demands and not first.get("extra_content"):
            signed = first | {"extra_content": {"google": {"thought_signature": UNSIGNED}}}
            turn = turn | {"tool_calls": [signed, *others]}
    return turn
