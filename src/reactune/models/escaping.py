"""Keeping text from users, tools and models from turning into a chat template's control tokens."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from reactune.data.records import Message

# A server's tokenizer is out of sight, so these shapes are always escaped.
_KNOWN_SHAPES = (
    r"<[|\uff5c][^\s<>]{1,64}[|\uff5c]>",
    r"</?(?:s|think|tool_call|tool_response|bos|eos|start_of_turn|end_of_turn)>",
    r"\[/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]",
)


class Escaper:
    """Puts a space after the first character of each control string: `< |im_end|>`."""

    def __init__(self, control_strings: Iterable[str] = ()) -> None:
        starts = "|".join([*_KNOWN_SHAPES, *map(re.escape, control_strings)])
        self._first_character = re.compile(f"(?={starts})(.)", re.DOTALL)
        self._remembered = lru_cache(maxsize=512)(self._message)  # the exemplars are in every request

    def text(self, text: str) -> str:
        return self._first_character.sub(r"\1 ", text)

    def messages(self, messages: Sequence[Message], *, parsed_arguments: bool = False) -> list[dict[str, Any]]:
        """As a chat API takes them or, with `parsed_arguments`, as a chat template does."""
        return [dict(self._remembered(message, parsed_arguments)) for message in messages]

    def tools(self, messages: Sequence[Message]) -> list[Any]:
        return [json.loads(self.text(tool)) for message in messages for tool in message.tools]

    def _message(self, message: Message, parsed_arguments: bool) -> dict[str, Any]:
        read = json.loads if parsed_arguments else str
        functions = {
            call.id: {"name": self.text(call.name), "arguments": read(self.text(call.arguments))}
            for call in message.calls
        }
        optional = {
            "tool_calls": [{"id": name, "type": "function", "function": one} for name, one in functions.items()],
            "tool_call_id": message.call_id,
        }
        return {"role": message.role, "content": self.text(message.content)} | {k: v for k, v in optional.items() if v}
