"""What the held-out side can be judged by: tasks to play and score, and logged conversations to replay."""

from collections.abc import Callable
from dataclasses import dataclass

from reactune.core.records import Episode, Task
from reactune.core.text import digest
from reactune.evaluation.arms import CASCADE, RANDOM
from reactune.evaluation.replay import target_turns
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job
from reactune.store.folder import PROMOTION
from reactune.student.card import Student

CHOOSING_SHARE = 1 / 3
"""Of the tasks that are set apart, those on which a new student is chosen. A bound from these would flatter it."""


def has_cascade(run: RunContext) -> bool:
    """Whether a part of the held-out tasks is, or has been, used to choose a threshold or a student."""
    config, folder = run.config, run.folder.whole
    is_named = not {CASCADE, RANDOM}.isdisjoint(config.compare.arms or ())
    return is_named or bool(config.record.base_url) or folder.cascade.exists() or PROMOTION in folder.stages()


def was_promoted(run: RunContext) -> bool:
    """Whether the student in use won its place on some of the tasks that are set apart."""
    folder = run.folder.whole
    student = Student.find(folder.student(None))
    return bool(student and student.fingerprint in folder.stage(PROMOTION).settings.get("promoted", ()))


@dataclass(frozen=True)
class HeldOut:
    everything: list[Task]
    tasks: list[Task]
    """Those that can be played and scored."""
    imported: list[Episode]
    conversations: list[Job]
    """Those of a log that are worth agreeing with."""
    family: Callable[[Task], str]

    @classmethod
    def of(cls, run: RunContext) -> "HeldOut":
        split, limit = run.env.tasks, run.config.agent.max_observation_chars
        by_id = {task.id: task for task in split.held_out}
        imported = (one for one in run.folder.read(run.folder.episodes) if one.source == "import")
        # A conversation that a student had a part in does not show what the logged agent would have done.
        own = (one for one in imported if all(step.author != "student" for step in one.steps))
        episodes = sorted(
            (one for one in own if one.task_id in by_id and split.holds_out(one)), key=lambda one: one.key
        )
        conversations = [
            Job(_as_it_opened(by_id[one.task_id], one), one.sample, logged=one)
            for one in episodes
            # To agree with a conversation that failed is no merit.
            if (one.success is not False or not run.config.filter.success) and target_turns(one, limit)
        ]
        families = {task.id: split.family(task) for task in split.held_out}
        return cls(
            split.held_out, run.scorable(split.held_out), episodes, conversations, lambda task: families[task.id]
        )

    @property
    def _scored(self) -> set[str]:
        return {task.id for task in self.tasks if not task.logged_answer}

    @property
    def logged(self) -> list[Episode]:
        """The logged agent's own outcome on each of the tasks that it met: its first."""
        scored = self._scored
        known = (one for one in reversed(self.imported) if one.task_id in scored and one.success is not None)
        return list({one.task_id: one for one in known}.values())

    @property
    def replays(self) -> list[Job]:
        """The conversations whose tasks have no score of their own."""
        scored = self._scored
        return [job for job in self.conversations if job.task.id not in scored]

    def parted(self, share: float, seed: int) -> "tuple[HeldOut, HeldOut]":
        """Those for calibration, and those left for the final evaluation. A family is on one side."""
        usable = {self.family(task) for task in (*self.tasks, *(job.task for job in self.replays))}
        ordered = sorted(usable, key=lambda name: digest("calibration", seed, name))
        apart = set(ordered[: min(round(share * len(usable)), len(usable) - 1)])
        return self._only(lambda name: name in apart), self._only(lambda name: name not in apart)

    def independent(self, jobs: list[Job]) -> list[Job]:
        """One of each family, since a bound counts each as a draw of its own."""
        shuffled = sorted(jobs, key=lambda job: digest(job.task.id, job.sample))
        return list({self.family(job.task): job for job in shuffled}.values())

    def _only(self, is_wanted: Callable[[str], bool]) -> "HeldOut":
        ids = {task.id for task in self.everything if is_wanted(self.family(task))}
        return HeldOut(
            [task for task in self.everything if task.id in ids],
            [task for task in self.tasks if task.id in ids],
            [one for one in self.imported if one.task_id in ids],
            [job for job in self.conversations if job.task.id in ids],
            self.family,
        )


def _as_it_opened(task: Task, logged: Episode) -> Task:
    own = {name: getattr(logged, name) for name in ("question", "history", "world", "system", "tools")}
    return task.model_copy(update=own | {"user_messages": [], "user_goal": "", "answers": []})
