"""The arms: which model runs under which prompt."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from reactune.agent.agent import Agent
from reactune.agent.strategies import STRATEGIES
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
    def base(self) -> str:
        return split_name(self.name)[0]

    @property
    def source(self) -> Source:
        return "teacher" if self.base == TEACHER else "student"

    async def open(self, config: Config, folder: RunFolder, observer: Observer) -> Model:
        if self.base == SERVED:
            return await open_student_server(config, self.agent, folder, observer)
        context = config.agent.context_tokens
        return open_model(self.model, context_tokens=context, tuned=self.weights, spending=folder.spending)


def split_name(name: str) -> tuple[str, str]:
    """`teacher-few-shot+cot` is that arm under the strategy `cot`."""
    base, _, strategy = name.partition("+")
    return base, strategy


def tuned_arm(variant: str | None) -> str:
    return f"student-{variant}" if variant else TUNED


def live_arm(config: Config) -> str:
    """The arm that answers people."""
    return SERVED if config.student_server.base_url else TUNED


def arm_names(config: Config) -> list[str]:
    return [
        TEACHER,
        FEW_SHOT,
        ZERO_SHOT,
        TUNED,
        SERVED,
        *map(tuned_arm, [*config.practice.students, *config.all_variants]),
    ]


def with_strategies(config: Config, wanted: Collection[str]) -> list[str]:
    """Every plain arm, each followed by those of the `wanted` names that give it another strategy."""
    suffixes = ["", *(f"+{strategy}" for strategy in STRATEGIES)]
    return [base + end for base in arm_names(config) for end in suffixes if not end or base + end in wanted]


def check_name(name: str, config: Config) -> None:
    base, strategy = split_name(name)
    if base not in arm_names(config):
        raise InputError(f"There is no arm {base!r}. {did_you_mean(base, arm_names(config))}")
    if name != base and strategy not in STRATEGIES:
        raise InputError(f"{name}: there is no strategy {strategy!r}. {did_you_mean(strategy, STRATEGIES)}")


def _weights(name: str, folder: RunFolder) -> Path:
    return folder.student(None if name in (TUNED, SERVED) else name.removeprefix("student-"))


def what_it_lacks(name: str, config: Config, folder: RunFolder) -> str | None:
    """What to do before this arm can run."""
    name, _ = split_name(name)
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
    base, strategy = split_name(name)
    settings = config.agent.model_copy(update={"strategy": strategy or config.agent.strategy})
    if base == ZERO_SHOT:
        return Arm(name, Agent.build(env, settings, "full"), config.student)
    if base in (TEACHER, FEW_SHOT):
        own = env.student_exemplars if base == FEW_SHOT else []
        agent = Agent.build(env, settings, "few-shot", exemplars=own or exemplars())
        return Arm(name, agent, config.teacher if base == TEACHER else config.student)
    weights = _weights(base, folder)
    student = Student.load(weights)
    return Arm(name, student.agent(env, config, strategy=strategy), student.model(config), student, weights)
