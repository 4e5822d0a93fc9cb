"""Training one student, by any method: skipping it when nothing has changed, and putting the result in place."""

import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from reactune.config.schema import Config, ModelConfig, TrainConfig
from reactune.core.events import Observer
from reactune.core.files import write_record, write_text
from reactune.core.prompt_template import PromptTemplate
from reactune.core.records import Episode, Task
from reactune.core.report import TrainingResult
from reactune.core.tool_versions import tool_versions
from reactune.envs.base import Env
from reactune.rollout.agent import Agent
from reactune.rollout.card import model_card
from reactune.rollout.context import RunContext
from reactune.rollout.student import RECORD_FILE, Student
from reactune.rollout.training_set import prompt_template, student_instructions
from reactune.store.folder import RunFolder

if TYPE_CHECKING:
    from reactune.stages.train.trainer import TrainingJob


def student_setup(
    config: Config, env: Env, variant: str | None, varying: Callable[[str], str] = str
) -> tuple[Agent, ModelConfig]:
    own = config.variants.get(variant or "")
    settings, model = config.agent, config.student
    changes = {"format": (own and own.format) or model.format, "strategy": own and own.strategy}
    settings = settings.model_copy(update={name: value for name, value in changes.items() if value})
    if own and own.model:
        model = model.model_copy(update={"model": own.model, "revision": None})
    mix = own.mix if own and own.mix is not None else config.train.mix
    instructions = student_instructions(config, env)
    return Agent.build(env, settings, config.train.prompt, instructions=instructions, mix=mix, varying=varying), model


@dataclass
class Training:
    context: RunContext
    variant: str | None
    after: str | None = None
    """The variant that it goes on from."""

    def __post_init__(self) -> None:
        run = self.context
        self.config, self.env, self.folder, self.observer = run.config, run.env, run.folder, run.observer
        self.agent, self.model = student_setup(self.config, self.env, self.variant, self._varying)
        self.start = self.folder.student(self.after) if self.after else None
        self.parent = Student.load(self.start) if self.start else None

    @cached_property
    def _template(self) -> PromptTemplate | None:
        return self.parent.prompt_template if self.parent else prompt_template(self.context, self.variant)

    def _varying(self, prompt: str) -> str:
        return self._template.varying(prompt) if self._template else prompt

    def run(
        self,
        fingerprint: str,
        settings: TrainConfig,
        seen: Iterable[Episode | Task],
        train: Callable[["TrainingJob"], TrainingResult],
    ) -> Path:
        def make(work: Path, result: Path) -> None:
            from reactune.stages.train.trainer import TrainingJob, check_settings

            check_settings(self.model, settings)
            began, folder = time.monotonic(), self.folder
            name, logs = f"{folder.path.resolve().name}-{work.name}", folder.tensorboard / work.name
            seed = self.config.seed
            summary = train(
                TrainingJob(work / "rows.arrow", self.model, settings, seed, work, result, name, logs, self.start)
            )
            summary.seconds = round(time.monotonic() - began, 1)
            if self.parent:
                summary.follow(self.parent.training)
            _describe(result, self._record(fingerprint, summary, seen))

        return put_in_place(self.folder, self.variant, fingerprint, make, self.observer)

    def _record(self, fingerprint: str, summary: TrainingResult, seen: Iterable[Episode | Task]) -> Student:
        told = [(one.question_key, one.system or self.env.instructions, one.tools) for one in seen]
        systems = {key: system != self.env.instructions for key, system, _ in told}
        versions = self.parent.tool_versions if self.parent else tool_versions(tools for _, _, tools in told)
        config, agent = self.config, self.agent
        was_judged = config.score.uses_judge and (config.filter.success or self.parent)
        return Student(
            fingerprint=fingerprint,
            base_model=str(self.model.model),
            revision=self.model.revision,
            method=config.train.method,
            system_prompt=agent.prompt.system,
            other_prompts={name: one.system for name, one in agent.prompts.items() if one is not agent.prompt},
            format=agent.config.format,
            strategy=agent.config.strategy,
            tools=[tool.schema for tool in max((one.tools for one in agent.prompts.values()), key=len)],
            instructions=student_instructions(config, self.env),
            own_systems=any(systems.values()) or bool(self.parent and self.parent.own_systems),
            prompt_style=config.train.prompt,
            prompt_template=self._template,
            tool_versions=versions,
            chosen_by=config.judge.model if was_judged else None,
            training=summary,
            question_digests=sorted({*systems, *(self.parent.question_digests if self.parent else ())}),
        )


def _describe(result: Path, student: Student) -> None:
    write_text(result / "README.md", model_card(student))
    # safetensors lets only the owner read its files, which would shut out a server run by another user.
    for weights in result.glob("*.safetensors"):
        shutil.copymode(result / "README.md", weights)
    write_record(result / RECORD_FILE, student)


def copy_student(folder: RunFolder, source: str, variant: str | None, observer: Observer) -> Path:
    def make(work: Path, result: Path) -> None:
        shutil.copytree(folder.student(source), result, dirs_exist_ok=True)

    return put_in_place(folder, variant, Student.load(folder.student(source)).fingerprint, make, observer)


def put_in_place(
    folder: RunFolder, variant: str | None, fingerprint: str, make: Callable[[Path, Path], None], observer: Observer
) -> Path:
    """`make` gets a folder to work in, which outlives a crash, and the one to write the student to."""
    place, present = folder.student(variant), Student.find(folder.student(variant))
    if present and present.fingerprint == fingerprint:
        observer.note(f"{place} is up to date.")
        return place

    work = folder.checkpoints / f"{place.name}-{fingerprint}"
    result = folder.superseded / work.name
    if not Student.find(result):
        make(work, result := work / "result")
    if place.exists():
        aside = folder.superseded / f"{place.name}-{present.fingerprint if present else time.time_ns()}"
        shutil.rmtree(aside, ignore_errors=True)
        shutil.move(place, aside)
        observer.note(f"The student before this one is in {aside}.")
    place.parent.mkdir(exist_ok=True)
    result.rename(place)
    shutil.rmtree(work, ignore_errors=True)
    observer.note(f"Saved to {place}.")
    return place
