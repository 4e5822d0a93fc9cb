"""What every stage is given."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from typing import Any, Self

from reactune.config.schema import Config
from reactune.core.events import Observer
from reactune.core.records import Episode, Task
from reactune.core.tasks import Tasks
from reactune.envs.base import Env
from reactune.envs.loading import open_env
from reactune.envs.safeguards import can_run, check_bulk_use
from reactune.rollout.grading import with_agreed_answers, with_agreed_outcomes
from reactune.rollout.users import check_users, user_identity
from reactune.store.folder import RunFolder


class RunContext:
    def __init__(self, config: Config, folder: RunFolder, observer: Observer) -> None:
        self.config, self.folder, self.observer = config, folder, observer

    @cached_property
    def env(self) -> Env:
        return open_env(self.config, self.folder)

    @property
    def split(self) -> Tasks:
        """The tasks, with those for validation set apart if the run has students to choose between."""
        tasks, practice = self.env.tasks, self.config.practice
        return tasks.with_validation(practice.validation_tasks, self.config.seed) if practice.methods else tasks

    def as_agreed(self, tasks: list[Task], episodes: Callable[[], Iterable[Episode]]) -> list[Task]:
        """With what the teacher's attempts agree on, for the tasks that nothing else can score."""
        if self.config.score.unanswered == "agreement":
            tasks = with_agreed_answers(tasks, episodes())
        if not self.config.judge.model and any(task.written for task in tasks):
            tasks = with_agreed_outcomes(tasks, episodes())
        return tasks

    def scorable(self, tasks: list[Task]) -> list[Task]:
        tasks = self.as_agreed(tasks, lambda: self.folder.read(self.folder.episodes))
        return [task for task in tasks if can_run(self.env, task) and self.env.scoring.can_score(task)]

    def task_identity(self, task: Task) -> list[Any]:
        weights = self.folder.model_identity(self.config.user) if task.user_goal else []
        return [*self.env.task_identity(task), *user_identity(self.config.user, task), *weights]

    def check_playable(self) -> None:
        check_bulk_use(self.env)
        check_users(self.config, [*self.env.tasks.collect, *self.env.tasks.held_out])

    def but(self, **changes: object) -> Self:
        other = copy(self)
        vars(other).update(changes)
        return other

    def close(self) -> None:
        if env := vars(self).pop("env", None):
            env.close()
