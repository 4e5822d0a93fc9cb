"""Calls and results as tags in a turn's text: `<tool_call>` and `<tool_response>`."""

import re

from reactune.core.messages import Message
from reactune.prompts.call_text import find_calls

_RESULT = re.compile(r"<tool_response>(.*?)(?:</tool_response>|\Z)", re.DOTALL)


def untagged(message: Message) -> list[Message]:
    text = message.content
    if message.role == "assistant" and "<tool_call>" in text and not message.calls:
        said, calls = find_calls(text)
        if not calls:
            raise ValueError("a <tool_call> holds no call")
        return [message.model_copy(update={"content": said, "calls": tuple(calls)})]
    if message.role in ("tool", "user") and text.startswith("<tool_response>"):
        results = [message.model_copy(update={"role": "tool", "content": one.strip()}) for one in _RESULT.findall(text)]
        rest = _RESULT.sub("", text).strip()
        return results + ([Message(role="user", content=rest)] if rest and message.role == "user" else [])
    return [message]
