"""`report.html`: one file, with no script and nothing fetched."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from itertools import islice

from jinja2 import Environment, PackageLoader, StrictUndefined

from reactune.config.sharing import shareable_config
from reactune.core.records import Episode, solved
from reactune.core.secrets import without_places
from reactune.evaluation.arms import FEW_SHOT
from reactune.evaluation.evaluation import Results
from reactune.evaluation.report import Report
from reactune.rollout.context import RunContext
from reactune.stages.compare.agreement import Replayed, ReplayedTurn
from reactune.stages.compare.failures import CAUSES

MAX_TASKS = 200
MAX_FAILURES = 1000


@dataclass(frozen=True)
class TaskRow:
    first: Episode
    subject: str
    by_arm: dict[str, Episode]

    @property
    def failed(self) -> list[str]:
        return [name for name, episode in self.by_arm.items() if not solved(episode)]

    @property
    def change(self) -> str:
        """What tuning did to this task."""
        if self.subject not in self.by_arm or FEW_SHOT not in self.by_arm:
            return "unpaired"
        tuned, prompted = solved(self.by_arm[self.subject]), solved(self.by_arm[FEW_SHOT])
        return ("both" if prompted else "gained") if tuned else ("lost" if prompted else "neither")


def _disagreements(replayed: Replayed, subject: str) -> list[tuple[ReplayedTurn, dict[str, ReplayedTurn]]]:
    """The turns in which the subject parts from the log, each with what every arm did."""
    by_arm = {name: {turn.name: turn for turn in own} for name, own in replayed.items()}
    parted = (turn for turn in replayed.get(subject, ()) if not turn.decision or turn.arguments is False or turn.unseen)
    return [
        (turn, {name: own[turn.name] for name, own in by_arm.items() if turn.name in own})
        for turn in islice(parted, MAX_TASKS)
    ]


def _shown(rows: list[TaskRow], subject: str) -> list[TaskRow]:
    """The subject's failures, and then as many other tasks as fit, those that another arm failed first."""
    failures = [row for row in rows if subject in row.failed][:MAX_FAILURES]
    others = sorted((row for row in rows if subject not in row.failed), key=lambda row: not row.failed)
    return failures + others[: max(MAX_TASKS - len(failures), MAX_TASKS // 4)]


def render_page(
    report: Report, results: Results, replayed: Replayed, cause: Callable[[Episode], str], run: RunContext
) -> str:
    config, rows = run.config, dict[str, TaskRow]()
    for name, episodes in results.items():
        for episode in episodes:
            rows.setdefault(episode.task_id, TaskRow(episode, report.subject, {})).by_arm[name] = episode
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters["percent"] = lambda rate: f"{rate * 100:.1f}"
    templates.filters["points"] = lambda difference: f"{difference * 100:+.1f}".replace("-", "\N{MINUS SIGN}")
    templates.filters["without_places"] = without_places
    templates.filters["cause"] = cause
    templates.filters["counts"] = lambda items: Counter(items).most_common()
    templates.tests["solved"] = solved
    return templates.get_template("report.html").render(
        report=report,
        run_name=run.folder.path.resolve().name,
        date=date.today(),
        rows=_shown(list(rows.values()), report.subject),
        disagreements=_disagreements(replayed, report.subject),
        all_tasks=len(rows),
        config=config,
        config_text=shareable_config(config),
        tuned=report.subject,
        few_shot=FEW_SHOT,
        has_student=any(name.startswith("student") for name in (*report.arms, *replayed)),
        causes=[cause for cause in CAUSES if any(cause in arm.failures for arm in report.arms.values())],
    )
