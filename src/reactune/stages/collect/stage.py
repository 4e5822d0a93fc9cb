"""Collecting episodes from the teacher and from the environment's guide."""

from functools import cached_property, partial

from reactune.core.errors import InputError
from reactune.core.records import Episode, Task
from reactune.core.redaction import redact_task
from reactune.core.text import counted
from reactune.envs.safeguards import can_run
from reactune.envs.tools_env import ToolsEnv
from reactune.evaluation.arms import TEACHER, Arm, guide_playing
from reactune.models.api.meter import Allowance
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Driver
from reactune.rollout.grading import renamer
from reactune.rollout.plans import FixedPlan, Job, Plan, TargetPlan
from reactune.rollout.showcase import Showcase
from reactune.staleness import COLLECT, CollectionFingerprints
from reactune.store.ledger import Ledger
from reactune.synthesis.backwards import composing, conversation_ids
from reactune.synthesis.material import Material
from reactune.synthesis.new_tasks import attempts_at_a_new_task, write_tasks


class Collection:
    """Building one reads the folder. Nothing is written until `open`."""

    def __init__(self, run: RunContext, *, run_code: bool = True, on_disk: bool = False) -> None:
        """Without `run_code` the tools file is not loaded, and the prompt is judged by what else goes into it."""
        config, env, folder = run.config, run.env, run.folder
        self._run, self._config, self._env, self._folder = run, config, env, folder
        self._tasks = {task.id: task for task in env.tasks.collect}
        self.fingerprints = CollectionFingerprints(run, self.agent if run_code else None)
        self.ledger = Ledger(folder, None, self.fingerprints.is_current, renamer(env.tasks.collect), on_disk=on_disk)
        self._driver = Driver(run, self.ledger, self.fingerprints.of)

    @cached_property
    def agent(self) -> Agent:
        return Agent.build(self._env, self._config.agent, "few-shot")

    @property
    def episodes(self) -> list[Episode]:
        """Without those of practice, which share their file."""
        return [episode for episode in self.ledger.episodes.values() if not episode.round]

    def _scored_tasks(self) -> list[Task]:
        tasks = [task for task in self._env.tasks.by_id.values() if not task.logged_answer]
        return self._run.as_agreed(tasks, self.ledger.episodes.values)

    def check_sources(self) -> None:
        config = self._config
        has_imports = any(episode.source == "import" for episode in self.ledger.episodes.values())
        if not (self._tasks or has_imports or config.collect.new_tasks):
            raise InputError(
                "No tasks. Give --tasks FILE, or set env.tasks or env.logs. "
                "To have the teacher write some, set collect.new_tasks to a number such as 200."
            )
        self._check_synthesis()
        if not (config.teacher.model or has_imports) and config.collect.teacher_tasks != 0:
            alone = " To learn from the guide alone, set collect.teacher_tasks to 0." if config.collect.guide else ""
            raise InputError(f"No teacher. Give --model NAME, or set teacher.model.{alone}")
        if config.score.unanswered == "agreement" and (config.collect.samples < 2 or config.collect.target_successes):
            raise InputError(
                "Scoring by agreement needs collect.samples of 2 or more, and no collect.target_successes."
            )
        self._run.check_playable()
        if (job := self._teacher_plan().take()) and not can_run(self._env, job.task):
            raise InputError("The teacher needs tools that run, and these are known only from a log. Set env.tools.")
        if config.collect.guide and self._env.guide is None:
            raise InputError("collect.guide is on, but this environment has no guide")

    def _check_synthesis(self) -> None:
        config, env = self._config, self._env
        if not (name := next((one for one in ("new_tasks", "backwards") if getattr(config.collect, one)), None)):
            return
        if not (isinstance(env, ToolsEnv) and env.toolbox.tools):
            raise InputError(f"collect.{name} needs your own tools, which it runs. Set env.tools or env.mcp.")
        if env.settings.results == "replay":
            raise InputError(f"collect.{name} makes new calls, and env.results is replay. Set it to live or record.")
        if not config.teacher.model:
            raise InputError(f"collect.{name} needs a teacher to write. Give --model NAME, or set teacher.model.")
        if config.collect.new_tasks and config.collect.target_successes and not config.judge.model:
            raise InputError("New tasks are scored by agreement, so collect.target_successes needs judge.model.")

    def what_is_left(self) -> str | None:
        """What another start would try again, if anything."""
        return self._driver.what_is_left(
            self._scored_tasks(), errors=self._teacher_plan().has_jobs or bool(self.conversations_left())
        )

    def what_changed(self) -> str | None:
        """Why episodes in the folder no longer count, if any do not."""
        outdated = [episode for episode in self.ledger.outdated if episode.stop_reason != "error"]
        if not outdated:
            return None
        cause = self.fingerprints.why(outdated)
        return f"{self._folder.path} has {counted(len(outdated), 'episode')} collected under other settings ({cause})."

    def open(self, *, replace: bool) -> None:
        """Adopt these settings as the folder's. Episodes from others are an error, unless `replace` moves them."""
        if change := self.what_changed():
            if not replace:
                raise InputError(f"{change} Use another --out, or add --replace to move them to {self.ledger.aside}.")
            self._run.observer.note(f"{change} They move to {self.ledger.aside}, and come back if those settings do.")
        seconds = self._folder.stage(COLLECT).seconds if self.ledger.episodes else 0.0
        own = [task for task in self._tasks.values() if task.system or task.tools]
        self._folder.share(redact_task(task, self._env.redact) if self._env.redact else task for task in own)
        self.ledger.open()
        self.fingerprints.record(seconds)

    def bring_up_to_date(self, *, run_code: bool) -> None:
        """For the later stages: episodes from other settings are an error, and stale scores are renewed."""
        config, renew = self._config, f"reactune collect --out {self._folder.path}"
        if change := self.what_changed():
            raise InputError(f"{change} Go back to those settings, or collect anew: {renew} --replace")
        if not (stale := self._driver.grader.stale(self.ledger, self._scored_tasks())):
            return
        needs_code = config.score.function or getattr(config.env, "redact", None)
        if run_code or not (needs_code or any(self._env.scoring.needs_judge(task) for _, task in stale)):
            self.open(replace=False)
            self.score()
        elif scored := sum(self.ledger.episodes[key].success is not None for key, _ in stale):
            raise InputError(
                f"{counted(scored, 'episode')} must be scored again, as a task or the scorer has changed. That takes "
                f"your code or the judge, which `filter` does not run: {renew}"
            )

    def score(self) -> None:
        self._driver.score(self._scored_tasks())

    def run(self) -> None:
        before, note = len(self.ledger.episodes), self._run.observer.note
        self.score()  # first, as the plan depends on which episodes are successes
        self._from_teacher()
        if self._config.collect.guide:
            self._from_guide()
        self.score()
        # Last, as both go by what the other episodes lack. A shard sees only a part of those.
        if self._folder.whole is self._folder:
            self._from_new_tasks()
            self._work_backwards()
        stored = self.ledger.episodes.values()
        note(f"{counted(len(stored), 'episode')} in {self._folder.episodes}, {len(stored) - before} new.")
        if misses := sum(step.fault == "not_recorded" for one in stored for step in one.steps):
            note(f"Warning: {counted(misses, 'call')} had no recorded result. Such episodes are dropped.")

    def jobs_left(self) -> list[Job]:
        """What the teacher would run, were every episode a success."""
        return list(iter(self._teacher_plan().take, None))

    def conversations_left(self) -> list[str]:
        """The ids of those that the teacher has yet to work backwards."""
        names = conversation_ids(self._config.collect.backwards)
        return [name for name in names if (name, "synthetic", 0, 0) not in self.ledger.episodes]

    def _from_new_tasks(self) -> None:
        if write_tasks(self._run, self.ledger.episodes.values()):
            self._tasks = {task.id: task for task in self._env.tasks.collect}
            self.fingerprints.add(self._tasks.values())
            self._from_teacher()
            self.score()

    def _work_backwards(self) -> None:
        settings = self._config.collect
        if not (jobs := [Job(Task(id=name)) for name in self.conversations_left()]):
            return
        composer = partial(composing, self._run, Material(self._run, self.ledger.episodes.values()))
        plan = FixedPlan(jobs, done=settings.backwards - len(jobs))
        with self._folder.timing(COLLECT, resumed=True):
            self._driver.play("backwards", plan, composer, settings.concurrency, allowance=self._allowance())

    def _from_teacher(self) -> None:
        config, settings, note, plan = self._config, self._config.collect, self._run.observer.note, self._teacher_plan()
        if not plan.has_jobs:
            return
        where, exemplars = "an API" if config.teacher.base_url else "this machine", self.agent.prompt.exemplars_shown
        note(f"Teacher: {config.teacher.model}, on {where}, with {counted(exemplars, 'exemplar')}.")
        if config.score.unanswered == "skip" and not any(
            task.written or self._env.scoring.can_score(task) for task in self._tasks.values()
        ):
            note("Warning: no task has an 'answer', so no episode will be scored or trained on.")
        label = "successes" if settings.target_successes else "episodes"
        teacher = partial(Arm(TEACHER, self.agent, config.teacher).playing, self._run)
        earlier, showcase, allowance = self._taught(), Showcase(self._run.observer), self._allowance()
        with self._folder.timing(COLLECT, resumed=True):
            self._driver.play(
                label, plan, teacher, settings.concurrency, earlier=earlier, showcase=showcase, allowance=allowance
            )
        if settings.target_successes and plan.done < plan.total:
            note(f"Only {plan.done} of {plan.total} successes. Raise collect.samples for more.")

    def _allowance(self) -> Allowance:
        return Allowance(self._config.teacher, self._folder.spending)

    def _taught(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.source == "teacher"]

    def _first_tasks(self, count: int | None) -> list[Task]:
        """This shard's part of the first `count` of the user's tasks, and of all that the teacher wrote."""
        own = [task for task in self._tasks.values() if not task.written]
        written = [task for task in self._tasks.values() if task.written]
        return [task for task in own[:count] + written if self._folder.shard.has(task.id)]

    def _teacher_plan(self) -> Plan:
        def job(task: Task, sample: int) -> Job:
            return Job(task, sample, temperature=settings.temperature if sample else 0.0)

        settings = self._config.collect
        tasks = self._first_tasks(settings.teacher_tasks if self._config.teacher.model else 0)
        if settings.target_successes:
            split, target = self._run.split, self._folder.shard.part_of(settings.target_successes)
            usable = [task for task in tasks if not split.overlaps(task.question_key, task.group)]
            return TargetPlan(usable, settings.samples, target, self._taught(), job=job)
        attempts = attempts_at_a_new_task(self._config)
        jobs = [job(task, sample) for sample in range(settings.samples) for task in tasks]
        jobs += [job(task, sample) for sample in range(settings.samples, attempts) for task in tasks if task.written]
        left = [one for one in jobs if (one.task.id, "teacher", 0, one.sample) not in self.ledger.episodes]
        return FixedPlan(left, done=len(jobs) - len(left))

    def _from_guide(self) -> None:
        settings = self._config.collect
        covered = {one.task_id for one in self.episodes if one.success or one.source == "guide"}
        if jobs := [Job(task) for task in self._first_tasks(settings.guide_tasks) if task.id not in covered]:
            with self._folder.timing(COLLECT, resumed=True):
                self._driver.play("guide", FixedPlan(jobs), partial(guide_playing, self._run), settings.concurrency)
