"""A student that has learnt from hand-overs takes the place of the one in use only if it is no worse."""

from dataclasses import replace
from pathlib import Path

from reactune.cascade.wording import free_wording
from reactune.config.schema import CANDIDATE
from reactune.core.records import solved
from reactune.evaluation.arms import TUNED, Study, student_arm, tuned_arm
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.held_out import CHOOSING_SHARE, HeldOut
from reactune.evaluation.replay import paired_turns
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job
from reactune.scoring.replies import turns_agree
from reactune.staleness import is_student_outdated, rival_students
from reactune.store.folder import PROMOTION
from reactune.store.stage_records import StageRecord
from reactune.student.card import Student
from reactune.student.versions import copy_student


def needs_validation(run: RunContext, *, always: bool = False) -> bool:
    """Whether the main student has been in front of a teacher, and has a successor that must prove itself."""
    folder = run.folder
    if not (Student.find(folder.student(None)) and (always or any(one.is_cascade for one in folder.read(folder.kept)))):
        return False
    # The candidate is still there after a crash between the end of practice and the validation.
    return is_student_outdated(run, None) or folder.student(CANDIDATE).exists()


def promote(run: RunContext) -> Path:
    folder, note, (old, new) = run.folder, run.observer.note, rival_students(run.folder)
    if old == new:
        return folder.student(None)
    if not run.config.cascade.validate_students:
        return copy_student(folder, CANDIDATE, None, run.observer)
    run.observer.heading("Validate")
    # From here on, these tasks are kept from the final evaluation. The new student counts only if it wins.
    record = {"promoted": [*folder.stage(PROMOTION).settings.get("promoted", ()), new]}
    folder.record_stage(PROMOTION, StageRecord(settings=record))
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
            note(f"A cascade takes it up once it has gates of its own: reactune compare {folder.path} --arms cascade")
            return place
    folder.record_stage(PROMOTION, StageRecord(settings=record | {"declined": [old, new]}))
    why = "The new student is worse" if jobs else "Too few tasks are held out to validate on"
    note(f"{why}, so the one in use stays. To replace it all the same, add --set cascade.validate_students=false")
    return folder.student(None)


def _right(name: str, variant: str | None, jobs: list[Job], run: RunContext) -> tuple[int, int]:
    """How many of the tasks, or of the logged turns, it gets right, and of how many."""
    arm = replace(student_arm(name, run.folder.student(variant), run), study=Study.VALIDATION)
    evaluation = Evaluation(arm, jobs, run, whole=True)
    evaluation.run()
    evaluation.check_whole()
    outcomes: list[bool] = []
    free = free_wording(run.folder.read(run.folder.kept))
    for job, episode in zip(evaluation.jobs, evaluation.episodes() or (), strict=True):
        if job.logged:
            for place, logged, own in paired_turns(job.logged, episode, arm.agent):
                before = job.logged.before(place)
                outcomes.append(turns_agree(own, logged, before, free_replies=free.replies))
        else:
            outcomes.append(solved(episode))
    return sum(outcomes), len(outcomes)
