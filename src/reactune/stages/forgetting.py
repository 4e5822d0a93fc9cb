"""Deleting conversations from all that a run folder holds. The store of traffic has `traffic/erasing.py`."""

import re
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from reactune.core.files import Record, append_record, mend, numbered_lines, read_record, read_records, write_record
from reactune.core.funnel import Dropped
from reactune.core.records import Episode, Key, Task
from reactune.core.text import digest
from reactune.envs.journals import Entry
from reactune.logs.logged import Unread
from reactune.store.edits import Edit, episode_name, mark_as_written
from reactune.store.folder import RunFolder
from reactune.store.imported import Forgotten, imported_agent, task_lines
from reactune.store.written import WrittenTask
from reactune.student.card import RECORD_FILE, Student
from reactune.traffic.erasing import Selection
from reactune.traffic.linking import conversation_id

_REFERENCE = re.compile(r'"ref": ?"(\w+)"')


@dataclass
class Erased:
    """From one folder."""

    conversations: set[object] = field(default_factory=set)
    files: set[Path] = field(default_factory=set)
    students: set[str] = field(default_factory=set)
    """The fingerprints of those that learnt from a conversation that opened as one of these did."""
    written: set[str] = field(default_factory=set)
    """The ids of the tasks and conversations that the teacher wrote from them."""
    left: int = 0
    unnamed: int = 0
    """The imported episodes that stay, and those of them that say nothing of their user, or of their time."""


def erase(folder: RunFolder, selection: Selection, numbers: Collection[int]) -> Erased:
    """`numbers` are those of the conversations in the store. The caller holds the lock."""
    return _Eraser(folder, selection, numbers).erase()


