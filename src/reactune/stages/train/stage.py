"""Training one student: what it depends on, whether that changed, and putting the result in place."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from reactune.agent.agent import Agent
from reactune.agent.student import RECORD_FILE, Student
from reactune.config import Config, ModelConfig
from reactune.data.files import read_records, read_text, write_record, write_text
from reactune.data.folder import RunFolder
from reactune.data.records import Episode
from reactune.data.report import TrainingResult
from reactune.data.text import digest
from reactune.envs.base import Env
from reactune.errors import InputError, ReactuneError
from reactune.events import Observer
from reactune.stages.train.card import model_card

# These change how training runs, but not what it learns.
_NOT_FINGERPRINTED = {"micro_batch_size", "activation_checkpointing", "checkpoint_steps"}


def student_setup(config: Config, env: Env, variant: str | None) -> tuple[Agent, ModelConfig]:
    own = config.variants.get(variant or "")
    settings, model = config.agent, config.student
    changes = {"format": (own and own.format) or model.format, "strategy": own and own.strategy}
    settings = settings.model_copy(update={name: value for name, value in changes.items() if value})
    if own and own.model:
        model = model.model_copy(update={"model": own.model, "revision": None})
    return Agent.build(env, settings, config.train.prompt, instructions=student_instructions(config, env)), model


def student_instructions(config: Config, env: Env) -> str:
    return read_text(config.student.instructions).strip() if config.student.instructions else env.instructions


def is_outdated(config: Config, env: Env, folder: RunFolder, variant: str | None) -> bool:
    """Whether training again would give another student than the one in the folder."""
    present = Student.find(folder.student(variant))
    if not (present and folder.kept.exists()):
        return False
    episodes = read_records(folder.kept, Episode)
    return present.fingerprint != _fingerprint(episodes, *student_setup(config, env, variant), config)


def _fingerprint(episodes: Iterable[Episode], agent: Agent, model: ModelConfig, config: Config) -> str:
    return digest(
        [
            episode.model_dump(include={"question", "history", "opening", "steps"}, exclude_defaults=True)
            for episode in episodes
        ],
        [
            agent.prompt.system,
            *agent.prompt.shared[0].tools,
            agent.config.format,
            agent.config.strategy,
            model.model,
            model.revision,
        ],
        [config.train.model_dump(exclude=_NOT_FINGERPRINTED), config.seed],
    )


def train_student(config: Config, env: Env, folder: RunFolder, variant: str | None, observer: Observer) -> Path:
    agent, model = student_setup(config, env, variant)
    episodes = list(read_records(folder.kept, Episode))
    fingerprint = _fingerprint(episodes, agent, model, config)
    place, present = folder.student(variant), Student.find(folder.student(variant))
    if present and present.fingerprint == fingerprint:
        observer.note(f"{place} is up to date.")
        return place

    work = folder.checkpoints / f"{place.name}-{fingerprint}"
    result = folder.superseded / work.name
    if not Student.find(result):
        result = work / "result"
        training = _train(episodes, agent, model, config, work, observer)
        student = Student(
            fingerprint=fingerprint,
            base_model=str(model.model),
            revision=model.revision,
            method=config.train.method,
            system_prompt=agent.prompt.system,
            format=agent.config.format,
            strategy=agent.config.strategy,
            tools=[tool.schema for tool in agent.prompt.tools],
            instructions=student_instructions(config, env),
            chosen_by=config.judge.model if config.score.uses_judge and config.filter.success else None,
            training=training,
            question_digests=sorted({episode.wording for episode in episodes}),
        )
        write_text(result / "README.md", model_card(student))
        # safetensors lets only the owner read its files, which would shut out a server run by another user.
        for weights in result.glob("*.safetensors"):
            shutil.copymode(result / "README.md", weights)
        write_record(result / RECORD_FILE, student)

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


def _train(
    episodes: Sequence[Episode], agent: Agent, model: ModelConfig, config: Config, work: Path, observer: Observer
) -> TrainingResult:
    from reactune.models.weights import load_template
    from reactune.stages.train.rows import IGNORED, Row, episode_rows
    from reactune.stages.train.sft import fine_tune

    began = time.monotonic()
    template = load_template(str(model.model), model.revision)
    rows: list[Row] = []
    used, too_long = [], 0
    for episode in episodes:
        made = episode_rows(episode, agent, template)
        fitting = [row for row in made if len(row.input_ids) <= config.train.max_tokens]
        too_long += len(made) - len(fitting)
        rows += fitting
        used += [episode] * bool(fitting)
    if too_long:
        message = f"{too_long} rows are longer than train.max_tokens ({config.train.max_tokens}), and are left out."
        if not rows:
            raise InputError(f"{message} None remains.")
        observer.note(message)
    if not rows:
        raise ReactuneError("The kept episodes hold no turn to train on.")

    training = TrainingResult(
        episodes_by_source=Counter(episode.source for episode in used),
        rows=len(rows),
        tokens=sum(len(row.input_ids) for row in rows),
        trained_tokens=sum(label != IGNORED for row in rows for label in row.labels),
        too_long=too_long,
    )
    observer.note(
        f"{model.model}: {len(used)} episodes, {len(rows)} rows, "
        f"{training.tokens:,} tokens, {training.trained_tokens:,} of them in the loss."
    )
    training.losses = fine_tune(
        rows, template, model, config.train, seed=config.seed, checkpoints=work, out=work / "result", observer=observer
    )
    training.seconds = round(time.monotonic() - began, 1)
    return training
