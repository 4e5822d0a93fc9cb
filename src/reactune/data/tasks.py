"""A user's tasks file, and the split between training and evaluation."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from reactune.data.files import first_cause, numbered_lines
from reactune.data.records import Task
from reactune.data.text import digest, well_formed, words
from reactune.errors import InputError

_FIELDS = ("id", "question", "answer", "kind", "group", "extractive")
_OPERATORS = re.compile(r"[+*/^=<>%]|-(?= ?\d)")


@dataclass(frozen=True)
class Tasks:
    collect: list[Task]
    """What `collect` runs. It includes the held-out tasks when they are a share of the same file."""
    held_out: list[Task] = field(default_factory=list)

    @cached_property
    def _held_out_marks(self) -> set[tuple[str, str]]:
        return {mark for task in self.held_out for mark in _marks(task)}

    def overlaps(self, task: Task) -> bool:
        """Whether training on this task would give away an evaluation task."""
        return not self._held_out_marks.isdisjoint(_marks(task))


def question_digest(question: str) -> str:
    """The same for questions that differ only in case, spacing or punctuation. Operators count."""
    return digest(words(question), _OPERATORS.findall(question))


def _marks(task: Task) -> list[tuple[str, str]]:
    wording = ("question", question_digest(task.question))
    return [wording, ("group", task.group)] if task.group else [wording]


def hold_out(tasks: list[Task], share: float, seed: int) -> list[Task]:
    """A seeded share. Each task's side depends on that task alone, so adding rows moves none."""
    return [task for task in tasks if int(digest(seed, _marks(task)[-1]), 16) / 16**16 < share]


def read_tasks(path: Path) -> list[Task]:
    found: dict[str, tuple[int, Task]] = {}
    for number, line in numbered_lines(path):
        try:
            task = _parse(line)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        first_number, first = found.setdefault(task.id, (number, task))
        if first != task:
            raise InputError(f"{path}, line {number}: the id {task.id!r} is also on line {first_number}")
    if not found:
        raise InputError(f"{path}: holds no tasks")
    return [task for _, task in found.values()]


def _parse(line: str) -> Task:
    try:
        # Numbers stay as typed: an answer of 1.50 is not 1.5.
        row, typed = _from_json(line, parse_int=str, parse_float=str), _from_json(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON ({error.msg}, column {error.colno}); each line is one object") from error
    except RecursionError as error:
        raise ValueError("nested too deeply") from error
    if not isinstance(row, dict):
        raise ValueError('expected one object per line, such as {"question": "...", "answer": "..."}')

    fields: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    for key, value in typed.items():
        name = key.strip().lower()
        if name in fields:
            raise ValueError(f"has two keys that mean {name!r}")
        if name in _FIELDS:
            fields[name] = row[key]
        else:
            metadata[key] = value
    if not isinstance(fields.get("question"), str) or not fields["question"].strip():
        raise ValueError(f"no text under 'question' (its keys: {', '.join(row) or 'none'})")

    given = {name: value.strip() if isinstance(value, str) else value for name, value in fields.items()}
    given = {name: value for name, value in given.items() if value not in (None, "")}
    answers = _answers(given.pop("answer", []))
    given.setdefault("id", digest(given, answers, metadata))
    try:
        return Task(**given, answers=answers, metadata=metadata)
    except ValidationError as error:
        raise ValueError(first_cause(error)) from error


def _from_json(line: str, **options: Any) -> Any:
    value = json.loads(line, parse_constant=lambda _: None, **options)
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False)))


def _answers(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | bool) for item in items):
        raise ValueError("'answer' must be text, a number or a list of them")
    return [item.strip() if isinstance(item, str) else json.dumps(item) for item in items]
