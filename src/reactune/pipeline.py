"""The stages in order, on one run folder. Each skips the work whose inputs have not changed."""

from functools import cached_property
from pathlib import Path

from reactune.agent.arms import tuned_arm
from reactune.agent.lessons import check_sources, split_tasks
from reactune.config import Config, ToolsConfig, size_name
from reactune.config.loading import dump_config
from reactune.data.files import read_records, write_text
from reactune.data.folder import RunFolder
from reactune.data.funnel import Funnel
from reactune.data.records import Episode
from reactune.data.report import Report
from reactune.data.secrets import without_keys
from reactune.data.text import counted
from reactune.envs import open_env
from reactune.envs.base import Env
from reactune.envs.chat import load_small_talk
from reactune.envs.copies import save_copies, with_copies
from reactune.errors import InputError, ReactuneError
from reactune.events import Observer
from reactune.models.downloads import download, local_models
from reactune.models.provenance import provenance
from reactune.practice import Practice
from reactune.stages.collect.estimate import dry_run
from reactune.stages.collect.filtering import filter_folder
from reactune.stages.collect.importing import Log, import_log
from reactune.stages.collect.sources import Collection
from reactune.stages.compare.stage import check_comparable, run_arms, write_report
from reactune.stages.train import ranks
from reactune.stages.train.course import Course, student_setup
from reactune.stages.train.preflight import check_students
from reactune.stages.train.stage import is_outdated, train_student


