"""The stages in order. Each skips work whose inputs are unchanged."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from reactune.cascade import versions
from reactune.cascade.assessment import Assessment, assess
from reactune.config.schema import CANDIDATE, ScoreConfig, ToolsConfig, size_name
from reactune.core.errors import InputError, ReactuneError
from reactune.core.event_loop import run_to_end
from reactune.core.files import minding_the_disk
from reactune.core.funnel import Funnel
from reactune.core.records import Episode, Key
from reactune.core.text import counted
from reactune.envs.loading import open_small_talk
from reactune.envs.safeguards import can_run, check_effects, undeclared_effects, why_turns_are_not_judged
from reactune.evaluation.arms import TEACHER, TUNED, live_arm, what_it_lacks
from reactune.evaluation.report import Report
from reactune.models.downloads import download, local_models
from reactune.opening import OpenRun
from reactune.rollout.context import RunContext
from reactune.stages import agent_defaults, redacting
from reactune.stages.ask import converse
from reactune.stages.augment.stage import augment
from reactune.stages.collect.estimate import dry_run
from reactune.stages.collect.stage import Collection
from reactune.stages.compare.reporting import write_report
from reactune.stages.compare.stage import check_comparable, run_arms
from reactune.stages.export.stage import export
from reactune.stages.filter.stage import check_some_kept, filter_folder, named_episodes, why_dropped
from reactune.stages.importing.progress import Progress
from reactune.stages.importing.reading import Logs
from reactune.stages.importing.stage import import_logs, import_named_logs
from reactune.stages.importing.traffic import import_traffic
from reactune.stages.practice.stage import Practice
from reactune.stages.train import ranks
from reactune.stages.train.imitation import imitate
from reactune.stages.train.preflight import check_students
from reactune.stages.train.promotion import needs_validation, promote
from reactune.stages.train.rough_time import rough_seconds
from reactune.staleness import is_student_outdated, needs_redaction, outdated_students
from reactune.store.edits import Action, decide
from reactune.store.folder import RunFolder
from reactune.student.proposal import propose_student
from reactune.student.setup import Setup, student_agent
from reactune.student.training_set import check_sources, training_episodes
from reactune.synthesis.new_tasks import tasks_to_write, write_tasks
from reactune.terminal.observer import Terminal


class Run(OpenRun):
    """Every method that writes is called inside `locked`."""

    def export(self, target: str, *, out: Path | None, quantize: str | None, variant: str | None) -> Path:
        if self.may_redact and needs_redaction(self):
            with self.locked():
                pass
        redacting.check_redacted(self)
        with minding_the_disk(out or self.folder.path):
            return export(self, target, out=out, quantize=quantize, variant=variant)

    def run(self) -> Report:
        # A mistake in a late stage's settings should not wait until the teacher has been paid.
        self.import_and_derive()
        variants = [None, *self.config.all_variants]
        for variant in variants:
            student_agent(self.config, self.env, variant)
        check_sources(self.config)
        self.write_first_tasks()
        check_comparable(self, [])
        collection = self.collection()
        to_collect = len(collection.jobs_left()) + len(collection.conversations_left()) + len(tasks_to_write(self))
        if to_collect or not self.folder.report_json.exists():
            check_effects(self.env)
        self._checked_practice()
        if to_collect:
            check_students(self, to_collect)
        # One task that a server always refuses should not stand between the user and a report.
        if left := self._collect(collection, replace=True):
            self.observer.note(left)
        del collection  # it holds every episode, and the filters read their own
        self.filter(force=False)
        if not to_collect and (
            outdated_students(self) or not all(self.folder.student(one).exists() for one in variants)
        ):
            check_students(self, 0)
        for variant in None, *self.config.variants:
            self._train(variant)
        report = self.compare([])
        if left:
            raise ReactuneError(f"The report is written, but collection is not whole: {left}")
        return report

    def collect(self, *, replace: bool) -> list[Episode]:
        self.import_and_derive()
        collection = self.collection()
        if left := self._collect(collection, replace=replace):
            raise ReactuneError(left)
        return collection.episodes

    def import_and_derive(self) -> None:
        if self._import_new():
            self.save()
        agent_defaults.derive(self)

    def write_first_tasks(self) -> None:
        """A run with no tasks needs these before anything else can be checked or shared out."""
        if tasks_to_write(self) and all(task.written for task in self.env.tasks.by_id.values()):
            self.collection()
            self.save()
            write_tasks(self, ())

    def _import_new(self) -> bool:
        # First, as it takes format 2's feedback on recorded requests out of its file.
        has_traffic = import_traffic(self)
        return import_named_logs(self) or has_traffic

    def collection(self) -> Collection:
        collection = Collection(self)
        collection.check_sources()
        return collection

    def _collect(self, collection: Collection, *, replace: bool) -> str | None:
        """Return what is left undone."""
        if collection.jobs_left():
            check_effects(self.env)
        self.observer.heading("Collect")
        collection.open(replace=replace)
        self.save()
        collection.run()
        self.save()
        return collection.what_is_left()

    def fetch(self) -> None:
        tasks = self.env.tasks
        self.observer.note(f"{counted(len(tasks.by_id), 'task')} at hand.")
        if self.config.chat.share or self.config.chat.eval_tasks:
            _ = open_small_talk(self.config).tasks
        for name, revision in local_models(self.config):
            self.observer.note(f"{name} is in {download(name, revision)}.")
        self.observer.note("To run without internet, set HF_HUB_OFFLINE=1.")

    def dry_run(self) -> str:
        with self._as_if_imported() as run:
            lines = list(dry_run(run.collection(), run))
            if advice := undeclared_effects(run.env):
                lines += ["", f"The run would stop before it sent anything. {advice}"]
        return "\n".join(lines)

    @contextmanager
    def _as_if_imported(self) -> Iterator["Run"]:
        """A first import chooses the prompt, the limits and the tasks' sides, so it is made in a scratch folder."""
        if self.folder.episodes.exists() or not getattr(self.config.env, "logs", None):
            yield self
            return
        with TemporaryDirectory() as scratch:
            folder = RunFolder(scratch)
            # A scorer might have the logged calls made again.
            unscored = self.config.model_copy(update={"score": ScoreConfig()})
            with closing(RunContext(unscored, folder, self.observer)) as importing:
                import_named_logs(importing)
                agent_defaults.derive(importing)
            agent_defaults.apply_stored(self.config, folder)
            with closing(self.but(folder=folder)) as run:
                yield run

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

    def assess(self) -> Assessment:
        log = [
            one
            for one in self.folder.read(self.folder.episodes)
            if one.source in ("import", "teacher") and not one.round
        ]
        if not log:
            raise InputError(f"{self.folder.path} holds no conversation of a teacher's. Record or import some first.")
        found = assess(log, self)
        found.proposed_student = propose_student(self.config.student)
        try:
            found.training_minutes = rough_seconds(log, frozenset(found.read_only), self) / 60 or None
        except ReactuneError as error:  # it may not fit, or the hub that has its size may be out of reach
            found.missing.append(f"The time to train the student. {error}")
        return found

    def begin_recording(self) -> None:
        if not isinstance(self.config.env, ToolsConfig):
            raise InputError(f"{self.folder.path} is a run of {self.config.env.name}. Record into a folder of its own.")
        self.save()

    def import_traffic(self) -> None:
        """Unless there is a scorer to run, its time does not grow with the run."""
        if not import_traffic(self):
            return
        self.save()
        score, env = self.config.score, self.config.env
        if score.function or score.uses_judge or any(getattr(env, name) for name in ("tasks", "eval_tasks", "dataset")):
            if change := Collection(self, on_disk=True).what_changed():
                raise InputError(f"{change} What was recorded is imported, and `run` will score it.")
            self._score_imported()

    def _score_imported(self) -> Collection:
        collection = Collection(self, on_disk=True)
        collection.open(replace=True)
        self.save()
        collection.score()
        if left := collection.what_is_left():
            raise ReactuneError(left)
        return collection

    def train(self, variant: str | None, *, must_validate: bool = False) -> Path:
        """With `must_validate`, a new student has to prove itself even if there was no hand-over to learn from."""
        self.check_episodes(run_code=True)
        if self.folder.has_traffic() and self._import_new():
            self._score_imported()
        agent_defaults.derive(self)
        return self._train(variant, must_validate=must_validate)

    def _train(self, variant: str | None, *, must_validate: bool = False) -> Path:
        place = self._train_and_validate(variant, must_validate)
        if not variant:
            versions.promote(self)
            Progress.change(self.folder, untrained=0)
        return place

    def _train_and_validate(self, variant: str | None, must_validate: bool) -> Path:
        """The main student comes with its practice, and with the students of `train.sizes`."""
        folder, note = self.folder, self.observer.note
        practice = None if variant else self._checked_practice()
        self._refilter()
        if practice and is_student_outdated(self, None):
            check_effects(self.env)
        target = variant or (CANDIDATE if needs_validation(self, always=must_validate) else None)
        place = self._imitate(variant if practice else target)
        sizes = [] if variant else self.config.train.sizes
        if ranks.world_size() > 1 and (practice or sizes or target == CANDIDATE):
            note("Practice, train.sizes and validation run in one process. Run `reactune train` without the launcher.")
            return place
        for size in sizes:
            if size > (kept := sum(not one.round for one in folder.read(folder.kept))):
                note(f"Only {kept:,} episodes are kept, so {size_name(size)} learns from all of them.")
            self._imitate(size_name(size))
        if practice:
            from reactune.models.servers.vllm import servers_kept

            with servers_kept():
                place = practice.run(target)
        return promote(self) if target == CANDIDATE else place

    def _checked_practice(self) -> Practice | None:
        if not self.config.practice.methods:
            return None
        practice = Practice(self, self._refilter)
        practice.check()
        return practice

    def _imitate(self, variant: str | None) -> Path:
        self.observer.heading(f"Train {variant}" if variant not in (None, CANDIDATE) else "Train")
        setup = Setup(self, variant or self.config.imitator)
        place = imitate(setup, partial(training_episodes, self.config, self.folder, setup.variant), self.config.train)
        self.save()
        return place

    def check_episodes(self, *, run_code: bool) -> None:
        Collection(self, run_code=run_code).bring_up_to_date(run_code=run_code)
        if run_code and (reason := why_turns_are_not_judged(self.env)):
            self.observer.note(f"No conversation is played again, so no turns are kept or joined singly. {reason}")
            self.observer.note("Then use `run`, or import the log again, to have its turns judged.")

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
        augment(self)

    def refilter_if_filtered(self) -> None:
        """So that a student is known to be out of date if its episodes are."""
        if self.folder.kept.exists():
            filter_folder(self)

    def compare(self, arms: list[str]) -> Report:
        self.observer.heading("Compare")
        self.refilter_if_filtered()
        done = run_arms(self, arms, outdated_students(self), self.save)
        self.save_config()
        report = write_report(self, done, collected_otherwise=bool(Collection(self).what_changed()))
        tuned = done.of(None).get(TUNED)
        played = tuned.episodes() if tuned else None
        solved = {one.task_id for one in played or () if one.success}
        task = max(self.env.tasks.held_out, key=lambda one: one.id in solved)
        if isinstance(self.observer, Terminal):
            is_whole_task = not task.world and can_run(self.env, task)
            self.observer.report(report, self.folder.path, task.question if is_whole_task else None)
        done.check_whole()
        return report

    def converse(self, questions: Iterable[str], arm: str | None, *, manual: bool, from_config: bool) -> list[Episode]:
        if self.folder.student(None).exists() and is_student_outdated(self, None):
            self.observer.note("Warning: this student was trained on other episodes or settings than the run's now.")
        usual = live_arm(self.config)
        arm = arm or (TEACHER if (from_config or manual) and what_it_lacks(usual, self.config, self.folder) else usual)
        return run_to_end(converse(questions, arm, self, manual=manual))
