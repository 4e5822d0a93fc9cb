"""Trajectories as an agent prints them: a question, then labelled thoughts, actions and observations."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile
from typing import Any

from reactune.core.records import FINISH, Step
from reactune.core.text import from_python
from reactune.logs.labels import LogLayout
from reactune.logs.logged import Logged, Unread
from reactune.prompts.formats.json_input import JsonFormat
from reactune.prompts.formats.labels import label
from reactune.prompts.formats.pause import PauseFormat

REPLY = re.compile(r"\s*+\**" + label("thought|action|request|final answer|answer"), re.I)
OBSERVATION = re.compile(r"\s*+\**" + label("observation|result") + r"[ \t]*", re.I)
_QUESTION = re.compile(r"\s*+(?:\d++[.)]? )?(question|claim)(?:\s\d++)?\s?:\s*(\S.*)", re.I | re.DOTALL)
_THOUGHT = re.compile(label("thought"), re.I)
_REQUEST = re.compile(r"^\**request\b|\bPAUSE\s*$", re.I | re.M)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Rules, running totals and LangChain's banners.
_DECORATION = re.compile(r"[-=_*#\s]++|[\d.e\s-]++|> (?:Entering new|Finished chain).*\s*")
_NUMBERED = re.compile(r"[A-Z][A-Za-z ]{0,30} (\d+):")
_REWARD = re.compile(
    r"(?:Episode finished, reward =|Your score \(min 0\.0, max 1\.0\):) (true|false|\d+(?:\.\d+)?)", re.I
)
_RESET = "Action: reset"
_INSTRUCTION = re.compile(r"Instruction:\s*(.+)")
_TOTALS = re.compile(r"\d+(?: [\d.e-]+){3}")


def parse_reply(text: str) -> Step:
    step = (PauseFormat() if _REQUEST.search(text) else JsonFormat()).parse(text)
    # ReAct's prompts write Search[...] for the tool search.
    if step.tool and (step.tool.istitle() or step.tool.lower() == FINISH):
        step.tool = step.tool.lower()
    return step


def add_steps(logged: Logged, lines: Iterable[str]) -> None:
    """Each reply runs up to its observation, and each observation up to the next reply."""
    parts: list[tuple[list[str], list[str]]] = []
    for line, following in pairwise([*lines, ""]):
        # Such as "ActionPath 2:", just before "Thought 2:". An observation's own "Step 2:" stays.
        if (
            (other := _NUMBERED.match(line))
            and not (REPLY.match(line) or OBSERVATION.match(line))
            and REPLY.match(following)
            and (known := _NUMBERED.match(following))
            and known[1] == other[1]
        ):
            continue
        observed = OBSERVATION.match(line)
        if not parts or (parts[-1][1] and REPLY.match(line)):
            parts.append(([], []))
        reply, observation = parts[-1]
        (observation if observation or observed else reply).append(
            line[observed.end() :] if observed and not observation else line
        )
    for reply, observation in parts:
        if not logged.reply:
            logged.steps.append(parse_reply("\n".join(reply).strip()))
        if observation:
            observe(logged, "\n".join(observation).strip())


def observe(logged: Logged, observation: str, *, is_error: bool = False) -> None:
    """The ReAct and FireAct code put the outcome, and their verdict on a call, in the observation."""
    step = logged.steps[-1]
    if reward := _REWARD.match(observation):
        logged.has_ended = True
        logged.labels.score = float({"true": 1, "false": 0}.get(reward[1].lower(), reward[1]))
    if observation.startswith("Invalid action") and step.tool:
        step.reply, step.tool, step.input, step.fault = f"{step.tool}[{step.input_text}]", None, None, "no_action"
    if step.tool != FINISH:
        step.observation = observation
        step.fault = step.fault or ("tool_error" if is_error else None)


def read_text_log(lines: Iterable[tuple[int, str]]) -> Iterator[Logged | Unread]:
    logged: Logged | None = None
    body: list[str] = []
    in_aside = in_stray_text = False
    for number, raw in lines:
        line = _COLOUR.sub("", raw).rstrip()
        question, summary = _QUESTION.match(line), _summary(line)
        if logged and (question or summary or line == _RESET):
            yield _finished(logged, body, summary)
            logged = None
        if question:
            text = f"Claim: {question[2]}" if question[1].lower() == "claim" else question[2]
            logged, body, in_aside, in_stray_text = Logged(text, line=number), [], False, False
        elif line == _RESET:
            logged, body, in_aside, in_stray_text = Logged(line=number), [line], False, False
        elif logged:
            # The ReAct notebooks print a reply that they cannot split, and then ask again.
            in_aside = line.startswith("ohh...") or (in_aside and not _THOUGHT.match(line))
            body += [] if in_aside else [line]
        elif not (summary or in_stray_text or _DECORATION.fullmatch(line or " ")):
            in_stray_text = True
            yield Unread(line=number, cause="text with no 'Question:' or 'Claim:' line before it")
    if logged:
        yield _finished(logged, body, {})


def read_field(record: dict[str, Any], line: int) -> Logged | None:
    """The trajectory in some text field of a record. Any before the last in that text are exemplars."""
    for text in record.values():
        if isinstance(text, str) and "\nAction" in text:
            asked = (
                "" if any(map(_QUESTION.match, text.splitlines())) else f"Question: {record.get('question') or ''}\n"
            )
            *_, last = None, *read_text_log((line, one) for one in (asked + text).splitlines())
            if isinstance(last, Logged):
                return last
    return None


def _summary(line: str) -> dict[str, Any]:
    """The dictionary that the ReAct notebooks print after an episode."""
    summary = from_python(line) if line.startswith("{'") and "'gt_answer'" in line else None
    return summary if isinstance(summary, dict) else {}


def _finished(logged: Logged, body: list[str], summary: dict[str, Any]) -> Logged | Unread:
    while body and _DECORATION.fullmatch(body[-1] or " ") and not (len(body) > 1 and body[-2].endswith(":")):
        body.pop()
    if logged.question:
        add_steps(logged, body)
    else:
        _add_webshop_steps(logged, body)
    if summary:
        logged.labels = LogLayout().labels({key: summary.get(key) for key in ("reward", "gt_answer")})
    has_a_move = logged.question and (any(step.tool for step in logged.steps) or (logged.steps and summary))
    return logged if has_a_move else Unread(line=logged.line, cause="a question with no action or answer after it")


def _add_webshop_steps(logged: Logged, body: list[str]) -> None:
    """ReAct's WebShop notebook shows the task in answer to `reset`, and thinks by an action."""
    add_steps(logged, takewhile(lambda line: not _TOTALS.fullmatch(line), body))
    reset, *taken = logged.steps
    task = _INSTRUCTION.search(reset.observation or "")
    logged.question, logged.steps, thought = task[1].strip() if task else "", [], ""
    for step in taken:
        if step.tool == "think":
            thought = f"{thought} {step.input_text}".strip()
        else:
            logged.steps.append(step.model_copy(update={"thought": thought}))
            thought = ""
    logged.labels.score = logged.labels.score or 0.0  # as the notebook counts an episode that buys nothing
