"""One round of practice: a student's attempts at the training tasks, and the corrections of those that failed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from reactune.config.schema import Config
from reactune.core.errors import InputError, ReactuneError
from reactune.core.records import Episode, Source, Step, Task, solved
from reactune.core.text import digest
from reactune.envs.base import Env
from reactune.evaluation.arms import TEACHER, Arm, build_arm, guide_playing
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Driver
from reactune.rollout.grading import renamer
from reactune.rollout.plans import EffortPlan, FixedPlan, Job, Plan, SearchPlan
from reactune.rollout.policies.guide import GuidePolicy
from reactune.stages.practice import mistakes
from reactune.staleness import played_fingerprint
from reactune.store.ledger import Ledger


def corrector(config: Config) -> Source:
    return config.practice.corrector or ("guide" if config.collect.guide else "teacher")


def check_corrector(config: Config, env: Env) -> None:
    if corrector(config) == "guide" and env.guide is None:
        raise InputError("practice.corrector is guide, but this environment has none")
    if corrector(config) == "teacher" and not config.teacher.model:
        raise InputError("Corrections need teacher.model, or practice.corrector=guide.")


class Round:
    def __init__(self, number: int, player: Arm, tasks: Sequence[Task], run: RunContext) -> None:
        self.number, self._player, self._tasks = number, player, {task.id: task for task in tasks}
        self._run, self._config, self._env, config = run, run.config, run.env, run.config
        assert player.student
        self._played_under = digest(
            player.agent.identity, player.student.fingerprint, config.practice.temperature, config.seed
        )

    def attempt(self) -> list[Episode]:
        settings = self._config.practice

        def fingerprint(episode: Episode) -> str | None:
            return played_fingerprint(self._run, self._played_under, self._tasks.get(episode.task_id))

        def plan(ledger: Ledger) -> Plan:
            played = [one for one in ledger.episodes.values() if one.source == "student"]
            now = [one for one in played if one.round == self.number]
            before = [one for one in played if 0 < one.round < self.number]
            total = min(settings.attempts, settings.samples * len(self._tasks))
            job = partial(Job, round=self.number, temperature=settings.temperature)
            kind = SearchPlan if settings.tasks == "unsolved" else EffortPlan
            return kind(list(self._tasks.values()), settings.samples, total, now, before, job)

        return self._play("attempts", self._player, fingerprint, plan)

    def correct(self, attempts: Sequence[Episode], collected: Iterable[Episode]) -> list[Episode]:
        """`collected` holds what the student first learnt from, whose successes help to find a mistake."""
        source, starts = corrector(self._config), self._takeovers(attempts, collected)
        teacher = build_arm(TEACHER, self._run) if source == "teacher" else None
        under: object = "guide"
        if teacher:
            model = teacher.model
            under = [teacher.agent.identity, model.model, model.revision, *self._run.folder.model_identity(model)]

        def fingerprint(episode: Episode) -> str | None:
            if (start := starts.get((episode.task_id, episode.sample))) is None:
                return None
            task = self._run.task_identity(self._tasks[episode.task_id])
            return digest(under, self._played_under, task, [step.model_dump() for step in start])

        def plan(ledger: Ledger) -> Plan:
            jobs = [
                Job(self._tasks[name], sample, self.number, start=start) for (name, sample), start in starts.items()
            ]
            left = [job for job in jobs if (job.task.id, source, self.number, job.sample) not in ledger.episodes]
            return FixedPlan(left, done=len(jobs) - len(left))

        return self._play("corrections", teacher, fingerprint, plan)

    def seconds(self, what: str) -> float:
        return round(self._run.folder.stage(self._label(what)).seconds, 1)

    def _label(self, what: str) -> str:
        return f"round {self.number} {what}"

    def _takeovers(
        self, attempts: Sequence[Episode], collected: Iterable[Episode]
    ) -> dict[tuple[str, int], list[Step]]:
        """By task and sample. One failure of each task is corrected, first of the tasks that were never solved."""
        successes: defaultdict[str, list[Episode]] = defaultdict(list)
        for episode in (*collected, *attempts):
            if episode.success:
                successes[episode.task_id].append(episode)
        solved = {one.task_id for one in attempts if one.success}
        failed = {one.task_id: one for one in reversed(attempts) if one.success is False and one.steps}
        order = sorted(failed, key=lambda name: (name in solved, digest(self._config.seed, name)))
        guide = self._env.guide if corrector(self._config) == "guide" else None
        starts: dict[tuple[str, int], list[Step]] = {}
        for name in order[: self._config.practice.corrected_tasks]:
            if guide:
                mistake = mistakes.by_guide(GuidePolicy(guide, self._tasks[name], self._env.tools), failed[name])
            else:
                mistake = mistakes.by_comparison(failed[name], successes[name], self._env.tools)
            starts |= {(name, sample): one for sample, one in enumerate(mistakes.takeovers(failed[name], mistake))}
        return starts

    def _play(
        self,
        what: str,
        arm: Arm | None,
        fingerprint: Callable[[Episode], str | None],
        make_plan: Callable[[Ledger], Plan],
    ) -> list[Episode]:
        """Play what the plan still asks for, and return all of this round's attempts, or all of its corrections."""

        def is_current(episode: Episode) -> bool | None:
            is_ours = episode.round == self.number and episode.is_correction == (what == "corrections")
            return episode.fingerprint == fingerprint(episode) if is_ours else None

        def ours() -> list[Episode]:
            return sorted(filter(is_current, ledger.episodes.values()), key=lambda one: one.key)

        run, label, tasks = self._run, self._label(what), list(self._tasks.values())
        ledger = Ledger(run.folder, None, is_current, renamer(tasks))
        ledger.open()
        driver = Driver(run, ledger, fingerprint)
        driver.score(tasks)
        if (plan := make_plan(ledger)).has_jobs:
            player = partial(arm.playing, run) if arm else partial(guide_playing, run)
            with run.folder.timing(label, resumed=bool(ours())):
                driver.play(label, plan, player, run.config.collect.concurrency, earlier=ours())
        if left := driver.what_is_left(tasks):
            raise ReactuneError(f"{label}: {left}")
        episodes = ours()
        run.observer.note(f"{label.capitalize()}: {sum(map(solved, episodes))} of {len(episodes)} succeeded.")
        return episodes
