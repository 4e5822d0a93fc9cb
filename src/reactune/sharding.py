"""Running one shard of `collect` or `compare`, and taking in the work of those that have run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from filelock import FileLock

from reactune.config import Config
from reactune.data.folder import RunFolder
from reactune.data.records import Episode
from reactune.data.shard_folders import ShardFolder, check_idle, merge, missing_shards, shard_folders
from reactune.data.text import counted
from reactune.envs import open_env
from reactune.envs.base import Env
from reactune.errors import ReactuneError
from reactune.events import Observer
from reactune.models.meter import share_limits
from reactune.pipeline import Pipeline
from reactune.stages.compare.stage import run_arms


def take_in_shards(run: RunFolder, observer: Observer, *, will_collect: bool) -> None:
    """A stage that needs the whole collection stops at a missing shard. One that can do its tasks goes on."""
    if not (folders := shard_folders(run)):
        return
    check_idle(folders)
    if (missing := missing_shards(folders, "collect")) and not will_collect:
        raise ReactuneError(
            f"{missing} Run that, or do whatever tasks are left with: reactune collect --out {run.path}"
        )
    missing = missing or missing_shards(folders, "compare")
    merge(run, folders)
    observer.note(f"Merged {counted(len(folders), 'shard')}.")
    if missing:
        observer.note(f"{missing} That stage does their tasks when it runs unsharded.")


class ShardPipeline(Pipeline):
    """Holds the run's lock only to start, and its own folder's from then on."""

    def __init__(self, config: Config, place: ShardFolder, observer: Observer) -> None:
        super().__init__(config, place.run, observer)
        self._place, self._own_lock = place, ExitStack()

    @cached_property
    def env(self) -> Env:
        return open_env(self.config, self._place)

    def close(self) -> None:
        with self._own_lock:
            super().close()

    def collect(self, *, replace: bool) -> list[Episode]:
        self.observer.heading(f"Collect, shard {self._place.shard}")
        self.env.check_bulk_use()  # loads the tasks and tools, which the other shards should not wait for
        with self._starting():
            whole = self._collection(self.config, self.folder)
            if whole.has_new_settings and (earlier := shard_folders(self.folder)):
                merge(self.folder, earlier)
                whole = self._collection(self.config, self.folder)
            self._open(whole, replace=replace)
            config = self._begin()
        collection = self._collection(config, self._place)
        collection.open()
        collection.run()
        self._place.finished.touch()
        return self._collected(collection)

    def compare_share(self, arms: list[str]) -> None:
        self.observer.heading(f"Compare, shard {self._place.shard}")
        with self._starting():
            self._save()
            config = self._begin()
        done = run_arms(config, self.env, self._place, arms, self.observer)
        self._place.finished.touch()
        done.check_whole(self._place)
        self.observer.note(f"Once every shard is done, this writes the report: reactune compare {self.folder.path}")

    @contextmanager
    def _starting(self) -> Iterator[None]:
        """Shards that start together wait for one another, but not for a whole stage."""
        place = self._place
        with FileLock(self.folder.path / ".starting"), self.folder.locked():
            self.folder.check_own()
            others = shard_folders(self.folder)
            if any(one.stage_name != place.stage_name or one.shard.count != place.shard.count for one in others):
                take_in_shards(self.folder, self.observer, will_collect=place.stage_name == "collect")
            yield

    def _begin(self) -> Config:
        """Return the config with this shard's share of the API limits."""
        self._own_lock.enter_context(self._place.locked())
        self._place.begin()
        config = self.config.model_copy(deep=True)
        share_limits("teacher", config.teacher, self.folder.spending, self._place.shard.count)
        share_limits("judge", config.judge, self.folder.spending, self._place.shard.count)
        return config
