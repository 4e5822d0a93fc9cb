"""The chats of a log in JSON, as steps. Their calls may be native, ReAct text, or commands in code blocks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from reactune.core.messages import Message
from reactune.core.records import FINISH, Charge, Step, turns
from reactune.core.spool import Spool
from reactune.logs.formats import react_chats
from reactune.logs.formats.fenced_commands import FenceEvidence, Harness
from reactune.logs.labels import LogLayout
from reactune.logs.logged import Logged, Unread
from reactune.logs.rows import ODD_LAYOUT, LogRows
from reactune.logs.traces.smolagents import with_real_calls
from reactune.logs.turns import read_turns
from reactune.providers.openai_chat import read_tools
from reactune.providers.raw_chat import RawChat
from reactune.tools.schemas import described_tool, without_padding

# What LiteLLM and OpenInference log when they are told to keep no content.
_PLACEHOLDERS = ("redacted-by-litellm", "__REDACTED__")
_MARKER = re.compile(r"\[[^\[\]]++\]|<[^<>]++>")


@dataclass
class _Chat:
    logged: Logged
    messages: list[Message]
    cut_short: str | None
    """Why the message after these could not be read."""
    charge: Charge | None = None


def read_chats(rows: Iterable[tuple[int, Any]], layout: LogLayout) -> Iterator[Logged | Unread]:
    """How a chat is to be read depends on what the whole file shows, so the chats wait until it has ended."""
    chats: Spool[int, _Chat] = Spool()
    react, fences, replies_have_words = react_chats.ReactEvidence(), FenceEvidence(), Counter[bool]()
    for found in LogRows(layout).read(rows):
        read = _read_chat(*found, layout) if isinstance(found, tuple) else found
        if isinstance(read, _Chat):
            chats[len(chats)] = read
            react.note(read.logged, read.messages)
            fences.note(read.messages)
            replies_have_words.update(bool(one.content) for one in read.messages if _is_reply(one))
        else:
            yield read
    harness, is_wordless = fences.conclude(), replies_have_words[False] > replies_have_words[True]
    for chat in chats.values():
        logged, problem = chat.logged, chat.cut_short
        try:
            if react.is_react(logged, chat.messages):
                react_chats.add_messages(logged, chat.messages)
            else:
                _add_messages(chat, harness, is_wordless=is_wordless)
        except ValueError as error:
            problem = str(error)
        if logged.steps and not problem:
            *_, last = turns(logged.steps)
            logged.steps[last.start].charge = chat.charge
        yield from _as_far_as_read(chat, problem)


def _read_chat(form: str, raw: RawChat, layout: LogLayout) -> _Chat | Unread:
    try:
        tools, labels = list(map(without_padding, read_tools(raw.tools))), layout.labels(raw.record)
        _ = list(map(described_tool, tools))
    except ValueError as error:
        return Unread(line=raw.line, cause=str(error))
    except ODD_LAYOUT:
        return Unread(line=raw.line, cause="its tools are not laid out as OpenAI's are")
    labels.agent, labels.other_ids = str(raw.agent), set(map(str, raw.ids))
    chat = _Chat(Logged(line=raw.line, form=form, tools=tools, labels=labels, is_request=raw.is_request), [], None)
    chat.charge = raw.charge
    chat.logged.requests = [name] if isinstance(name := raw.record.get("recorded_as"), str) else []
    try:
        for message in read_turns(with_real_calls(raw.turns)):
            has_failed = message.role == "tool" and not raw.failures.isdisjoint((message.call_id, message.content))
            chat.messages.append(message.model_copy(update={"is_error": True}) if has_failed else message)
    except ValueError as error:
        chat.cut_short = str(error)
    except ODD_LAYOUT:
        chat.cut_short = "a turn is not laid out as in any format that is read"
    if placeholder := _placeholder(chat.messages):
        cause = f"its text was replaced by {placeholder!r:.40} before it was logged; have the content logged"
        return Unread(line=raw.line, cause=cause, turns=_own_turns(chat))
    return chat


def _placeholder(messages: list[Message]) -> str | None:
    """A known one, or a marker that stands for all that both the user and the agent said."""
    said = [one for one in messages if one.role in ("user", "assistant") and one.content]
    for message in said:
        if message.content in _PLACEHOLDERS:
            return message.content
    is_all_one = len({one.content for one in said}) == 1 < len({one.role for one in said})
    return said[0].content if is_all_one and _MARKER.fullmatch(said[0].content) else None


def _is_reply(message: Message) -> bool:
    return message.role == "assistant" and not message.calls


def _add_messages(chat: _Chat, harness: Harness | None, *, is_wordless: bool) -> None:
    """An empty reply is a mishap, unless the log keeps no words. There it is how the agent ends its turn."""
    logged, messages = chat.logged, chat.messages
    if harness and not (logged.tools or any(message.calls for message in messages)):
        messages = list(harness.with_calls(messages))
    for message in messages:
        logged.add(message)
        if is_wordless and _is_reply(message) and logged.question and not logged.reply:
            logged.steps.append(Step(tool=FINISH, input="", trained=message.trained))
    logged.has_ended = bool(messages) and _is_reply(messages[-1])


def _own_turns(chat: _Chat) -> int:
    """A request repeats the turns of those before it."""
    count = sum(message.role == "assistant" for message in chat.messages)
    return min(count, 1) if chat.logged.is_request else count


def _as_far_as_read(chat: _Chat, problem: str | None) -> Iterator[Logged | Unread]:
    """The turns after one that cannot be read rest on it, and are left out with it."""
    logged = chat.logged
    if not (has_turns := any(not step.is_silence for step in logged.steps)):
        problem = problem or ("it has no reply" if logged.question else "no user turn")
    if problem:
        yield Unread(line=logged.line, cause=f"{problem}; the turns before that are kept" if has_turns else problem)
    if has_turns:
        yield logged
