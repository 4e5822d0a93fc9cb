"""A file of episodes that a run appends to, survives a crash in, and never deletes from."""

from collections.abc import Callable, Iterable, MutableMapping

from reactune.core.records import Episode, Key
from reactune.core.spool import Spool
from reactune.store.folder import RunFolder


class Ledger:
    """The episodes of collection, or of one arm, that `is_current` accepts once `rename` has seen them.

    Where `is_current` says None, the episode is another stage's to judge, and stays where it is.
    """

    def __init__(
        self,
        folder: RunFolder,
        arm: str | None,
        is_current: Callable[[Episode], bool | None],
        rename: Callable[[Episode], Episode],
        *,
        on_disk: bool = False,
    ) -> None:
        """`on_disk` is slower, and takes little memory however large the file."""
        self._folder = folder
        self._arm, self._is_current = arm, is_current
        self._path = folder.evaluation(arm) if arm else folder.episodes
        self.aside = folder.superseded / self._path.relative_to(folder.path)
        self._set_aside = list(map(rename, folder.read(self.aside)))
        self.episodes: MutableMapping[Key, Episode] = Spool() if on_disk else {}
        self.outdated = [one for one in map(rename, folder.read(self._path)) if not self._take(one)]
        for episode in filter(is_current, self._set_aside):
            self._take(episode)
        self.outdated = [episode for episode in self.outdated if not self._holds(episode)]
        self.errors = {
            episode.key: episode
            for episode in folder.read(folder.errors)
            if episode.arm == arm and is_current(episode) and episode.key not in self.episodes
        }

    def open(self) -> None:
        """Move outdated episodes aside and current ones back, and drop a line that a crash tore."""
        # In this order, a crash between two writes leaves an episode in both files, never in neither.
        aside = _distinct([*self._set_aside, *self.outdated])
        if self.outdated:
            self._folder.write(self.aside, aside)
        self.save()
        if aside:
            self._folder.write(self.aside, (episode for episode in aside if not self._holds(episode)))
        self.errors = {}
        if self._folder.errors.exists():
            errors = self._folder.read(self._folder.errors)
            others = [episode for episode in errors if episode.arm != self._arm or self._is_current(episode) is None]
            self._folder.write(self._folder.errors, others)

    def save(self) -> None:
        self._folder.write(self._path, self.episodes.values())

    def add(self, episode: Episode) -> None:
        episode.arm = self._arm
        failed = episode.stop_reason == "error"
        self._folder.append(self._folder.errors if failed else self._path, episode)
        (self.errors if failed else self.episodes)[episode.key] = episode

    def _take(self, episode: Episode) -> bool:
        is_taken = (
            self._is_current(episode) is not False
            and episode.stop_reason != "error"
            and episode.key not in self.episodes
        )
        if is_taken:
            self.episodes[episode.key] = episode
        return is_taken

    def _holds(self, episode: Episode) -> bool:
        return self.episodes.get(episode.key) == episode


def _distinct(episodes: Iterable[Episode]) -> list[Episode]:
    return list({episode.model_dump_json(): episode for episode in episodes}.values())
