"""From a cascade's episodes to what a user must decide on: its share, what it loses, and what it saves."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce

from reactune.cascade.arm import threshold_gate
from reactune.cascade.calibration import played_outcome, replayed, replayed_outcomes
from reactune.cascade.policy import TOO_LONG, why_handed_over
from reactune.cascade.thresholds import TEACHER_ALONE, Outcome, teacher_share
from reactune.cascade.trial import CascadeTrial
from reactune.core.records import Usage, turns
from reactune.evaluation.arms import CASCADE, RANDOM, TEACHER
from reactune.evaluation.clusters import TaskClusters
from reactune.evaluation.evaluation import Results
from reactune.evaluation.report import Collected, Comparison, Rate, Report, Savings, Side
from reactune.evaluation.statistics import compared, rate_of
from reactune.models.api.meter import estimate_tokens
from reactune.rollout.context import RunContext


def savings(trial: CascadeTrial, results: Results, report: Report, run: RunContext) -> Savings | None:
    """None while an episode is still to be run or judged."""
    episodes = trial.final.episodes()
    if not episodes or any(one.stop_reason == "error" for one in episodes):
        return None
    is_played = trial.calibration.measure == "success"
    if decision := _played(trial, results, report, run) if is_played else _replayed(trial, run):
        _add_payback(decision, trial, report.collected, run)
    return decision


def _played(trial: CascadeTrial, results: Results, report: Report, run: RunContext) -> Savings | None:
    def side(name: str) -> Side:
        arm, shared = report.arms[name], [(one.teacher_usage or one.usage, one.usage) for one in results[name]]
        own = sum(whole.total - teachers.total for teachers, whole in shared)
        return _side(Rate(**dict(arm)), arm.harm, [teachers for teachers, _ in shared], own, run)

    margin, episodes = run.config.compare.margin, results[CASCADE]
    clusters = TaskClusters(job.task for job in trial.final.jobs)
    against = clusters.paired(episodes, results.get(TEACHER, []), margin)
    if not against or against.verdict == "withheld":
        return None
    firsts = (one.steps[turn.start] for one in episodes for turn in turns(one.steps))
    doubts = Counter(step.doubt for step in firsts if step.author == "teacher")
    decision = _decision(trial, list(map(played_outcome, episodes)), side(CASCADE), side(TEACHER), against, doubts)
    decision.against_random = clusters.paired(episodes, results.get(RANDOM, []), margin)
    return decision


def _replayed(trial: CascadeTrial, run: RunContext) -> Savings:
    """A log holds no counts of tokens, so they are estimated from its text."""
    gate, prompt = threshold_gate(trial.calibration.threshold or TEACHER_ALONE, run), trial.final.arm.agent.prompt
    every, handed_over, doubts = [], [], Counter[str]()
    for logged, own in replayed(trial.final):
        for place, steps, _ in own:
            said = [[step.thought, step.tool, step.input, step.observation] for step in logged.steps[: place + 1]]
            tools = [tool.schema for tool in prompt.for_episode(logged).tools]
            asked = estimate_tokens(logged.system or run.env.instructions, tools, logged.question, said[:-1])
            every.append(Usage(prompt_tokens=asked, completion_tokens=estimate_tokens(said[-1][:-1])))
            if not (steps and gate(logged, steps)):
                handed_over.append(every[-1])
                doubts[why_handed_over(steps) if steps else TOO_LONG] += 1
    outcomes = replayed_outcomes(trial.final)(gate)
    own_tokens = sum(one.usage.total for one in trial.final.episodes() or ()) * bool(trial.calibration.threshold)
    cascade = _side(rate_of([one.success for one in outcomes]), None, handed_over, own_tokens, run)
    teacher = _side(rate_of([True] * len(outcomes)), None, every, 0, run)
    against = compared([one.success - 1 for one in outcomes], run.config.compare.margin)
    return _decision(trial, outcomes, cascade, teacher, against, doubts)


def _decision(
    trial: CascadeTrial,
    outcomes: Sequence[Outcome],
    cascade: Side,
    teacher: Side,
    against: Comparison,
    doubts: Counter[str],
) -> Savings:
    return Savings(
        calibration=trial.calibration,
        steps=sum(one.steps for one in outcomes),
        student_steps=sum(one.steps - one.teacher_steps for one in outcomes),
        student_share=1 - teacher_share(outcomes),
        cascade=cascade,
        teacher=teacher,
        against_teacher=against,
        doubts=dict(doubts.most_common()) if trial.calibration.threshold else {},
    )


def _side(success: Rate, harm: Rate | None, teachers: Sequence[Usage], student_tokens: int, run: RunContext) -> Side:
    used = reduce(Usage.plus, teachers, Usage())
    cost = run.config.teacher.cost(used.prompt_tokens, used.completion_tokens)
    cost = None if cost is None else (cost + student_tokens * run.config.cascade.student_price / 1e6) / success.n
    return Side(success=success, harm=harm, teacher_tokens=used.total / success.n, cost=cost)


def _add_payback(decision: Savings, trial: CascadeTrial, collected: Collected | None, run: RunContext) -> None:
    """Training is the teacher's episodes that were collected for it, and the hours that the student took."""
    ours, theirs, student = decision.cascade, decision.teacher, trial.final.arm.student
    taught = collected or Collected(tokens=0, cost=0)
    spent, saved = float(taught.tokens), theirs.teacher_tokens - ours.teacher_tokens
    if ours.cost is not None and theirs.cost is not None:
        hours = student.training.seconds / 3600 if student else 0
        spent = (taught.cost or 0) + hours * run.config.cascade.hourly_price
        decision.training_cost, saved = spent, theirs.cost - ours.cost
    decision.break_even = math.ceil(spent / saved) if saved > 0 else None
