"""Training a student further: on a round's episodes, on preferences, or by reinforcement.

A method that finds nothing to learn from leaves the student as it was, and says why.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from reactune.config.schema import TrainConfig
from reactune.core.errors import InputError
from reactune.core.records import Episode, Task
from reactune.core.text import counted
from reactune.stages.train.imitation import imitate
from reactune.stages.train.stage import train_student
from reactune.staleness import student_fingerprint
from reactune.student.card import TrainingResult
from reactune.student.setup import Setup
from reactune.student.training_set import kept_episodes
from reactune.student.versions import copy_student

if TYPE_CHECKING:
    from reactune.stages.train.trl_setup import TrainingJob


def _settings(setup: Setup, rate: float | None, usual_share: float, **changes: Any) -> TrainConfig:
    assert setup.parent
    derived: dict[str, Any] = {**setup.parent.training.derived, "method": setup.parent.method}
    for name in "activation_checkpointing", "micro_batch_size":  # these follow from the new rows
        derived.pop(name, None)
    first = setup.run.config.train.with_derived(derived)
    return first.model_copy(update={"learning_rate": rate or first.rate * usual_share, **changes})


def _unchanged(setup: Setup, reason: str) -> Path:
    assert setup.after
    setup.run.observer.note(f"{reason}, so {setup.variant} is {setup.after} unchanged.")
    return copy_student(setup.run.folder, setup.after, setup.variant, setup.run.observer)


def on_episodes(setup: Setup, episodes: Sequence[Episode]) -> Path:
    if not episodes:
        return _unchanged(setup, "No new episode was kept")
    practice = setup.run.config.practice
    return imitate(setup, lambda: episodes, _settings(setup, practice.learning_rate, 0.5, epochs=practice.epochs))


def on_preferences(setup: Setup, attempts: Sequence[Episode]) -> Path:
    from reactune.stages.practice.pairs import pairs

    config, own = setup.run.config, setup.run.config.dpo
    kept = (one for one in kept_episodes(config, setup.run.folder) if one.round <= 1 and not one.is_correction)
    if not (found := list(pairs(kept, attempts, own.pairs_per_task, setup.run.env.tools))):
        return _unchanged(setup, "No failed attempt parts from a success")

    def train(job: "TrainingJob") -> TrainingResult:
        from reactune.models.weights import load_template
        from reactune.stages.practice.dpo import prefer
        from reactune.stages.train.memory_plan import plan_memory

        template = load_template(str(job.model.model), job.model.revision)
        made = [(pair, pair.row(setup.agent.prompt, template)) for pair in found]
        fitting = [(pair, row) for pair, row in made if sum(map(len, row.values())) <= settings.max_tokens]
        if not (rows := [row for _, row in fitting]):
            raise InputError(f"Every preference pair is longer than train.max_tokens ({settings.max_tokens}).")
        setup.run.observer.note(f"{job.model.model}: {counted(len(rows), 'pair')} of steps.")
        longest = max(len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"])) for row in rows)
        job = replace(job, settings=plan_memory(job.settings, job.model, 2 * longest, packs=False))
        used = {one.key: one.source for pair, _ in fitting for one in (pair.success, pair.failure)}
        replies = sum(len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in rows)
        return TrainingResult(
            objective="dpo",
            episodes_by_source=Counter(used.values()),
            rows=len(rows),
            tokens=replies + 2 * sum(len(row["prompt_ids"]) for row in rows),
            trained_tokens=replies,
            too_long=len(made) - len(rows),
            losses=prefer(job, own, rows, setup.run.observer)["loss"],
        )

    at_once = max(1, config.train.micro_batch_size // 2)  # a pair takes the memory of two rows
    settings = _settings(setup, own.learning_rate, 0.02, epochs=own.epochs, micro_batch_size=at_once)
    episodes = [one for pair in found for one in (pair.success, pair.failure)]
    name = student_fingerprint(setup, episodes, settings, "dpo", own.beta, own.sft_weight)
    return train_student(setup, name, settings, episodes, train)


def by_reinforcement(setup: Setup, attempts: Sequence[Episode], tasks: Sequence[Task]) -> Path:
    config, own = setup.run.config, setup.run.config.grpo
    scores: defaultdict[str, set[float]] = defaultdict(set)
    for episode in attempts:
        scores[episode.task_id].add(episode.score or 0.0)
    if not (uneven := [task for task in tasks if len(scores[task.id]) > 1]):
        return _unchanged(setup, "No task's attempts differ in score")

    def train(job: "TrainingJob") -> TrainingResult:
        from reactune.stages.practice.grpo import reinforce
        from reactune.stages.practice.rollouts import Rollouts
        from reactune.stages.train.memory_plan import checkpointing_for

        setup.run.observer.note(f"{job.model.model}: {counted(len(uneven), 'task')} whose attempts differed in score.")
        # How long its episodes will be is not known, so it is ready for the longest.
        job = replace(job, settings=checkpointing_for(job.settings, job.model, settings.max_tokens))
        rollouts = Rollouts(setup.agent, job.model, setup.run, settings.max_tokens)
        curves, played = reinforce(job, rollouts, uneven, setup.run.observer), own.steps * settings.batch_size
        return TrainingResult(
            objective="grpo",
            episodes_by_source={"student": played},
            rows=played,
            tokens=round(played * fmean(mean for _, mean in curves["episode_tokens"])),
            trained_tokens=round(played * fmean(mean for _, mean in curves["completions/mean_length"])),
            too_long=0,
            rewards=curves["reward"],
        )

    settings = _settings(setup, own.learning_rate, 0.1, batch_size=own.group * own.tasks_per_step, micro_batch_size=1)
    played = [setup.agent.identity, config.practice.temperature, own.steps, own.group]
    shapes = [[setup.run.task_identity(task), setup.run.env.scoring.identity(task)] for task in uneven]
    return train_student(
        setup,
        student_fingerprint(setup, [], settings, "grpo", played, shapes),
        settings,
        uneven,
        train,
    )
