"""A person's say on single episodes, which outlasts the filters: keep it, drop it, or train on it as rewritten."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Literal

from pydantic import BaseModel

from reactune.core.files import file_digest, read_record, read_records, write_record
from reactune.core.records import Episode
from reactune.core.text import digest
from reactune.store.folder import RunFolder

Action = Literal["keep", "drop", "edit"]
Line = tuple[str, str]
"""An episode's name, and a digest of its content."""


class Edit(BaseModel):
    action: Action
    task_id: str
    of: str
    """The name of the stored episode."""
    episode: Episode | None = None


class _AsWritten(BaseModel):
    digest: str
    lines: list[Line]


def episode_name(episode: Episode) -> str:
    """It lasts through new scores, task ids and redaction. An episode that is collected anew has another."""
    return digest(episode.fingerprint or episode.task_id, episode.key[1:], episode.seconds)


def read_edits(folder: RunFolder) -> dict[str, Edit]:
    return {one.of: one for one in read_records(folder.edits, Edit, appended=True, shared=folder.shared)}


def unfiltered(folder: RunFolder) -> list[Episode]:
    return [*folder.read(folder.episodes), *folder.read(folder.corrections)]


def unfiltered_digest(folder: RunFolder) -> str:
    return " ".join(file_digest(path) for path in (folder.episodes, folder.corrections) if path.exists())


def decide(folder: RunFolder, episodes: Iterable[Episode], action: Action | None) -> None:
    """None leaves them to the filters again."""
    edits = read_edits(folder)
    for episode in episodes:
        earlier = edits.pop(name := episode_name(episode), None)
        rewritten = earlier.episode if earlier else None
        if action:
            edits[name] = Edit(action=action, task_id=episode.task_id, of=name, episode=rewritten)
        elif rewritten:
            folder.append(folder.superseded / "edited.jsonl", rewritten)
    folder.write(folder.edits, edits.values())


def with_edits(episodes: Iterable[Episode], edits: dict[str, Edit]) -> list[Episode]:
    """Each as it was rewritten, and then those that were written from nothing."""
    rewritten = {name: edit.episode for name, edit in edits.items() if edit.episode}
    stored = [rewritten.pop(episode_name(one), one) for one in episodes]
    return stored + [one for one in rewritten.values() if one.fingerprint is None]


def mark_as_written(folder: RunFolder, kept: Iterable[Episode], *, is_in_file: bool = True) -> None:
    record = _AsWritten(digest=file_digest(folder.kept) if is_in_file else "", lines=list(map(_line, kept)))
    write_record(folder.kept_as_written, record, private=True)


def adopt_edits(folder: RunFolder) -> int:
    """Move what was changed in `kept.jsonl` to the edits, and return how many episodes that was."""
    if not folder.kept.exists():
        return 0
    record = read_record(folder.kept_as_written, _AsWritten) if folder.kept_as_written.exists() else None
    if record and record.digest == file_digest(folder.kept):
        return 0
    kept = list(read_records(folder.kept, Episode, shared=folder.shared))
    if not record:
        folder.set_aside(folder.kept)  # nothing tells whether it was edited
        folder.write(folder.kept, kept)
    new = _differences(Counter(record.lines), kept, unfiltered(folder)) if record else []
    if new:
        folder.write(folder.edits, (read_edits(folder) | {one.of: one for one in new}).values())
    mark_as_written(folder, kept)
    return len(new)


def _differences(before: Counter[Line], kept: Sequence[Episode], stored: Sequence[Episode]) -> list[Edit]:
    changed, standing, left = [], set(), before.copy()
    for episode in kept:
        if left[line := _line(episode)]:
            left[line] -= 1
            standing.add(line[0])
        else:
            changed.append(episode)
    task_ids = {name: "" for name, _ in before} | {episode_name(one): one.task_id for one in stored}
    taken, edits = {one.key for one in (*stored, *kept)}, []
    for episode in changed:
        if episode_name(episode) in standing or episode_name(episode) not in task_ids:  # a line of its own
            free = next(number for number in count() if (*episode.key[:3], number) not in taken)
            episode = episode.model_copy(update={"fingerprint": None, "sample": free})
            taken.add(episode.key)
        standing.add(name := episode_name(episode))
        edits.append(Edit(action="edit", task_id=episode.task_id, of=name, episode=episode))
    return edits + [Edit(action="drop", task_id=task_ids[name], of=name) for name, _ in +left if name not in standing]


def _line(episode: Episode) -> Line:
    # Stored digests were made while 2 was the default version, and so was left out.
    version = {"format_version"} if episode.format_version > 1 else None
    return episode_name(episode), digest(episode.model_dump(exclude=version, exclude_defaults=True))