class Pipeline:
    """The caller holds the folder's lock for every method that writes."""

    def __init__(self, config: Config, folder: RunFolder, observer: Observer) -> None:
        self._as_given, self.config = config, with_copies(config, folder)
        self.folder = folder
        self.observer = observer
        if self.config != config:
            observer.note(f"Some of the agent's files are gone, so their copies in {folder.agent_files} are used.")

    @cached_property
    def env(self) -> Env:
        return open_env(self.config, self.folder)

    def close(self) -> None:
        if env := vars(self).pop("env", None):
            env.close()

    @property
    def _students(self) -> list[str | None]:
        return [None, *self.config.all_variants]

    def _course(self, variant: str | None) -> Course:
        return Course(self.config, self.env, self.folder, self.observer, variant or self.config.imitator)

    def _practice(self) -> Practice | None:
        return Practice(self.config, self.env, self.folder, self.observer) if self.config.practice.methods else None

    def _is_outdated(self, variant: str | None) -> bool:
        practice = None if variant else self._practice()
        return is_outdated(self._course(variant)) or bool(practice and practice.is_outdated())

    def run(self) -> Report:
        # A mistake in a late stage's settings should not wait until the teacher has been paid.
        check_comparable(self.config, self.env, [])
        setups = [student_setup(self.config, self.env, variant) for variant in self._students]
        check_sources(self.config)
        if practice := self._practice():
            practice.check()
        collection = self._collection(self.config, self.folder)
        if collection.jobs_left():
            check_students(setups, self.config, self.observer)
        self._collect(collection, replace=True)
        # One task that a server always refuses should not stand between the user and a report.
        if left := collection.what_is_left():
            self.observer.note(left)
        del collection  # it holds every episode, and the filters read their own
        self.filter(force=False)
        self.train(None)
        for variant in self.config.variants:
            self.train(variant)
        report = self.compare([])
        if left:
            raise ReactuneError(f"The report is written, but collection is not whole: {left}")
        return report

    def collect(self, *, replace: bool) -> list[Episode]:
        collection = self._collection(self.config, self.folder)
        self._collect(collection, replace=replace)
        return self._collected(collection)

    def _collection(self, config: Config, folder: RunFolder) -> Collection:
        collection = Collection(config, self.env, folder, self.observer)
        collection.check_sources()
        return collection

    def _collect(self, collection: Collection, *, replace: bool) -> None:
        self.observer.heading("Collect")
        self._open(collection, replace=replace)
        collection.run()
        self._save()

    def _open(self, collection: Collection, *, replace: bool) -> None:
        if change := collection.what_changed():
            aside = collection.ledger.aside
            if not replace:
                raise InputError(f"{change} Use another --out, or add --replace to move them to {aside}.")
            self.observer.note(f"{change} They move to {aside}, and come back if those settings do.")
        collection.open()
        self._save()

    @staticmethod
    def _collected(collection: Collection) -> list[Episode]:
        if left := collection.what_is_left():
            raise ReactuneError(left)
        return collection.episodes

    def fetch(self) -> None:
        tasks = self.env.tasks
        self.observer.note(f"{counted(len(tasks.by_id), 'task')} at hand.")
        if self.config.chat.share or self.config.chat.eval_tasks:
            load_small_talk(self.config.chat, self.config.seed)
        for name, revision in local_models(self.config):
            self.observer.note(f"{name} is in {download(name, revision)}.")
        self.observer.note("To run without internet, set HF_HUB_OFFLINE=1.")

    def dry_run(self) -> str:
        return "\n".join(dry_run(self._collection(self.config, self.folder), self.config))

    def import_log(self, path: Path) -> list[Episode]:
        log = Log.read(path)
        self.observer.heading("Import")
        self._adopt_instructions(log)
        collection = Collection(self.config, self.env, self.folder, self.observer)
        if change := collection.what_changed():
            raise InputError(f"{change} Use another --out, or import under those settings.")
        collection.open()
        self._save()
        names = set(import_log(log, self.config, self.env, self.folder, collection.ledger, self.observer))
        collection.score()
        episodes = [episode for episode in collection.ledger.episodes.values() if episode.fingerprint in names]
        outcomes = [episode.success for episode in episodes]
        self.observer.note(f"{counted(outcomes.count(True), 'success')}, {counted(outcomes.count(False), 'failure')}.")
        if left := collection.what_is_unscored():
            raise ReactuneError(left)
        if None in outcomes:
            self.observer.note(
                f"{outcomes.count(None)} have no outcome, and nothing to score them by. Give their answers and any "
                "history in env.tasks, set a judge or score.function, or train on them all with filter.success=false."
            )
        return episodes

    def _adopt_instructions(self, log: Log) -> None:
        """A new run with no instructions takes the log's system prompt."""
        given, used = self._as_given.env, self.config.env
        is_open = isinstance(given, ToolsConfig) and isinstance(used, ToolsConfig) and not given.instructions
        if is_open and log.system_prompt and not self.folder.is_run():
            path = (self.folder.path / "imported_instructions.txt").resolve()
            write_text(path, (self.env.redact or str)(without_keys(log.system_prompt)) + "\n")
            given.instructions = used.instructions = path  # type: ignore[union-attr]
            self.close()
            self.observer.note(f"The log's system prompt is now env.instructions: {path}")

    def warn_of_outdated_episodes(self, *, run_code: bool) -> None:
        collection = Collection(self.config, self.env, self.folder, self.observer, run_code=run_code)
        renew = f"They are used as they are. To renew them: reactune collect --out {self.folder.path}"
        if change := collection.what_changed():
            self.observer.note(f"Warning: {change} {renew} --replace")
        elif unscored := collection.unscored:
            self.observer.note(
                f"Warning: {counted(unscored, 'episode')} not scored by the present tasks and scorer. {renew}"
            )

    def warn_of_outdated_student(self) -> None:
        if self.folder.student(None).exists() and self._is_outdated(None):
            self.observer.note("Warning: this student was trained on other episodes or settings than the run's now.")

    def filter(self, *, force: bool) -> Funnel:
        funnel = filter_folder(self.config, split_tasks(self.config, self.env), self.folder, force=force)
        self.observer.heading("Filter")
        self.observer.funnel(funnel)
        if force:
            self._save_config()
        return funnel

    def train(self, variant: str | None) -> Path:
        """The main student comes with its practice, and with the students of `train.sizes`."""
        if practice := None if variant else self._practice():
            practice.check()
        funnel = filter_folder(self.config, split_tasks(self.config, self.env), self.folder, force=False)
        if not self.folder.kept.stat().st_size:
            reasons = "; ".join(f"{count}: {reason}" for reason, count in funnel.commonest_reasons()[:3])
            raise ReactuneError(
                f"Nothing to train on: 0 of {funnel.collected} episodes were kept ({reasons or 'none collected'}). "
                f"Read them with `reactune show {self.folder.path}`."
            )
        place = self._imitate(variant)
        sizes = [] if variant else self.config.train.sizes
        if ranks.world_size() > 1 and (practice or sizes):
            self.observer.note(
                "Practice and train.sizes run in one process. Run `reactune train` without the launcher."
            )
            return place
        for size in sizes:
            if size > (kept := sum(not one.round for one in read_records(self.folder.kept, Episode))):
                self.observer.note(f"Only {kept:,} episodes are kept, so {size_name(size)} learns from all of them.")
            self._imitate(size_name(size))
        return practice.run() if practice else place

    def _imitate(self, variant: str | None) -> Path:
        self.observer.heading(f"Train {variant}" if variant else "Train")
        place = train_student(self._course(variant))
        self._save()
        return place

    def compare(self, arms: list[str]) -> Report:
        self.observer.heading("Compare")
        outdated = [tuned_arm(one) for one in self._students if self._is_outdated(one)]
        done = run_arms(self.config, self.env, self.folder, arms, self.observer)
        report = write_report(self.config, self.env, self.folder, done, outdated=outdated)
        self._save()
        task = self.env.tasks.held_out[0]
        self.observer.report(report, self.folder.path, None if task.world else task.question)
        done.check_whole(self.folder)
        return report

    def _save(self) -> None:
        """For the stages that have loaded the tools."""
        self._save_config()
        save_copies(self._as_given, self.env, self.folder)

    def _save_config(self) -> None:
        self._as_given.provenance = self.config.provenance = provenance(self.config)
        write_text(self.folder.config, dump_config(self._as_given))
