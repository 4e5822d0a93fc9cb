"""The desk as an environment: tasks, exemplars, a guide and the check of the end state."""

from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from itertools import cycle, islice
from random import Random
from typing import Any, Literal

import yaml
from pydantic import Field, PositiveInt

from reactune.benchmarks.demonstration import demonstrate
from reactune.benchmarks.desk.desk import CHANGES, Desk, Effects
from reactune.benchmarks.desk.kinds import KINDS, Draw
from reactune.benchmarks.desk.world import Region, World
from reactune.config.schema import EnvSettings
from reactune.core.errors import InputError, did_you_mean
from reactune.core.records import Episode, Example, Step, Task
from reactune.core.tasks import Tasks
from reactune.envs.base import Env, Session
from reactune.scoring.answers import mentions
from reactune.scoring.score import Score

_DRAWS_PER_TASK = 200
_EXEMPLARS_PER_KIND = 4
_MOST_EXEMPLARS_IN_A_PROMPT = 26


class DeskConfig(EnvSettings):
    kinds: list[str] | None = Field(None, min_length=1)
    """A list of [kinds](environments.md#desk). By default, all."""
    exemplars_by_kind: bool | Literal["teacher"] = False
    """Show a prompted model only the exemplars of its task's kind. With `teacher`, the few-shot student still sees all,
    so it knows no more than the tuned one."""
    train_tasks: PositiveInt = 600
    """How many training tasks to make."""
    eval_tasks: PositiveInt = 120
    """How many evaluation tasks to make."""


class DeskEnv(Env):
    Settings = DeskConfig
    instructions = "You work at a travel desk. Do what the customer asks and nothing else. Answer briefly."
    scorer = "the end state (the right bookings and mail, and nothing else) and the answer"

    def __init__(self, config: DeskConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        self._kinds = list(dict.fromkeys(config.kinds or KINDS))
        for kind in self._kinds:
            if kind not in KINDS:
                raise InputError(f"env.kinds: there is no kind {kind!r}. {did_you_mean(kind, KINDS)}")
        self._world = World(seed)
        self._wordings = yaml.safe_load(files(__package__).joinpath("wordings.yaml").read_text("utf-8"))
        self.guide = _follow_solution

    @cached_property
    def exemplars(self) -> list[Example]:
        return self._exemplars(by_kind=bool(self._config.exemplars_by_kind))

    @cached_property
    def student_exemplars(self) -> list[Example]:
        return self._exemplars(by_kind=False) if self._config.exemplars_by_kind == "teacher" else []

    def _exemplars(self, *, by_kind: bool) -> list[Example]:
        count = _EXEMPLARS_PER_KIND * len(self._kinds)
        count = count if by_kind else min(count, _MOST_EXEMPLARS_IN_A_PROMPT)
        return [self._work_through(task, by_kind) for task in reversed(self._draw("exemplar", count))]

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self._draw("train", self._config.train_tasks), self._draw("eval", self._config.eval_tasks))

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "desk", "seed": self._seed}

    def start(self, task: Task) -> Session:
        return _Session(self._desk(task), task)

    def changed_something(self, episode: Episode) -> bool:
        return any((step.observation or "").startswith(CHANGES) for step in episode.calls)

    def _desk(self, task: Task) -> Desk:
        return Desk(self._world, task.metadata.get("prices", {}))

    def _draw(self, region: Region, count: int) -> list[Task]:
        """Distinct tasks, the kinds taking turns. Asking for more keeps the earlier ones."""
        tasks: dict[str, Task] = {}
        for number, kind in enumerate(islice(cycle(self._kinds), count)):
            turn = number // len(self._kinds)
            name = f"{region}-{kind}-{turn}"
            draw = Draw(self._world, region, Random(f"{self._seed} {name}"), turn)
            candidates = (self._task(name, kind, draw) for _ in range(_DRAWS_PER_TASK))
            task = next((one for one in candidates if one.question not in tasks), None)
            if task is None:
                raise InputError(f"env.{region}_tasks: the desk runs out of distinct tasks after {number}")
            tasks[task.question] = task
        return list(tasks.values())

    def _task(self, name: str, kind: str, draw: Draw) -> Task:
        problem = KINDS[kind](draw)
        wordings = self._wordings[problem.wordings]["eval" if draw.region == "eval" else "train"]
        wording = wordings[draw.turn % len(wordings)] if draw.region == "exemplar" else draw.random.choice(wordings)
        return Task(
            id=name,
            question=wording.format(**problem.slots),
            answers=list(dict.fromkeys(problem.answers)),
            kind=kind,
            extractive=bool(problem.answers) and len(problem.solution) > 1,
            metadata={
                "rivals": problem.rivals,
                "prices": problem.prices,
                "effects": problem.effects.model_dump(),
                "solution": [step.model_dump(exclude_defaults=True) for step in problem.solution],
            },
        )

    def _work_through(self, task: Task, by_kind: bool) -> Example:
        desk = self._desk(task)
        tools = {tool.name: tool for tool in desk.tools}

        def call(name: str, text: str) -> str:
            return str(getattr(desk, name)(**tools[name].bind(text)))

        example = demonstrate(task, _follow_solution, call, lambda: False)
        example.only_for = task.kind if by_kind else None
        return example


def _follow_solution(task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    """The first step of the solution that has not been taken, whatever else has."""
    taken = {step.call for step in steps}
    *calls, answer = (Step(**one) for one in task.metadata["solution"])
    return next((step for step in calls if step.call not in taken), answer)


class _Session(Session):
    def __init__(self, desk: Desk, task: Task) -> None:
        self.tools = desk.tools
        self._desk = desk
        self._task = task

    def score(self, answer: str | None) -> Score | None:
        task = self._task
        if "effects" not in task.metadata:
            return None
        if answer is None or not self._desk.effects.fulfil(Effects(**task.metadata["effects"])):
            return Score(False)
        right = not task.answers or any(mentions(answer, expected) for expected in task.answers)
        return Score(right and not any(mentions(answer, rival) for rival in task.metadata["rivals"]))
