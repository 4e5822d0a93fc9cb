"""Training a student further: on a round's episodes, on preferences, or by reinforcement.

A method that finds nothing to learn from leaves the student as it was, and says why.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from reactune.config.schema import TrainConfig
from reactune.core.errors import InputError
from reactune.core.records import Episode, Task
from reactune.core.report import TrainingResult
from reactune.core.text import counted
from reactune.rollout.training_set import kept_episodes
from reactune.stages.train.stage import fingerprint, imitate
from reactune.stages.train.training import Training, copy_student

if TYPE_CHECKING:
    from reactune.stages.train.trainer import TrainingJob


def _settings(training: Training, rate: float | None, usual_share: float, **changes: Any) -> TrainConfig:
    assert training.parent
    first = training.config.train.with_derived(training.parent.training.derived)
    return first.model_copy(update={"learning_rate": rate or first.rate * usual_share, **changes})


def _unchanged(training: Training, reason: str) -> Path:
    assert training.after
    training.observer.note(f"{reason}, so {training.variant} is {training.after} unchanged.")
    return copy_student(training.folder, training.after, training.variant, training.observer)


def on_episodes(training: Training, episodes: Sequence[Episode]) -> Path:
    if not episodes:
        return _unchanged(training, "No new episode was kept")
    practice = training.config.practice
    return imitate(training, lambda: episodes, _settings(training, practice.learning_rate, 0.5, epochs=practice.epochs))


def on_preferences(training: Training, attempts: Sequence[Episode]) -> Path:
    from reactune.stages.train.pairs import pairs

    config, own = training.config, training.config.dpo
    kept = (one for one in kept_episodes(config, training.folder) if one.round <= 1 and not one.is_correction)
    if not (found := list(pairs(kept, attempts, own.pairs_per_task, training.env.tools))):
        return _unchanged(training, "No failed attempt parts from a success")

    def train(job: "TrainingJob") -> TrainingResult:
        from reactune.models.weights import load_template
        from reactune.stages.train.dpo import prefer

        template = load_template(str(job.model.model), job.model.revision)
        made = [(pair, pair.row(training.agent.prompt, template)) for pair in found]
        fitting = [(pair, row) for pair, row in made if sum(map(len, row.values())) <= settings.max_tokens]
        if not (rows := [row for _, row in fitting]):
            raise InputError(f"Every preference pair is longer than train.max_tokens ({settings.max_tokens}).")
        training.observer.note(f"{job.model.model}: {counted(len(rows), 'pair')} of steps.")
        used = {one.key: one.source for pair, _ in fitting for one in (pair.success, pair.failure)}
        replies = sum(len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in rows)
        return TrainingResult(
            objective="dpo",
            episodes_by_source=Counter(used.values()),
            rows=len(rows),
            tokens=replies + 2 * sum(len(row["prompt_ids"]) for row in rows),
            trained_tokens=replies,
            too_long=len(made) - len(rows),
            losses=prefer(job, own, rows, training.observer)["loss"],
        )

    at_once = max(1, config.train.micro_batch_size // 2)  # a pair takes the memory of two rows
    settings = _settings(training, own.learning_rate, 0.02, epochs=own.epochs, micro_batch_size=at_once)
    episodes = [one for pair in found for one in (pair.success, pair.failure)]
    name = fingerprint(training, episodes, settings, "dpo", own.beta, own.sft_weight)
    return training.run(name, settings, episodes, train)


def by_reinforcement(training: Training, attempts: Sequence[Episode], tasks: Sequence[Task]) -> Path:
    config, own = training.config, training.config.grpo
    scores: defaultdict[str, set[float]] = defaultdict(set)
    for episode in attempts:
        scores[episode.task_id].add(episode.score or 0.0)
    if not (uneven := [task for task in tasks if len(scores[task.id]) > 1]):
        return _unchanged(training, "No task's attempts differ in score")

    def train(job: "TrainingJob") -> TrainingResult:
        from reactune.stages.train.grpo import reinforce
        from reactune.stages.train.rollouts import Rollouts

        training.observer.note(f"{job.model.model}: {counted(len(uneven), 'task')} whose attempts differed in score.")
        rollouts = Rollouts(training.agent, job.model, training.context, settings.max_tokens)
        curves, played = reinforce(job, rollouts, uneven, training.observer), own.steps * settings.batch_size
        return TrainingResult(
            objective="grpo",
            episodes_by_source={"student": played},
            rows=played,
            tokens=round(played * fmean(mean for _, mean in curves["episode_tokens"])),
            trained_tokens=round(played * fmean(mean for _, mean in curves["completions/mean_length"])),
            too_long=0,
            rewards=curves["reward"],
        )

    settings = _settings(
        training, own.learning_rate, 0.1, batch_size=own.group * own.tasks_per_step, micro_batch_size=1
    )
    played = [training.agent.identity, config.practice.temperature, own.steps, own.group]
    shapes = [[training.context.task_identity(task), training.env.scoring_identity(task)] for task in uneven]
    return training.run(
        fingerprint(training, [], settings, "grpo", played, shapes),
        settings,
        uneven,
        train,
    )
