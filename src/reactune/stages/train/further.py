"""Training a student further: on a round's episodes, on preferences, or by reinforcement.

A method that finds nothing to learn from leaves the student as it was, and says why.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from reactune.config import TrainConfig
from reactune.data.files import read_records
from reactune.data.records import Episode, Task
from reactune.data.report import TrainingResult
from reactune.data.text import counted
from reactune.errors import InputError
from reactune.stages.train.course import Course, copy_student
from reactune.stages.train.stage import fingerprint, imitate

if TYPE_CHECKING:
    from reactune.stages.train.fitting import TrainingJob


def _settings(course: Course, rate: float | None, usual_share: float, **changes: Any) -> TrainConfig:
    first = course.config.train
    return first.model_copy(update={"learning_rate": rate or first.rate * usual_share, **changes})


def _unchanged(course: Course, reason: str) -> Path:
    assert course.after
    course.observer.note(f"{reason}, so {course.variant} is {course.after} unchanged.")
    return copy_student(course.folder, course.after, course.variant, course.observer)


def on_episodes(course: Course, episodes: Sequence[Episode]) -> Path:
    if not episodes:
        return _unchanged(course, "No new episode was kept")
    practice = course.config.practice
    return imitate(course, lambda: episodes, _settings(course, practice.learning_rate, 0.5, epochs=practice.epochs))


def on_preferences(course: Course, attempts: Sequence[Episode]) -> Path:
    from reactune.stages.train.pairs import pairs

    config, own = course.config, course.config.dpo
    kept = (one for one in read_records(course.folder.kept, Episode) if one.round <= 1 and not one.is_correction)
    if not (found := list(pairs(kept, attempts, own.pairs_per_task))):
        return _unchanged(course, "No failed attempt parts from a success")

    def train(job: "TrainingJob") -> TrainingResult:
        from reactune.models.weights import load_template
        from reactune.stages.train.dpo import prefer

        template = load_template(str(job.model.model), job.model.revision)
        made = [(pair, pair.row(course.agent.prompt, template)) for pair in found]
        fitting = [(pair, row) for pair, row in made if sum(map(len, row.values())) <= config.train.max_tokens]
        if not (rows := [row for _, row in fitting]):
            raise InputError(f"Every preference pair is longer than train.max_tokens ({config.train.max_tokens}).")
        course.observer.note(f"{job.model.model}: {counted(len(rows), 'pair')} of steps.")
        used = {one.key: one.source for pair, _ in fitting for one in (pair.success, pair.failure)}
        replies = sum(len(row["chosen_ids"]) + len(row["rejected_ids"]) for row in rows)
        return TrainingResult(
            objective="dpo",
            episodes_by_source=Counter(used.values()),
            rows=len(rows),
            tokens=replies + 2 * sum(len(row["prompt_ids"]) for row in rows),
            trained_tokens=replies,
            too_long=len(made) - len(rows),
            losses=prefer(job, own, rows, course.observer)["loss"],
        )

    at_once = max(1, config.train.micro_batch_size // 2)  # a pair takes the memory of two rows
    settings = _settings(course, own.learning_rate, 0.02, epochs=own.epochs, micro_batch_size=at_once)
    episodes = [one for pair in found for one in (pair.success, pair.failure)]
    name = fingerprint(course, episodes, settings, "dpo", own.beta, own.sft_weight)
    return course.run(name, settings, (one.wording for one in episodes), train)


def by_reinforcement(course: Course, attempts: Sequence[Episode], tasks: Sequence[Task]) -> Path:
    config, own = course.config, course.config.grpo
    scores: defaultdict[str, set[float]] = defaultdict(set)
    for episode in attempts:
        scores[episode.task_id].add(episode.score or 0.0)
    if not (uneven := [task for task in tasks if len(scores[task.id]) > 1]):
        return _unchanged(course, "No task's attempts differ in score")

    def train(job: "TrainingJob") -> TrainingResult:
        from reactune.stages.train.grpo import reinforce
        from reactune.stages.train.rollouts import Rollouts

        course.observer.note(f"{job.model.model}: {counted(len(uneven), 'task')} whose attempts differed in score.")
        rollouts = Rollouts(course.agent, job.model, config, course.folder)
        curves, played = reinforce(job, rollouts, uneven, course.observer), own.steps * settings.batch_size
        return TrainingResult(
            objective="grpo",
            episodes_by_source={"student": played},
            rows=played,
            tokens=round(played * fmean(mean for _, mean in curves["episode_tokens"])),
            trained_tokens=round(played * fmean(mean for _, mean in curves["completions/mean_length"])),
            too_long=0,
            rewards=curves["reward"],
        )

    settings = _settings(course, own.learning_rate, 0.1, batch_size=own.group * own.tasks_per_step, micro_batch_size=1)
    played = [course.agent.identity, config.practice.temperature, own.steps, own.group]
    shapes = [[course.env.task_identity(task), course.env.scoring_identity(task)] for task in uneven]
    return course.run(
        fingerprint(course, [], settings, "grpo", played, shapes), settings, (task.wording for task in uneven), train
    )
