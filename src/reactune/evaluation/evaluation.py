"""One arm on its share of the held-out tasks, or of the held-out conversations of a log."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from reactune.core.errors import ReactuneError
from reactune.core.records import Episode
from reactune.core.text import digest
from reactune.evaluation.arms import SERVED, Arm
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Driver
from reactune.rollout.grading import renamer
from reactune.rollout.plans import FixedPlan, Job, TimedPlan
from reactune.staleness import ArmFingerprints
from reactune.store.ledger import Ledger

Results = Mapping[str, Sequence[Episode]]
"""By arm."""


class Evaluation:
    def __init__(
        self, arm: Arm, jobs: Sequence[Job], run: RunContext, *, whole: bool = False, seconds: float | None = None
    ) -> None:
        """With `whole`, no `compare.subsets` applies. After `seconds`, the jobs that were started are the sample."""
        self.arm, self._run, config = arm, run.but(env=arm.agent.env), run.config
        known = [*map(Job, arm.agent.env.tasks.held_out), *jobs]
        self._fingerprints = ArmFingerprints(self._run, arm.agent, arm.identity(run), known)
        # One seeded order, so that a subset is a fair sample, and a larger one holds every smaller one.
        shuffled = sorted(jobs, key=lambda job: digest("subset", config.seed, job.task.id))
        subsets = {} if whole else config.compare.subsets
        chosen = shuffled[: subsets.get(arm.label, subsets.get(arm.base))]
        self.jobs = [job for job in chosen if run.folder.shard.has(job.task.id)]
        self._scored = [job.task for job in self.jobs if not job.logged]
        self._ledger = Ledger(
            run.folder, arm.label, self._fingerprints.is_current, renamer([job.task for job in known])
        )
        self._driver = Driver(self._run, self._ledger, self._fingerprints.of)
        self._seconds = seconds
        self._end_if_out_of_time()

    def _seconds_left(self) -> float | None:
        if self._seconds is None:
            return None
        return self._seconds - (self._run.folder.stage(self.arm.label).seconds if self.finished else 0)

    def _end_if_out_of_time(self) -> None:
        """Up to the last that has ended: without those before it, the sample would favour the quick ones."""
        left, finished = self._seconds_left(), self.finished
        ended = [number for number, job in enumerate(self.jobs) if (job.task.id, job.sample) in finished]
        if left is not None and left <= 0 and ended:
            self.jobs = self.jobs[: ended[-1] + 1]

    def episodes(self) -> list[Episode] | None:
        """One for each job, or None while any is missing."""
        found = {(one.task_id, one.sample): one for one in self._ledger.errors.values()} | self.finished
        if all((job.task.id, job.sample) in found for job in self.jobs):
            return [found[job.task.id, job.sample] for job in self.jobs]
        return None

    @property
    def unscored(self) -> int:
        return self._driver.unscored(self._scored)

    @property
    def finished(self) -> dict[tuple[str, int], Episode]:
        return {(episode.task_id, episode.sample): episode for episode in self._ledger.episodes.values()}

    def check_whole(self) -> None:
        if left := self._driver.what_is_left(self._scored):
            raise ReactuneError(f"{self.arm.label}: {left}")

    def run(
        self, *, only_score: bool = False, voted: "Evaluation | None" = None, others: Iterable["Evaluation"] = ()
    ) -> None:
        """`voted` is this model's `cot-sc` arm. Of the `others`, one may have the same student."""
        run, name = self._run, self.arm.label
        self._ledger.open()
        twins = [one for one in others if self.arm.student and SERVED not in (one.arm.base, self.arm.base)]
        for episode in (episode for one in twins for episode in one.finished.values()):
            if episode.key not in self._ledger.episodes and self._fingerprints.is_current(episode):
                self._ledger.add(episode.model_copy())
        done, votes = self.finished, voted.finished if voted else {}
        left = [] if only_score else [job for job in self.jobs if (job.task.id, job.sample) not in done]
        if not (left or self.unscored):
            run.observer.note(f"{name} is up to date.")
            return
        left = [
            job if job.task.is_conversation or job.logged else replace(job, voted=votes.get((job.task.id, 0)))
            for job in left
        ]
        seconds, before = self._seconds_left(), len(self.jobs) - len(left)
        plan = TimedPlan(left, seconds, done=before) if seconds and seconds > 0 else FixedPlan(left, done=before)
        with run.folder.timing(name, resumed=bool(done)):
            self._driver.score(self._scored)
            player = partial(self.arm.playing, run, evaluated=True)
            self._driver.play(name, plan, player, run.config.compare.concurrency, earlier=self.finished.values())
        self._end_if_out_of_time()
        if len(self.jobs) < plan.total:
            run.observer.note(
                f"{name} played a sample of {len(self.jobs):,} of {plan.total:,}, to save time. "
                f"For all: reactune compare {run.folder.path} --arms {self.arm.base}"
            )
