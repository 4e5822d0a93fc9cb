"""From a command's arguments to a pipeline on a run folder, with the lock that it needs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from reactune.config.loading import Settings, find_config, load_config
from reactune.data.folder import RunFolder
from reactune.data.shard_folders import ShardFolder
from reactune.errors import InputError
from reactune.events import Observer
from reactune.pipeline import Pipeline
from reactune.sharding import ShardPipeline, take_in_shards
from reactune.stages.train.ranks import is_follower
from reactune.terminal.observer import Terminal

STARTER_CONFIG = "agent.yaml"


def config_of(config: str | Path | None, out: str | Path | None) -> Path | None:
    """The one that is named or, failing that, the one saved in the run folder."""
    if config:
        return find_config(config)
    return RunFolder(out).config if out and RunFolder(out).config.exists() else None


def folder_of(config: Path | None, out: str | Path | None) -> RunFolder:
    if out or config is None:
        return RunFolder(out or "runs")
    if RunFolder(config.parent).is_run():
        return RunFolder(config.parent)
    # `init` gives every agent's config the same name, so its folder tells them apart.
    return RunFolder(Path("runs") / (config.resolve().parent.name if config.name == STARTER_CONFIG else config.stem))


def opened(config: Path | None, folder: RunFolder, settings: Settings | None, quiet: bool) -> closing[Pipeline]:
    return closing(Pipeline(load_config(config, settings or {}), folder, _observer(quiet)))


def reading(folder: str | Path, settings: Settings | None, quiet: bool) -> closing[Pipeline]:
    run_folder = RunFolder.existing(folder)
    return opened(run_folder.config, run_folder, settings, quiet)


def sharing(config: Path | None, place: ShardFolder, settings: Settings | None, quiet: bool) -> closing[ShardPipeline]:
    return closing(ShardPipeline(load_config(config, settings or {}), place, _observer(quiet)))


@contextmanager
def working(
    config: Path | None, folder: RunFolder, settings: Settings | None, quiet: bool, *, will_collect: bool = False
) -> Iterator[Pipeline]:
    if is_follower():
        raise InputError("Only `train` runs on several ranks. Start the other stages without the launcher.")
    with opened(config, folder, settings, quiet) as pipeline:
        folder.check_own()
        with folder.locked():
            take_in_shards(folder, pipeline.observer, will_collect=will_collect)
            yield pipeline


def resuming(folder: str | Path, settings: Settings | None, quiet: bool) -> AbstractContextManager[Pipeline]:
    run_folder = RunFolder.existing(folder)
    return working(run_folder.config, run_folder, settings, quiet)


def _observer(quiet: bool) -> Observer:
    return Observer() if quiet else Terminal()
