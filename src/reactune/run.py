"""A run: its config, folder, lock and shard, and the stages in order. Each skips work whose inputs are unchanged."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock

from reactune.config.keys import save_grants
from reactune.config.loading import Loaded, Settings, dump_config, find_config, load
from reactune.config.schema import ToolsConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.event_loop import run_to_end
from reactune.core.events import Observer
from reactune.core.files import minding_the_disk, write_text
from reactune.core.funnel import Funnel
from reactune.core.records import Episode, Key
from reactune.core.report import Report
from reactune.core.text import counted
from reactune.envs.copies import copied_digests, describe_env, save_copies, with_copies
from reactune.envs.loading import open_small_talk
from reactune.models.downloads import download, local_models
from reactune.models.meter import share_limits
from reactune.models.provenance import provenance
from reactune.rollout.arms import TEACHER, TUNED, live_arm, what_it_lacks
from reactune.rollout.context import RunContext
from reactune.stages import agent_defaults, redacting
from reactune.stages.collect.estimate import dry_run
from reactune.stages.collect.stage import Collection
from reactune.stages.compare.stage import check_comparable, run_arms, write_report
from reactune.stages.export.stage import export
from reactune.stages.filter.stage import check_some_kept, filter_folder, named_episodes, why_dropped
from reactune.stages.grow.stage import grow
from reactune.stages.importing.reading import Logs
from reactune.stages.importing.stage import import_logs, import_named_logs
from reactune.stages.serve.terminal_chat import converse
from reactune.stages.train.ranks import is_follower
from reactune.stages.train.students import Students
from reactune.store.edits import Action, adopt_edits, decide
from reactune.store.folder import CONTENTS, RunFolder, StageRecord
from reactune.store.shard import Shard
from reactune.store.shard_folders import ShardFolder, merge, shard_folders, take_in_shards
from reactune.terminal.observer import Terminal

STARTER_CONFIG = "agent.yaml"
_FILE = "config file"


class Run(RunContext):
    """Every method that writes is called inside `locked`."""

    def __init__(self, loaded: Loaded, folder: RunFolder, observer: Observer, *, may_redact: bool = True) -> None:
        """`may_redact` is false for a command that runs no code, unless the user names `env.redact` in it."""
        super().__init__(with_copies(loaded.config, folder.whole), folder, observer)
        self._as_given, self._file_record, self._may_redact = loaded.config, loaded.record, may_redact
        self.students = Students(self, self._refilter, self._save)
        if self.config != loaded.config:
            observer.note(
                f"Some of the agent's files are gone, so their copies in {folder.whole.agent_files} are used."
            )
        agent_defaults.apply_stored(self.config, folder.whole)
        if loaded.remembered:
            observer.note(f"As set on this run before: {', '.join(loaded.remembered)}.")
        self._is_clean = False
        if loaded.is_format_1 and CONTENTS not in folder.stages():
            for name, _ in local_models(self.config):
                folder.contents.of_weights(name)
            folder.contents.at_upgrade = [*folder.contents.weights.values(), *copied_digests(self.config, folder)]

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
    ) -> "closing[Run]":
        """From the config that is named, and what was set on the run in `out` before."""
        path = find_config(config) if config else None
        folder = RunFolder(out or _usual_folder(path))
        saved = folder.config if folder.config.exists() and (folder.is_run() or not path) else None
        if path and path.name == folder.config.name and RunFolder(path.parent).is_run():
            path, saved = None, path  # a run's own, which may be someone else's
        record = folder.stage(_FILE).settings
        loaded = load(path, settings or {}, saved=saved, record=record, run_code=run_code)
        may_redact = may_redact or "env.redact" in (settings or {}) or "redact" in (settings or {}).get("env", ())
        return closing(cls(loaded, folder, Observer() if quiet else Terminal(), may_redact=may_redact))

    @classmethod
    def reopen(cls, folder: str | Path, settings: Settings | None, quiet: bool, **options: bool) -> "closing[Run]":
        return cls.open(None, RunFolder.existing(folder).path, settings, quiet, **options)

    @contextmanager
    def locked(self, *, will_collect: bool = False) -> Iterator[None]:
        if is_follower():
            raise InputError("Only `train` runs on several ranks. Start the other stages without the launcher.")
        self.folder.check_own()
        with self.folder.locked():
            self._take_over(lambda: take_in_shards(self.folder, self.observer, will_collect=will_collect))
            yield

    def _take_over(self, merge_shards: Callable[[], None]) -> None:
        """What comes first, once the lock is held."""
        if edited := adopt_edits(self.folder):
            self.observer.note(f"Your edits of {counted(edited, 'kept episode')} are saved in {self.folder.edits}.")
        merge_shards()
        if not redacting.is_pending(self):
            self._is_clean = True
        elif self._may_redact:
            with self.folder.recording("env.redact has changed, so stop it, and start it again afterwards."):
                redacting.redact_stored(self)
            self._is_clean = True
            self.save_config()
            save_copies(self._as_given, self.env, self.folder)
        else:
            self._check_redacted()

    def _check_redacted(self) -> None:
        if redacting.holds_raw_text(self):
            path = getattr(self.config.env, "redact", None)
            raise InputError(
                f"env.redact has not seen what {self.folder.path} holds, and this command runs no code unasked. "
                f"To clean the run, add --set env.redact={path}"
            )

    def export(self, target: str, *, out: Path | None, quantize: str | None, variant: str | None) -> Path:
        if self._may_redact and redacting.is_pending(self):
            with self.locked():
                pass
        self._check_redacted()
        with minding_the_disk(out or self.folder.path):
            return export(self, target, out=out, quantize=quantize, variant=variant)

    def run(self) -> Report:
        # A mistake in a late stage's settings should not wait until the teacher has been paid.
        self._import_named_logs()
        check_comparable(self, [])
        collection = self._collection()
        to_collect = len(collection.jobs_left())
        if to_collect or not self.folder.report_json.exists():
            self.env.check_effects()
        self.students.check()
        if to_collect:
            self.students.try_out(to_collect)
        # One task that a server always refuses should not stand between the user and a report.
        if left := self._collect(collection, replace=True):
            self.observer.note(left)
        del collection  # it holds every episode, and the filters read their own
        self.filter(force=False)
        if not to_collect and self.students.need_training:
            self.students.try_out(0)
        for variant in None, *self.config.variants:
            self.students.train(variant)
        report = self.compare([])
        if left:
            raise ReactuneError(f"The report is written, but collection is not whole: {left}")
        return report

    def collect(self, *, replace: bool) -> list[Episode]:
        self._import_named_logs()
        collection = self._collection()
        if left := self._collect(collection, replace=replace):
            raise ReactuneError(left)
        return collection.episodes

    def _import_named_logs(self) -> None:
        is_new = import_named_logs(self)
        if is_new:
            self._save()
        agent_defaults.derive(self)

    def _collection(self) -> Collection:
        collection = Collection(self)
        collection.check_sources()
        return collection

    def _collect(self, collection: Collection, *, replace: bool) -> str | None:
        """Return what is left undone."""
        if collection.jobs_left():
            self.env.check_effects()
        self.observer.heading("Collect")
        collection.open(replace=replace)
        self._save()
        collection.run()
        self._save()
        return collection.what_is_left()

    def collect_shard(self, shard: Shard, *, replace: bool) -> list[Episode]:
        def prepare() -> None:
            self._import_named_logs()
            whole = self._collection()
            if whole.has_new_settings and (earlier := shard_folders(self.folder)):
                merge(self.folder, earlier)
                whole = self._collection()
            whole.open(replace=replace)

        with self._shard(ShardFolder(self.folder, "collect", shard), prepare) as part:
            collection = Collection(part)
            collection.open(replace=True)
            collection.run()
        if left := collection.what_is_left():
            raise ReactuneError(left)
        return collection.episodes

    def compare_shard(self, shard: Shard, arms: list[str]) -> None:
        outdated: list[str] = []
        with self._shard(ShardFolder(self.folder, "compare", shard), lambda: outdated.extend(self._outdated())) as part:
            done = run_arms(part, arms, outdated)
        done.check_whole()
        self.observer.note(f"Once every shard is done, this writes the report: reactune compare {self.folder.path}")

    @contextmanager
    def _shard(self, place: ShardFolder, prepare: Callable[[], None]) -> Iterator[RunContext]:
        """Holds the run's lock only to start, and its own folder's from then on."""
        self.observer.heading(f"{place.stage_name.capitalize()}, shard {place.shard}")
        with ExitStack() as held:
            part = held.enter_context(closing(RunContext(self.config.model_copy(deep=True), place, self.observer)))
            part.env.check_bulk_use()  # loads the tasks and tools, which the other shards should not wait for
            part.env.check_effects()

            def merge_others() -> None:
                kinds = {(one.stage_name, one.shard.count) for one in shard_folders(self.folder)}
                if kinds - {(place.stage_name, place.shard.count)} or redacting.is_pending(self):
                    take_in_shards(self.folder, self.observer, will_collect=place.stage_name == "collect")

            # Shards that start together wait for one another, but not for a whole stage.
            with FileLock(self.folder.path / ".starting"), self.folder.locked():
                self.folder.check_own()
                self._take_over(merge_others)
                self.close()
                self.env = part.env
                held.callback(vars(self).pop, "env", None)
                prepare()
                self._save()
                held.enter_context(place.locked())
                place.begin()
                for model in part.config.prompted:
                    share_limits(model.role, model, self.folder.spending, place.shard.count)
            yield part
            place.finished.touch()

    def fetch(self) -> None:
        tasks = self.env.tasks
        self.observer.note(f"{counted(len(tasks.by_id), 'task')} at hand.")
        if self.config.chat.share or self.config.chat.eval_tasks:
            _ = open_small_talk(self.config).tasks
        for name, revision in local_models(self.config):
            self.observer.note(f"{name} is in {download(name, revision)}.")
        self.observer.note("To run without internet, set HF_HUB_OFFLINE=1.")

    def dry_run(self) -> str:
        if getattr(self.config.env, "logs", None) and not self.env.tasks.collect:
            return "Everything comes from env.logs, so there is nothing to ask a teacher."
        return "\n".join(dry_run(self._collection(), self.config))

    def import_log(self, path: Path) -> Iterator[Episode]:
        """The log's episodes are read back only if the caller goes through them."""
        logs = Logs.read([path], self.config.env)
        if change := Collection(self, on_disk=True).what_changed():
            raise InputError(f"{change} Use another --out, or import under those settings.")
        keys = import_logs(self, logs)
        agent_defaults.derive(self)
        stored = self._score_imported().ledger.episodes
        if unscored := sum(stored[key].success is None for key in keys if key in stored):
            self.observer.note(
                f"{unscored} have no outcome, and nothing to score them by. Name its key with env.columns.reward, give "
                "their answers in env.tasks, set a judge or score.function, or train on all with filter.success=false."
            )
        return (stored[key] for key in keys if key in stored)

    def begin_recording(self) -> None:
        if not isinstance(self.config.env, ToolsConfig):
            raise InputError(f"{self.folder.path} is a run of {self.config.env.name}. Record into a folder of its own.")
        self._save()

    def import_recorded(self) -> None:
        if change := Collection(self, on_disk=True).what_changed():
            raise InputError(f"{change} What was recorded is kept, and `run` will import it.")
        if import_named_logs(self):
            self._score_imported()

    def _score_imported(self) -> Collection:
        collection = Collection(self, on_disk=True)
        collection.open(replace=True)
        self._save()
        collection.score()
        if left := collection.what_is_left():
            raise ReactuneError(left)
        return collection

    def train(self, variant: str | None) -> Path:
        self.check_episodes(run_code=True)
        if self.folder.recorded.exists():
            self.import_recorded()
        agent_defaults.derive(self)
        return self.students.train(variant)

    def check_episodes(self, *, run_code: bool) -> None:
        Collection(self, run_code=run_code).bring_up_to_date(run_code=run_code)

    def filter(self, *, force: bool, by_hand: Mapping[Action | None, Sequence[str]] | None = None) -> Funnel:
        chosen = {action: named_episodes(self.folder, names) for action, names in (by_hand or {}).items() if names}
        for action, episodes in chosen.items():
            decide(self.folder, episodes, action)
        agent_defaults.derive(self)
        funnel = filter_folder(self, force=force)
        self.observer.heading("Filter")
        self.observer.funnel(funnel)
        if force:
            self.save_config()
        check_some_kept(funnel, self.folder)
        return funnel

    def why_dropped(self) -> dict[Key, str]:
        """As `filter` would say. Other commands may have changed the run's tasks and settings since this opened."""
        with Run.reopen(self.folder.path, None, quiet=True, may_redact=False) as current:
            return why_dropped(current)

    def _refilter(self) -> None:
        check_some_kept(filter_folder(self), self.folder)
        grow(self)

    def _outdated(self) -> list[str]:
        if self.folder.kept.exists():
            filter_folder(self)
        return self.students.outdated_arms()

    def compare(self, arms: list[str]) -> Report:
        self.observer.heading("Compare")
        done = run_arms(self, arms, self._outdated(), self._save)
        self.save_config()
        report = write_report(self, done, collected_otherwise=bool(Collection(self).what_changed()))
        played = done.by_arm[TUNED].episodes() if TUNED in done.by_arm else None
        solved = {one.task_id for one in played or () if one.success}
        task = max(self.env.tasks.held_out, key=lambda one: one.id in solved)
        self.observer.report(
            report, self.folder.path, None if task.world or not self.env.can_run(task) else task.question
        )
        done.check_whole()
        return report

    def converse(self, questions: Iterable[str], arm: str | None, *, manual: bool, from_config: bool) -> list[Episode]:
        if self.folder.student(None).exists() and self.students.is_outdated(None):
            self.observer.note("Warning: this student was trained on other episodes or settings than the run's now.")
        usual = live_arm(self.config)
        arm = arm or (TEACHER if (from_config or manual) and what_it_lacks(usual, self.config, self.folder) else usual)
        return run_to_end(converse(questions, arm, self, manual=manual))

    def _save(self) -> None:
        """For the stages that have loaded the tools."""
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


def _usual_folder(config: Path | None) -> Path:
    if config is None or RunFolder(config.parent).is_run():
        return config.parent if config else Path("runs")
    # `init` gives every agent's config the same name, so its folder tells them apart.
    return Path("runs") / (config.resolve().parent.name if config.name == STARTER_CONFIG else config.stem)
