"""The arms: which model runs under which prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reactune.agent.agent import Agent
from reactune.agent.student import Student
from reactune.agent.student_server import open_student_server
from reactune.config import Config, ModelConfig
from reactune.data.folder import RunFolder
from reactune.data.records import Example, Source
from reactune.envs.base import Env
from reactune.errors import InputError, did_you_mean
from reactune.events import Observer
from reactune.models import open_model
from reactune.models.base import Model

TEACHER, FEW_SHOT, ZERO_SHOT = "teacher-few-shot", "student-few-shot", "student-zero-shot"
TUNED, SERVED = "student-tuned", "student-served"


@dataclass(frozen=True)
class Arm:
    name: str
    agent: Agent
    model: ModelConfig
    student: Student | None = None
    weights: Path | None = None

    @property
    def source(self) -> Source:
        return "teacher" if self.name == TEACHER else "student"

    async def open(self, config: Config, folder: RunFolder, observer: Observer) -> Model:
        if self.name == SERVED:
            return await open_student_server(config, self.agent, folder, observer)
        context = config.agent.context_tokens
        return open_model(self.model, context_tokens=context, tuned=self.weights, spending=folder.spending)


def tuned_arm(variant: str | None) -> str:
    return f"student-{variant}" if variant else TUNED


def live_arm(config: Config) -> str:
    """The arm that answers people."""
    return SERVED if config.student_server.base_url else TUNED


def arm_names(config: Config) -> list[str]:
    return [TEACHER, FEW_SHOT, ZERO_SHOT, TUNED, SERVED, *map(tuned_arm, config.variants)]


def check_name(name: str, config: Config) -> None:
    if name not in arm_names(config):
        raise InputError(f"There is no arm {name!r}. {did_you_mean(name, arm_names(config))}")


def _weights(name: str, folder: RunFolder) -> Path:
    return folder.student(None if name in (TUNED, SERVED) else name.removeprefix("student-"))


def what_it_lacks(name: str, config: Config, folder: RunFolder) -> str | None:
    """What to do before this arm can run."""
    if name in (TEACHER, FEW_SHOT, ZERO_SHOT):
        return "Set teacher.model" if name == TEACHER and not config.teacher.model else None
    if name == SERVED and not config.student_server.base_url:
        return "Set student_server.base_url"
    return None if Student.find(_weights(name, folder)) else "Run `reactune train` first"


def build_arm(
    name: str, config: Config, env: Env, folder: RunFolder, exemplars: Callable[[], Sequence[Example]]
) -> Arm:
    check_name(name, config)
    if need := what_it_lacks(name, config, folder):
        raise InputError(f"The arm {name} has no model yet. {need}.")
    if name == ZERO_SHOT:
        return Arm(name, Agent.build(env, config.agent, "full"), config.student)
    if name in (TEACHER, FEW_SHOT):
        own = env.student_exemplars if name == FEW_SHOT else []
        agent = Agent.build(env, config.agent, "few-shot", exemplars=own or exemplars())
        return Arm(name, agent, config.teacher if name == TEACHER else config.student)
    weights = _weights(name, folder)
    student = Student.load(weights)
    return Arm(name, student.agent(env, config), student.model(config), student, weights)
