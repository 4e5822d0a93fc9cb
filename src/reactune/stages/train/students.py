"""Which students a run has, and training them in order."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from reactune.config.schema import CANDIDATE, size_name
from reactune.rollout.arms import SERVED, tuned_arm
from reactune.rollout.context import RunContext
from reactune.rollout.training_set import check_sources, training_episodes
from reactune.stages.train import ranks
from reactune.stages.train.practice import Practice
from reactune.stages.train.preflight import check_students
from reactune.stages.train.promotion import is_guarded, promote, was_declined
from reactune.stages.train.stage import imitate, is_outdated
from reactune.stages.train.training import Training, student_setup


class Students:
    def __init__(self, run: RunContext, refilter: Callable[[], None], save: Callable[[], None]) -> None:
        """`refilter` updates the kept episodes, and raises if there are none. `save` records the run's settings."""
        self._run, self._refilter, self._save = run, refilter, save
        self.variants: list[str | None] = [None, *run.config.all_variants]

    def _training(self, variant: str | None) -> Training:
        return Training(self._run, variant or self._run.config.imitator)

    def _practice(self, variant: str | None) -> Practice | None:
        return Practice(self._run, self._refilter) if self._run.config.practice.methods and not variant else None

    def is_outdated(self, variant: str | None) -> bool:
        practice = self._practice(variant)
        # A student that has beaten its successor is as current as that one is.
        judged = CANDIDATE if not (variant or practice) and was_declined(self._run) else variant
        return (is_outdated(self._training(variant)) and is_outdated(self._training(judged))) or bool(
            practice and practice.is_outdated()
        )

    def outdated_arms(self) -> list[str]:
        """Those whose student would not be the same if it were trained now."""
        config, folder = self._run.config, self._run.folder
        outdated = [one for one in self.variants if folder.student(one).exists() and self.is_outdated(one)]
        with_the_main = [SERVED, *map(tuned_arm, config.practice.students)] if None in outdated else []
        return [*map(tuned_arm, outdated), *with_the_main]

    def check(self) -> None:
        """Raise now what their settings would raise later."""
        run = self._run
        for variant in self.variants:
            student_setup(run.config, run.env, variant)
        check_sources(run.config)
        if practice := self._practice(None):
            practice.check()

    def try_out(self, to_collect: int) -> None:
        """Train each for two steps, and say how long the run will take."""
        trainings = map(self._training, self.variants)
        check_students([(one.agent, one.model) for one in trainings], to_collect, self._run)

    @property
    def need_training(self) -> bool:
        return any(not self._run.folder.student(one).exists() or self.is_outdated(one) for one in self.variants)

    def train(self, variant: str | None) -> Path:
        """The main student comes with its practice, and with the students of `train.sizes`."""
        folder, note = self._run.folder, self._run.observer.note
        if practice := self._practice(variant):
            practice.check()
        self._refilter()
        if practice and self.is_outdated(variant):
            self._run.env.check_effects()
        target = variant or (CANDIDATE if is_guarded(self._run) and self._has_a_successor() else None)
        place = self._imitate(variant if practice else target)
        sizes = [] if variant else self._run.config.train.sizes
        if ranks.world_size() > 1 and (practice or sizes or target == CANDIDATE):
            note("Practice, train.sizes and validation run in one process. Run `reactune train` without the launcher.")
            return place
        for size in sizes:
            if size > (kept := sum(not one.round for one in folder.read(folder.kept))):
                note(f"Only {kept:,} episodes are kept, so {size_name(size)} learns from all of them.")
            self._imitate(size_name(size))
        if practice:
            from reactune.models.vllm import servers_kept

            with servers_kept():
                place = practice.run(target)
        return promote(self._run) if target == CANDIDATE else place

    def _has_a_successor(self) -> bool:
        """Also after a crash between the end of practice and the validation."""
        return self.is_outdated(None) or self._run.folder.student(CANDIDATE).exists()

    def _imitate(self, variant: str | None) -> Path:
        self._run.observer.heading(f"Train {variant}" if variant not in (None, CANDIDATE) else "Train")
        training, config = self._training(variant), self._run.config
        place = imitate(training, partial(training_episodes, config, training.folder, training.variant), config.train)
        self._save()
        return place
