"""Logs in JSON, whose records each hold a chat."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reactune.core.messages import Message
from reactune.core.records import with_plain_keys
from reactune.core.text import from_json
from reactune.prompts.formats.labels import without_reasoning
from reactune.tools.schemas import described_tool
from reactune.wire import alpaca, content_parts, langchain, sharegpt
from reactune.wire.hermes import untagged
from reactune.wire.json_rows import Unreadable, json_rows
from reactune.wire.labels import LogLayout
from reactune.wire.logged import Logged, Unread
from reactune.wire.openai_chat import read_exchange, read_message, read_tools
from reactune.wire.react_text import OBSERVATION, REPLY, add_steps, observe, read_field

_MESSAGE_KEYS = ("messages", "conversations", "conversation", "traj", "trajectory")
# Some logs put the question and the reply in one opening turn.
_TRANSCRIPT = re.compile(r"(?!Thought)([^\n]++)\n((?:Thought|Action):.*)", re.DOTALL)
_REACT_LABEL = re.compile(r"^\**(?:Thought|Observation)(?: \d+)?\**:|^Action: *[\w.-]+\[", re.M)


@dataclass
class _Chat:
    logged: Logged
    messages: list[Message]
    cut_short: str | None
    """Why the message after these could not be read."""

    @property
    def calls_natively(self) -> bool:
        return any(message.calls for message in self.messages)


def read_chats(path: Path, layout: LogLayout) -> Iterator[Logged | Unread]:
    chats: list[_Chat] = []
    for line, row in json_rows(path):
        try:
            read = _read_record(row, line, layout)
        except ValueError as error:
            yield Unread(line=line, cause=str(error))
        else:
            yield from [read] if isinstance(read, Logged) else ()
            chats += [read] if isinstance(read, _Chat) else ()
    is_native_log = any(chat.calls_natively for chat in chats)
    for chat in chats:
        has_labels = not is_native_log or any(
            _REACT_LABEL.search(one.content) for one in chat.messages if one.role != "system"
        )
        yield from _as_steps(chat, in_text=has_labels and not chat.calls_natively)


def _read_record(row: Any, line: int, layout: LogLayout) -> _Chat | Logged:
    if isinstance(row, Unreadable):
        raise ValueError(row.cause)
    record = with_plain_keys(row) if isinstance(row, dict) else {"messages": row}
    labels = layout.labels(record)
    try:
        request, response = read_exchange(record, "messages")
        listed = layout.find(request, "messages", _MESSAGE_KEYS)[1]
        listed = from_json(listed) if isinstance(listed, str) else listed
        if listed is None and "instruction" in record:
            listed, response = alpaca.as_openai(record), []
        tools = read_tools(layout.find(request, "tools", ("tools", "functions"))[1])
        _ = list(map(described_tool, tools))
    except (AttributeError, LookupError, TypeError):
        raise ValueError("its response or its tools are not laid out as OpenAI's are") from None
    if not isinstance(listed, list):
        if not (logged := read_field(record, line)):
            raise ValueError("has no list of 'messages' or 'conversations'; name yours with env.columns.messages")
        logged.labels = labels if labels.score is not None else replace(labels, score=logged.labels.score)
        return logged
    system = layout.find(request, "system_prompt", ("system", "system_prompt"))[1]
    opening = [{"role": "system", "content": system}] if isinstance(system, str | list) else []
    chat = _Chat(Logged(line=line, tools=tools, labels=labels), [], None)
    try:
        for turn in (*opening, *listed, *response):
            for one in content_parts.as_openai(sharegpt.as_openai(langchain.as_openai(with_plain_keys(turn)))):
                chat.messages += untagged(read_message(one))
    except ValueError as error:
        chat.cut_short = str(error)
    except (AttributeError, LookupError, TypeError):
        chat.cut_short = "a turn is not laid out as OpenAI's or ShareGPT's are"
    return chat


def _as_steps(chat: _Chat, *, in_text: bool) -> Iterator[Logged | Unread]:
    """The turns after one that cannot be read rest on it, and are left out with it."""
    logged, problem = chat.logged, chat.cut_short
    try:
        for before, message, after in zip(
            [None, *chat.messages], chat.messages, [*chat.messages[1:], None], strict=False
        ):
            if not (in_text and _add_react_text(logged, before, message, after)):
                logged.add(message)
    except ValueError as error:
        problem = str(error)
    if not (has_turns := any(not step.is_silence for step in logged.steps)):
        problem = problem or ("it has no reply" if logged.question else "no user turn")
    if problem:
        yield Unread(line=logged.line, cause=problem + "; the turns before that are kept" * has_turns)
    if has_turns:
        yield logged


def _add_react_text(logged: Logged, before: Message | None, message: Message, after: Message | None) -> bool:
    """Whether the message was a step or an observation, written as text."""
    text = without_reasoning(message.content).strip() if message.role == "assistant" else message.content
    if message.role == "assistant":
        if not logged.question and (written := _TRANSCRIPT.fullmatch(text)):
            logged.question, text = written[1], written[2]
        is_observed = after and _observation(message, after) is not None
        if not (
            logged.question and (is_observed or REPLY.match(text) or ("\nAction" in text and "\nObservation" in text))
        ):
            return False
        first = len(logged.steps)
        add_steps(logged, text.splitlines() or [""])
        for step in logged.steps[first:]:
            step.trained = message.trained
    elif logged.steps and before and (seen := _observation(before, message)) is not None:
        observe(logged, seen)
    elif message.role == "user":
        logged.add(Message(role="user", content=text.removeprefix("Question: ")))
    else:
        return False
    return True


def _observation(reply: Message, message: Message) -> str | None:
    if message.role == "tool":
        return message.content
    label = OBSERVATION.match(message.content) if message.role == "user" else None
    is_observation = label and ("observation" in label[0].lower() or "PAUSE" in reply.content)
    return message.content[label.end() :] if label and is_observation else None
