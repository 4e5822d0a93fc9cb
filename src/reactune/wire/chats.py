"""From logged conversations to tasks: one for each time that the user speaks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from reactune.core.messages import Message, exchange
from reactune.core.records import FINISH, Step, with_plain_keys
from reactune.core.text import digest
from reactune.prompts.formats.labels import without_reasoning
from reactune.prompts.formats.native import answered_steps
from reactune.wire.json_rows import Unreadable, json_rows
from reactune.wire.logged import Logged, Unread
from reactune.wire.react_text import OBSERVATION, REPLY, add_steps
from reactune.wire.turns import record_turns

# Each turn is stored with all those before it, so a conversation's size grows with the square of this.
MAX_USER_TURNS = 200
# Some logs put the question and the reply in one opening turn.
_TRANSCRIPT = re.compile(r"(?!Thought)([^\n]++)\n((?:Thought|Action):.*)", re.DOTALL)


@dataclass
class _Chat:
    line: int
    turns: list[Message]
    labels: dict[str, Any]

    @property
    def beginnings(self) -> list[str]:
        """A name for each of its first so many turns."""
        said = (digest(turn.role, turn.content, [call.arguments for call in turn.calls]) for turn in self.turns)
        return list(accumulate(said, digest, initial=self.name or ""))

    @property
    def name(self) -> str | None:
        given = (self.labels.get(key) for key in ("conversation_id", "session_id", "thread_id"))
        return next((digest(str(one)) for one in given if one is not None), None)


def read_chats(path: Path) -> Iterator[Logged | Unread]:
    chats = []
    for line, row in json_rows(path):
        try:
            chats.append(_chat(line, row))
        except ValueError as error:
            yield Unread(line=line, cause=str(error))
    # A log of requests holds each conversation many times, a little longer each time.
    continued = {name for chat in chats for name in chat.beginnings[:-1]}
    for chat in chats:
        if chat.beginnings[-1] not in continued:
            yield from _tasks(chat)


def _chat(line: int, row: Any) -> _Chat:
    if isinstance(row, Unreadable):
        raise ValueError(row.cause)
    record = with_plain_keys(row) if isinstance(row, dict) else {"messages": row}
    labels = {key: value for key, value in record.items() if key not in ("messages", "conversations", "request")}
    return _Chat(line, record_turns(record), labels)


def _tasks(chat: _Chat) -> Iterator[Logged | Unread]:
    asked = _by_question(chat.turns)
    if not 0 < len(asked) <= MAX_USER_TURNS:
        yield Unread(line=chat.line, cause=f"more than {MAX_USER_TURNS} user turns" if asked else "no user turn")
        return
    system = "\n\n".join(turn.content for turn in chat.turns if turn.role == "system")
    group = chat.name or (digest([question for question, _ in asked]) if len(asked) > 1 else None)
    history: list[Message] = []
    for number, (question, replies) in enumerate(asked, 1):
        logged = Logged(chat.line, question, history=history, group=group, system=system)
        try:
            _add_replies(logged, replies)
        except ValueError as error:
            yield Unread(line=chat.line, cause=f"user turn {number}: {error}")
            logged.steps = []
        else:
            if number == len(asked):
                logged.take_outcome(chat.labels)
            yield logged
        history = history + exchange(question, logged.answer or "")[: 2 if logged.answer else 1]


def _by_question(turns: list[Message]) -> list[tuple[str, list[Message]]]:
    """Each question, with the replies and results that follow it."""
    asked: list[tuple[str, list[Message]]] = []
    for turn in turns:
        replies = asked[-1][1] if asked else []
        observed = OBSERVATION.match(turn.content) if turn.role == "user" and replies else None
        if observed and ("observation" in observed[0].lower() or "PAUSE" in replies[-1].content):
            replies.append(Message(role="tool", content=turn.content[observed.end() :]))
        elif turn.role == "user" and asked and not replies:
            asked[-1] = f"{asked[-1][0]}\n{turn.content}", []
        elif turn.role == "user":
            asked.append((turn.content.removeprefix("Question: "), []))
        elif turn.role == "assistant" and not asked and (written := _TRANSCRIPT.fullmatch(turn.content)):
            asked.append((written[1], [Message(role="assistant", content=written[2])]))
        elif turn.role != "system":
            replies.append(turn)
    return asked


def _add_replies(logged: Logged, replies: list[Message]) -> None:
    starts = [number for number, turn in enumerate(replies) if turn.role == "assistant"]
    if not (logged.question and starts):
        raise ValueError("it has no reply" if logged.question else "it is empty")
    remark = ""
    for start, end in zip(starts, [*starts[1:], len(replies)], strict=True):
        reply, results = replies[start], replies[start + 1 : end]
        text = without_reasoning(reply.content).strip()
        if reply.calls:
            logged.steps += answered_steps(f"{remark} {text}".strip(), reply.calls, results)
        elif results or REPLY.match(text) or ("\nAction" in text and "\nObservation" in text):
            add_steps(logged, text.splitlines() or [""])
            if results:
                logged.observe(logged.steps[-1], results[0].content)
        elif end == len(replies) and text and logged.answer is None:
            logged.steps.append(Step(tool=FINISH, input=f"{remark}\n{text}".strip()))
        # "Let me check", as a turn of its own, belongs to what follows.
        remark = "" if reply.calls or results or REPLY.match(text) else f"{remark} {text}".strip()
    if not logged.steps:
        raise ValueError("its reply is empty")
