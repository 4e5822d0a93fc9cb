"""Collecting episodes from the teacher and from the environment's guide."""

import time
from contextlib import aclosing
from functools import cached_property
from typing import Any

from reactune.agent.agent import Agent, run_guide, settings_identity, settings_to_match
from reactune.agent.grading import Grader, renamer, with_agreed_answers
from reactune.agent.lessons import split_tasks
from reactune.agent.runner import FixedPlan, Job, Plan, run_jobs, run_to_end
from reactune.config import Config
from reactune.data.folder import RunFolder, StageRecord
from reactune.data.ledger import Ledger
from reactune.data.records import Episode, Task
from reactune.data.text import counted, digest
from reactune.envs.base import Env
from reactune.errors import InputError
from reactune.events import Observer
from reactune.models import open_model
from reactune.stages.collect.adaptive import TargetPlan
from reactune.stages.collect.showcase import Showcase


class Collection:
    """Building one reads the folder. Nothing is written until `open`."""

    def __init__(
        self, config: Config, env: Env, folder: RunFolder, observer: Observer, *, run_code: bool = True
    ) -> None:
        """Without `run_code` the tools file is not loaded, and the prompt is taken to be as it was."""
        self._config, self._env, self._folder, self._observer = config, env, folder, observer
        self._tasks = {task.id: task for task in env.tasks.collect}
        self._grader = Grader(config, env, folder)
        as_it_was = {"the prompt": folder.stage("collect").settings.get("the prompt")}
        identity = self.agent.identity if run_code else settings_identity(env, config.agent) | as_it_was
        teacher = {"teacher.model": config.teacher.model, "teacher.revision": config.teacher.revision}
        self._greedy = identity | teacher
        self._sampled = self._greedy | {"collect.temperature": config.collect.temperature, "seed": config.seed}
        self._guided = [env.identity, config.agent.max_steps, config.agent.max_observation_chars]
        self.ledger = Ledger(folder, None, self._is_current, renamer(env.tasks.collect))

    @cached_property
    def agent(self) -> Agent:
        return Agent.build(self._env, self._config.agent, "few-shot")

    @property
    def episodes(self) -> list[Episode]:
        """Without those of practice, which share their file."""
        return [episode for episode in self.ledger.episodes.values() if not episode.round]

    @property
    def unscored(self) -> int:
        """How many episodes wait for a score, or have one by rules that have changed since."""
        return self._grader.unscored(self.ledger, self._scored_tasks())

    def _scored_tasks(self) -> list[Task]:
        tasks = list(self._env.tasks.by_id.values())
        by_agreement = self._config.score.unanswered == "agreement"
        return with_agreed_answers(tasks, self.ledger.episodes.values()) if by_agreement else tasks

    @property
    def has_new_settings(self) -> bool:
        return self._folder.stage("collect").settings != self._sampled

    def check_sources(self) -> None:
        config = self._config
        has_imports = any(episode.source == "import" for episode in self.ledger.episodes.values())
        if not (self._tasks or has_imports):
            raise InputError("No tasks. Give --tasks FILE, or set env.tasks.")
        if not (config.teacher.model or has_imports) and config.collect.teacher_tasks != 0:
            alone = " To learn from the guide alone, set collect.teacher_tasks to 0." * config.collect.guide
            raise InputError(f"No teacher. Give --model NAME, or set teacher.model.{alone}")
        if config.score.unanswered == "agreement" and (config.collect.samples < 2 or config.collect.target_successes):
            raise InputError(
                "Scoring by agreement needs collect.samples of 2 or more, and no collect.target_successes."
            )
        self._env.check_bulk_use()
        if config.collect.guide and self._env.guide is None:
            raise InputError("collect.guide is on, but only the built-in environments have a guide")

    def what_is_unscored(self) -> str | None:
        if not (unscored := self.unscored):
            return None
        return f"{counted(unscored, 'episode')} got no score ({self._grader.fault}). Run the same command to try again."

    def what_is_left(self) -> str | None:
        """The errors that another start would try again, if there are any."""
        if left := self.what_is_unscored():
            return left
        errors = list(self.ledger.errors.values())
        if not errors or not self._teacher_plan(self._teacher_episodes()).take():
            return None
        return (
            f"{counted(len(errors), 'episode')} ended in an error ({errors[-1].error}). See {self._folder.errors}. "
            "Run the same command to try them again."
        )

    def what_changed(self) -> str | None:
        """Why episodes in the folder no longer count, if any do not."""
        outdated = [episode for episode in self.ledger.outdated if episode.stop_reason != "error"]
        if not outdated:
            return None
        before = self._folder.stage("collect").settings
        changes = [
            _change(name, before[name], value)
            for name, value in self._sampled.items()
            if name in before and before[name] != value
        ]
        guided = any(episode.source == "guide" for episode in outdated) and not self._config.collect.guide
        cause = "; ".join(changes) or ("collect.guide is off" if guided else "their tasks changed or are gone")
        return f"{self._folder.path} has {counted(len(outdated), 'episode')} collected under other settings ({cause})."

    def open(self) -> None:
        """Adopt these settings as the folder's."""
        seconds = self._folder.stage("collect").seconds if self.ledger.episodes else 0.0
        self.ledger.open()
        self._folder.record_stage("collect", StageRecord(settings=self._sampled, seconds=seconds))

    def run(self) -> None:
        began, seconds, before = (time.monotonic(), self._folder.stage("collect").seconds, len(self.ledger.episodes))
        try:
            run_to_end(self._collect())
        finally:
            if len(self.ledger.episodes) > before:
                seconds += time.monotonic() - began
                self._folder.record_stage("collect", StageRecord(settings=self._sampled, seconds=seconds))
        new = len(self.ledger.episodes) - before
        self._observer.note(f"{counted(len(self.ledger.episodes), 'episode')} in {self._folder.episodes}, {new} new.")
        if misses := sum(step.fault == "not_recorded" for one in self.ledger.episodes.values() for step in one.steps):
            self._observer.note(
                f"Warning: {counted(misses, 'call')} had no recorded result. Such episodes are dropped."
            )

    def score(self) -> None:
        """Score what is in the folder, and collect nothing."""

        async def score() -> None:
            async with aclosing(self._grader):
                await self._score()

        run_to_end(score())

    async def _collect(self) -> None:
        async with aclosing(self._grader):
            await self._score()  # first, as the plan depends on which episodes are successes
            await self._from_teacher()
            if self._config.collect.guide:
                await self._from_guide()
            await self._score()

    async def _score(self) -> None:
        await self._grader.bring_up_to_date(self.ledger, self._scored_tasks(), self._observer)

    def jobs_left(self) -> list[Job]:
        """What the teacher would run, were every episode a success."""
        return list(iter(self._teacher_plan(self._teacher_episodes()).take, None))

    async def _from_teacher(self) -> None:
        config, settings = self._config, self._config.collect
        earlier = self._teacher_episodes()
        if not self._teacher_plan(earlier).take():
            return
        where, exemplars = "an API" if config.teacher.base_url else "this machine", self.agent.prompt.exemplars_shown
        self._observer.note(f"Teacher: {config.teacher.model}, on {where}, with {counted(exemplars, 'exemplar')}.")
        if config.score.unanswered == "skip" and not any(map(self._env.can_score, self._tasks.values())):
            self._observer.note("Warning: no task has an 'answer', so no episode will be scored or trained on.")
        showcase = Showcase(self._observer)
        model = open_model(config.teacher, context_tokens=config.agent.context_tokens, spending=self._folder.spending)
        async with aclosing(model):

            async def work(job: Job) -> Episode:
                episode = await self.agent.run(
                    model,
                    job.task,
                    source="teacher",
                    sample=job.sample,
                    temperature=settings.temperature if job.sample else 0.0,
                    seed=config.seed,
                    on_step=showcase.started(job),
                )
                episode.fingerprint = self._fingerprint(job.task, episode)
                await self._grader.finish(episode, job.task, self.ledger)
                showcase.ended(job, episode)
                return episode

            plan = self._teacher_plan(earlier)
            label = "successes" if settings.target_successes else "episodes"
            await run_jobs(label, plan, work, self._observer, concurrency=settings.concurrency, earlier=earlier)
        if settings.target_successes and plan.done < plan.total:
            self._observer.note(f"Only {plan.done} of {plan.total} successes. Raise collect.samples for more.")

    def _teacher_episodes(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.source == "teacher"]

    def _first_tasks(self, count: int | None) -> list[Task]:
        """This shard's part of the first `count` of all the tasks."""
        return [task for task in list(self._tasks.values())[:count] if self._folder.shard.has(task.id)]

    def _teacher_plan(self, earlier: list[Episode]) -> Plan:
        settings = self._config.collect
        tasks = self._first_tasks(settings.teacher_tasks if self._config.teacher.model else 0)
        if settings.target_successes:
            split = split_tasks(self._config, self._env)
            usable = [task for task in tasks if not split.overlaps(task.wording, task.group)]
            target = self._folder.shard.part_of(settings.target_successes)
            return TargetPlan(usable, settings.samples, target, earlier)
        jobs = [Job(task, sample) for sample in range(settings.samples) for task in tasks]
        left = [job for job in jobs if (job.task.id, "teacher", 0, job.sample) not in self.ledger.episodes]
        return FixedPlan(left, done=len(jobs) - len(left))

    async def _from_guide(self) -> None:
        covered = {one.task_id for one in self.episodes if one.success or one.source == "guide"}
        jobs = [Job(task) for task in self._first_tasks(self._config.collect.guide_tasks) if task.id not in covered]

        async def work(job: Job) -> Episode:
            episode = await run_guide(self._env, job.task, self._config.agent)
            episode.fingerprint = self._fingerprint(job.task, episode)
            self.ledger.add(episode)
            return episode

        if jobs:
            await run_jobs("guide", FixedPlan(jobs), work, self._observer, concurrency=self._config.collect.concurrency)

    def _fingerprint(self, task: Task, episode: Episode) -> str:
        if episode.source == "guide":
            return digest(self._guided, self._env.task_identity(task))
        settings = self._sampled if episode.sample else self._greedy
        return digest(settings | settings_to_match(episode, self._config.agent), self._env.task_identity(task))

    def _is_current(self, episode: Episode) -> bool | None:
        if episode.round:
            return None
        if episode.fingerprint is None or episode.source not in ("teacher", "guide"):
            return True
        task = self._tasks.get(episode.task_id)
        if task is None or (episode.source == "guide" and not self._config.collect.guide):
            return False
        return episode.fingerprint == self._fingerprint(task, episode)


def _change(name: str, before: Any, now: Any) -> str:
    is_digest = name in ("the prompt", "env.tools", "env.pages")
    return f"{name} changed" if is_digest else f"{name} was {before}, and is now {now}"
