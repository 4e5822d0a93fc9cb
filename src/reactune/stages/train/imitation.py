"""Training a student to imitate episodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.events import Observer
from reactune.core.files import read_record, write_record
from reactune.core.records import Episode
from reactune.core.tasks import SMALL_TALK
from reactune.core.text import counted
from reactune.rollout.agent import Agent
from reactune.stages.train import ranks
from reactune.stages.train.hyperparameters import RowSizes, derive
from reactune.stages.train.stage import train_student
from reactune.stages.train.validation import validation_part
from reactune.staleness import student_fingerprint
from reactune.student.card import TrainingResult
from reactune.student.rows import Row, episode_rows, write_rows
from reactune.student.setup import Setup

if TYPE_CHECKING:
    from reactune.stages.train.memory_plan import RowLimits
    from reactune.stages.train.trl_setup import TrainingJob


class _Plan(BaseModel):
    limits: dict[str, Any]
    method: str


def imitate(setup: Setup, episodes: Callable[[], Iterable[Episode]], settings: TrainConfig) -> Path:
    """The episodes are read several times, and never all held."""
    return train_student(
        setup,
        student_fingerprint(setup, episodes(), settings),
        settings,
        episodes(),
        lambda job: _train(episodes, setup, job),
    )


def help_train() -> None:
    """What every rank but 0 does."""
    if job := ranks.wait_for_job():
        from reactune.stages.train.sft import fine_tune

        fine_tune(job, Observer())


def _train(episodes: Callable[[], Iterable[Episode]], setup: Setup, job: "TrainingJob") -> TrainingResult:
    from reactune.stages.train.memory_plan import RowLimits, row_limits
    from reactune.stages.train.sft import fine_tune
    from reactune.stages.train.trl_setup import newest_checkpoint

    config, agent, model, given, note = setup.run.config, setup.agent, job.model, job.settings, setup.run.observer.note
    # Other memory may be free by now, and a checkpoint must go on with the same rows and the same weights.
    plan = job.checkpoints / "plan.json"
    begun = read_record(plan, _Plan) if plan.exists() and newest_checkpoint(job.checkpoints)[1] else None
    limits = RowLimits(**begun.limits) if begun else row_limits(given, model, config.agent.context_tokens)
    settings = given.with_derived({"max_tokens": limits.max_tokens} | ({"method": begun.method} if begun else {}))
    is_apart = validation_part(episodes() if "epochs" in given.auto else (), setup.run.env.tasks, config.seed)
    summary, sizes = make_rows(
        filterfalse(is_apart, episodes()), agent, model, limits.max_tokens, job.rows, limits.max_branched
    )
    _check_rows(summary, limits, setup.run.observer)
    learnt = sum(summary.episodes_by_source.values())
    note(
        f"{model.model}: {counted(learnt, 'episode')}, {counted(summary.rows, 'row')}, "
        f"{counted(summary.turns, 'turn')}, {summary.tokens:,} tokens, {summary.trained_tokens:,} of them in the loss."
    )
    logged = summary.episodes_by_source.get("import", 0) - summary.small_talk
    real = learnt - summary.episodes_by_source.get("synthetic", 0)
    job = replace(job, settings=derive(settings, model, sizes, is_logged=2 * logged > real))
    write_record(plan, _Plan(limits=asdict(limits), method=job.settings.method))
    summary.derived = {name: getattr(job.settings, name) for name in given.auto if name not in job.settings.auto}
    if chosen := ", ".join(f"train.{name} {_spelt(value)}" for name, value in summary.derived.items()):
        note(f"Chosen for this model and these rows: {chosen}.")
    if apart := [one for one in episodes() if is_apart(one) and not one.swap]:
        path = job.rows.with_stem("validation")
        if make_rows(apart, agent, model, limits.max_tokens, path, limits.max_branched)[0].rows:
            job = replace(job, validation_rows=path)
            note(f"{counted(len(apart), 'more episode')} are set apart. Training stops when their loss stops falling.")
    ranks.hand_out(job)
    curves = fine_tune(job, setup.run.observer)
    summary.losses, summary.validation_losses = curves["loss"], curves["eval_loss"]
    if summary.validation_losses:
        step, loss = min(summary.validation_losses, key=lambda point: point[1])
        note(f"Their loss was lowest at step {step}, at {loss:.3f}, so the student is that of this step.")
    return summary


def _spelt(value: float | str) -> str:
    return str(value).lower() if isinstance(value, int | str) else f"{value:g}"


def _check_rows(summary: TrainingResult, limits: "RowLimits", observer: Observer) -> None:
    if summary.too_long:
        message = (
            f"Left out: {summary.turns_left_out:,} of {counted(summary.turns + summary.turns_left_out, 'turn')}, "
            f"in {counted(summary.too_long, 'episode')} longer than train.max_tokens ({limits.max_tokens})."
        )
        if limits.is_for_memory:
            message += (
                " That is what this memory holds. With more, or on a GPU with reactune[qlora] installed, set "
                "train.max_tokens higher to train on them."
            )
        if not summary.rows:
            raise InputError(f"{message} None remains.")
        observer.note(message)
    if not summary.rows:
        raise ReactuneError("The kept episodes hold no turn for this student's strategy and source.")


def make_rows(
    episodes: Iterable[Episode], agent: Agent, model: ModelConfig, max_tokens: int, path: Path, max_branched: int = 0
) -> tuple[TrainingResult, RowSizes]:
    from reactune.models.weights import load_template

    template = load_template(str(model.model), model.revision)
    sources: Counter[str] = Counter()
    counts: Counter[str] = Counter(too_long=0)
    sizes = RowSizes()

    def rows() -> Iterator[Row]:
        for episode in episodes:
            made = episode_rows(episode, agent, template, max_tokens, max_branched)
            if made.rows and not episode.swap:
                sources[episode.counted_as] += 1
            counts.update(copies=bool(made.rows and episode.swap))
            counts.update(small_talk=bool(made.rows) and episode.kind == SMALL_TALK)
            counts.update(turns=made.turns, turns_left_out=made.turns_left_out, too_long=bool(made.turns_left_out))
            for row in made.rows:
                sizes.add(row)
                yield row

    write_rows(path, rows())
    counts.update(rows=sizes.rows, tokens=sizes.tokens, trained_tokens=sizes.call_tokens + sizes.reply_tokens)
    return TrainingResult.model_validate({"episodes_by_source": sources, **counts}), sizes