class _Eraser:
    def __init__(self, folder: RunFolder, selection: Selection, numbers: Collection[int]) -> None:
        self._folder, self._selection, self._numbers, self._erased = folder, selection, numbers, Erased()
        self._users = set(map(digest, selection.users))
        # The proxy stores a digest of the app's own id, of which an episode has a digest in turn.
        self._ids = {one for name in selection.ids for one in (digest(name), digest(digest(name)))}
        self._keys: set[Key] = set()
        self._names: set[str] = set()
        self._questions: set[str] = set()
        self._calls: set[tuple[str | None, str]] = set()
        self._shared: set[str] = set()
        self._tasks: set[str] = set()
        self._others: dict[tuple[str, int], Episode] = {}
        """Those that stay, and have one of these tasks."""
        self._theirs_alone: set[str] = set()
        """The tasks that came from these conversations and from no other."""

    def erase(self) -> Erased:
        folder = self._folder
        self._find()
        set_aside = set(map(conversation_id, self._numbers))
        self._rewrite(folder.unread, Unread, lambda one: None if one.file in set_aside else one)
        if not self._keys:
            return self._erased
        # The episodes go last, so that after a crash the same command finds what is left.
        self._erase_what_was_made_of_them()
        for path in folder.all_episode_files:
            if path != folder.episodes:
                self._rewrite(path, Episode, self._episode)
        self._rewrite(folder.edits, Edit, self._edit)
        self._rewrite(folder.dropped, Dropped, lambda one: None if one.key in self._keys else one)
        self._rewrite(folder.imported_tasks, Task, self._task)
        self._rewrite(folder.written_tasks, WrittenTask, self._written_task)
        for episode in folder.read(folder.episodes):
            self._episode(episode)
        self._rewrite(folder.tool_results, Entry, lambda one: None if (one.tool, one.arguments) in self._calls else one)
        self._rewrite(folder.effects, Entry, self._effect)
        if folder.kept in self._erased.files:
            mark_as_written(folder, folder.read(folder.kept))
        self._rewrite(folder.episodes, Episode, self._episode)
        self._erase_prompts()
        learnt = (one for one in students_in(folder).values() if not self._questions.isdisjoint(one.question_digests))
        self._erased.students = {one.fingerprint for one in learnt}
        return self._erased

    def _is_selected(self, episode: Episode) -> bool:
        before = self._selection.before
        return episode.source == "import" and (
            episode.recorded in self._numbers
            or episode.user in self._users
            or episode.conversation_id in self._ids
            or episode.task_id in self._selection.ids
            or bool(before and episode.time and episode.time < before)
        )

    def _find(self) -> None:
        folder, selection, fingerprints = self._folder, self._selection, set()
        for path in folder.all_episode_files:
            for episode in folder.read(path):
                if self._is_selected(episode):
                    self._erased.conversations.add(episode.recorded or episode.conversation_id or episode.fingerprint)
                    self._keys.add(episode.key)
                    self._names.add(episode_name(episode))
                    self._tasks.add(episode.task_id)
                    self._questions.add(episode.question_key)
                    fingerprints |= set() if episode.recorded else {episode.fingerprint}
                elif episode.source == "import" and path == folder.episodes:
                    is_unnamed = (selection.before and not episode.time) or (selection.users and not episode.user)
                    self._erased.unnamed += bool(is_unnamed)
                    self._erased.left += 1
        for episode in folder.read(folder.episodes) if self._keys else ():
            if episode.source == "import" and episode.task_id in self._tasks and not self._is_selected(episode):
                self._others.setdefault((episode.task_id, episode.recorded), episode)
        logged = {task.id for task in task_lines(folder)} if self._keys else set()
        self._theirs_alone = (self._tasks & logged) - {name for name, _ in self._others}
        mend(folder.forgotten, Forgotten)
        for name in filter(None, fingerprints):
            append_record(folder.forgotten, Forgotten(fingerprint=name), sync=False)

    def _episode(self, episode: Episode) -> Episode | None:
        if episode.source == "import":
            goes = self._is_selected(episode) or episode_name(episode) in self._names
        else:
            # An arm replayed the conversation, or a person corrected it, or it was played from the same question.
            goes = episode.corrects in self._keys or episode.task_id in (
                self._tasks if episode.arm else self._theirs_alone
            )
            goes = self._is_written_from_them(episode.task_id, episode.derived_from) or goes
        if goes:
            self._calls |= {(step.tool, digest(step.input)) for step in episode.calls}
            self._shared |= {digest(episode.system), digest(episode.tools)}
            self._questions.add(episode.question_key)
        return None if goes else episode

    def _edit(self, edit: Edit) -> Edit | None:
        return None if edit.of in self._names or (edit.episode and not self._episode(edit.episode)) else edit

    def _task(self, task: Task) -> Task | None:
        """A task has the words of its first conversation, so another's take their place."""
        if task.id not in self._tasks:
            return task
        if not (other := self._others.get((task.id, task.recorded))):
            return None
        own = {name: getattr(other, name) for name in ("question", "history", "system", "tools")}
        said = [step.user_message for step in other.steps[:-1] if step.user_message]
        is_answer = bool(task.logged_answer and other.success and other.answer and not said)
        answers = [other.answer] if is_answer else other.expected
        return task.model_copy(update=own | {"user_messages": said, "answers": answers, "logged_answer": is_answer})

    def _written_task(self, task: WrittenTask) -> WrittenTask | None:
        return None if self._is_written_from_them(task.id, task.derived_from) else task

    def _is_written_from_them(self, name: str, sources: Collection[str]) -> bool:
        if is_theirs := not self._tasks.isdisjoint(sources):
            self._erased.written.add(name)
        return is_theirs

    def _effect(self, entry: Entry) -> Entry:
        """The entry stays, so that the effect is not had again."""
        return entry.hidden(lambda _: "[forgotten]") if (entry.tool, entry.arguments) in self._calls else entry

    def _rewrite(self, path: Path, kind: type[Record], change: Callable[[Record], Record | None]) -> None:
        def records() -> Iterator[Record]:
            return read_records(path, kind, appended=True, shared=self._folder.shared)

        if sum(change(one) != one for one in records()):
            self._folder.write(path, filter(None, map(change, records())))
            self._erased.files.add(path)

    def _erase_what_was_made_of_them(self) -> None:
        """Nothing in these says which conversation it came from, so they go whole."""
        folder = self._folder
        is_evaluated = any(
            one.task_id in self._tasks for path in folder.evaluations.glob("*.jsonl") for one in folder.read(path)
        )
        reports = [folder.report_html, folder.report_json] if is_evaluated else []
        # The copies in `grown` borrow values from other conversations.
        for path in *reports, folder.probes, folder.grown, *folder.exported_chats, *folder.drafts:
            if path.exists():
                path.unlink()
                self._erased.files.add(path)
        shutil.rmtree(folder.checkpoints, ignore_errors=True)

    def _erase_prompts(self) -> None:
        """A system prompt may describe its user."""
        folder = self._folder
        unused = self._shared & folder.shared.keys()
        for path in (*folder.all_episode_files, folder.imported_tasks, folder.edits) if unused else ():
            for _, line in numbered_lines(path) if path.exists() else ():
                unused -= set(_REFERENCE.findall(line))
        folder.unshare(unused)
        agent, imports = imported_agent(folder), (one for one in folder.read(folder.episodes) if one.source == "import")
        if agent.instructions and not any(agent.instructions in one.system for one in imports):
            write_record(folder.imported_agent, agent.model_copy(update={"instructions": "", "has_prompts": False}))


def students_in(folder: RunFolder) -> dict[Path, Student]:
    """An export does not list its questions, but has its student's fingerprint."""
    places = folder.adapter, folder.path / "variants", folder.superseded, folder.exports
    return {path.parent: read_record(path, Student) for place in places for path in sorted(place.rglob(RECORD_FILE))}
