"""Trajectories as an agent prints them: a question, then labelled thoughts, actions and observations."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from reactune.core.records import FINISH, Step
from reactune.prompts.formats.json_input import JsonFormat
from reactune.prompts.formats.labels import label
from reactune.prompts.formats.pause import PauseFormat
from reactune.wire.logged import Logged, Unread

REPLY = re.compile(r"\s*+\**" + label("thought|action|request|final answer|answer"), re.I)
OBSERVATION = re.compile(r"\s*+\**" + label("observation|result") + r"[ \t]*", re.I)
_QUESTION = re.compile(r"\s*+(?:\d++[.)]? )?(question|claim)(?: \d++)?:\s*(\S.*)", re.I | re.DOTALL)
_THOUGHT = re.compile(label("thought"), re.I)
_REQUEST = re.compile(r"^\**request\b|\bPAUSE\s*$", re.I | re.M)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Rules, running totals and LangChain's banners.
_DECORATION = re.compile(r"[-=_*#\s]++|[\d.e\s-]++|> (?:Entering new|Finished chain).*\s*")
_LONGEST_SUMMARY = 10_000


def parse_reply(text: str) -> Step:
    step = (PauseFormat() if _REQUEST.search(text) else JsonFormat()).parse(text)
    if step.tool and step.tool.lower() == FINISH:
        step.tool = FINISH
    return step


def add_steps(logged: Logged, lines: Iterable[str]) -> None:
    """Each reply runs up to its observation, and each observation up to the next reply."""
    parts: list[tuple[list[str], list[str]]] = []
    for line in lines:
        observed = OBSERVATION.match(line)
        if not parts or (parts[-1][1] and REPLY.match(line)):
            parts.append(([], []))
        reply, observation = parts[-1]
        (observation if observation or observed else reply).append(
            line[observed.end() :] if observed and not observation else line
        )
    for reply, observation in parts:
        if logged.answer is None:
            logged.steps.append(parse_reply("\n".join(reply).strip()))
        if observation:
            logged.observe(logged.steps[-1], "\n".join(observation).strip())


def read_text_log(lines: Iterable[tuple[int, str]]) -> Iterator[Logged | Unread]:
    logged: Logged | None = None
    body: list[str] = []
    in_aside = in_stray_text = False
    for number, raw in lines:
        line = _COLOUR.sub("", raw).rstrip()
        question, summary = _QUESTION.match(line), _summary(line)
        if logged and (question or summary):
            yield _finished(logged, body, summary)
            logged = None
        if question:
            text = f"Claim: {question[2]}" if question[1].lower() == "claim" else question[2]
            logged, body, in_aside, in_stray_text = Logged(number, text), [], False, False
        elif logged:
            # The ReAct notebooks print a reply that they cannot split, and then ask again.
            in_aside = line.startswith("ohh...") or (in_aside and not _THOUGHT.match(line))
            body += [] if in_aside else [line]
        elif not (summary or in_stray_text or _DECORATION.fullmatch(line or " ")):
            in_stray_text = True
            yield Unread(line=number, cause="text with no 'Question:' or 'Claim:' line before it")
    if logged:
        yield _finished(logged, body, {})


def _summary(line: str) -> dict[str, object]:
    """The dictionary that the ReAct notebooks print after an episode."""
    if line.startswith("{'") and "'gt_answer'" in line and len(line) <= _LONGEST_SUMMARY:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return dict(ast.literal_eval(line))
    return {}


def _finished(logged: Logged, body: list[str], summary: dict[str, object]) -> Logged | Unread:
    while body and _DECORATION.fullmatch(body[-1] or " ") and not (len(body) > 1 and body[-2].endswith(":")):
        body.pop()
    add_steps(logged, body)
    logged.take_outcome(summary)
    has_a_move = any(step.tool for step in logged.steps) or (logged.steps and summary)
    return logged if has_a_move else Unread(line=logged.line, cause="a question with no action or answer after it")
