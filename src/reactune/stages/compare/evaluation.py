"""One arm on its share of the held-out tasks."""

from collections.abc import Iterable, Mapping
from contextlib import aclosing

from reactune.agent.agent import settings_to_match
from reactune.agent.arms import SERVED, Arm
from reactune.agent.grading import Grader, renamer
from reactune.agent.runner import FixedPlan, Job, run_jobs, run_to_end
from reactune.config import Config
from reactune.data.folder import RunFolder
from reactune.data.ledger import Ledger
from reactune.data.records import Episode, Task
from reactune.data.text import digest
from reactune.events import Observer


class Evaluation:
    def __init__(
        self, arm: Arm, tasks: list[Task], config: Config, folder: RunFolder, observer: Observer, *, whole: bool = False
    ) -> None:
        """With `whole`, no `compare.subsets` applies."""
        self.arm, self._config, self._folder, self._observer = arm, config, folder, observer
        self._env, self._identity = arm.agent.env, arm.agent.identity
        self._identity |= {"seed": config.seed} if arm.agent.strategy.with_vote else {}
        known = [*self._env.tasks.held_out, *tasks]
        self._held_out = {task.id: task for task in known}
        # One seeded order, so that a subset is a fair sample, and a larger one holds every smaller one.
        shuffled = sorted(tasks, key=lambda task: digest("subset", config.seed, task.id))
        subsets = {} if whole else config.compare.subsets
        self._tasks = [
            task for task in shuffled[: subsets.get(arm.name, subsets.get(arm.base))] if folder.shard.has(task.id)
        ]
        self._grader = Grader(config, self._env, folder)
        self._ledger = Ledger(folder, arm.name, self._is_current, renamer(known))

    def episodes(self) -> list[Episode] | None:
        """One for each task, or None while any is missing."""
        by_task = {one.task_id: one for one in (*self._ledger.errors.values(), *self._ledger.episodes.values())}
        if all(task.id in by_task for task in self._tasks):
            return [by_task[task.id] for task in self._tasks]
        if by_task or self._ledger.outdated:
            self._observer.note(f"{self.arm.name} is unfinished or out of date, and is left out of the report.")
        return None

    @property
    def errors(self) -> int:
        return len(self._ledger.errors)

    @property
    def unscored(self) -> int:
        return self._grader.unscored(self._ledger, self._tasks)

    @property
    def finished(self) -> dict[str, Episode]:
        return {episode.task_id: episode for episode in self._ledger.episodes.values()}

    def run(
        self,
        *,
        only_score: bool = False,
        voted: Mapping[str, Episode] | None = None,
        others: Iterable["Evaluation"] = (),
    ) -> None:
        """`voted` holds this model's `cot-sc` episodes, by task. Of the `others`, one may have the same student."""
        name = self.arm.name
        self._ledger.open()
        twins = [one for one in others if self.arm.student and SERVED not in (one.arm.base, self.arm.base)]
        for episode in (episode for one in twins for episode in one.finished.values()):
            if episode.key not in self._ledger.episodes and self._is_current(episode):
                self._ledger.add(episode.model_copy())
        done = self.finished
        jobs = [] if only_score else [Job(task) for task in self._tasks if task.id not in done]
        if not (jobs or self.unscored):
            self._observer.note(f"{name} is up to date.")
            return
        with self._folder.timing(name, resumed=bool(done)):
            run_to_end(self._run(jobs, voted or {}))
        if self.unscored:
            self._observer.note(f"The judge failed: {self._grader.fault}")

    async def _run(self, jobs: list[Job], voted: Mapping[str, Episode]) -> None:
        arm, config = self.arm, self._config

        async def work(job: Job) -> Episode:
            held = voted.get(job.task.id)
            episode = await arm.agent.run(
                model, job.task, source=arm.source, arm=arm.name, seed=config.seed, voted=held
            )
            episode.fingerprint = self._fingerprint(job.task, episode)
            await self._grader.finish(episode, job.task, self._ledger)
            return episode

        async with aclosing(self._grader):
            await self._grader.bring_up_to_date(self._ledger, self._tasks, self._observer)
            if not jobs:
                return
            plan, earlier = FixedPlan(jobs, done=len(self._tasks) - len(jobs)), list(self._ledger.episodes.values())
            async with aclosing(await arm.open(config, self._folder, self._observer)) as model:
                at_once = config.compare.concurrency
                await run_jobs(arm.name, plan, work, self._observer, concurrency=at_once, earlier=earlier)

    def _fingerprint(self, task: Task, episode: Episode) -> str:
        arm = self.arm
        agent = self._identity | settings_to_match(episode, arm.agent.config)
        model = self._config.student_server.model if arm.base == SERVED else arm.model.model
        own = digest(agent, model, arm.model.revision, arm.student and arm.student.fingerprint)
        return digest(own, self._env.task_identity(task))

    def _is_current(self, episode: Episode) -> bool:
        task = self._held_out.get(episode.task_id)
        return task is not None and episode.fingerprint == self._fingerprint(task, episode)
