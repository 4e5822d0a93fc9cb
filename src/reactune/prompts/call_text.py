"""Tool calls as JSON in a reply's text, which is how most chat templates write them."""

import json
import re
from collections.abc import Sequence

from reactune.core.messages import Message, ToolCall
from reactune.core.text import from_python, well_formed

_START = re.compile(r"""\{\s*+["'](?:name|arguments|parameters|type)["']\s*+:""")
# What templates put before, between and after calls.
_WRAPPING = re.compile(r"(?:</?tool_call>|<\|python_tag\|>|\[TOOL_CALLS\]|```(?:json)?|[\s,;\[\]])*+")
_OPENER = re.compile(r"(?:<tool_call>|<\|python_tag\|>|\[TOOL_CALLS\]|```(?:json)?|\[)\Z")
_ATTEMPT = re.compile(r'<tool_call>|\A\s*+\{\s*+"name"\s*+:\s*+"[\w.-]++"\s*+,\s*+"(?:arguments|parameters)"')
_UP_TO_A_TAG = re.compile(r"(?s:.*?)(?=</tool_call>)|.*")
_HOW_TO_CALL = 'To call a tool, write {"name": ..., "arguments": {...}} on a line of its own. Otherwise, answer.'


def find_calls(text: str) -> tuple[str, list[ToolCall]]:
    """The text before the first call, and the calls that stand together there. Whatever follows is invented."""
    first = _START.search(text, max(0, text.find("<tool_call>")))  # what stands before a tag is only quoted
    calls, position = [], first.start() if first else len(text)
    while found := _call_at(text, position):
        calls.append(found[0])
        gap = _WRAPPING.match(text, found[1])
        position = gap.end() if gap else found[1]
    if not (first and calls):
        return text, []
    before = text[: first.start()].rstrip()
    for _ in range(2):  # as in "[TOOL_CALLS] ["
        before = _OPENER.sub("", before).rstrip()
    return before, calls


def attempts_a_call(text: str) -> bool:
    return any(_ATTEMPT.search(line) for line in text.splitlines())


def _call_at(text: str, position: int) -> tuple[ToolCall, int] | None:
    if not _START.match(text, position):
        return None
    try:
        value, end = json.JSONDecoder().raw_decode(text, position)
    except (ValueError, RecursionError):
        literal = _UP_TO_A_TAG.match(text, position)
        if not (literal and isinstance(value := from_python(literal[0]), dict)):
            return None
        end = literal.end()
    arguments = value.get("arguments", value.get("parameters"))
    if not isinstance(value.get("name"), str) or not isinstance(arguments, dict | str):
        return None
    spelt = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(name=well_formed(value["name"]), arguments=well_formed(spelt)), end


def calls_as_text(messages: Sequence[Message]) -> list[Message]:
    """For a template that has no tool calls of its own: the same chat in plain turns."""
    plain: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        calls = [f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' for call in message.calls]
        tools = ["Tools:", *message.tools, _HOW_TO_CALL] if message.tools else []
        text = "\n".join(filter(None, [message.content, *tools, *calls]))
        if message.role != "tool":
            plain.append(Message(role=message.role, content=text))
        elif before and before.role == "tool":
            plain[-1] = Message(role="user", content=f"{plain[-1].content}\nResult: {text}")
        else:
            plain.append(Message(role="user", content=f"Result: {text}"))
    return plain


def one_call_per_turn(messages: Sequence[Message]) -> list[Message]:
    """For a template that refuses parallel calls: each call, then its result."""
    split: list[Message] = []
    waiting: dict[str, Message] = {}
    for message in messages:
        for number, call in enumerate(message.calls):
            waiting[call.id] = Message(role="assistant", content="" if number else message.content, calls=(call,))
        if message.role == "tool":
            split += [waiting.pop(message.call_id), message]
        elif not message.calls:
            split.append(message)
    return [*split, *waiting.values()]
