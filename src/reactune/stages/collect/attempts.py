"""One round of practice: a student's attempts at the training tasks, and the corrections of those that failed."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from functools import cached_property

from reactune.agent.agent import run_guide
from reactune.agent.arms import TEACHER, Arm, build_arm
from reactune.agent.exemplars import few_shot_exemplars
from reactune.agent.grading import Grader, renamer
from reactune.agent.runner import FixedPlan, Job, Plan, run_jobs, run_to_end
from reactune.config import Config
from reactune.data.folder import RunFolder
from reactune.data.ledger import Ledger
from reactune.data.records import Episode, Source, Step, Task
from reactune.data.text import counted, digest
from reactune.envs.base import Env
from reactune.errors import InputError, ReactuneError
from reactune.events import Observer
from reactune.models.base import Model
from reactune.stages.collect import mistakes
from reactune.stages.collect.adaptive import EffortPlan

Play = Callable[[Model | None, Job], Awaitable[Episode]]


def corrector(config: Config) -> Source:
    return config.practice.corrector or ("guide" if config.collect.guide else "teacher")


def check_corrector(config: Config, env: Env) -> None:
    if corrector(config) == "guide" and env.guide is None:
        raise InputError("practice.corrector is guide, but only the built-in environments have one")
    if corrector(config) == "teacher" and not config.teacher.model:
        raise InputError("Corrections need teacher.model, or practice.corrector=guide.")


class Round:
    def __init__(
        self, number: int, player: Arm, tasks: Sequence[Task], config: Config, folder: RunFolder, observer: Observer
    ) -> None:
        self.number, self._player, self._tasks = number, player, {task.id: task for task in tasks}
        self._config, self._folder, self._observer = config, folder, observer
        self._env = player.agent.env
        assert player.student
        self._played_under = digest(
            player.agent.identity, player.student.fingerprint, config.practice.temperature, config.seed
        )

    def attempt(self) -> list[Episode]:
        config, settings, player = self._config, self._config.practice, self._player

        def fingerprint(episode: Episode) -> str | None:
            task = self._tasks.get(episode.task_id)
            return digest(self._played_under, self._env.task_identity(task)) if task else None

        async def play(model: Model | None, job: Job) -> Episode:
            assert model
            return await player.agent.run(
                model,
                job.task,
                source="student",
                round_number=self.number,
                sample=job.sample,
                temperature=settings.temperature,
                seed=config.seed,
            )

        def plan(ledger: Ledger) -> Plan:
            played = [one for one in ledger.episodes.values() if one.source == "student"]
            now = [one for one in played if one.round == self.number]
            before = [one for one in played if 0 < one.round < self.number]
            total = min(settings.attempts, settings.samples * len(self._tasks))
            return EffortPlan(list(self._tasks.values()), settings.samples, total, now, before)

        return self._run("attempts", player, fingerprint, plan, play)

    def correct(self, attempts: Sequence[Episode], collected: Iterable[Episode]) -> list[Episode]:
        """`collected` holds what the student first learnt from, whose successes help to find a mistake."""
        config, starts = self._config, self._takeovers(attempts, collected)
        teacher = self._teacher if corrector(config) == "teacher" else None
        under = [teacher.agent.identity, teacher.model.model, teacher.model.revision] if teacher else "guide"

        def fingerprint(episode: Episode) -> str | None:
            if (start := starts.get((episode.task_id, episode.sample))) is None:
                return None
            task = self._env.task_identity(self._tasks[episode.task_id])
            return digest(under, self._played_under, task, [step.model_dump() for step in start])

        async def play(model: Model | None, job: Job) -> Episode:
            start = starts[job.task.id, job.sample]
            if teacher and model:
                return await teacher.agent.run(
                    model, job.task, source="teacher", round_number=self.number, sample=job.sample, start=start
                )
            episode = await run_guide(self._env, job.task, config.agent, start)
            episode.round, episode.sample = self.number, job.sample
            return episode

        def plan(ledger: Ledger) -> Plan:
            source = corrector(config)
            left = [one for one in starts if (one[0], source, self.number, one[1]) not in ledger.episodes]
            return FixedPlan((Job(self._tasks[name], sample) for name, sample in left), done=len(starts) - len(left))

        return self._run("corrections", teacher, fingerprint, plan, play)

    def seconds(self, what: str) -> float:
        return round(self._folder.stage(self._label(what)).seconds, 1)

    def _label(self, what: str) -> str:
        return f"round {self.number} {what}"

    @cached_property
    def _teacher(self) -> Arm:
        config, env, folder = self._config, self._env, self._folder
        return build_arm(TEACHER, config, env, folder, lambda: few_shot_exemplars(config, env, folder))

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
                mistake = mistakes.by_guide(guide, self._tasks[name], failed[name])
            else:
                mistake = mistakes.by_comparison(failed[name], successes[name])
            starts |= {(name, sample): one for sample, one in enumerate(mistakes.takeovers(failed[name], mistake))}
        return starts

    def _run(
        self,
        what: str,
        arm: Arm | None,
        fingerprint: Callable[[Episode], str | None],
        make_plan: Callable[[Ledger], Plan],
        play: Play,
    ) -> list[Episode]:
        """Play what the plan still asks for, and return all of this round's attempts, or all of its corrections."""
        config, folder, label = self._config, self._folder, self._label(what)

        def is_current(episode: Episode) -> bool | None:
            is_ours = episode.round == self.number and episode.is_correction == (what == "corrections")
            return episode.fingerprint == fingerprint(episode) if is_ours else None

        def ours() -> list[Episode]:
            return sorted(filter(is_current, ledger.episodes.values()), key=lambda one: one.key)

        async def run() -> None:
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(aclosing(grader))
                await grader.bring_up_to_date(ledger, tasks, self._observer)
                if not make_plan(ledger).take():
                    return
                stack.enter_context(folder.timing(label, resumed=bool(ours())))
                if model := await arm.open(config, folder, self._observer) if arm else None:
                    stack.push_async_callback(model.aclose)

                async def work(job: Job) -> Episode:
                    episode = await play(model, job)
                    episode.fingerprint = fingerprint(episode)
                    await grader.finish(episode, job.task, ledger)
                    return episode

                at_once = config.collect.concurrency
                await run_jobs(label, make_plan(ledger), work, self._observer, concurrency=at_once, earlier=ours())

        tasks, grader = list(self._tasks.values()), Grader(config, self._env, folder)
        ledger = Ledger(folder, None, is_current, renamer(tasks))
        ledger.open()
        run_to_end(run())
        if left := len(ledger.errors) + grader.unscored(ledger, tasks):
            raise ReactuneError(
                f"{label}: {counted(left, 'episode')} ended in an error or got no verdict. Run this command again."
            )
        episodes = ours()
        self._observer.note(
            f"{label.capitalize()}: {sum(bool(one.success) for one in episodes)} of {len(episodes)} succeeded."
        )
        return episodes
