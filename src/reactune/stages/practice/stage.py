"""Learning from the student's own attempts: each method in turn, and then the choice among their students."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from reactune.config.schema import SFT, round_name
from reactune.core.errors import InputError
from reactune.core.files import write_record
from reactune.core.records import Episode, Task
from reactune.core.tasks import sample
from reactune.evaluation.arms import Arm, Study, build_arm, tuned_arm
from reactune.evaluation.clusters import TaskClusters
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.report import Candidate, PracticeResult
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job
from reactune.stages.practice import objectives
from reactune.stages.practice.rounds import Round, check_corrector
from reactune.staleness import practice_fingerprint
from reactune.student.card import Student
from reactune.student.setup import Setup, student_agent
from reactune.student.training_set import practice_episodes, training_episodes
from reactune.student.versions import copy_student


@dataclass(frozen=True)
class Cost:
    attempts: int = 0
    teacher_tokens: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(operator.add, astuple(self), astuple(other)))


class Practice:
    """Every step skips what is done, so running it again resumes it."""

    def __init__(self, run: RunContext, refilter: Callable[[], object]) -> None:
        """`refilter` passes the episodes that practice has added through the filters."""
        self._run, self._refilter, self._split = run, refilter, run.split
        self._config, self._env, self._folder, self._observer = run.config, run.env, run.folder, run.observer
        self._candidates: dict[str, Candidate] = {}
        self._validations: list[Evaluation] = []

    def check(self) -> None:
        """What can be told before any student exists."""
        config = self._config
        self._run.check_playable()
        if config.practice.corrects:
            check_corrector(config, self._env)
        if student_agent(config, self._env, None)[0].strategy.with_vote:
            raise InputError(f"practice.methods needs one attempt per episode, and {config.agent.strategy} votes.")
        if config.score.unanswered != "agreement":
            for tasks in self._split.trainable, self._split.validation:
                self._scorable(tasks)

    def run(self, variant: str | None) -> Path:
        """Go on from the student `sft`, and copy the best on validation into the place of `variant`."""
        methods = self._config.practice.methods
        self._validate(SFT, Cost())
        first = self._round(1, SFT)
        attempts, played = self._attempt(first)
        if "corrections" in methods:
            cost = played + self._correct(first, attempts)
            self._train("corrections", SFT, cost, partial(self._imitate, 1, own=False, corrected=True))
        if "rounds" in methods:
            self._rounds(first, attempts, played)
        if "dpo" in methods:
            self._train("dpo", SFT, played, lambda setup: objectives.on_preferences(setup, attempts))
        if "grpo" in methods:
            self._train("grpo", SFT, played, lambda setup: objectives.by_reinforcement(setup, attempts, self._tasks))

        chosen = max(self._candidates, key=lambda name: self._candidates[name].validation.successes)
        self._observer.heading(f"Choose {chosen}")
        place = copy_student(self._folder, chosen, variant, self._observer)
        result = PracticeResult(fingerprint=practice_fingerprint(self._run), candidates=self._candidates, chosen=chosen)
        write_record(self._folder.practice, result)
        return place

    def _rounds(self, this: Round, attempts: Sequence[Episode], cost: Cost) -> None:
        settings, last = self._config.practice, SFT
        for number in range(1, settings.rounds + 1):
            if number > 1:
                this = self._round(number, last)
                attempts, played = self._attempt(this)
                cost += played
            if settings.correct_rounds:
                cost += self._correct(this, attempts)
            imitate = partial(self._imitate, number, own=True, corrected=settings.correct_rounds)
            cost = self._train(round_name(number), last, cost, imitate)
            last = round_name(number)

    def _round(self, number: int, player: str) -> Round:
        self._observer.heading(f"Round {number}")
        kept = self._folder.read(self._folder.kept) if self._config.practice.tasks == "unsolved" else ()
        done = {one.task_id for one in kept if one.success and one.round < number}
        return Round(number, self._arm(player), [task for task in self._tasks if task.id not in done], self._run)

    def _attempt(self, this: Round) -> tuple[list[Episode], Cost]:
        attempts = this.attempt()
        return attempts, Cost(len(attempts), seconds=this.seconds("attempts"))

    def _correct(self, this: Round, attempts: Sequence[Episode]) -> Cost:
        made = this.correct(attempts, training_episodes(self._config, self._folder, None))
        return Cost(teacher_tokens=sum(one.usage.total for one in made), seconds=this.seconds("corrections"))

    def _imitate(self, number: int, setup: Setup, *, own: bool, corrected: bool) -> Path:
        episodes = practice_episodes(self._config, self._folder, number, own=own, corrected=corrected)
        return objectives.on_episodes(setup, episodes)

    def _train(self, name: str, after: str, cost: Cost, method: Callable[[Setup], Path]) -> Cost:
        """Return the cost so far."""
        self._observer.heading(f"Train {name}")
        self._refilter()
        setup = Setup(self._run, name, after)
        if (student := Student.load(method(setup))) != setup.parent:
            summary = student.training
            cost += Cost(summary.rows if summary.objective == "grpo" else 0, seconds=summary.seconds)
        self._validate(name, cost)
        return cost

    def _validate(self, name: str, cost: Cost) -> None:

        config, arm = self._config, self._arm(name)
        tasks = sample(self._scorable(self._split.validation), config.practice.validation_tasks, config.seed)
        arm = replace(arm, study=Study.VALIDATION)
        evaluation = Evaluation(arm, list(map(Job, tasks)), self._run, whole=True)
        evaluation.run(others=self._validations)
        self._validations.append(evaluation)
        evaluation.check_whole()
        rate = TaskClusters(job.task for job in evaluation.jobs).rate(evaluation.episodes() or ())
        self._candidates[name] = Candidate(validation=rate, **vars(cost))
        self._observer.note(f"{name} solves {rate.successes} of {rate.n} validation tasks.")

    def _arm(self, variant: str) -> Arm:
        return build_arm(tuned_arm(variant), self._run)

    @cached_property
    def _tasks(self) -> list[Task]:
        return sample(self._scorable(self._split.trainable), None, self._config.seed)

    def _scorable(self, tasks: list[Task]) -> list[Task]:
        if not (scorable := self._run.scorable(tasks)):
            raise InputError(
                "Practice needs training tasks that can be scored, by answers or a judge, and tools that run."
            )
        return scorable
