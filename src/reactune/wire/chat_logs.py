"""The chats of a log in JSON, as steps. Their calls may be native, or ReAct text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from reactune.core.messages import Message
from reactune.core.spool import Spool
from reactune.prompts.formats.labels import without_reasoning
from reactune.tools.schemas import described_tool
from reactune.wire.labels import LogLayout
from reactune.wire.log_rows import ODD_LAYOUT, LogRows
from reactune.wire.logged import Logged, Unread
from reactune.wire.openai_chat import read_tools
from reactune.wire.raw_chat import RawChat
from reactune.wire.react_text import OBSERVATION, REPLY, add_steps, observe
from reactune.wire.traces.smolagents import with_real_calls
from reactune.wire.turns import read_turns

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


def read_chats(rows: Iterable[tuple[int, Any]], layout: LogLayout) -> Iterator[Logged | Unread]:
    chats: Spool[int, _Chat] = Spool()
    is_native_log = False
    for found in LogRows(layout).read(rows):
        if isinstance(read := _read_chat(*found, layout) if isinstance(found, tuple) else found, _Chat):
            chats[len(chats)], is_native_log = read, is_native_log or read.calls_natively
        else:
            yield read
    for chat in chats.values():
        has_labels = not is_native_log or any(
            _REACT_LABEL.search(one.content) for one in chat.messages if one.role != "system"
        )
        yield from _as_steps(chat, in_text=has_labels and not chat.calls_natively)


def _read_chat(form: str, raw: RawChat, layout: LogLayout) -> _Chat | Unread:
    try:
        tools, labels = read_tools(raw.tools), layout.labels(raw.record)
        _ = list(map(described_tool, tools))
    except ValueError as error:
        return Unread(line=raw.line, cause=str(error))
    except ODD_LAYOUT:
        return Unread(line=raw.line, cause="its tools are not laid out as OpenAI's are")
    labels.agent, labels.other_ids = str(raw.agent), set(map(str, raw.ids))
    chat = _Chat(Logged(line=raw.line, form=form, tools=tools, labels=labels, is_request=raw.is_request), [], None)
    chat.logged.requests = [name] if isinstance(name := raw.record.get("recorded_as"), str) else []
    try:
        for message in read_turns(with_real_calls(raw.turns)):
            chat.messages.append(message)
    except ValueError as error:
        chat.cut_short = str(error)
    except ODD_LAYOUT:
        chat.cut_short = "a turn is not laid out as in any format that is read"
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
