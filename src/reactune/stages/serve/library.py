"""A run's episodes for the page to browse, and the corrected ones that it adds."""

from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel

from reactune.core.files import mend, read_records
from reactune.core.funnel import Dropped
from reactune.core.records import Episode
from reactune.store.folder import RunFolder


class Entry(BaseModel):
    episode: Episode
    fate: str
    """kept, dropped, waiting or evaluated."""
    why: str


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
                return "dropped", f"{drop.filter}: {drop.reason}"
            return "waiting", "the filters have not seen it yet"

        fates = [(episode, *fate(episode)) for path in paths for episode in self._folder.read(path)]
        return [Entry(episode=episode, fate=word, why=why) for episode, word, why in fates]

    def add_correction(self, episode: Episode) -> None:
        earlier = [
            one
            for one in mend(self._folder.corrections, Episode, self._folder.shared)
            if one.task_id == episode.task_id
        ]
        if all(one.steps != episode.steps for one in earlier):
            sample = max((one.sample + 1 for one in earlier), default=0)
            self._folder.append(self._folder.corrections, episode.model_copy(update={"sample": sample}))
