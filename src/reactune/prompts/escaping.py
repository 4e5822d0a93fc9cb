"""Keeping text from users, tools and models from turning into a chat template's control tokens."""

import re
from collections.abc import Iterable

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

    def text(self, text: str) -> str:
        return self._first_character.sub(r"\1 ", text)
