"""A user's own agent: a tools file, instructions and a tasks file."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from reactune.config import ToolsConfig
from reactune.data.files import read_records, read_text
from reactune.data.records import Example, Task
from reactune.data.tasks import Tasks, hold_out, read_tasks
from reactune.envs.base import Env, Score, Session
from reactune.envs.scoring import same_answer
from reactune.envs.tools import Tool
from reactune.envs.tools_file import code_digest, load_tools
from reactune.errors import InputError


class UserEnv(Env):
    scorer = "exact match, apart from case, punctuation and articles; numbers by value"
    scores_the_answer_alone = True

    def __init__(self, config: ToolsConfig, seed: int) -> None:
        self._config = config
        self._seed = seed
        self.instructions = read_text(config.instructions).strip() if config.instructions else ""
        self.exemplars = list(read_records(config.exemplars, Example)) if config.exemplars else []

    @cached_property
    def tools(self) -> Sequence[Tool]:
        return load_tools(self._config.tools) if self._config.tools else []

    @cached_property
    def tasks(self) -> Tasks:
        config = self._config
        if config.tasks is None:
            raise InputError("No tasks. Give --tasks FILE, or set env.tasks.")
        given = read_tasks(config.tasks)
        held_out = read_tasks(config.eval_tasks) if config.eval_tasks else None
        tasks = Tasks(given, held_out or hold_out(given, config.eval_share, self._seed))
        for example in self.exemplars:
            if tasks.overlaps(Task(id="", question=example.question)):
                raise InputError(
                    f"{config.exemplars}: {example.question!r} is also an evaluation task. Remove one of the two."
                )
        return tasks

    @cached_property
    def identity(self) -> dict[str, Any]:
        path = self._config.tools
        return {"tools": path and code_digest(path)}

    def start(self, task: Task) -> Session:
        return _Session(self.tools, task)


class _Session(Session):
    def __init__(self, tools: Sequence[Tool], task: Task) -> None:
        self.tools = tools
        self._answers = task.answers

    def score(self, answer: str | None) -> Score | None:
        if not self._answers:
            return None
        return Score(answer is not None and any(same_answer(answer, expected) for expected in self._answers))
