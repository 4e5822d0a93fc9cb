"""The stages in order, on one run folder. Each skips the work whose inputs have not changed."""

from contextlib import aclosing
from functools import cached_property
from itertools import count
from pathlib import Path

from reactune.agent.runner import run_to_end
from reactune.agent.student import Student
from reactune.config import Config
from reactune.config.loading import dump_config
from reactune.data.files import write_text
from reactune.data.folder import RunFolder
from reactune.data.funnel import Funnel
from reactune.data.records import Episode, Task
from reactune.data.report import Report
from reactune.data.text import well_formed
from reactune.envs import open_env
from reactune.envs.base import Env
from reactune.errors import InputError, ReactuneError
from reactune.events import Observer
from reactune.models import open_model
from reactune.models.provenance import provenance
from reactune.stages.collect.filtering import filter_folder
from reactune.stages.collect.sources import Collection
from reactune.stages.compare.arms import check_comparable, tuned_arm
from reactune.stages.compare.stage import compare_arms
from reactune.stages.train.stage import is_outdated, student_setup, train_student


class Pipeline:
    """The caller holds the folder's lock for every method but `ask`."""

    def __init__(self, config: Config, folder: RunFolder, observer: Observer) -> None:
        self.config = config
        self.folder = folder
        self.observer = observer

    @cached_property
    def env(self) -> Env:
        return open_env(self.config)

    @property
    def _students(self) -> list[str | None]:
        return [None, *self.config.variants]

    def run(self) -> Report:
        # A mistake in a late stage's settings should not wait until the teacher has been paid.
        check_comparable(self.config, self.env, [])
        for variant in self._students:
            student_setup(self.config, self.env, variant)
        # One task that a server always refuses should not stand between the user and a report.
        if left := self._collect(replace=True).what_is_left():
            self.observer.note(left)
        self.filter(force=False)
        for variant in self._students:
            self.train(variant)
        report = self.compare([])
        if left:
            raise ReactuneError(f"The report is written, but collection is not whole: {left}")
        return report

    def collect(self, *, replace: bool) -> list[Episode]:
        collection = self._collect(replace=replace)
        if left := collection.what_is_left():
            raise ReactuneError(left)
        return list(collection.ledger.episodes.values())

    def _collect(self, *, replace: bool) -> Collection:
        collection = Collection(self.config, self.env, self.folder, self.observer)
        collection.check_sources()
        change, aside = collection.what_changed(), collection.ledger.aside
        if change and not replace:
            raise InputError(f"{change} Use another --out, or add --replace to move them to {aside}.")
        self.observer.heading("Collect")
        if change:
            self.observer.note(f"{change} They move to {aside}, and come back if those settings do.")
        collection.open()
        self._save_config()
        collection.run()
        self._save_config()
        return collection

    def warn_of_outdated_episodes(self) -> None:
        collection = Collection(self.config, self.env, self.folder, self.observer)
        renew = f"They are used as they are. To renew them: reactune collect --out {self.folder.path}"
        if change := collection.what_changed():
            self.observer.note(f"Warning: {change} {renew} --replace")
        elif rescored := collection.ledger.rescored:
            self.observer.note(f"Warning: {rescored} episodes were scored before their tasks were corrected. {renew}")

    def filter(self, *, force: bool) -> Funnel:
        funnel = filter_folder(self.config, self.env.tasks, self.folder, force=force)
        self.observer.heading("Filter")
        self.observer.funnel(funnel)
        if force:
            self._save_config()
        return funnel

    def train(self, variant: str | None) -> Path:
        funnel = filter_folder(self.config, self.env.tasks, self.folder, force=False)
        if not self.folder.kept.stat().st_size:
            reasons = "; ".join(f"{count}: {reason}" for reason, count in funnel.commonest_reasons()[:3])
            raise ReactuneError(
                f"Nothing to train on: 0 of {funnel.collected} episodes were kept ({reasons or 'none collected'}). "
                f"Read them with `reactune show {self.folder.path}`."
            )
        self.observer.heading(f"Train {variant}" if variant else "Train")
        place = train_student(self.config, self.env, self.folder, variant, self.observer)
        self._save_config()
        return place

    def compare(self, arms: list[str]) -> Report:
        self.observer.heading("Compare")
        outdated = [tuned_arm(one) for one in self._students if is_outdated(self.config, self.env, self.folder, one)]
        report = compare_arms(self.config, self.env, self.folder, arms, self.observer, outdated=outdated)
        self._save_config()
        self.observer.report(report, self.folder.path, self.env.tasks.held_out[0].question)
        ran = arms or self.config.compare.arms or report.arms
        if errors := sum(report.arms[name].errors for name in set(ran)):
            raise ReactuneError(
                f"{errors} episodes ended in an error; see {self.folder.errors}. Run the same command to retry them."
            )
        return report

    def ask(self, question: str) -> Episode:
        if not question.strip():
            raise InputError("The question is empty.")
        weights = self.folder.student(None)
        student = Student.load(weights)
        if is_outdated(self.config, self.env, self.folder, None):
            self.observer.note("Warning: this student was trained on other episodes or settings than the run's now.")
        agent, task, numbers = (
            student.agent(self.env, self.config),
            Task(id="ask", question=well_formed(question)),
            count(),
        )

        async def answer() -> Episode:
            model = open_model(student.model(self.config), context_tokens=agent.config.context_tokens, tuned=weights)
            async with aclosing(model):
                return await agent.run(
                    model, task, source="student", on_step=lambda step: self.observer.step(task, next(numbers), step)
                )

        return run_to_end(answer())

    def _save_config(self) -> None:
        self.config.provenance = provenance(self.config)
        write_text(self.folder.config, dump_config(self.config))
