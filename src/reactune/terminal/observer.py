"""Progress as it happens: a bar in a terminal, and a line now and then in a job's log."""

import shlex
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.rule import Rule
from rich.text import Text

from reactune.core.events import Observer
from reactune.core.funnel import Funnel
from reactune.core.records import Episode, Step, Task
from reactune.core.text import counted, well_formed
from reactune.evaluation.report import Report
from reactune.store.folder import RunFolder
from reactune.terminal.tables import decision_table, funnel_table, report_tables, routes_table
from reactune.terminal.text import labelled, open_console, outcome, plain, step_lines

_SECONDS_BETWEEN_LOG_LINES = 30
_SECONDS_TO_WARM_UP = 180


class Terminal(Observer):
    def __init__(self) -> None:
        self._console = open_console()
        self._bar = Progress()
        self._logged_at, self._done_before = 0.0, 0

    def heading(self, text: str) -> None:
        self._console.print(Rule(plain(text, "bold"), align="left", style="dim"))

    def note(self, text: str) -> None:
        self._console.print(plain(text), soft_wrap=True)

    def step(self, task: Task, number: int, step: Step) -> None:
        for line in ([labelled("Question", task.question)] if number == 0 else []) + step_lines(step):
            self._console.print(line, soft_wrap=True)

    def outcome(self, episode: Episode) -> None:
        self._console.print(Text.assemble(("Outcome: ", "bold"), outcome(episode)), soft_wrap=True)

    def funnel(self, funnel: Funnel) -> None:
        self._console.print(funnel_table(funnel))
        if funnel.turns:
            self.note(funnel.turns_in_words)

    def report(self, report: Report, folder: Path, example_question: str | None) -> None:
        """There is no example where a question alone is not a whole task."""
        for table in report_tables(report):
            self._console.print(table)
        if replay := report.replay:
            self.note(
                "Agreement is not success. It is how often an arm did as the log did, given the logged history, in "
                f"{counted(replay.conversations, 'held-out conversation')}. "
                f"The intervals take {counted(replay.clusters, 'group')} of those as independent."
            )
        if report.arms:
            self.note(f"{report.how_judged} Harm is failing after changing something.")
        for name, arm in report.arms.items():
            if arm.cost is not None:
                self.note(f"{name} costs {1000 * arm.cost:,.2f} per 1,000 tasks.")
        for name, training in report.training.items():
            self.note(f"{name} learnt from {training.sources_in_words}.")
        if decision := report.cascade:
            self._console.print(decision_table(decision))
            self._console.print(routes_table(decision))
            self.note(f"{decision.headline} {decision.grounds} {decision.priced} {decision.payback}")
        for warning in report.warnings:
            self._console.print(labelled("Warning", warning, "yellow"), soft_wrap=True)
        self._console.print(labelled("Report", RunFolder(folder).report_html), soft_wrap=True)
        if example_question and "student-tuned" in report.arms:
            command = shlex.join([_own_command(), "ask", str(folder), example_question])
            self._console.print(labelled("Try it", command), soft_wrap=True)

    @contextmanager
    def progress(self, label: str, done: int, total: int) -> Iterator[None]:
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            refresh_per_second=2,
        )
        self._bar.add_task(label, total=total, completed=done, status="")
        self._logged_at, self._done_before = time.monotonic(), done
        with self._bar:
            yield

    def advance(self, done: int, status: str) -> None:
        task = self._bar.tasks[0]
        left = time_left(task.elapsed or 0, done - self._done_before, int(task.total or 0) - done)
        status = ", ".join(filter(None, (status, left)))
        self._bar.update(task.id, completed=done, status=status)
        is_log = not (self._console.is_terminal or self._console.is_jupyter)
        if is_log and time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged_at = time.monotonic()
            self.note(f"{task.description} {done}/{task.total:.0f}: {status}".removesuffix(": "))

    def ask(self, prompt: str) -> str | None:
        with suppress(EOFError), _interruptible():
            return well_formed(self._console.input(plain(prompt, "bold")))
        self._console.print()
        return None


def time_left(seconds: float, done: int, to_do: int) -> str:
    """None at first: episodes start many at once, after a long prompt is read, so the first to end tell little."""
    if min(done, to_do) <= 0 or (3 * done < to_do and seconds < _SECONDS_TO_WARM_UP):
        return ""
    minutes = round(seconds * to_do / done / 60)
    return f"about {minutes} min left" if minutes else "under a minute left"


@contextmanager
def _interruptible() -> Iterator[None]:
    """asyncio's own handler would only note a Ctrl-C, and leave the prompt waiting."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        yield


def _own_command() -> str:
    """`make demo` runs reactune from a virtual environment that is not on the user's PATH."""
    started_as = sys.argv[0]
    return started_as if Path(started_as).name == "reactune" and not shutil.which("reactune") else "reactune"
