"""Opening a run: its config and folder, its lock, and what must be put right before any stage writes."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from reactune.cascade.versions import settle
from reactune.config.environment import environment_settings, naming_the_variable
from reactune.config.keys import save_grants
from reactune.config.loading import Loaded, Settings, dump_config, find_config, load
from reactune.core.errors import Busy, InputError
from reactune.core.events import Observer
from reactune.core.files import write_text
from reactune.core.text import counted
from reactune.envs.copies import describe_env, save_copies, with_copies
from reactune.migrations import upgrade_from_format_1
from reactune.models.provenance import provenance
from reactune.rollout.context import RunContext
from reactune.stages import agent_defaults, redacting
from reactune.stages.train.ranks import is_follower
from reactune.staleness import needs_redaction, redactor_digest
from reactune.store.edits import adopt_edits
from reactune.store.folder import CONTENTS, RunFolder
from reactune.store.recorders import running
from reactune.store.shard_folders import take_in_shards
from reactune.store.stage_records import StageRecord
from reactune.terminal.observer import Terminal

STARTER_CONFIG = "agent.yaml"
_FILE = "config file"
_OF_ONE_AGENT = ("env.", "score.", "variants.", "student_server.", "student.instructions.", "cascade.tools.")


class OpenRun(RunContext):
    def __init__(self, loaded: Loaded, folder: RunFolder, observer: Observer, *, may_redact: bool = True) -> None:
        """`may_redact` is false for a command that runs no code, unless the user names `env.redact` in it."""
        super().__init__(with_copies(loaded.config, folder.whole), folder, observer)
        self._as_given, self._file_record, self.may_redact = loaded.config, loaded.record, may_redact
        if self.config != loaded.config:
            observer.note(
                f"Some of the agent's files are gone, so their copies in {folder.whole.agent_files} are used."
            )
        agent_defaults.apply_stored(self.config, folder.whole)
        if loaded.remembered:
            observer.note(f"As set on this run before: {', '.join(loaded.remembered)}.")
        self._is_clean, self._settings = False, dict[str, Any]()
        if loaded.is_format_1:
            upgrade_from_format_1(self.config, folder)

    @classmethod
    def open(
        cls,
        config: str | Path | None,
        out: str | Path | None,
        settings: Settings | None,
        quiet: bool,
        *,
        run_code: bool = True,
        may_redact: bool = True,
    ) -> "closing[Self]":
        """From the config that is named, and what was set on the run in `out` before."""
        path = find_config(config) if config else None
        folder = RunFolder(out or _usual_folder(path))
        saved = folder.config if folder.config.exists() and (folder.is_run() or not path) else None
        if path and path.name == folder.config.name and RunFolder(path.parent).is_run():
            path, saved = None, path  # a run's own, which may be someone else's
        record = folder.stage(_FILE).settings
        settings = dict(settings or {})
        variables = environment_settings()
        variables = variables if folder.home is folder else _for_any_agent(variables)
        read = partial(load, path, saved=saved, record=record, run_code=run_code)
        with naming_the_variable():
            loaded = read(variables | settings)
        may_redact = may_redact or bool(redactor_in(variables | settings))
        run = cls(loaded, folder, Observer() if quiet else Terminal(), may_redact=may_redact)
        run._settings = settings
        if variables:
            # A variable holds only while it is set. `redact` must last, or the next command would store raw text.
            lasting = read({key: value for key, value in variables.items() if key == "env.redact"} | settings)
            run._as_given, run._file_record = lasting.config, lasting.record
        return closing(run)

    @classmethod
    def reopen(cls, folder: str | Path, settings: Settings | None, quiet: bool, **options: bool) -> "closing[Self]":
        return cls.open(None, RunFolder.existing(folder).path, settings, quiet, **options)

    def reopened(self, folder: Path) -> Self:
        """As the folder is now, under this command's settings. It may be that of one of the run's agents."""
        settings = self._settings
        if folder != self.folder.path:
            settings = _for_any_agent(settings) | {"env.redact": getattr(self.config.env, "redact", None)}
        run: Self = self.reopen(folder, settings, quiet=True).__enter__()
        run.observer = self.observer
        return run

    @contextmanager
    def locked(self, *, will_collect: bool = False, only_traffic: bool = False) -> Iterator[None]:
        """With `only_traffic`, nothing is done first that takes longer as the run grows, unless `redact` is new."""
        if is_follower():
            raise InputError("Only `train` runs on several ranks. Start the other stages without the launcher.")
        self.folder.check_own()
        with self.folder.locked():
            if only_traffic and not needs_redaction(self):
                self._is_clean = True
            else:
                self.take_over(lambda: take_in_shards(self.folder, self.observer, will_collect=will_collect))
            settle(self)
            yield

    def take_over(self, merge_shards: Callable[[], None]) -> None:
        """What comes first, once the lock is held."""
        if edited := adopt_edits(self.folder):
            self.observer.note(f"Your edits of {counted(edited, 'kept episode')} are saved in {self.folder.edits}.")
        merge_shards()
        if not needs_redaction(self):
            self._is_clean = True
        elif self.may_redact:
            if any(one.redactor != redactor_digest(self.config) for one in running(self.folder)):
                advice = "env.redact has changed, so stop it, and start it again afterwards."
                raise Busy(f"Another process is recording into {self.folder.path}. {advice}")
            redacting.redact_stored(self)
            self._is_clean = True
            self.save_config()
            save_copies(self._as_given, self.env, self.folder)
        else:
            redacting.check_redacted(self)

    def save(self) -> None:
        """The config and the tools, for the stages that have loaded those."""
        self.save_config()
        describe_env(self._as_given, self.env, self.folder)
        save_copies(self._as_given, self.env, self.folder)

    def save_config(self) -> None:
        folder = self.folder
        folder.record_stage(CONTENTS, StageRecord(settings=folder.contents.model_dump()))
        if self._file_record is not None:
            folder.record_stage(_FILE, StageRecord(settings=self._file_record))
        if self._is_clean:
            redacting.record_as_clean(self)
        save_grants(self.config)
        self._as_given.provenance = self.config.provenance = provenance(self.config)
        write_text(self.folder.config, dump_config(self._as_given))


def redactor_in(settings: Settings) -> object:
    return settings.get("env.redact") or (settings.get("env") or {}).get("redact")


def _for_any_agent(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not f"{key}.".startswith(_OF_ONE_AGENT)}


def _usual_folder(config: Path | None) -> Path:
    if config is None or RunFolder(config.parent).is_run():
        return config.parent if config else Path("runs")
    # `init` gives every agent's config the same name, so its folder tells them apart.
    return Path("runs") / (config.resolve().parent.name if config.name == STARTER_CONFIG else config.stem)
