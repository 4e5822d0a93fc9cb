"""The conversations of some log files, each once, and what could not be read of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from reactune.config.schema import EnvSettings, ToolsConfig
from reactune.core.errors import InputError
from reactune.core.tasks import LOG_FIELDS
from reactune.core.text import from_json
from reactune.wire.labels import LogLayout
from reactune.wire.logged import Logged, Unread
from reactune.wire.logs import read_log


@dataclass
class Logs:
    paths: Sequence[Path]
    conversations: list[Logged] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    unknown_outcomes: dict[str, str] = field(default_factory=dict)
    """By key, one value that could not be read."""

    @classmethod
    def read(cls, paths: Sequence[Path], settings: EnvSettings) -> "Logs":
        layout = LogLayout(settings.columns, settings.outcomes) if isinstance(settings, ToolsConfig) else LogLayout()
        logs = cls(paths)
        for path in paths:
            entries = list(read_log(path, layout))
            unread = sorted((one for one in entries if isinstance(one, Unread)), key=lambda one: one.line)
            if len(unread) == len(entries):
                cause = f", line {unread[0].line}: {unread[0].cause}" if unread else ": it is empty"
                raise InputError(f"No trajectory can be read in {path}{cause}")
            logs.conversations += sorted((one for one in entries if isinstance(one, Logged)), key=lambda one: one.line)
            logs.unread += [one.model_copy(update={"file": path.name}) for one in unread]
        # A group that is not found would let a scenario fall on both sides.
        has_tasks = isinstance(settings, ToolsConfig) and bool(settings.tasks or settings.dataset)
        for name, column in layout.columns.items():
            if name not in layout.found and (name in LOG_FIELDS or (name in ("group", "kind") and not has_tasks)):
                raise InputError(f"{paths[0]}: no record has {column!r}, which env.columns.{name} names")
        logs._drop_doubtful_outcomes()
        logs._drop_beginnings()
        return logs

    def _drop_doubtful_outcomes(self) -> None:
        """Where a key holds ratings, its 1 is no success either."""
        labels = [one.labels for one in self.conversations]
        self.unknown_outcomes = {one.outcome_key: one.unknown_outcome for one in labels if one.unknown_outcome}
        rated = {one.outcome_key for one in labels if isinstance(from_json(one.unknown_outcome or ""), int | float)}
        for one in labels:
            one.score = None if one.outcome_key in rated else one.score

    def _drop_beginnings(self) -> None:
        """A log of requests holds each conversation many times, a little longer each time."""
        trails = [
            (one, (one.labels.conversation_id, one.labels.task_id), one.beginnings()) for one in self.conversations
        ]
        longer = {(ids, point): one for one, ids, trail in trails for point in trail[:-1]}
        self.conversations = [one for one, ids, trail in trails if _stands_apart(one, longer.get((ids, trail[-1])))]


def _stands_apart(logged: Logged, longer: Logged | None) -> bool:
    """One trial may succeed by stopping where another goes on to fail."""
    if longer is None or logged.labels.conversation_id or longer.labels.score is None:
        return longer is None
    return (logged.labels.score or 0) > longer.labels.score
