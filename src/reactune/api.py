"""The commands, as Python functions.

`settings` overrides the config by dotted name, as `--set` does: {"train.epochs": 3}. `quiet` prints nothing.
Bad input raises `InputError`; anything else that leaves work undone raises `ReactuneError`.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from reactune.agent.arms import TEACHER, live_arm, what_it_lacks
from reactune.agent.runner import run_to_end
from reactune.agent.student_server import check_student_server
from reactune.config.loading import PRESETS, Settings, find_config, load_config, with_settings
from reactune.data.files import write_text
from reactune.data.folder import RunFolder
from reactune.data.funnel import Funnel
from reactune.data.ledger import read_episodes
from reactune.data.records import Episode
from reactune.data.report import Report
from reactune.data.shard import Shard
from reactune.data.shard_folders import ShardFolder
from reactune.errors import InputError, did_you_mean
from reactune.events import Observer
from reactune.opening import STARTER_CONFIG, config_of, folder_of, opened, reading, resuming, sharing, working
from reactune.stages.export.stage import export as write_export
from reactune.stages.serve.terminal_chat import converse
from reactune.stages.train import ranks
from reactune.stages.train.stage import help_train
from reactune.terminal.episodes import print_overview, print_trajectories
from reactune.terminal.observer import Terminal

_STARTER = Path(__file__).parent / "starter"


def run(
    config: str | Path, *, out: str | Path | None = None, settings: Settings | None = None, quiet: bool = False
) -> Report:
    """Collect, filter, train and compare, from a preset or a YAML file. Call it again to resume."""
    path = find_config(config)
    with working(path, folder_of(path, out), settings, quiet, will_collect=True) as pipeline:
        return pipeline.run()


def fetch(config: str | Path, *, settings: Settings | None = None, quiet: bool = False) -> None:
    """Download the data and the local models of a config, so that it can run where there is no internet."""
    path = find_config(config)
    with opened(path, folder_of(path, None), settings, quiet) as pipeline:
        pipeline.fetch()


def collect(
    config: str | Path | None = None,
    *,
    out: str | Path,
    settings: Settings | None = None,
    replace: bool = False,
    shard: str | None = None,
    quiet: bool = False,
) -> list[Episode]:
    """Run the teacher, and the guide if it is on. Without `config`, go on from the one saved in `out`.

    Episodes that were collected under other settings are an error unless `replace` moves them aside.
    A `shard` such as "3/16" runs its share of the tasks, beside the others.
    """
    path, share = config_of(config, out), Shard.parse(shard)
    if share.count > 1:
        with sharing(path, ShardFolder(RunFolder(out), "collect", share), settings, quiet) as part:
            return part.collect(replace=replace)
    with working(path, RunFolder(out), settings, quiet, will_collect=True) as pipeline:
        return pipeline.collect(replace=replace)


def dry_run(
    config: str | Path | None = None, *, out: str | Path | None = None, settings: Settings | None = None
) -> str:
    """The prompt that collection would send first, and an estimate of its cost. Nothing is sent or written."""
    path = config_of(config, out)
    with opened(path, folder_of(path, out), settings, quiet=True) as pipeline:
        return pipeline.dry_run()


def import_log(
    file: str | Path,
    *,
    out: str | Path,
    config: str | Path | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
) -> list[Episode]:
    """Add the trajectories of a log to a run, and score those that come with no outcome."""
    with working(config_of(config, out), RunFolder(out), settings, quiet) as pipeline:
        return pipeline.import_log(Path(file))


def filter(folder: str | Path, *, settings: Settings | None = None, quiet: bool = False) -> Funnel:
    """Choose the episodes to train on."""
    with resuming(folder, settings, quiet) as pipeline:
        pipeline.warn_of_outdated_episodes(run_code=False)
        return pipeline.filter(force=True)


def train(
    folder: str | Path,
    *,
    model: str | None = None,
    name: str | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
) -> Path:
    """Train the student, with any practice, or, given `name`, a variant beside it. Return the folder that holds it."""
    if ranks.is_follower():
        help_train()
        return RunFolder(folder).student(name)
    changes = dict(settings or {})
    if name is not None:
        variants = dict(changes.get("variants") or {})
        changes["variants"] = variants | {name: {**variants.get(name, {}), **({"model": model} if model else {})}}
    elif model:
        changes["student.model"] = model
    with ranks.leading(), resuming(folder, changes, quiet) as pipeline:
        pipeline.warn_of_outdated_episodes(run_code=True)
        return pipeline.train(name)


def compare(
    folder: str | Path, *, arms: Sequence[str] = (), settings: Settings | None = None, quiet: bool = False
) -> Report:
    """Run these arms, or all, on the held-out tasks, and report on every arm that has been run."""
    with resuming(folder, settings, quiet) as pipeline:
        return pipeline.compare(_listed(arms))


def compare_shard(
    folder: str | Path, shard: str, *, arms: Sequence[str] = (), settings: Settings | None = None, quiet: bool = False
) -> None:
    """Run the arms on a share of the tasks, such as "3/16". `compare` then merges the shards into a report."""
    run_folder = RunFolder.existing(folder)
    with sharing(run_folder.config, ShardFolder(run_folder, "compare", Shard.parse(shard)), settings, quiet) as part:
        part.compare_share(_listed(arms))


def ask(
    folder: str | Path,
    question: str,
    *,
    arm: str | None = None,
    manual: bool = False,
    settings: Settings | None = None,
    quiet: bool = False,
) -> Episode:
    """Put one question to the tuned student, or to another arm. With `quiet`, no tool with effects runs.

    `folder` may be a config, whose teacher answers until there is a student. With `manual`, you type each result.
    """
    if not question.strip():
        raise InputError("The question is empty.")
    return _converse(folder, lambda _: [question], arm, manual, settings, quiet)[0]


def chat(
    folder: str | Path, *, arm: str | None = None, manual: bool = False, settings: Settings | None = None
) -> list[Episode]:
    """As `ask`, with each question typed at the terminal, until an empty line."""

    def typed(observer: Observer) -> Iterator[str]:
        observer.note("Ask away. An empty line ends the chat.")
        return iter(lambda: (observer.ask("> ") or "").strip(), "")

    return _converse(folder, typed, arm, manual, settings, quiet=False)


def serve(
    folder: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    settings: Settings | None = None,
    quiet: bool = False,
) -> None:
    """Serve the tuned agent and its web page, until interrupted."""
    from reactune.stages.serve import server

    with reading(folder, settings, quiet) as run:
        run_to_end(server.serve(run.config, run.env, run.folder, run.observer, host, port))


def check(folder: str | Path, *, settings: Settings | None = None, quiet: bool = False) -> None:
    """Raise unless the server at `student_server.base_url` makes the training prompt and applies the training."""
    with reading(folder, {**(settings or {}), "student_server.check": True}, quiet) as run:
        run_to_end(check_student_server(run.config, run.env, run.folder, run.observer))


def export(
    folder: str | Path,
    to: str,
    *,
    out: str | Path | None = None,
    quantize: str | None = None,
    name: str | None = None,
    settings: Settings | None = None,
) -> Path:
    """Write the student as `merged`, `gguf` or `ollama`, or its training data as `messages`. Return the path."""
    with reading(folder, settings, quiet=True) as run:
        place = Path(out) if out else None
        return write_export(run.config, run.env, run.folder, to, out=place, quantize=quantize, variant=name)


def show(
    folder: str | Path, task_id: str | None = None, *, settings: Settings | None = None, quiet: bool = False
) -> list[Episode]:
    """A run's episodes, collected and evaluated, or those of one task."""
    run_folder = RunFolder.existing(folder)
    if settings:
        load_config(run_folder.config, settings)  # none changes what is shown, but a typo is still an error
    paths = [
        run_folder.episodes,
        run_folder.corrections,
        *sorted(run_folder.evaluations.glob("*.jsonl")),
        run_folder.errors,
    ]
    episodes = [episode for path in paths for episode in read_episodes(path)]
    chosen = [episode for episode in episodes if task_id in (None, episode.task_id)]
    if not quiet and run_folder.shards.exists():
        Terminal().note("The episodes of unmerged shards are left out. The next stage merges them.")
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
    config = with_settings(_STARTER / STARTER_CONFIG, settings or {})
    target.mkdir(parents=True, exist_ok=True)
    for path in sources:
        shutil.copyfile(path, target / path.name)
    write_text(target / STARTER_CONFIG, config)
    return target / STARTER_CONFIG


def _converse(
    source: str | Path,
    questions: Callable[[Observer], Iterable[str]],
    arm: str | None,
    manual: bool,
    settings: Settings | None,
    quiet: bool,
) -> list[Episode]:
    is_config = Path(source).is_file() or (source in PRESETS and not Path(source).exists())
    path = find_config(source) if is_config else RunFolder.existing(source).config
    with opened(path, folder_of(path, None if is_config else source), settings, quiet) as run:
        run.warn_of_outdated_student()
        usual = live_arm(run.config)
        arm = arm or (TEACHER if (is_config or manual) and what_it_lacks(usual, run.config, run.folder) else usual)
        asked = questions(run.observer)
        return run_to_end(converse(asked, arm, run.config, run.env, run.folder, run.observer, manual=manual))


def _listed(arms: Sequence[str]) -> list[str]:
    return [arms] if isinstance(arms, str) else list(arms)
