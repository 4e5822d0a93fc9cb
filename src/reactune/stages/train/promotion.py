"""A student that has learnt from hand-overs takes the place of the one in use only if it is no worse."""

from dataclasses import replace
from pathlib import Path

from reactune.config.schema import CANDIDATE
from reactune.core.records import same_turn, solved
from reactune.rollout.arms import TUNED, student_arm, tuned_arm
from reactune.rollout.context import RunContext
from reactune.rollout.evaluation import Evaluation
from reactune.rollout.held_out import CHOOSING_SHARE, HeldOut
from reactune.rollout.plans import Job
from reactune.rollout.replay import paired_turns
from reactune.rollout.student import Student
from reactune.stages.train.training import copy_student
from reactune.store.folder import PROMOTION, StageRecord


def is_guarded(run: RunContext) -> bool:
    """Whether the main student has been in front of a teacher, so that the next one must prove itself."""
    folder = run.folder
    return bool(Student.find(folder.student(None))) and any(one.is_cascade for one in folder.read(folder.kept))


def was_declined(run: RunContext) -> bool:
    """Whether the candidate that is stored has lost to the student in use."""
    return run.config.cascade.validate_students and run.folder.stage(PROMOTION).settings.get("declined") == _pair(run)


def promote(run: RunContext) -> Path:
    folder, note, (old, new) = run.folder, run.observer.note, _pair(run)
    if old == new:
        return folder.student(None)
    if not run.config.cascade.validate_students:
        return copy_student(folder, CANDIDATE, None, run.observer)
    run.observer.heading("Validate")
    folder.record_stage(PROMOTION, StageRecord())  # from here on, these tasks are kept from the final evaluation
    apart, _ = HeldOut.of(run).parted(run.config.cascade.calibration_share, run.config.seed)
    apart, _ = apart.parted(CHOOSING_SHARE, run.config.seed)
    is_played = any(not task.logged_answer for task in apart.tasks)
    jobs = list(map(Job, apart.tasks)) if is_played else apart.conversations
    if jobs:
        (before, _), (after, n) = _right(TUNED, None, jobs, run), _right(tuned_arm(CANDIDATE), CANDIDATE, jobs, run)
        what = f"solves {after} of {n} validation tasks" if is_played else f"takes {after} of {n} logged steps alike"
        note(f"The new student {what}, and the one in use {before}.")
        if after >= before:
            place = copy_student(folder, CANDIDATE, None, run.observer)
            note(f"It needs a threshold of its own: reactune compare {folder.path} --arms cascade")
            return place
    folder.record_stage(PROMOTION, StageRecord(settings={"declined": [old, new]}))
    why = "The new student is worse" if jobs else "Too few tasks are held out to validate on"
    note(f"{why}, so the one in use stays. To replace it all the same, add --set cascade.validate_students=false")
    return folder.student(None)


def _pair(run: RunContext) -> list[str | None]:
    students = (Student.find(run.folder.student(variant)) for variant in (None, CANDIDATE))
    return [student.fingerprint if student else None for student in students]


def _right(name: str, variant: str | None, jobs: list[Job], run: RunContext) -> tuple[int, int]:
    """How many of the tasks, or of the logged turns, it gets right, and of how many."""
    arm = replace(student_arm(name, run.folder.student(variant), run), name=f"{name}+validation")
    evaluation, agent = Evaluation(arm, jobs, run, whole=True), arm.agent
    evaluation.run()
    evaluation.check_whole()
    outcomes: list[bool] = []
    for job, episode in zip(evaluation.jobs, evaluation.episodes() or (), strict=True):
        if job.logged:
            tools, limit = agent.prompt.for_episode(job.logged).tools, agent.config.max_observation_chars
            outcomes += [same_turn(own, logged) for _, logged, own in paired_turns(job.logged, episode, tools, limit)]
        else:
            outcomes.append(solved(episode))
    return sum(outcomes), len(outcomes)
