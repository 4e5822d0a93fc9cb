"""Chats whose calls are ReAct text. Labels alone do not make one: anybody may write "Action:" or "Observation:"."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile, zip_longest

from reactune.core.messages import Message
from reactune.core.records import FINISH
from reactune.logs.formats.react_text import OBSERVATION, REPLY, add_steps, observe, parse_reply
from reactune.logs.logged import Logged
from reactune.prompts.formats.labels import without_reasoning

# Some logs put the question and the reply in one opening turn.
_TRANSCRIPT = re.compile(r"(?!Thought)([^\n]++)\n((?:Thought|Action):.*)", re.DOTALL)
_STEP = re.compile(r"\**Thought(?: \d+)?\**:|Action: *[\w.-]+\[")
_MOVE = re.compile(r"^\**(?:Action|Request|Final Answer)(?: \d+)?\**:", re.M)


class ReactEvidence:
    """What one file shows of how its agents call tools. Each chat is noted before any is judged."""

    def __init__(self) -> None:
        self._has_native_calls = False
        self._answered: set[str] = set()
        """The tools that were named in text, and then gave a result."""

    def note(self, logged: Logged, messages: Sequence[Message]) -> None:
        if any(message.calls for message in messages):
            self._has_native_calls = True
        else:
            self._answered |= _listed(_answered_apart(messages) | _answered_within(logged, messages), logged)

    def is_react(self, logged: Logged, messages: Sequence[Message]) -> bool:
        if any(message.calls for message in messages):
            return False
        answered = _listed(_answered_apart(messages), logged)
        is_native = logged.is_request or self._has_native_calls
        if logged.tools and is_native:
            return bool(answered)
        if answered or any(message.role == "tool" for message in messages):
            return True
        if any(message.role == "system" and _asks_for_labels(message.content) for message in messages):
            return True
        if self._has_native_calls:
            return False
        return bool(_listed(_answered_within(logged, messages), logged)) or any(
            self._is_step(text, logged) for text, _, _ in _replies(messages)
        )

    def _is_step(self, text: str, logged: Logged) -> bool:
        """For a reply that no result follows."""
        if _STEP.match(text) and not logged.is_request:
            return parse_reply(text).tool is not None
        if not (self._answered and (_MOVE.search(text) or REPLY.match(text))):
            return False
        tool = (parse_reply(text).tool or "").lower()
        return tool in self._answered or (tool == FINISH and bool(_STEP.match(text)))


def _listed(names: set[str], logged: Logged) -> set[str]:
    """Where a record lists its tools, any other name after a label is only a word."""
    return names & {name.lower() for name in logged.tool_names} if logged.tools else names


def _asks_for_labels(system: str) -> bool:
    return "Thought" in system and ("Action:" in system or "PAUSE" in system)


def _replies(messages: Sequence[Message]) -> Iterator[tuple[str, Message, Message | None]]:
    """Each of the assistant's turns: its text, itself and the turn after it."""
    is_asked = False
    for message, after in zip_longest(messages, messages[1:]):
        if message.role == "assistant":
            text = without_reasoning(message.content).strip()
            transcript = None if is_asked else _TRANSCRIPT.fullmatch(text)
            yield transcript[2] if transcript else text, message, after
        is_asked = is_asked or message.role != "system"


def _answered_apart(messages: Sequence[Message]) -> set[str]:
    """The tools of the actions whose results are turns of their own."""
    steps = (parse_reply(text) for text, reply, after in _replies(messages) if _observation(reply, after) is not None)
    return {str(step.tool).lower() for step in steps if step.is_call}


def _answered_within(logged: Logged, messages: Sequence[Message]) -> set[str]:
    """The tools of the actions whose results stand in the same turn, and from which the agent went on."""
    tools: set[str] = set()
    for text, _, after in _replies(messages):
        first_move = _MOVE.search(text)
        if not (first_move and "\nObservation" in text) or "\nThought" in text[: first_move.start()]:
            continue  # after other words, a thought opens an example
        add_steps(written := Logged(), text.splitlines())
        goes_on = after is not None and after.role == "assistant"
        # A provider's response is all the model's own, and so any result in it is invented.
        if goes_on or (written.reply and not logged.is_request):
            tools |= {str(step.tool).lower() for step in written.steps if step.is_call}
    return tools


def add_messages(logged: Logged, messages: Sequence[Message]) -> None:
    for before, message, after in zip([None, *messages], messages, [*messages[1:], None], strict=False):
        seen = _observation(before, message) if before and logged.steps else None
        if message.role == "assistant":
            _add_reply(logged, message, after)
        # After an answer, only a verdict is the environment's. What the agent answers again was the user's.
        elif seen is not None and not (logged.reply and after and after.role == "assistant"):
            observe(logged, seen, is_error=message.is_error)
        elif message.role == "user":
            logged.add(Message(role="user", content=message.content.removeprefix("Question: ")))
        else:
            logged.add(message)


def _add_reply(logged: Logged, message: Message, after: Message | None) -> None:
    text = without_reasoning(message.content).strip()
    if not logged.question and (transcript := _TRANSCRIPT.fullmatch(text)):
        logged.question, text = transcript[1], transcript[2]
    is_observed = _observation(message, after) is not None
    has_move = _MOVE.search(text) and parse_reply(text).tool
    if not (logged.question and (is_observed or has_move or REPLY.match(text))):
        logged.add(message)
        return
    lines, first = text.splitlines(), len(logged.steps)
    if logged.is_request and (is_observed or not after):
        lines = list(takewhile(lambda line: not OBSERVATION.match(line), lines))
    add_steps(logged, lines or [""])
    for step in logged.steps[first:]:
        step.trained, step.author = message.trained, message.author


def _observation(reply: Message, message: Message | None) -> str | None:
    if message is None or message.role not in ("tool", "user"):
        return None
    if message.role == "tool":
        return message.content
    label = OBSERVATION.match(message.content)
    is_observation = label and ("observation" in label[0].lower() or "PAUSE" in reply.content)
    return message.content[label.end() :] if label and is_observation else None
