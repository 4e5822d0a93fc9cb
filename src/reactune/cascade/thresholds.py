"""Choosing a cascade's threshold, with a bound on what it loses.

The thresholds are tested from the strictest down, and one before the first failure is chosen. In a fixed order
like this, the whole search is wrong no more often than one test (Angelopoulos et al., "Learn then Test", 2021).
"""

import math
from collections.abc import Sequence
from itertools import takewhile
from statistics import fmean
from typing import NamedTuple

from reactune.core.text import counted
from reactune.evaluation.report import CurvePoint
from reactune.evaluation.statistics import loss_bound, tasks_needed

TEACHER_ALONE, STUDENT_ALONE = math.inf, 0.0
LEVELS = (TEACHER_ALONE, 0.999, 0.997, 0.99, *(n / 40 for n in range(39, 0, -1)), 0.01, STUDENT_ALONE)


class Outcome(NamedTuple):
    success: bool
    steps: int
    teacher_steps: int


def teacher_share(outcomes: Sequence[Outcome]) -> float:
    steps = sum(one.steps for one in outcomes)
    return sum(one.teacher_steps for one in outcomes) / steps if steps else 1.0


def curve_point(level: float, outcomes: Sequence[Outcome], teachers: Sequence[Outcome]) -> CurvePoint:
    """Both list the same tasks."""
    gains = [ours.success - theirs.success for ours, theirs in zip(outcomes, teachers, strict=True)]
    wins, losses = gains.count(1), gains.count(-1)
    return CurvePoint(
        threshold=None if level == TEACHER_ALONE else level,
        teacher_share=teacher_share(outcomes),
        success=fmean(one.success for one in outcomes),
        wins=wins,
        losses=losses,
        loss_bound=loss_bound(wins, losses, len(gains)),
    )


def choose(curve: Sequence[CurvePoint], margin: float) -> float | None:
    """Of thresholds that hand over equally little, the highest: a lower one only risks more on new traffic."""
    passed = takewhile(lambda one: one.loss_bound <= margin, (one for one in curve if one.threshold))
    best = min(passed, key=lambda one: one.teacher_share, default=None)
    return best.threshold if best and best.teacher_share < 1 else None


def too_few(tasks: int, margin: float, share: float) -> str:
    """What is missing, if so many tasks could never show the bound."""
    if not margin:
        return "No number of tasks can show that nothing is lost. Raise compare.margin."
    if tasks >= (needed := tasks_needed(margin)):
        return ""
    return (
        f"A bound of {100 * margin:g} points needs {needed} calibration tasks or more, and there "
        f"{'is' if tasks == 1 else 'are'} {tasks}. Hold out at least {math.ceil(needed / share)} that differ from "
        "one another, with more tasks or logs or a larger env.eval_share, or raise compare.margin."
    )


def why_none(curve: Sequence[CurvePoint], tasks: int, margin: float) -> str:
    if failed := next((one for one in curve if one.threshold and one.loss_bound > margin), None):
        return (
            f"At the confidence {failed.threshold:g}, the student loses {failed.losses} of {counted(tasks, 'task')}, "
            f"too many to show that the loss is within {100 * margin:g} points. "
            "Train it on more episodes, or hold out more tasks."
        )
    return (
        "The student is sure of no step. Train it on more episodes. "
        "If it runs on another server, that must return logprobs."
    )
