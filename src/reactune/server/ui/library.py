"""A run's episodes for the page to browse, each with why it is kept or dropped."""

from collections.abc import Callable, Container
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from reactune.core.errors import InputError
from reactune.core.files import read_records
from reactune.core.funnel import Dropped
from reactune.core.records import Episode, Key
from reactune.staleness import is_filtered
from reactune.store.edits import episode_name, read_edits
from reactune.store.folder import RunFolder

WhyDropped = Callable[[], dict[Key, str]]
"""The episodes that the filters would drop if they ran now, with the reasons."""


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
    def __init__(self, folder: RunFolder, why_dropped: WhyDropped) -> None:
        self._folder, self._why_dropped = folder, why_dropped
        self._episodes = lru_cache(maxsize=1)(self._read_episodes)
        self._entries = lru_cache(maxsize=1)(self._read_entries)

    def find(self, key: Key) -> Episode | None:
        """Among those that were collected or imported."""
        return next((one for one in self._episodes(_versions(self._folder.episodes)) if one.key == key), None)

    def entries(self) -> list[Entry]:
        folder = self._folder
        evaluations = tuple(sorted(folder.evaluations.glob("*.jsonl")))
        deciding = folder.episodes, folder.corrections, folder.edits, folder.kept, folder.dropped, folder.config
        return self._entries(evaluations, _versions(*deciding, *evaluations))

    def _read_episodes(self, versions: object) -> list[Episode]:
        vars(self._folder).pop("shared", None)  # an import may have added to it
        return list(self._folder.read(self._folder.episodes))

    def _read_entries(self, evaluations: tuple[Path, ...], versions: object) -> list[Entry]:
        folder = self._folder
        vars(folder).pop("shared", None)
        collected, saved = self._episodes(_versions(folder.episodes)), list(folder.read(folder.corrections))
        kept, dropped = self._kept_and_dropped({one.key for one in (*saved, *collected)})
        by_hand = read_edits(folder)

        def entry(episode: Episode, *, is_saved: bool = False) -> Entry:
            if episode.arm:
                fate, why = "evaluated", f"{episode.arm} {'solved' if episode.success else 'failed'} it"
            elif episode.key in dropped:
                fate, why = "dropped", dropped[episode.key]
            elif episode.key in kept:
                fate, why = "kept", "kept by hand" if episode_name(episode) in by_hand else "passed every filter"
            else:
                fate, why = "waiting", "the next filter or train keeps or drops it"
            return Entry(episode=episode, fate=fate, why=why, is_saved=is_saved)

        evaluated = [one for path in evaluations for one in folder.read(path)]
        return [*(entry(one, is_saved=True) for one in saved), *map(entry, collected), *map(entry, evaluated)]

    def _kept_and_dropped(self, keys: set[Key]) -> tuple[Container[Key], dict[Key, str]]:
        """One save can change the fate of other episodes, so the stored reasons hold only until then."""
        folder = self._folder
        if is_filtered(folder):
            dropped = {one.key: one.reason for one in read_records(folder.dropped, Dropped, appended=True)}
            return {one.key for one in folder.read(folder.kept)}, dropped
        try:
            return keys, self._why_dropped()
        except InputError:  # the filters need the tasks, and serving does not
            return (), {}


def _versions(*paths: Path) -> tuple[tuple[int, int, int], ...]:
    found = (path.stat() for path in paths if path.exists())
    return tuple((one.st_ino, one.st_size, one.st_mtime_ns) for one in found)
