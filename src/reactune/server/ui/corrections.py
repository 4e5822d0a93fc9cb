"""The episodes that a person saves on the page. Each save has a key that no other has had."""

from collections.abc import Sequence
from itertools import chain

from reactune.core.files import mend, read_mended
from reactune.core.records import Episode, Key
from reactune.store.edits import decide, episode_name, read_edits
from reactune.store.folder import RunFolder


class Corrections:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._replaced = folder, folder.superseded / folder.corrections.name

    def find(self, key: Key) -> Episode | None:
        """A page may still be working on a save that has since been replaced."""
        episodes = chain(self._folder.read(self._folder.corrections), self._folder.read(self._replaced))
        return next((one for one in episodes if one.key == key), None)

    def save(self, episode: Episode) -> Key:
        """It takes the place of an earlier save of the same conversation, whether that was asked or corrected."""
        folder = self._folder
        saved = read_mended(folder.corrections, Episode, folder.shared)
        alike = [one for one in saved if _is_same_conversation(one, episode)]
        # The episode that the earlier save corrected must not come back into training.
        episode.corrects = episode.corrects or next((one.corrects for one in reversed(alike) if one.corrects), None)
        ever = [*saved, *read_mended(self._replaced, Episode, folder.shared)]
        episode.sample = 1 + max((one.sample for one in ever if one.task_id == episode.task_id), default=-1)
        self._replace(saved, {one.key for one in alike if one.corrects in (None, episode.corrects)}, [episode])
        return episode.key

    def remove(self, key: Key) -> None:
        self._replace(read_mended(self._folder.corrections, Episode, self._folder.shared), {key}, [])

    def _replace(self, saved: Sequence[Episode], unwanted: set[Key], new: Sequence[Episode]) -> None:
        folder, leaving = self._folder, [one for one in saved if one.key in unwanted]
        if not (leaving or new):
            return
        mend(self._replaced, Episode, folder.shared)
        for episode in leaving:
            folder.append(self._replaced, episode)
        folder.write(folder.corrections, [*(one for one in saved if one.key not in unwanted), *new])
        # One that was rewritten in kept.jsonl would otherwise live on as that edit.
        if read_edits(folder).keys() & set(map(episode_name, leaving)):
            decide(folder, leaving, None)


def _is_same_conversation(first: Episode, second: Episode) -> bool:
    is_same_task = first.task_id == second.task_id or first.question_key == second.question_key
    # A question that was typed has no world, and so stands for any logged one in the same words.
    is_typed = not (first.world and second.world) and (first.question, first.history) == (
        second.question,
        second.history,
    )
    return (is_same_task or is_typed) and first.user_messages == second.user_messages
