"""Training a student to imitate episodes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from reactune.config.fingerprints import shaping
from reactune.config.schema import Config, ModelConfig, TrainConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.events import Observer
from reactune.core.records import Episode
from reactune.core.report import TrainingResult
from reactune.core.tasks import SMALL_TALK
from reactune.core.text import counted, digest
from reactune.rollout.agent import Agent
from reactune.rollout.student import Student
from reactune.rollout.training_set import training_episodes
from reactune.stages.train import ranks
from reactune.stages.train.training import Training

if TYPE_CHECKING:
    from reactune.stages.train.trainer import TrainingJob

_LEARNT = {"question", "history", "opening", "steps"}


def is_outdated(training: Training) -> bool:
    """Whether training again would give another student than the one in the folder."""
    config, folder = training.config, training.folder
    present = Student.find(folder.student(training.variant))
    if not (present and folder.kept.exists()):
        return False
    return present.fingerprint != fingerprint(
        training, training_episodes(config, folder, training.variant), config.train
    )


def fingerprint(training: Training, episodes: Iterable[Episode], settings: TrainConfig, *more: object) -> str:
    agent, model = training.agent, training.model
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
        [shaping("train", settings), training.config.seed],
        *([training.parent.fingerprint] if training.parent else []),
        *more,
    )


def imitate(training: Training, episodes: Callable[[], Iterable[Episode]], settings: TrainConfig) -> Path:
    """The episodes are read several times, and never all held."""
    return training.run(
        fingerprint(training, episodes(), settings),
        settings,
        (episode.question_key for episode in episodes()),
        lambda job: _train(episodes(), training.agent, job, training.config, training.observer),
    )


def help_train() -> None:
    """What every rank but 0 does."""
    if job := ranks.wait_for_job():
        from reactune.stages.train.sft import fine_tune

        fine_tune(job, Observer())


def _train(
    episodes: Iterable[Episode], agent: Agent, job: "TrainingJob", config: Config, observer: Observer
) -> TrainingResult:
    from reactune.stages.train.sft import fine_tune

    model = job.model
    summary = make_rows(episodes, agent, model, config.train.max_tokens, job.rows)
    if summary.too_long:
        message = (
            f"Left out: {counted(summary.too_long, 'row')} longer than train.max_tokens ({config.train.max_tokens})."
        )
        if not summary.rows:
            raise InputError(f"{message} None remains.")
        observer.note(message)
    if not summary.rows:
        raise ReactuneError("The kept episodes hold no turn for this student's strategy and source.")
    learnt = sum(summary.episodes_by_source.values())
    observer.note(
        f"{model.model}: {counted(learnt, 'episode')}, {counted(summary.rows, 'row')}, "
        f"{summary.tokens:,} tokens, {summary.trained_tokens:,} of them in the loss."
    )
    ranks.hand_out(job)
    summary.losses = fine_tune(job, observer)["loss"]
    return summary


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
