"""Starting `record` and `serve` on a run in which other processes may be at work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from reactune import upkeep
from reactune.config.environment import environment_settings
from reactune.config.keys import trust_provider
from reactune.config.loading import Settings
from reactune.core.errors import Busy
from reactune.core.event_loop import run_to_end
from reactune.opening import redactor_in
from reactune.run import Run
from reactune.server import serve as student_server
from reactune.server.proxy import record as proxy
from reactune.store.folder import RunFolder
from reactune.traffic.database import StoreDown

_TRIES_TO_START = 50


def record(
    base_url: str, out: str | Path, config: str | Path | None, host: str, port: int, settings: Settings, quiet: bool
) -> None:
    with Run.open(config, out, {**settings, "record.base_url": base_url}, quiet) as run:
        trust_provider(base_url)
        with _unless_busy(run, "Its settings hold for this start only."), run.locked(only_traffic=True):
            run.begin_recording()
        run_to_end(proxy.record(run, host, port, partial(upkeep.expire, run)))
    # Other commands may have changed the run meanwhile.
    with Run.reopen(out, None, quiet) as run:
        later = "What was recorded is imported by the next `update`, `train` or `run`."
        with _unless_busy(run, later), run.locked(only_traffic=True):
            run.import_traffic()


def serve(
    folder: str | Path, mode: str, base_url: str | None, host: str, port: int, settings: Settings, quiet: bool
) -> None:
    provider = {"record.base_url": base_url} if base_url else {}
    if base_url and mode in ("shadow", "cascade") and not RunFolder(folder).config.exists():
        _start_a_run(folder, {**settings, **provider}, quiet)
    if redact := redactor_in({**environment_settings(), **settings}):
        # The other settings hold for this start only. This one must last, or the next would record raw text.
        with (
            Run.reopen(folder, {"env.redact": redact}, quiet) as run,
            _unless_busy(run, "env.redact holds for this start only."),
            run.locked(only_traffic=True),
        ):
            run.save_config()
    with Run.reopen(folder, {**settings, **provider}, quiet) as run:
        if base_url:
            trust_provider(base_url)
        run_to_end(student_server.serve(run, run, mode, host, port, partial(upkeep.expire, run)))


def _start_a_run(folder: str | Path, settings: Settings, quiet: bool) -> None:
    """Another replica may be doing so this moment."""
    with Run.open(None, folder, settings, quiet) as run:
        for tries_left in reversed(range(_TRIES_TO_START)):
            try:
                with run.locked(only_traffic=True):
                    run.begin_recording()
                break
            except Busy:
                if not tries_left:
                    raise
                time.sleep(0.1)
        run.observer.note(f"Started a new run in {folder}.")


@contextmanager
def _unless_busy(run: Run, instead: str) -> Iterator[None]:
    """A server does not depend on the folder's lock, which a training holds for hours, nor on its store."""
    try:
        yield
    except (Busy, StoreDown) as error:
        run.observer.note(f"{str(error).partition('. Wait')[0].rstrip('.')}. {instead}")
