"""ShareGPT's turns, which have `from` and `value`."""

import json
from typing import Any

_ROLES = {
    **dict.fromkeys(("gpt", "ai", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function_response"), "tool"),
    "human": "user",
}


def as_openai(turn: dict[str, Any]) -> dict[str, Any]:
    speaker = str(turn.get("role", turn.get("from"))).strip().lower()
    content = turn.get("content", turn.get("value"))
    if speaker == "function_call" and "<tool_call>" not in str(content):
        content = f"<tool_call>{content if isinstance(content, str) else json.dumps(content)}</tool_call>"
    return turn | {"role": _ROLES.get(speaker, speaker), "content": content}
