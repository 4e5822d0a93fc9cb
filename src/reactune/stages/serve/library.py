"""A run's episodes for the page to browse, and the corrected ones that it adds."""

from collections.abc import Callable
from functools import lru_cache
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from reactune.core.files import read_mended, read_records
from reactune.core.funnel import Dropped
from reactune.core.records import Episode, Key
from reactune.store.folder import RunFolder


class Entry(BaseModel):
    episode: Episode
    fate: str
    """kept, dropped, waiting or evaluated."""
    why: str
    is_saved: bool
    """On the web page."""

    def matches(self, fate: str, text: str) -> bool:
        searched = f"{self.episode.task_id} {self.episode.question} {self.why}".casefold()
        return (self.is_saved if fate == "saved" else fate in ("", self.fate)) and text.strip().casefold() in searched


class Library:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._read = lru_cache(maxsize=1)(self._read_entries)

    def entries(self) -> list[Entry]:
        folder = self._folder
        paths = [folder.corrections, folder.episodes, *sorted(folder.evaluations.glob("*.jsonl"))]
        changed = tuple(path.stat().st_mtime_ns for path in (*paths, folder.kept, folder.dropped) if path.exists())
        return self._read(tuple(paths), changed)

    def _read_entries(self, paths: tuple[Path, ...], changed: tuple[int, ...]) -> list[Entry]:
        vars(self._folder).pop("shared", None)  # an import may have added to it
        kept = {episode.key for episode in self._folder.read(self._folder.kept)}
        dropped = {one.key: one for one in read_records(self._folder.dropped, Dropped, appended=True)}

        def fate(episode: Episode) -> tuple[str, str]:
            if episode.arm:
                return "evaluated", f"{episode.arm} {'solved' if episode.success else 'failed'} it"
            if episode.key in kept:
                return "kept", "passed every filter"
            if drop := dropped.get(episode.key):
                return "dropped", drop.reason
            return "waiting", "the next filter or train keeps or drops it"

        fates = ((path, episode, *fate(episode)) for path in paths for episode in self._folder.read(path))
        return [
            Entry(episode=episode, fate=word, why=why, is_saved=path == self._folder.corrections)
            for path, episode, word, why in fates
        ]

    def find(self, key: Key) -> Episode | None:
        return next((one.episode for one in self.entries() if one.episode.key == key and not one.episode.arm), None)

    def save_correction(self, episode: Episode) -> Key:
        """It takes the place of any earlier save of the same conversation."""

        def what(one: Episode) -> object:
            return one.task_id, one.corrects, one.user_messages

        others = self._set_aside(lambda one: what(one) == what(episode))
        taken = {one.key for one in others}
        episode.sample = next(number for number in count() if (*episode.key[:3], number) not in taken)
        self._folder.append(self._folder.corrections, episode)
        return episode.key

    def remove_correction(self, key: Key) -> None:
        self._set_aside(lambda one: one.key == key)

    def _set_aside(self, is_unwanted: Callable[[Episode], bool]) -> list[Episode]:
        """Return the corrections that stay."""
        folder = self._folder
        saved = read_mended(folder.corrections, Episode, folder.shared)
        for episode in filter(is_unwanted, saved):
            folder.append(folder.superseded / folder.corrections.name, episode)
        if len(others := [one for one in saved if not is_unwanted(one)]) < len(saved):
            folder.write(folder.corrections, others)
        return others
