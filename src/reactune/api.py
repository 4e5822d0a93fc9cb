"""The commands, as Python functions.

`settings` overrides the config by dotted name, as `--set` does: {"train.epochs": 3}. `quiet` prints nothing.
Bad input raises `InputError`; anything else that leaves work undone raises `ReactuneError`.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, date, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from reactune import shards, upkeep
from reactune.cascade.assessment import Assessment
from reactune.config.loading import PRESETS, Settings, load_config, with_settings
from reactune.core.errors import InputError, did_you_mean
from reactune.core.event_loop import run_to_end
from reactune.core.events import Observer
from reactune.core.files import write_text
from reactune.core.funnel import Funnel
from reactune.core.records import Episode
from reactune.evaluation.report import Report
from reactune.opening import STARTER_CONFIG
from reactune.run import Run
from reactune.stages.importing.stage import import_named_logs
from reactune.stages.show import marked_rows
from reactune.stages.train import ranks
from reactune.stages.train.imitation import help_train
from reactune.store.folder import RunFolder
from reactune.store.shard import Shard
from reactune.student.server import check_student_server
from reactune.terminal.assessment import print_assessment
from reactune.terminal.episodes import print_overview, print_rows, print_trajectories
from reactune.terminal.observer import Terminal
from reactune.traffic.erasing import Selection

_STARTER = Path(__file__).parent / "starter"


def run(
    config: str | Path, *, out: str | Path | None = None, settings: Settings | None = None, quiet: bool = False
) -> Report:
    """Collect, filter, train and compare, from a preset or a YAML file. Call it again to resume."""
    with Run.open(config, out, settings, quiet) as run, run.locked(will_collect=True):
        return run.run()


def fetch(config: str | Path, *, settings: Settings | None = None, quiet: bool = False) -> None:
    """Download the data and the local models of a config, so that it can run where there is no internet."""
    with Run.open(config, None, settings, quiet) as run:
        run.fetch()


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
    with Run.open(config, out, settings, quiet) as run:
        if (share := Shard.parse(shard)).count > 1:
            return shards.collect_shard(run, share, replace=replace)
        with run.locked(will_collect=True):
            return run.collect(replace=replace)


def dry_run(
    config: str | Path | None = None, *, out: str | Path | None = None, settings: Settings | None = None
) -> str:
    """The prompt that collection would send first, and an estimate of its cost. Nothing is sent or stored."""
    with Run.open(config, out, settings, quiet=True) as run:
        return run.dry_run()


def import_log(
    file: str | Path,
    *,
    out: str | Path,
    config: str | Path | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
    return_episodes: bool = True,
) -> list[Episode]:
    """Add the trajectories of a log to a run, and score those that come with no outcome.

    For a log that is larger than the memory, turn `return_episodes` off.
    """
    with Run.open(config, out, settings, quiet) as run, run.locked():
        episodes = run.import_log(Path(file))
        return list(episodes) if return_episodes else []


def record(
    base_url: str,
    *,
    out: str | Path,
    config: str | Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    settings: Settings | None = None,
    quiet: bool = False,
) -> None:
    """Stand between an app and its provider until interrupted, and then add its conversations to the run."""
    from reactune import servers

    servers.record(base_url, out, config, host, port, settings or {}, quiet)


def assess(source: str | Path, *, settings: Settings | None = None, quiet: bool = False) -> Assessment:
    """What a cascade could save, from a log, a config that names one, or a run. No model is run.

    A run takes in what is new in its recording. Otherwise nothing is kept, and neither are the settings.
    """
    path = Path(source)
    stored = RunFolder(path)
    with ExitStack() as opened:
        if stored.config.is_file() and stored.is_run():
            if stored.has_traffic():
                with Run.reopen(path, None, quiet=True) as run, run.locked():
                    run.import_and_derive()
            run = opened.enter_context(Run.reopen(path, settings, quiet=True))
        else:
            is_config = path.suffix.lower() in (".yaml", ".yml")
            logs = {} if is_config else {"env.logs": [str(path)]}
            folder = opened.enter_context(TemporaryDirectory(prefix="reactune-"))
            run = opened.enter_context(
                Run.open(path if is_config else None, folder, {**logs, **(settings or {})}, True)
            )
            import_named_logs(run)
        found = run.assess()
    if not quiet:
        print_assessment(found, run.config.student.model)
    return found


def filter(
    folder: str | Path,
    *,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    reset: Sequence[str] = (),
    settings: Settings | None = None,
    quiet: bool = False,
) -> Funnel:
    """Choose the episodes to train on.

    `keep` and `drop` overrule the filters from now on, and `reset` undoes that. Each lists task ids, or "ID:SAMPLE".
    """
    with Run.reopen(folder, settings, quiet, may_redact=False) as run, run.locked():
        run.check_episodes(run_code=False)
        return run.filter(force=True, by_hand={None: _listed(reset), "keep": _listed(keep), "drop": _listed(drop)})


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
    with ranks.leading(), Run.reopen(folder, changes, quiet) as run, run.locked():
        return run.train(name)


def compare(
    folder: str | Path, *, arms: Sequence[str] = (), settings: Settings | None = None, quiet: bool = False
) -> Report:
    """Run these arms, or all, on the held-out tasks, and report on every arm that has been run."""
    with Run.reopen(folder, settings, quiet) as run, run.locked():
        return run.compare(_listed(arms))


def compare_shard(
    folder: str | Path, shard: str, *, arms: Sequence[str] = (), settings: Settings | None = None, quiet: bool = False
) -> None:
    """Run the arms on a share of the tasks, such as "3/16". `compare` then merges the shards into a report."""
    with Run.reopen(folder, settings, quiet) as run:
        shards.compare_shard(run, Shard.parse(shard), _listed(arms))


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
    """As `ask`, with each message typed at the terminal, until an empty line.

    The chat is one episode, unless it fills the context, which starts another.
    """

    def typed(observer: Observer) -> Iterator[str]:
        observer.note("Ask away. An empty line ends the chat.")
        return iter(lambda: (observer.ask("> ") or "").strip(), "")

    return _converse(folder, typed, arm, manual, settings, quiet=False)


def serve(
    folder: str | Path,
    *,
    mode: str = "alone",
    base_url: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    settings: Settings | None = None,
    quiet: bool = False,
) -> None:
    """Serve the tuned agent and its web page, until interrupted.

    In the mode `shadow` the teacher answers, and in `cascade` it takes the steps of which the student is unsure. It is
    the provider at `base_url`, or the one that the run was recorded from, or else the run's own. A student that is
    promoted, or restored, is taken up with no restart.
    """
    from reactune import servers

    servers.serve(folder, mode, base_url, host, port, settings or {}, quiet)


def update(
    folder: str | Path, *, agent: str | None = None, settings: Settings | None = None, quiet: bool = False
) -> None:
    """Import what is new and, if that is enough, train, validate and promote a student. It is made for cron.

    With `agent`, do so for that agent of the traffic alone, in a folder of its own. Later rounds then include it.
    """
    with Run.reopen(folder, None if agent else settings, quiet) as run:
        upkeep.expire(run)
        if not agent:
            return upkeep.update_all(run)
        own = {"env.redact": getattr(run.config.env, "redact", None), **(settings or {})}
        with Run.reopen(upkeep.folder_of_agent(run, agent), own, quiet) as its_run:
            return upkeep.update(its_run)


def rollback(
    folder: str | Path, *, to: int | None = None, settings: Settings | None = None, quiet: bool = False
) -> int:
    """Go back to the student before the latest, or to the version `to`, with its gates. Return that version."""
    with Run.reopen(folder, settings, quiet, run_code=False, may_redact=False) as run:
        return upkeep.rollback(run, to)


def forget(
    folder: str | Path,
    *,
    user: str | Sequence[str] = (),
    conversation: str | Sequence[str] = (),
    before: str | date | None = None,
    settings: Settings | None = None,
    quiet: bool = False,
) -> upkeep.Forgotten:
    """Delete conversations from everything in a run: those of these users, with these ids, or that ended before a day.

    `before` is in UTC unless it names its zone. The result names the students that learnt from them.
    """
    selection = Selection(_listed(user), _listed(conversation), None if before is None else _timestamp(before))
    if not (selection.users or selection.ids or before is not None):
        raise InputError("Say what to forget, with --user, --conversation or --before.")
    with Run.reopen(folder, settings, quiet, run_code=False) as run:
        return upkeep.forget(run.folder, selection, run.observer)


def check(folder: str | Path, *, settings: Settings | None = None, quiet: bool = False) -> None:
    """Raise unless the server at `student_server.base_url` makes the training prompt and applies the training."""
    with Run.reopen(folder, {**(settings or {}), "student_server.check": True}, quiet, run_code=False) as run:
        run_to_end(check_student_server(run))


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
    with Run.reopen(folder, settings, quiet=True, run_code=False, may_redact=False) as run:
        return run.export(to, out=Path(out) if out else None, quantize=quantize, variant=name)


def show(
    folder: str | Path,
    task_id: str | None = None,
    *,
    tokens: bool = False,
    settings: Settings | None = None,
    quiet: bool = False,
) -> list[Episode]:
    """A run's episodes, collected and evaluated, or those of one task. With `tokens`, its training rows are printed."""
    if tokens and task_id is None:
        raise InputError("--tokens prints the training rows of one task. Give its id.")
    run_folder = RunFolder.existing(folder)
    if settings:
        load_config(run_folder.config, settings, run_code=False)  # none changes what is shown, but a typo is an error
    episodes = [episode for path in run_folder.episode_files for episode in run_folder.read(path)]
    chosen = [episode for episode in episodes if task_id in (None, episode.task_id)]
    if not quiet and run_folder.shards.exists():
        Terminal().note("The episodes of unmerged shards are left out. The next stage merges them.")
    if task_id is not None and not chosen:
        known = list(dict.fromkeys(episode.task_id for episode in episodes))
        raise InputError(f"{folder} has no episode of the task {task_id!r}. {did_you_mean(task_id, known)}")
    if not quiet and tokens:
        with Run.reopen(folder, settings, quiet, run_code=False) as run:
            print_rows(list(marked_rows(run, str(task_id))))
    elif not quiet:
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
    with Run.open(source, None, settings, quiet) if is_config else Run.reopen(source, settings, quiet) as run:
        return run.converse(questions(run.observer), arm, manual=manual, from_config=is_config)


def _timestamp(day: str | date) -> float:
    try:
        moment = datetime.fromisoformat(str(day).strip())
    except ValueError:
        raise InputError(f"--before {day}: expected a date such as 2026-03-31, perhaps with a time.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
