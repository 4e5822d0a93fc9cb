"""Passing what a run has stored through `env.redact`, when that is new or has changed."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from reactune.core.errors import InputError
from reactune.core.files import Record, numbered_lines, read_records, read_text, write_record, write_text
from reactune.core.records import Episode, Task
from reactune.core.redaction import Redact, redact_data, redact_episode, redact_schemas, redact_task, redact_value
from reactune.core.text import counted, digest, from_json
from reactune.envs.journals import Entry
from reactune.logs.logged import Unread
from reactune.rollout.context import RunContext
from reactune.staleness import REDACT, needs_redaction, redactor_digest
from reactune.store.edits import Edit, mark_as_written
from reactune.store.imported import imported_agent
from reactune.store.stage_records import StageRecord
from reactune.store.written import WrittenTask
from reactune.student.card import RECORD_FILE
from reactune.traffic.erasing import redact_all
from reactune.traffic.moving import open_traffic


def check_redacted(run: RunContext) -> None:
    """For a command that runs no code."""
    folder = run.folder
    if not needs_redaction(run) or folder.stage(REDACT).settings.get("episodes"):
        return
    if REDACT in folder.stages() or any(not one.redacted_from for one in folder.read(folder.episodes)):
        raise InputError(
            f"env.redact has not seen what {folder.path} holds, and this command runs no code unasked. "
            f"To clean the run, add --set env.redact={getattr(run.config.env, 'redact', None)}"
        )


def record_as_clean(run: RunContext) -> None:
    if (code := redactor_digest(run.config)) or REDACT in run.folder.stages():
        run.folder.record_stage(REDACT, StageRecord(settings={"code": code}))


def redact_stored(run: RunContext) -> None:
    """The caller holds the lock, and has taken in the shards and any edits of the kept episodes."""
    folder, env = run.folder, run.env
    assert env.redact
    redact, changed = cache(env.redact), set[Path]()
    raw = {name for name, value in folder.shared.items() if redact_value(value, redact) != value}
    new_ids: dict[str, str] = {}
    new_scorers: dict[str | None, str | None] = {}

    def rewrite(path: Path, kind: type[Record], hide: Callable[[Record], Record]) -> None:
        before = list(read_records(path, kind, appended=True, shared=folder.shared))
        if (after := list(map(hide, before))) != before:
            folder.share(one for one in after if isinstance(one, Episode | Task))
            folder.write(path, after)
            changed.add(path)

    def hide_episode(episode: Episode) -> Episode:
        hidden = redact_episode(episode, redact)
        if hidden.model_copy(update={"redacted_from": episode.redacted_from}) == episode:
            hidden = episode.model_copy()
        hidden.task_id = new_ids.get(episode.task_id, episode.task_id)
        hidden.derived_from = [new_ids.get(name, name) for name in episode.derived_from]
        # Its score stands: once redacted, a wrong answer may read as the right one.
        hidden.scored_by = new_scorers.get(episode.scored_by, episode.scored_by)
        return hidden

    def hide_written(task: WrittenTask) -> WrittenTask:
        sources = [new_ids.get(name, name) for name in task.derived_from]
        ids = {"world_of": new_ids.get(task.world_of, task.world_of), "derived_from": sources}
        hidden = task.model_copy(update={"question": redact(task.question), "kind": redact(task.kind), **ids})
        if hidden.question != task.question:
            hidden.redacted_from = task.redacted_from or digest(task.question)
        return hidden

    def hide_field(name: str, hide: Callable[[Any], Any] = redact) -> Callable[[Record], Record]:
        return lambda one: one.model_copy(update={name: getattr(one, name) and hide(getattr(one, name))})

    for task in env.tasks.imported if folder.imported_tasks.exists() else ():
        hidden = redact_task(task, redact)
        new_ids[task.id], new_scorers[env.scoring.identity(task)] = hidden.id, env.scoring.identity(hidden)
    for path in folder.all_episode_files:
        rewrite(path, Episode, hide_episode)
    rewrite(folder.edits, Edit, hide_field("episode", hide_episode))
    if folder.has_traffic() and folder.home is folder:
        with open_traffic(folder, run.observer.note) as database:
            if redact_all(database, redact):
                changed.add(folder.traffic)
    rewrite(folder.unread, Unread, hide_field("cause"))
    rewrite(folder.imported_tasks, Task, lambda task: redact_task(task, redact))
    rewrite(folder.written_tasks, WrittenTask, hide_written)
    for path in folder.tool_results, folder.effects:
        rewrite(path, Entry, lambda entry: entry.hidden(redact))
    for path in folder.drafts:
        path.unlink()
    for path in folder.exported_chats:
        write_text(path, _hidden_chats(path, redact))
    agent = imported_agent(folder)
    own = agent.model_copy(
        update={"instructions": redact(agent.instructions), "tools": redact_schemas(agent.tools, redact)}
    )
    if own != agent:
        write_record(folder.imported_agent, own)
    if own.tools != agent.tools and folder.tool_schemas.exists():
        schemas = redact_schemas(from_json(read_text(folder.tool_schemas)), redact)
        write_text(folder.tool_schemas, json.dumps(schemas, indent=2) + "\n")
    folder.unshare(raw)
    if folder.kept in changed:
        mark_as_written(folder, folder.read(folder.kept))
    run.close()  # it has read the old text
    if changed:
        _drop_what_was_made_from_it(run, len(changed))


def _drop_what_was_made_from_it(run: RunContext, files: int) -> None:
    folder = run.folder
    for path in folder.report_html, folder.report_json, folder.probes:
        path.unlink(missing_ok=True)
    shutil.rmtree(folder.checkpoints, ignore_errors=True)
    run.observer.note(
        f"env.redact has cleaned {counted(files, 'stored file')}. Copies outside the run are as they were."
    )
    if any(folder.path.rglob(RECORD_FILE)):
        run.observer.note(
            "A trained student has seen the old text, and may repeat it. Train again, and delete the old students in "
            f"{folder.superseded} and {folder.exports}."
        )


def _hidden_chats(path: Path, redact: Redact) -> Iterator[str]:
    for _, line in numbered_lines(path):
        chat = from_json(line)
        hidden = redact_value(chat, redact)
        for was, now in zip(_calls(chat), _calls(hidden), strict=True):  # JSON inside JSON must stay JSON
            now["arguments"] = json.dumps(redact_data(from_json(was["arguments"]), redact), ensure_ascii=False)
        yield json.dumps(hidden, ensure_ascii=False) + "\n"


def _calls(chat: Any) -> list[dict[str, Any]]:
    messages = chat.get("messages", ()) if isinstance(chat, dict) else ()
    return [call["function"] for message in messages for call in message.get("tool_calls", ())]
