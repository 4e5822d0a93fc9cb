"""A run: its config, folder, lock and shard, and the stages in order. Each skips work whose inputs are unchanged."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock

from reactune.config.loading import Settings, dump_config, find_config, load_config
from reactune.config.schema import Config
from reactune.core.errors import InputError, ReactuneError
from reactune.core.event_loop import run_to_end
from reactune.core.events import Observer
from reactune.core.files import write_text
from reactune.core.funnel import Funnel
from reactune.core.records import Episode
from reactune.core.report import Report
from reactune.core.text import counted
from reactune.envs.copies import save_copies, with_copies
from reactune.envs.loading import open_small_talk
from reactune.models.downloads import download, local_models
from reactune.models.meter import share_limits
from reactune.models.provenance import provenance
from reactune.rollout.arms import TEACHER, live_arm, tuned_arm, what_it_lacks
from reactune.rollout.context import RunContext
from reactune.stages.collect.estimate import dry_run
from reactune.stages.collect.stage import Collection
from reactune.stages.compare.stage import check_comparable, run_arms, write_report
from reactune.stages.filter.stage import filter_folder
from reactune.stages.importing.reading import Logs
from reactune.stages.importing.stage import import_logs, import_named_logs
from reactune.stages.serve.terminal_chat import converse
from reactune.stages.train.ranks import is_follower
from reactune.stages.train.students import Students
from reactune.store.folder import RunFolder
from reactune.store.shard import Shard
from reactune.store.shard_folders import ShardFolder, merge, shard_folders, take_in_shards
from reactune.terminal.observer import Terminal

STARTER_CONFIG = "agent.yaml"


class Run(RunContext):
    """Every method that writes is called inside `locked`."""

    def __init__(self, config: Config, folder: RunFolder, observer: Observer) -> None:
        super().__init__(with_copies(config, folder.whole), folder, observer)
        self._as_given = config
        self.students = Students(self, partial(filter_folder, self), self._save)
        if self.config != config:
            observer.note(
                f"Some of the agent's files are gone, so their copies in {folder.whole.agent_files} are used."
            )

    @classmethod
    def open(
        cls,
        config: str | Path | None,
        out: str | Path | None,
        settings: Settings | None,
        quiet: bool,
        *,
        run_code: bool = True,
    ) -> "closing[Run]":
        """From the config that is named or, failing that, the one saved in `out`."""
        path = (
            find_config(config) if config else RunFolder(out).config if out and RunFolder(out).config.exists() else None
        )
        loaded = load_config(path, settings or {}, run_code=run_code)
        return closing(cls(loaded, RunFolder(out or _usual_folder(path)), Observer() if quiet else Terminal()))

    @classmethod
    def reopen(
        cls, folder: str | Path, settings: Settings | None, quiet: bool, *, run_code: bool = True
    ) -> "closing[Run]":
        return cls.open(RunFolder.existing(folder).config, folder, settings, quiet, run_code=run_code)

    @contextmanager
    def locked(self, *, will_collect: bool = False) -> Iterator[None]:
        if is_follower():
            raise InputError("Only `train` runs on several ranks. Start the other stages without the launcher.")
        self.folder.check_own()
        with self.folder.locked():
            take_in_shards(self.folder, self.observer, will_collect=will_collect)
            yield

    def run(self) -> Report:
        # A mistake in a late stage's settings should not wait until the teacher has been paid.
        self._import_named_logs()
        check_comparable(self, [])
        collection = self._collection()
        self.students.check(by_training=bool(collection.jobs_left()))
        # One task that a server always refuses should not stand between the user and a report.
        if left := self._collect(collection, replace=True):
            self.observer.note(left)
        del collection  # it holds every episode, and the filters read their own
        self.filter(force=False)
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
        if import_named_logs(self):
            self._save()

    def _collection(self) -> Collection:
        collection = Collection(self)
        collection.check_sources()
        return collection

    def _collect(self, collection: Collection, *, replace: bool) -> str | None:
        """Return what is left undone."""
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
        with self._shard(ShardFolder(self.folder, "compare", shard), lambda: None) as part:
            done = run_arms(part, arms)
        done.check_whole()
        self.observer.note(f"Once every shard is done, this writes the report: reactune compare {self.folder.path}")

    @contextmanager
    def _shard(self, place: ShardFolder, prepare: Callable[[], None]) -> Iterator[RunContext]:
        """Holds the run's lock only to start, and its own folder's from then on."""
        self.observer.heading(f"{place.stage_name.capitalize()}, shard {place.shard}")
        with ExitStack() as held:
            part = held.enter_context(closing(RunContext(self.config.model_copy(deep=True), place, self.observer)))
            self.env = part.env
            held.callback(vars(self).pop, "env", None)
            self.env.check_bulk_use()  # loads the tasks and tools, which the other shards should not wait for
            # Shards that start together wait for one another, but not for a whole stage.
            with FileLock(self.folder.path / ".starting"), self.folder.locked():
                self.folder.check_own()
                others = shard_folders(self.folder)
                if any((one.stage_name, one.shard.count) != (place.stage_name, place.shard.count) for one in others):
                    take_in_shards(self.folder, self.observer, will_collect=place.stage_name == "collect")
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

    def import_log(self, path: Path) -> list[Episode]:
        logs = Logs.read([path], self.config.env)
        if change := Collection(self).what_changed():
            raise InputError(f"{change} Use another --out, or import under those settings.")
        keys = import_logs(self, logs)
        collection = Collection(self)
        collection.open(replace=True)
        self._save()
        collection.score()
        if left := collection.what_is_left():
            raise ReactuneError(left)
        episodes = [collection.ledger.episodes[key] for key in keys if key in collection.ledger.episodes]
        if unscored := sum(episode.success is None for episode in episodes):
            self.observer.note(
                f"{unscored} have no outcome, and nothing to score them by. Name its key with env.columns.reward, give "
                "their answers in env.tasks, set a judge or score.function, or train on all with filter.success=false."
            )
        return episodes

    def warn_of_outdated_episodes(self, *, run_code: bool) -> None:
        collection = Collection(self, run_code=run_code)
        renew = f"They are used as they are. To renew them: reactune collect --out {self.folder.path}"
        if change := collection.what_changed():
            self.observer.note(f"Warning: {change} {renew} --replace")
        elif unscored := collection.unscored:
            self.observer.note(
                f"Warning: {counted(unscored, 'episode')} not scored by the present tasks and scorer. {renew}"
            )

    def filter(self, *, force: bool) -> Funnel:
        funnel = filter_folder(self, force=force)
        self.observer.heading("Filter")
        self.observer.funnel(funnel)
        if force:
            self._save_config()
        return funnel

    def compare(self, arms: list[str]) -> Report:
        self.observer.heading("Compare")
        outdated = [tuned_arm(one) for one in self.students.variants if self.students.is_outdated(one)]
        done = run_arms(self, arms)
        report = write_report(self, done, outdated=outdated)
        self._save()
        task = self.env.tasks.held_out[0]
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
        self._save_config()
        save_copies(self._as_given, self.env, self.folder)

    def _save_config(self) -> None:
        self._as_given.provenance = self.config.provenance = provenance(self.config)
        write_text(self.folder.config, dump_config(self._as_given))


def _usual_folder(config: Path | None) -> Path:
    if config is None or RunFolder(config.parent).is_run():
        return config.parent if config else Path("runs")
    # `init` gives every agent's config the same name, so its folder tells them apart.
    return Path("runs") / (config.resolve().parent.name if config.name == STARTER_CONFIG else config.stem)
