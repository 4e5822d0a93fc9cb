"""Learning from the student's own attempts: each method in turn, and then the choice among their students."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from reactune.agent.arms import Arm, build_arm, tuned_arm
from reactune.agent.grading import with_agreed_answers
from reactune.agent.lessons import further_lessons, lessons, split_tasks
from reactune.agent.student import Student
from reactune.config import SFT, Config, round_name
from reactune.config.fingerprints import shaping
from reactune.data.files import read_record, write_record
from reactune.data.folder import RunFolder
from reactune.data.ledger import read_episodes
from reactune.data.records import Episode, Task
from reactune.data.report import Candidate, PracticeResult
from reactune.data.tasks import sample
from reactune.data.text import digest
from reactune.envs.base import Env
from reactune.errors import InputError
from reactune.events import Observer
from reactune.stages.collect.attempts import Round, check_corrector
from reactune.stages.collect.filtering import filter_folder
from reactune.stages.compare.evaluation import Evaluation
from reactune.stages.compare.stage import Evaluations
from reactune.stages.train import further
from reactune.stages.train.course import Course, copy_student, student_setup


@dataclass(frozen=True)
class Cost:
    attempts: int = 0
    teacher_tokens: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


class Practice:
    """Every step skips what is done, so running it again resumes it."""

    def __init__(self, config: Config, env: Env, folder: RunFolder, observer: Observer) -> None:
        self._config, self._env, self._folder, self._observer = config, env, folder, observer
        self._split = split_tasks(config, env)
        self._candidates: dict[str, Candidate] = {}
        self._validations: list[Evaluation] = []

    def check(self) -> None:
        """What can be told before any student exists."""
        config = self._config
        if config.practice.corrects:
            check_corrector(config, self._env)
        if student_setup(config, self._env, None)[0].strategy.with_vote:
            raise InputError(f"practice.methods needs one attempt per episode, and {config.agent.strategy} votes.")
        if config.score.unanswered != "agreement":
            for tasks in self._split.trainable, self._split.validation:
                self._scorable(tasks)

    def is_outdated(self) -> bool:
        path = self._folder.practice
        return not path.exists() or read_record(path, PracticeResult).fingerprint != self._fingerprint()

    def run(self) -> Path:
        """Go on from the student `sft`, and copy the best on validation into the place of the main one."""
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
            self._train("dpo", SFT, played, lambda course: further.on_preferences(course, attempts))
        if "grpo" in methods:
            self._train("grpo", SFT, played, lambda course: further.by_reinforcement(course, attempts, self._tasks))

        chosen = max(self._candidates, key=lambda name: self._candidates[name].validation.successes)
        self._observer.heading(f"Choose {chosen}")
        place = copy_student(self._folder, chosen, None, self._observer)
        result = PracticeResult(fingerprint=self._fingerprint(), candidates=self._candidates, chosen=chosen)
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
        return Round(number, self._arm(player), self._tasks, self._config, self._folder, self._observer)

    def _attempt(self, this: Round) -> tuple[list[Episode], Cost]:
        attempts = this.attempt()
        return attempts, Cost(len(attempts), seconds=this.seconds("attempts"))

    def _correct(self, this: Round, attempts: Sequence[Episode]) -> Cost:
        made = this.correct(attempts, lessons(self._config, self._folder, None))
        return Cost(teacher_tokens=sum(one.usage.total for one in made), seconds=this.seconds("corrections"))

    def _imitate(self, number: int, course: Course, *, own: bool, corrected: bool) -> Path:
        episodes = further_lessons(self._config, self._folder, number, own=own, corrected=corrected)
        return further.on_episodes(course, episodes)

    def _train(self, name: str, after: str, cost: Cost, method: Callable[[Course], Path]) -> Cost:
        """Return the cost so far."""
        self._observer.heading(f"Train {name}")
        filter_folder(self._config, self._split, self._folder, force=False)
        course = Course(self._config, self._env, self._folder, self._observer, name, after)
        if (student := Student.load(method(course))) != course.parent:
            training = student.training
            cost += Cost(training.rows if training.objective == "grpo" else 0, seconds=training.seconds)
        self._validate(name, cost)
        return cost

    def _validate(self, name: str, cost: Cost) -> None:
        from reactune.stages.compare.summary import rate_of, solved

        config, arm = self._config, self._arm(name)
        tasks = sample(self._scorable(self._split.validation), config.practice.validation_tasks, config.seed)
        arm = replace(arm, name=f"{arm.name}+validation")
        evaluation = Evaluation(arm, tasks, config, self._folder, self._observer, whole=True)
        evaluation.run(others=self._validations)
        self._validations.append(evaluation)
        Evaluations(tasks, {}, ran=[evaluation]).check_whole(self._folder)
        rate = rate_of([solved(one) for one in evaluation.episodes() or ()])
        self._candidates[name] = Candidate(validation=rate, **vars(cost))
        self._observer.note(f"{name} solves {rate.successes} of {rate.n} validation tasks.")

    def _arm(self, variant: str) -> Arm:
        return build_arm(tuned_arm(variant), self._config, self._env, self._folder, list)

    @cached_property
    def _tasks(self) -> list[Task]:
        return sample(self._scorable(self._split.trainable), None, self._config.seed)

    def _scorable(self, tasks: list[Task]) -> list[Task]:
        if self._config.score.unanswered == "agreement":
            tasks = with_agreed_answers(tasks, read_episodes(self._folder.episodes))
        if not (scorable := list(filter(self._env.can_score, tasks))):
            raise InputError("Practice needs training tasks that can be scored. Give them answers, or set a judge.")
        return scorable

    def _fingerprint(self) -> str:
        config, first = self._config, Student.find(self._folder.student(SFT))
        sections = [shaping(name, getattr(config, name)) for name in ("practice", "dpo", "grpo")]
        return digest(first and first.fingerprint, sections)
