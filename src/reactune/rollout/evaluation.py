"""One arm on its share of the held-out tasks."""

from collections.abc import Iterable, Mapping
from functools import partial

from reactune.core.errors import ReactuneError
from reactune.core.records import Episode, Task
from reactune.core.text import digest
from reactune.rollout.agent import settings_to_match
from reactune.rollout.arms import SERVED, Arm
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Driver
from reactune.rollout.grading import renamer
from reactune.rollout.plans import FixedPlan, Job
from reactune.store.ledger import Ledger


class Evaluation:
    def __init__(self, arm: Arm, tasks: list[Task], run: RunContext, *, whole: bool = False) -> None:
        """With `whole`, no `compare.subsets` applies."""
        self.arm, self._run, config = arm, run, run.config
        self._env, self._identity = arm.agent.env, arm.agent.identity
        self._identity |= {"seed": config.seed} if arm.agent.strategy.with_vote else {}
        known = [*self._env.tasks.held_out, *tasks]
        self._held_out = {task.id: task for task in known}
        # One seeded order, so that a subset is a fair sample, and a larger one holds every smaller one.
        shuffled = sorted(tasks, key=lambda task: digest("subset", config.seed, task.id))
        subsets = {} if whole else config.compare.subsets
        chosen = shuffled[: subsets.get(arm.name, subsets.get(arm.base))]
        self._tasks = [task for task in chosen if run.folder.shard.has(task.id)]
        self._ledger = Ledger(run.folder, arm.name, self._is_current, renamer(known))
        self._driver = Driver(run.but(env=self._env), self._ledger, self._fingerprint)

    def episodes(self) -> list[Episode] | None:
        """One for each task, or None while any is missing."""
        by_task = {one.task_id: one for one in (*self._ledger.errors.values(), *self._ledger.episodes.values())}
        if all(task.id in by_task for task in self._tasks):
            return [by_task[task.id] for task in self._tasks]
        if by_task or self._ledger.outdated:
            self._run.observer.note(f"{self.arm.name} is unfinished or out of date, and is left out of the report.")
        return None

    @property
    def unscored(self) -> int:
        return self._driver.unscored(self._tasks)

    @property
    def finished(self) -> dict[str, Episode]:
        return {episode.task_id: episode for episode in self._ledger.episodes.values()}

    def check_whole(self) -> None:
        if left := self._driver.what_is_left(self._tasks):
            raise ReactuneError(f"{self.arm.name}: {left}")

    def run(
        self,
        *,
        only_score: bool = False,
        voted: Mapping[str, Episode] | None = None,
        others: Iterable["Evaluation"] = (),
    ) -> None:
        """`voted` holds this model's `cot-sc` episodes, by task. Of the `others`, one may have the same student."""
        run, name = self._run, self.arm.name
        self._ledger.open()
        twins = [one for one in others if self.arm.student and SERVED not in (one.arm.base, self.arm.base)]
        for episode in (episode for one in twins for episode in one.finished.values()):
            if episode.key not in self._ledger.episodes and self._is_current(episode):
                self._ledger.add(episode.model_copy())
        done = self.finished
        left = [] if only_score else [task for task in self._tasks if task.id not in done]
        if not (left or self.unscored):
            run.observer.note(f"{name} is up to date.")
            return
        plan = FixedPlan(
            (Job(task, voted=(voted or {}).get(task.id)) for task in left), done=len(self._tasks) - len(left)
        )
        with run.folder.timing(name, resumed=bool(done)):
            self._driver.score(self._tasks)
            player = partial(self.arm.playing, run, evaluated=True)
            self._driver.play(name, plan, player, run.config.compare.concurrency, earlier=self.finished.values())

    def _fingerprint(self, episode: Episode) -> str:
        arm = self.arm
        agent = self._identity | settings_to_match(episode, arm.agent.config)
        model = self._run.config.student_server.model if arm.base == SERVED else arm.model.model
        own = digest(agent, model, arm.model.revision, arm.student and arm.student.fingerprint)
        return digest(own, self._env.task_identity(self._held_out[episode.task_id]))

    def _is_current(self, episode: Episode) -> bool:
        return episode.task_id in self._held_out and episode.fingerprint == self._fingerprint(episode)
