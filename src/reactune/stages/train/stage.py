"""Training one student: what it depends on, whether that changed, and putting the result in place."""

import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from reactune.agent.agent import Agent
from reactune.agent.lessons import lessons
from reactune.agent.student import RECORD_FILE, Student
from reactune.config import Config, ModelConfig
from reactune.data.files import read_text, write_record, write_text
from reactune.data.folder import RunFolder
from reactune.data.records import Episode
from reactune.data.report import TrainingResult
from reactune.data.text import counted, digest
from reactune.envs.base import Env
from reactune.envs.chat import SMALL_TALK
from reactune.errors import InputError, ReactuneError
from reactune.events import Observer
from reactune.stages.train import ranks
from reactune.stages.train.card import model_card

# These change how training runs, but not what it learns.
_NOT_FINGERPRINTED = {"micro_batch_size", "activation_checkpointing", "checkpoint_steps", "report_to"}
_SEEN_IN_THE_PROMPTS = {"mix"}
_LEARNT = {"question", "history", "opening", "steps"}


def student_setup(config: Config, env: Env, variant: str | None) -> tuple[Agent, ModelConfig]:
    own = config.variants.get(variant or "")
    settings, model = config.agent, config.student
    changes = {"format": (own and own.format) or model.format, "strategy": own and own.strategy}
    settings = settings.model_copy(update={name: value for name, value in changes.items() if value})
    if own and own.model:
        model = model.model_copy(update={"model": own.model, "revision": None})
    mix = own.mix if own and own.mix is not None else config.train.mix
    instructions = student_instructions(config, env)
    return Agent.build(env, settings, config.train.prompt, instructions=instructions, mix=mix), model


def student_instructions(config: Config, env: Env) -> str:
    return read_text(config.student.instructions).strip() if config.student.instructions else env.instructions


def is_outdated(config: Config, env: Env, folder: RunFolder, variant: str | None) -> bool:
    """Whether training again would give another student than the one in the folder."""
    present = Student.find(folder.student(variant))
    if not (present and folder.kept.exists()):
        return False
    return present.fingerprint != _fingerprint(
        lessons(config, folder, variant), *student_setup(config, env, variant), config
    )


def _fingerprint(episodes: Iterable[Episode], agent: Agent, model: ModelConfig, config: Config) -> str:
    return digest(
        [digest(one.model_dump(include=_LEARNT, exclude_defaults=True)) for one in episodes],
        [
            *(prompt.system for prompt in agent.prompts.values()),
            *agent.prompt.shared[0].tools,
            agent.config.format,
            agent.config.strategy,
            model.model,
            model.revision,
        ],
        [config.train.model_dump(exclude=_NOT_FINGERPRINTED | _SEEN_IN_THE_PROMPTS), config.seed],
    )


def train_student(config: Config, env: Env, folder: RunFolder, variant: str | None, observer: Observer) -> Path:
    agent, model = student_setup(config, env, variant)
    episodes = partial(lessons, config, folder, variant)
    fingerprint = _fingerprint(episodes(), agent, model, config)
    place, present = folder.student(variant), Student.find(folder.student(variant))
    if present and present.fingerprint == fingerprint:
        observer.note(f"{place} is up to date.")
        return place

    work = folder.checkpoints / f"{place.name}-{fingerprint}"
    result = folder.superseded / work.name
    if not Student.find(result):
        result = work / "result"
        training = _train(episodes(), agent, model, config, folder, work, observer)
        student = Student(
            fingerprint=fingerprint,
            base_model=str(model.model),
            revision=model.revision,
            method=config.train.method,
            system_prompt=agent.prompt.system,
            other_prompts={name: one.system for name, one in agent.prompts.items() if one is not agent.prompt},
            format=agent.config.format,
            strategy=agent.config.strategy,
            tools=[tool.schema for tool in max((one.tools for one in agent.prompts.values()), key=len)],
            instructions=student_instructions(config, env),
            chosen_by=config.judge.model if config.score.uses_judge and config.filter.success else None,
            training=training,
            question_digests=sorted({episode.wording for episode in episodes()}),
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


def help_train() -> None:
    """What every rank but 0 does."""
    if job := ranks.wait_for_job():
        from reactune.stages.train.sft import fine_tune

        fine_tune(job, Observer())


def _train(
    episodes: Iterable[Episode],
    agent: Agent,
    model: ModelConfig,
    config: Config,
    folder: RunFolder,
    work: Path,
    observer: Observer,
) -> TrainingResult:
    from reactune.stages.train.sft import TrainingJob, check_settings, fine_tune

    began, name = time.monotonic(), f"{folder.path.resolve().name}-{work.name}"
    check_settings(model, config.train)
    job = TrainingJob(
        work / "rows.arrow",
        model,
        config.train,
        config.seed,
        work,
        work / "result",
        name,
        folder.tensorboard / work.name,
    )
    training = make_rows(episodes, agent, model, config.train.max_tokens, job.rows)
    if training.too_long:
        message = (
            f"Left out: {counted(training.too_long, 'row')} longer than train.max_tokens ({config.train.max_tokens})."
        )
        if not training.rows:
            raise InputError(f"{message} None remains.")
        observer.note(message)
    if not training.rows:
        raise ReactuneError("The kept episodes hold no turn for this student's strategy and source.")
    learnt = sum(training.episodes_by_source.values())
    observer.note(
        f"{model.model}: {counted(learnt, 'episode')}, {counted(training.rows, 'row')}, "
        f"{training.tokens:,} tokens, {training.trained_tokens:,} of them in the loss."
    )
    ranks.hand_out(job)
    training.losses = fine_tune(job, observer)
    training.seconds = round(time.monotonic() - began, 1)
    return training


def make_rows(
    episodes: Iterable[Episode], agent: Agent, model: ModelConfig, max_tokens: int, path: Path
) -> TrainingResult:
    from reactune.models.weights import load_template
    from reactune.stages.train.rows import IGNORED, Row, episode_rows, write_rows

    template = load_template(str(model.model), model.revision)
    sources: Counter[str] = Counter()
    counts: Counter[str] = Counter(rows=0, tokens=0, trained_tokens=0, too_long=0)

    def rows() -> Iterator[Row]:
        for episode in episodes:
            made = episode_rows(episode, agent, template)
            fitting = [row for row in made if len(row.input_ids) <= max_tokens]
            sources.update([episode.source] * bool(fitting))
            counts.update(small_talk=bool(fitting) and episode.kind == SMALL_TALK)
            counts.update(rows=len(fitting), too_long=len(made) - len(fitting))
            for row in fitting:
                counts.update(tokens=len(row.labels), trained_tokens=len(row.labels) - row.labels.count(IGNORED))
                yield row

    write_rows(path, rows())
    return TrainingResult.model_validate({"episodes_by_source": sources, **counts})
