"""From a cascade's episodes to what a user must decide on: what it saves, on which routes, and what it loses."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from reactune.cascade.arm import calibrated_gate
from reactune.cascade.bill import Request, cost_of, currency_of, how_priced, requests_of, shares_by_route
from reactune.cascade.calibration import played_outcome
from reactune.cascade.replayed import Outcome, ReplayedChat, replayed_chats
from reactune.cascade.routes import kind_of, route_of
from reactune.cascade.trial import CascadeTrial
from reactune.core.records import Charge, Episode, Usage, solved, turns
from reactune.evaluation.arms import CASCADE, RANDOM, TEACHER
from reactune.evaluation.clusters import TaskClusters
from reactune.evaluation.evaluation import Results
from reactune.evaluation.report import Calibration, Collected, Rate, Report, RouteGate, RouteRow, Saved, Savings, Side
from reactune.evaluation.statistics import clustered_comparison, clustered_rate, rate_of
from reactune.models.api.prices import Prices, prices_of
from reactune.rollout.context import RunContext

Charges = list[tuple[Charge, Prices]]


def savings(trial: CascadeTrial, results: Results, report: Report, run: RunContext) -> Savings | None:
    """None while an episode is still to be run or judged."""
    episodes = trial.final.episodes()
    if not episodes or any(one.stop_reason == "error" for one in episodes):
        return None
    if trial.calibration.measure == "success":
        decision = _played(trial, results, report, run)
    else:
        chats = replayed_chats(trial.final, trial.calibration.free_wording, run)
        decision = _replayed(trial.calibration, chats, sum(one.usage.total for one in episodes), run)
    if decision:
        _add_payback(decision, trial, report.collected, run)
    return decision


def _played(trial: CascadeTrial, results: Results, report: Report, run: RunContext) -> Savings | None:
    config, prices, calibration = run.config, prices_of(run.config.teacher), trial.calibration
    episodes, teachers = results[CASCADE], results.get(TEACHER, [])
    clusters = TaskClusters(job.task for job in trial.final.jobs)
    against = clusters.paired(episodes, teachers, config.compare.margin)
    if not against or against.verdict == "withheld":
        return None

    def paid(episode: Episode) -> Usage:
        return episode.teacher_usage or episode.usage

    def charges(own: Sequence[Episode]) -> Charges:
        return [(Charge(**dict(paid(one))), prices) for one in own]

    def side(name: str) -> Side:
        arm, own = report.arms[name], results[name]
        return _side(
            Rate(**dict(arm)), arm.harm, charges(own), sum(one.usage.total - paid(one).total for one in own), run
        )

    outcomes, alone = list(map(played_outcome, episodes)), list(map(played_outcome, teachers))
    steps, handed_over = sum(one.steps for one in outcomes), sum(one.teacher_steps for one in outcomes)
    every = [(one, one.steps[turn]) for one in episodes for turn in turns(one.steps)]
    reads = run.env.reads
    taken = [(route_of(turn, reads), solved(one)) for one, turn in every if turn[0].author == "student"]
    requests = [request for one in teachers for request in requests_of(one, run)]
    calls = 1 - (handed_over / len(outcomes)) / (sum(one.steps for one in alone) / len(alone) or 1)
    bill = 1 - (cost_of(charges(episodes)) / len(episodes)) / (cost_of(charges(teachers)) / len(teachers) or 1)
    served = (1 - config.cascade.control_share) * calibration.is_open
    doubts = Counter(turn[0].doubt for _, turn in every if turn[0].author == "teacher")
    return Savings(
        calibration=calibration,
        steps=steps,
        student_steps=steps - handed_over,
        student_share=1 - handed_over / steps if steps else 0,
        cascade=side(CASCADE),
        teacher=side(TEACHER),
        against_teacher=against,
        against_random=clusters.paired(episodes, results.get(RANDOM, []), config.compare.margin),
        doubts=dict(doubts.most_common()),
        control_share=config.cascade.control_share,
        now=Saved(calls=served * calls, bill=served * bill),
        routes=_rows(calibration, requests, taken, run),
        currency=prices.currency,
        priced=f"The bill is at {prices.source}." if prices.is_money else f"The bill counts {prices.source}.",
    )


def _replayed(calibration: Calibration, chats: list[ReplayedChat], student_tokens: int, run: RunContext) -> Savings:
    gate, on_trial = calibrated_gate(calibration, run), calibrated_gate(calibration, run, on_trial=True)
    outcomes, requests = [chat.under(gate) for chat in chats], [one for chat in chats for one in chat.requests]
    reads = run.env.reads
    is_whole = [all(one.is_proven or one.route in reads for one in outcome.taken) for outcome in outcomes]
    losses = _by_family(chats, [[one - 1] for one in is_whole], run)
    against = clustered_comparison(losses, run.config.compare.margin)
    assert against
    charges = [one for chat, outcome in zip(chats, outcomes, strict=True) for one in chat.charges(outcome)]
    proposals = [
        (one.route, one.is_right)
        for chat in chats
        for one in chat.proposals.values()
        # A closed route has no threshold, so all that it could have taken are counted.
        if on_trial(chat.logged, one.steps) or (one.confidence and on_trial.needs(one.route) == math.inf)
    ]
    saved = sum(len(one.saved) for one in outcomes)
    return Savings(
        calibration=calibration,
        steps=len(requests),
        student_steps=saved,
        student_share=saved / len(requests),
        cascade=_side(rate_of(is_whole), None, charges, student_tokens * calibration.is_open, run),
        teacher=_side(rate_of([True] * len(chats)), None, [(one.charge, one.prices) for one in requests], 0, run),
        against_teacher=against,
        doubts=dict(Counter(doubt for one in outcomes for doubt in one.doubts).most_common()),
        control_share=run.config.cascade.control_share,
        now=saved_in(chats, outcomes, run),
        once_proven=saved_in(chats, [chat.under(on_trial) for chat in chats], run) if on_trial != gate else None,
        routes=_rows(calibration, requests, proposals, run),
        currency=currency_of(requests),
        priced=how_priced(requests),
    )


def saved_in(chats: Sequence[ReplayedChat], outcomes: Sequence[Outcome], run: RunContext) -> Saved:
    pairs = list(zip(chats, outcomes, strict=True))
    by_request = [[int(one.place in outcome.saved) for one in chat.requests] for chat, outcome in pairs]
    calls, served = clustered_rate(_by_family(chats, by_request, run)), 1 - run.config.cascade.control_share
    assert calls
    left = sum(cost_of(chat.charges(outcome)) for chat, outcome in pairs)
    whole = sum(one.cost for chat in chats for one in chat.requests)
    return Saved(
        calls=served * calls.rate,
        interval=(served * calls.interval[0], served * calls.interval[1]),
        bill=served * (1 - left / whole) if whole else 0,
        wasted_reads=sum(len(outcome.wasted) for outcome in outcomes),
    )


def _by_family(chats: Sequence[ReplayedChat], values: Sequence[list[int]], run: RunContext) -> list[list[int]]:
    tasks, families = run.env.tasks, defaultdict[str, list[int]](list)
    for chat, own in zip(chats, values, strict=True):
        families[tasks.family(tasks.by_id[chat.logged.task_id])] += own
    return list(families.values())


def _rows(
    calibration: Calibration, requests: Sequence[Request], proposals: Sequence[tuple[str, bool]], run: RunContext
) -> list[RouteRow]:
    """For each route that the teacher uses or the student proposes, the dearest first."""
    shares, gates = shares_by_route(requests, run.env.reads), {one.route: one for one in calibration.routes}
    common = calibrated_gate(calibration, run)
    rows = []
    for route in dict.fromkeys([*shares, *(name for name, _ in proposals if name in gates)]):
        threshold = common.needs(route) if calibration.threshold else None
        usual = RouteGate(route=route, kind=kind_of(route, run.env.reads), threshold=threshold)
        usual.missing = "" if threshold else "A threshold for all routes, from the tasks that are played."
        own = [is_right for name, is_right in proposals if name == route]
        gate = gates.get(route, usual)
        rows.append(RouteRow(**dict(gate), bill_share=shares.get(route, 0), proposed=len(own), right=sum(own)))
    return [row for row in rows if row.route != str(None)]


def _side(success: Rate, harm: Rate | None, charges: Charges, student_tokens: int, run: RunContext) -> Side:
    tokens = sum(charge.prompt_tokens + charge.completion_tokens for charge, _ in charges)
    cost = cost_of(charges) + student_tokens * run.config.cascade.student_price / 1e6
    is_money = all(prices.is_money for _, prices in charges)
    return Side(
        success=success, harm=harm, teacher_tokens=tokens / success.n, cost=cost / success.n if is_money else None
    )


def _add_payback(decision: Savings, trial: CascadeTrial, collected: Collected | None, run: RunContext) -> None:
    """Training is the teacher's episodes that were collected for it, and the hours that the student took."""
    ours, theirs, student = decision.cascade, decision.teacher, trial.final.arm.student
    taught = collected or Collected(tokens=0, cost=0)
    spent, saved = float(taught.tokens), theirs.teacher_tokens - ours.teacher_tokens
    if theirs.cost is None:
        ours.cost = None
    elif ours.cost is not None and taught.cost is not None:
        hours = student.training.seconds / 3600 if student else 0
        spent = taught.cost + hours * run.config.cascade.hourly_price
        decision.training_cost, saved = spent, theirs.cost - ours.cost
    saved *= 1 - decision.control_share
    decision.break_even = math.ceil(spent / saved) if saved > 0 else None
