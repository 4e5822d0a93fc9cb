"""A task's training rows, as text in which the trained tokens can be told from the rest."""

from collections.abc import Iterator
from itertools import groupby

from reactune.core.errors import InputError
from reactune.core.records import Episode
from reactune.rollout.context import RunContext
from reactune.student.card import Student
from reactune.student.rows import IGNORED, episode_rows
from reactune.student.setup import training_agent
from reactune.student.training_set import kept_episodes

Piece = tuple[str, bool]
"""Some text of a row, and whether it is in the loss."""


def marked_rows(run: RunContext, task_id: str) -> Iterator[tuple[Episode, list[list[Piece]], int]]:
    """Each kept episode, with its rows and the number of its turns that are too late for one."""
    from reactune.models.weights import context_limit, load_shape, load_template

    no_row = f"The task {task_id} has no training row."
    if not run.folder.kept.exists():
        raise InputError(f"{no_row} Run `reactune filter` first.")
    if not (kept := [one for one in kept_episodes(run.config, run.folder) if one.task_id == task_id]):
        other = next((f" The task {one.task_id} has one." for one in run.folder.read(run.folder.kept)), "")
        raise InputError(f"{no_row} It is held out, or none of its episodes was kept.{other}")
    agent, model = training_agent(run, None)
    template = load_template(str(model.model), model.revision)
    settings, context = run.config.train, run.config.agent.context_tokens
    if student := Student.find(run.folder.student(None)):
        settings = settings.with_derived(student.training.derived)
    settings = settings.with_derived(
        {"max_tokens": context_limit(load_shape(str(model.model), model.revision), context)}
    )
    for episode in kept:
        made, rows = episode_rows(episode, agent, template, settings.max_tokens), []
        for row in made.rows:
            runs = groupby(zip(row.input_ids, row.labels, strict=True), lambda pair: pair[1] != IGNORED)
            rows.append([(template.spelt([token for token, _ in pairs]), trained) for trained, pairs in runs])
        yield episode, rows, made.turns_left_out
