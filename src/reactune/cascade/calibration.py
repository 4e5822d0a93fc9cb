"""Playing a cascade at each threshold, on the held-out tasks that are set apart for that."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from reactune.cascade.arm import CascadeArm, threshold_gate
from reactune.cascade.policy import Gate, Threshold
from reactune.cascade.thresholds import LEVELS, STUDENT_ALONE, TEACHER_ALONE, Outcome, curve_point
from reactune.core.errors import ReactuneError
from reactune.core.records import Episode, Task, solved, turns
from reactune.core.text import digest
from reactune.evaluation.report import CurvePoint
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Driver, Play
from reactune.rollout.plans import Job
from reactune.staleness import played_fingerprint
from reactune.store.ledger import Ledger

# Once the threshold is chosen, the rest only draws the curve, and the teacher is paid for it.
_STRIDE_AFTER_THE_CHOICE = 8


def gate_at(level: float, run: RunContext) -> Gate:
    return Threshold(level) if level == STUDENT_ALONE else threshold_gate(level, run)


def played_outcome(episode: Episode) -> Outcome:
    firsts = [episode.steps[turn.start] for turn in turns(episode.steps)]
    taken = [step for step in firsts if not step.is_silence]
    return Outcome(solved(episode), len(taken), sum(step.author != "student" for step in taken))


class _Sweep:
    """A plan that goes down the thresholds. A task is played again only where the student would now take a step more.

    A job's sample is the number of its threshold.
    """

    def __init__(self, tasks: Sequence[Task], ledger: Ledger, margin: float) -> None:
        self._tasks, self._stored, self._margin = tasks, ledger.episodes, margin
        self._latest: dict[str, Episode] = {}
        self._teachers: list[Outcome] = []
        self._waiting: list[Job] = []
        self._level, self._running, self._has_failed = 0, 0, False
        self.curve: list[CurvePoint] = []
        self.total = 2 * len(tasks)
        self._begin()

    @property
    def done(self) -> int:
        """The teacher's own turn at the tasks is taken for half of the work, and all the thresholds for the rest."""
        if not self._level:
            return len(self._tasks) - len(self._waiting) - self._running
        return len(self._tasks) + len(self._tasks) * self._level // len(LEVELS)

    @property
    def has_jobs(self) -> bool:
        return bool(self._waiting)

    @property
    def is_whole(self) -> bool:
        return self._level == len(LEVELS)

    def take(self) -> Job | None:
        self._running += bool(self._waiting)
        return self._waiting.pop() if self._waiting else None

    def report(self, job: Job, episode: Episode) -> None:
        self._running -= 1
        self._latest[job.task.id] = episode
        self._go_on()

    def _begin(self) -> None:
        for task in filter(self._may_differ, self._tasks):
            if stored := self._stored.get((task.id, "student", 0, self._level)):
                self._latest[task.id] = stored
            else:
                self._waiting.append(Job(task, self._level))
        self._go_on()

    def _may_differ(self, task: Task) -> bool:
        if not (before := self._latest.get(task.id)):
            return True
        handed_over = [step.confidence or 0 for step in before.steps if step.author == "teacher"]
        # A step that the teacher never gave, as when it refused, left no confidence behind.
        is_cut_short = before.stop_reason not in ("finished", "max_steps")
        # One that was over the last threshold too is of a tool that needs more.
        level, last = LEVELS[self._level], self.curve[-1].threshold or TEACHER_ALONE
        return is_cut_short or any(level == STUDENT_ALONE or level <= one < last for one in handed_over)

    def _go_on(self) -> None:
        episodes = self._latest.values()
        if self._waiting or self._running or any(one.stop_reason == "error" or one.success is None for one in episodes):
            return
        outcomes = [played_outcome(self._latest[task.id]) for task in self._tasks]
        self._teachers = self._teachers or outcomes
        self.curve.append(point := curve_point(LEVELS[self._level], outcomes, self._teachers))
        self._has_failed = self._has_failed or point.loss_bound > self._margin
        stride = _STRIDE_AFTER_THE_CHOICE if self._has_failed else 1
        self._level = max(self._level + 1, min(self._level + stride, len(LEVELS) - 1))
        if not self.is_whole:
            self._begin()


def played_curve(arm: CascadeArm, tasks: Sequence[Task], run: RunContext) -> list[CurvePoint]:
    by_id, identity = {task.id: task for task in tasks}, digest(arm.agent.identity, arm.identity(run), LEVELS)

    def fingerprint(episode: Episode) -> str | None:
        return played_fingerprint(run, identity, by_id.get(episode.task_id))

    @asynccontextmanager
    async def player() -> AsyncIterator[Play]:
        async with arm.playing_by_any_gate(run) as play:
            yield lambda job, _: play(job, gate_at(LEVELS[job.sample], run))

    ledger = Ledger(run.folder, arm.label, lambda one: one.fingerprint == fingerprint(one), lambda one: one)
    ledger.open()
    driver = Driver(run, ledger, fingerprint)
    with run.folder.timing(arm.label, resumed=bool(ledger.episodes)):
        driver.score(tasks)
        sweep = _Sweep(tasks, ledger, run.config.compare.margin)
        driver.play(arm.label, sweep, player, run.config.compare.concurrency)
    if not sweep.is_whole:
        raise ReactuneError(f"{arm.label}: {driver.what_is_left(tasks) or 'an episode could not be scored.'}")
    return sweep.curve
