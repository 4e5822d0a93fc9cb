"""The funnel, the results and a list of episodes as tables that fit 80 columns."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.table import Column, Table
from rich.text import Text

from reactune.cascade.assessment import Assessment
from reactune.core.funnel import Funnel
from reactune.core.records import Episode
from reactune.core.text import money
from reactune.evaluation.report import Comparison, Rate, Replay, Report, Savings
from reactune.terminal.text import outcome, plain

_MOST_ARMS_ACROSS = 5


def _table(first: str, *numbers: str, last: str | None = None) -> Table:
    columns = [
        Column(first, no_wrap=True),
        *(Column(plain(name), justify="right", overflow="fold") for name in numbers),
    ]
    return Table(*columns, *([last] if last else []), box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def funnel_table(funnel: Funnel) -> Table:
    table = _table("filter", "dropped", "left", last="why")
    table.add_row("collected", "", str(funnel.collected), _counts(funnel.collected_by_source))
    for step in funnel.steps:
        table.add_row(step.filter, str(step.dropped) if step.enabled else "off", str(step.left), _counts(step.reasons))
    table.add_row("kept", "", str(funnel.kept), _counts(funnel.kept_by_source), style="bold")
    return table


def _counts(counts: dict[str, int]) -> Text:
    return plain("; ".join(f"{name} {count}" for name, count in counts.items()))


def report_tables(report: Report) -> Iterator[Table]:
    yield from _replay_tables(report.replay) if report.replay else ()
    yield from _arm_tables(report) if report.arms else ()


def decision_table(decision: Savings) -> Table:
    is_played, has_cost = decision.calibration.measure == "success", decision.cascade.cost is not None
    outcomes = ["solved", "harm"] if is_played else ["nothing lost"]
    table = _table("", "calls saved", *outcomes, "teacher tokens per task", *(["cost of 1,000"] if has_cost else []))
    for name, side, share in ("cascade", decision.cascade, decision.student_share), ("teacher", decision.teacher, 0):
        rates = (_solved(rate) for rate in (side.success, side.harm) if rate)
        cost = [money(1000 * (side.cost or 0), decision.currency)] if has_cost else []
        table.add_row(name, f"{share:.0%}", *rates, f"{side.teacher_tokens:,.0f}", *cost)
    table.caption = "Outside the control group, which saves nothing." if decision.control_share else None
    return table


def bill_table(found: Assessment) -> Table:
    table = _table("route", "kind", "turns", "bill", "copied")
    for one in found.routes:
        copied = "" if one.copied is None else f"{one.copied:.0%}"
        table.add_row(plain(one.name), one.kind, f"{one.turns:,}", f"{one.bill_share:.1%}", copied)
    return table


def routes_table(decision: Savings) -> Table:
    table = _table("route", "bill", "right", "gate", last="what would open it")
    for row in decision.routes:
        right = f"{row.right}/{row.proposed}" if row.proposed else ""
        table.add_row(plain(row.name), f"{row.bill_share:.0%}", right, row.state, plain(row.missing))
    return table


def _replay_tables(replay: Replay) -> Iterator[Table]:
    def share(rate: Rate | None) -> str:
        return f"{rate.rate:.1%} of {rate.n}" if rate else ""

    by_tool = _table("same tool, same arguments", "calls", *(name.removeprefix("student-") for name in replay.arms))
    for tool in dict.fromkeys(tool for arm in replay.arms.values() for tool in arm.by_tool):
        found = [arm.by_tool.get(tool) for arm in replay.arms.values()]
        counts = (f"{one.tool.successes}, {one.arguments.successes}" if one else "" for one in found)
        by_tool.add_row(plain(tool), str(max(one.tool.n for one in found if one)), *counts)
    yield from [by_tool] if by_tool.rows else ()
    arms = _table("agreement", "talk or call", "tool", "arguments", "unseen value")
    for name, arm in replay.arms.items():
        arms.add_row(name, *map(share, (arm.decision, arm.tool, arm.arguments, arm.unseen_values)))
    yield arms
    paired = _table("tuned against", "agreement on", "points", "95% interval")
    for name, measures in replay.comparisons.items():
        for measure, one in measures.items():
            paired.add_row(name, measure.replace("decision", "talk or call"), *_points(one))
    yield from [paired] if paired.rows else ()


def _points(one: Comparison) -> tuple[str, str]:
    if one.verdict == "withheld":
        return "", ""
    return f"{100 * one.difference:+.1f}", "{:+.1f} to {:+.1f}".format(*(100 * end for end in one.interval))


def _arm_tables(report: Report) -> Iterator[Table]:
    has_f1 = any(arm.f1 is not None for arm in report.arms.values())
    measures = {name: None for arm in report.arms.values() for name in arm.measures}
    more = [*(["F1"] if has_f1 else []), *measures, *(["forbidden calls"] if report.forbids_calls else [])]
    success = _table(
        "arm", "solved" if report.measure == "success" else "agreed", report.measure, "95% interval", "harm", *more
    )
    costs = _table("per task", "steps", "invalid", "tokens", "median s", "p95 s")
    for name, arm in report.arms.items():
        rate = f"{arm.rate:.1%}", "{:.1%} to {:.1%}".format(*arm.interval)
        rate = ("", f"{arm.unfinished} unfinished") if arm.unfinished else rate
        optional = ["" if arm.f1 is None else f"{arm.f1:.1%}"] if has_f1 else []
        optional += [f"{arm.measures[one]:.1%}" for one in measures]
        if report.forbids_calls:
            optional.append(str(arm.forbidden_calls))
        success.add_row(name, _solved(arm), *rate, f"{arm.harm.rate:.1%}" if arm.harm else "", *optional)
        if name == "logged":
            continue
        seconds = f"{arm.median_seconds:.1f}", f"{arm.p95_seconds:.1f}"
        costs.add_row(name, f"{arm.steps:.1f}", f"{arm.invalid_actions:.2f}", f"{arm.tokens:,.0f}", *seconds)
    yield costs

    kinds = sorted({kind for arm in report.arms.values() for kind in arm.by_kind})
    if len(kinds) > 1:
        yield _by_kind(report, kinds)
    yield from (table for table in _studies(report) if table.rows)
    yield success

    if report.comparisons:
        paired = _table("tuned against", "tasks", "points", "95% interval", last="verdict")
        for name, one in report.comparisons.items():
            paired.add_row(name, str(one.n), *_points(one), one.in_words)
        yield paired


def _solved(rate: Rate) -> str:
    return f"{rate.successes}/{rate.n}"


def _studies(report: Report) -> Iterator[Table]:
    chat = _table("small talk", "needless calls", "answered directly", "F1")
    for name, talk in report.chat.items():
        chat.add_row(name, _solved(talk.needless_calls), _solved(talk.direct_answers), f"{talk.f1:.1%}")
    yield chat
    failures = _table("failing tools", "observations", "solved", "points")
    for name, ways in report.tool_failures.items():
        for how, one in ways.items():
            points = f"{100 * one.against_sound_tools.difference:+.1f}"
            failures.add_row(name, f"{one.share:.0%} {how}", _solved(one), points)
    yield failures
    if report.practice:
        practice = _table("practice", "validation", "attempts", "teacher tokens", "minutes")
        for name, candidate in report.practice.candidates.items():
            costs = f"{candidate.attempts:,}", f"{candidate.teacher_tokens:,}", f"{candidate.seconds / 60:.1f}"
            practice.add_row(
                name + (" (chosen)" if name == report.practice.chosen else ""), _solved(candidate.validation), *costs
            )
        yield practice


def _by_kind(report: Report, kinds: list[str]) -> Table:
    """The longer list runs down the page."""
    rows = [["kind", *(name.removeprefix("student-") for name in report.arms)]]
    for kind in kinds:
        results = [arm.by_kind.get(kind) for arm in report.arms.values()]
        rows.append([kind, *(_solved(one) if one else "" for one in results)])
    if len(report.arms) > max(len(kinds), _MOST_ARMS_ACROSS):
        rows = [list(column) for column in zip(*rows, strict=True)]
    table = _table(*rows[0])
    for row in rows[1:]:
        table.add_row(*map(plain, row))
    return table


def episodes_table(episodes: Sequence[Episode]) -> Table:
    table = _table("task", "from", "steps", "outcome", last="question")
    for episode in episodes:
        question = plain(" ".join(episode.question.split()))
        question.truncate(80, overflow="ellipsis")
        table.add_row(plain(episode.task_id), episode.counted_as, str(len(episode.steps)), outcome(episode), question)
    return table
