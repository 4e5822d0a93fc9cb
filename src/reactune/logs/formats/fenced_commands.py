"""Chats whose agent writes each command in a code block, and gets the result as the user's next turn.

People also reply to code blocks. A harness is known by how it opens every such reply in the same way, with a tag or
a label.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest

from reactune.core.messages import Message, ToolCall

_BLOCK = re.compile(r"^```([^\W\d][\w-]*+)?[ \t]*+\n(.*)\n```[ \t]*+$", re.M | re.DOTALL)
_OPENING = re.compile(r"<\w++>|[^\n:]{1,40}+:")


class FenceEvidence:
    """Of one file. Each chat is noted before any is read."""

    def __init__(self) -> None:
        self._replies = 0
        self._openings = Counter[str]()
        self._tools: defaultdict[str, set[str]] = defaultdict(set)

    def note(self, messages: Sequence[Message]) -> None:
        if any(message.calls for message in messages):
            return
        for message, after in pairwise(messages):
            if after.role == "user" and (block := _only_block(message)):
                self._replies += 1
                if opening := _OPENING.match(after.content):
                    self._openings[opening[0]] += 1
                    self._tools[opening[0]].add(_tool(block))

    def conclude(self) -> "Harness | None":
        for opening, count in self._openings.most_common(1):
            if count > 1 and 2 * count > self._replies:
                return Harness(opening, self._tools[opening])
        return None


class Harness:
    def __init__(self, opening: str, tools: set[str]) -> None:
        self._opening, self._tools = opening, tools

    def with_calls(self, messages: Sequence[Message]) -> Iterator[Message]:
        is_result = False
        for message, after in zip_longest(messages, messages[1:]):
            block = None if is_result else _only_block(message)
            if is_result and message.role == "user":
                yield message.model_copy(update={"role": "tool"})
            elif block and self._is_run(block, after):
                thought = f"{message.content[: block.start()]}{message.content[block.end() :]}".strip()
                call = ToolCall(name=_tool(block), arguments=json.dumps({"command": block[2]}))
                yield message.model_copy(update={"content": thought, "calls": (call,)})
                is_result = True
                continue
            else:
                yield message
            is_result = False

    def _is_run(self, block: re.Match[str], after: Message | None) -> bool:
        if after and after.role != "user":
            return False
        if after and after.content.startswith(self._opening):
            return True
        # The result of a last command, or of one that timed out, is missing or worded otherwise.
        return _tool(block) in self._tools and block.end() == len(block.string)


def _only_block(message: Message) -> re.Match[str] | None:
    if message.role != "assistant" or f"\n{message.content}".count("\n```") != 2:
        return None
    return _BLOCK.search(message.content)


def _tool(block: re.Match[str]) -> str:
    return block[1] or "shell"
