"""The commands, as Python functions.

`settings` overrides the config by dotted name, as `--set` does: {"train.epochs": 3}. `quiet` prints nothing.
Bad input raises `InputError`; anything else that leaves work undone raises `ReactuneError`.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from reactune.config.loading import Settings, find_config, load_config, with_settings
from reactune.data.files import write_text
from reactune.data.folder import RunFolder
from reactune.data.funnel import Funnel
from reactune.data.ledger import read_episodes
from reactune.data.records import Episode
from reactune.data.report import Report
from reactune.errors import InputError, did_you_mean
from reactune.events import Observer
from reactune.pipeline import Pipeline
from reactune.terminal.episodes import print_overview, print_trajectories
from reactune.terminal.observer import Terminal

_STARTER = Path(__file__).parent / "starter"
_STARTER_CONFIG = "agent.yaml"


def run(
    config: str | Path, *, out: str | Path | None = None, settings: Settings | None = None, quiet: bool = False
) -> Report:
    """Collect, filter, train and compare, from a preset or a YAML file. Call it again to resume."""
    path = find_config(config)
    if out is None and RunFolder(path.parent).is_run():
        out = path.parent
    # `init` gives every agent's config the same name, so its folder tells them apart.
    name = path.resolve().parent.name if path.name == _STARTER_CONFIG else path.stem
    with _working(path, RunFolder(out or Path("runs") / name), settings, quiet) as pipeline:
        return pipeline.run()


def collect(
    config: str | Path | None = None,
    *,
    out: str | Path,
    settings: Settings | None = None,
    replace: bool = False,
    quiet: bool = False,
) -> list[Episode]:
    """Run the teacher, and the guide if it is on. Without `config`, go on from the one saved in `out`.

    Episodes that were collected under other settings are an error unless `replace` moves them aside.
    """
    folder = RunFolder(out)
    saved = folder.config if folder.config.exists() else None
    with _working(find_config(config) if config else saved, folder, settings, quiet) as pipeline:
        return pipeline.collect(replace=replace)


def filter(folder: str | Path, *, settings: Settings | None = None, quiet: bool = False) -> Funnel:
    """Choose the episodes to train on."""
    with _resuming(folder, settings, quiet) as pipeline:
        pipeline.warn_of_outdated_episodes()
        return pipeline.filter(force=True)


def train(
    folder: str | Path,
    *,
    model: str | None = None,
    name: str | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
) -> Path:
    """Train the student or, given `name`, a variant beside it. Return the folder that holds it."""
    changes = dict(settings or {})
    if name is not None:
        changes["variants"] = {name: {"model": model} if model else {}}
    elif model:
        changes["student.model"] = model
    with _resuming(folder, changes, quiet) as pipeline:
        pipeline.warn_of_outdated_episodes()
        return pipeline.train(name)


def compare(
    folder: str | Path, *, arms: Sequence[str] = (), settings: Settings | None = None, quiet: bool = False
) -> Report:
    """Run these arms, or all, on the held-out tasks, and report on every arm that has been run."""
    with _resuming(folder, settings, quiet) as pipeline:
        return pipeline.compare([arms] if isinstance(arms, str) else list(arms))


def ask(folder: str | Path, question: str, *, settings: Settings | None = None, quiet: bool = False) -> Episode:
    """Put one question to the tuned student, with the run's tools."""
    run_folder = RunFolder.existing(folder)
    return _pipeline(run_folder.config, run_folder, settings, quiet).ask(question)


def show(
    folder: str | Path, task_id: str | None = None, *, settings: Settings | None = None, quiet: bool = False
) -> list[Episode]:
    """A run's episodes, collected and evaluated, or those of one task."""
    run_folder = RunFolder.existing(folder)
    if settings:
        load_config(run_folder.config, settings)  # none changes what is shown, but a typo is still an error
    paths = [run_folder.episodes, *sorted(run_folder.evaluations.glob("*.jsonl")), run_folder.errors]
    episodes = [episode for path in paths for episode in read_episodes(path)]
    chosen = [episode for episode in episodes if task_id in (None, episode.task_id)]
    if task_id is not None and not chosen:
        known = list(dict.fromkeys(episode.task_id for episode in episodes))
        raise InputError(f"{folder} has no episode of the task {task_id!r}. {did_you_mean(task_id, known)}")
    if not quiet:
        (print_overview if task_id is None else print_trajectories)(run_folder, chosen)
    return chosen


def init(folder: str | Path, *, settings: Settings | None = None) -> Path:
    """Write a small agent to edit: tools, tasks, instructions, exemplars and a config. Return the config."""
    target = Path(folder)
    sources = [path for path in _STARTER.iterdir() if path.is_file()]
    if taken := [target / path.name for path in sources if (target / path.name).exists()]:
        raise InputError(f"{taken[0]} exists already. Nothing was written.")
    if target.is_file():
        raise InputError(f"{target} is a file, not a folder")
    config = with_settings(_STARTER / _STARTER_CONFIG, settings or {})
    target.mkdir(parents=True, exist_ok=True)
    for path in sources:
        shutil.copyfile(path, target / path.name)
    write_text(target / _STARTER_CONFIG, config)
    return target / _STARTER_CONFIG


def _pipeline(config: Path | None, folder: RunFolder, settings: Settings | None, quiet: bool) -> Pipeline:
    return Pipeline(load_config(config, settings or {}), folder, Observer() if quiet else Terminal())


@contextmanager
def _working(config: Path | None, folder: RunFolder, settings: Settings | None, quiet: bool) -> Iterator[Pipeline]:
    pipeline = _pipeline(config, folder, settings, quiet)
    if folder.config.exists() and not folder.is_run():
        raise InputError(f"{folder.config} was not written by a run, and would be replaced. Use another --out.")
    with folder.locked():
        yield pipeline


def _resuming(folder: str | Path, settings: Settings | None, quiet: bool) -> AbstractContextManager[Pipeline]:
    run_folder = RunFolder.existing(folder)
    return _working(run_folder.config, run_folder, settings, quiet)
