"""What a run's logs say of its agent and its tasks."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from reactune.core.files import read_record, read_records
from reactune.core.records import Task
from reactune.core.tasks import safer_side
from reactune.store.folder import RunFolder


class ImportedAgent(BaseModel):
    instructions: str = ""
    """The lines that open every conversation's system prompt."""
    tools: list[dict[str, Any]] = []
    """As the logs list them, or else as their calls suggest."""
    has_prompts: bool = True
    """Whether any conversation had one, though they may have no line in common."""


def imported_agent(folder: RunFolder) -> ImportedAgent:
    path = folder.imported_agent
    return read_record(path, ImportedAgent) if path.exists() else ImportedAgent(has_prompts=False)


def imported_tasks(folder: RunFolder) -> list[Task]:
    """Each once, though every recorded conversation has a line of its own."""
    tasks: dict[str, Task] = {}
    for task in task_lines(folder):
        task.recorded = 0
        add_task(tasks, task)
    return list(tasks.values())


def task_lines(folder: RunFolder) -> Iterator[Task]:
    return read_records(folder.imported_tasks, Task, appended=True, shared=folder.shared)


def add_task(tasks: dict[str, Task], task: Task) -> None:
    """The first of a task's conversations stands for it. If any is held out, all are."""
    first = tasks.setdefault(task.id, task)
    has_better_answers = not first.answers or (first.logged_answer and not task.logged_answer)
    if task.answers and has_better_answers and first.question == task.question:
        first.answers, first.logged_answer = task.answers, task.logged_answer
    first.split = safer_side(first.split, task.split)


class Forgotten(BaseModel):
    """A conversation of a log file that was deleted from the run, and that no import is to bring back."""

    fingerprint: str


def forgotten_fingerprints(folder: RunFolder) -> set[str]:
    return {one.fingerprint for one in read_records(folder.forgotten, Forgotten, appended=True)}
