"""The arms: which model, under which prompt, on which of the held-out tasks."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from reactune.agent.agent import Agent
from reactune.agent.student import Student
from reactune.config import Config, ModelConfig
from reactune.data.folder import RunFolder
from reactune.data.records import Episode, Source, Task
from reactune.data.text import digest
from reactune.envs.base import Env
from reactune.errors import InputError, did_you_mean

TEACHER, FEW_SHOT, ZERO_SHOT, TUNED = ("teacher-few-shot", "student-few-shot", "student-zero-shot", "student-tuned")


@dataclass(frozen=True)
class Arm:
    name: str
    source: Source
    agent: Agent
    model: ModelConfig
    tasks: list[Task]
    student: Student | None = None
    weights: Path | None = None

    def fingerprint(self, task: Task, episode: Episode) -> str:
        """What a current episode of this task carries."""
        agent = self._agent_identity | self.agent.settings_to_match(episode)
        own = digest(agent, self.model.model, self.model.revision, self.student and self.student.fingerprint)
        return digest(own, task.identity)

    def is_current(self, episode: Episode) -> bool:
        task = self._held_out.get(episode.task_id)
        return task is not None and episode.fingerprint == self.fingerprint(task, episode)

    @cached_property
    def _agent_identity(self) -> dict[str, Any]:
        return self.agent.identity

    @cached_property
    def _held_out(self) -> dict[str, Task]:
        return {task.id: task for task in self.agent.env.tasks.held_out}


def tuned_arm(variant: str | None) -> str:
    return f"student-{variant}" if variant else TUNED


def arm_names(config: Config) -> list[str]:
    return [TEACHER, FEW_SHOT, ZERO_SHOT, TUNED, *map(tuned_arm, config.variants)]


def check_comparable(config: Config, env: Env, asked: list[str]) -> None:
    known = arm_names(config)
    for name in (*asked, *(config.compare.arms or ()), *config.compare.subsets):
        if name not in known:
            raise InputError(f"There is no arm {name!r}. {did_you_mean(name, known)}")
    if not env.tasks.held_out:
        raise InputError("No task is held out. Add tasks, raise env.eval_share, or set env.eval_tasks.")
    if not any(env.can_score(task) for task in env.tasks.held_out):
        raise InputError("No held-out task has an 'answer', so nothing can be scored.")


def available_arms(config: Config, env: Env, folder: RunFolder) -> dict[str, Arm]:
    """Those that can run now: a tuned arm needs its student, and the teacher's arm a teacher."""
    scorable = [task for task in env.tasks.held_out if env.can_score(task)]
    # One seeded order, so that a subset is a fair sample, and a larger one holds every smaller one.
    shuffled = sorted(scorable, key=lambda task: digest("subset", config.seed, task.id))

    def tasks(name: str) -> list[Task]:
        return shuffled[: config.compare.subsets.get(name)]

    few_shot, zero_shot = Agent.build(env, config.agent, "few-shot"), Agent.build(env, config.agent, "full")
    arms = [Arm(TEACHER, "teacher", few_shot, config.teacher, tasks(TEACHER))] if config.teacher.model else []
    arms.append(Arm(FEW_SHOT, "student", few_shot, config.student, tasks(FEW_SHOT)))
    arms.append(Arm(ZERO_SHOT, "student", zero_shot, config.student, tasks(ZERO_SHOT)))
    for variant in (None, *config.variants):
        name, path = tuned_arm(variant), folder.student(variant)
        if student := Student.find(path):
            arms.append(
                Arm(name, "student", student.agent(env, config), student.model(config), tasks(name), student, path)
            )
    return {arm.name: arm for arm in arms}
