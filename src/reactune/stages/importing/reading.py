"""The conversations of some log files, each once, and what could not be read of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from reactune.config.schema import ALL_AGENTS, EnvSettings, ToolsConfig
from reactune.core.errors import InputError, did_you_mean
from reactune.core.spool import Spool
from reactune.core.tasks import LOG_FIELDS
from reactune.core.text import digest, from_json
from reactune.logs.files import log_files, read_log
from reactune.logs.labels import Labels, LogLayout
from reactune.logs.logged import Logged, Unread
from reactune.logs.outcomes import read_outcomes
from reactune.logs.stitching import stitch


class Conversations(Spool[int, Logged]):
    """Their labels stay in memory, where a change to them lasts."""

    def __init__(self) -> None:
        super().__init__()
        self.labels: dict[int, Labels] = {}
        self._numbers = count()

    def add(self, logged: Logged) -> int:
        self[number := next(self._numbers)] = logged
        return number

    def __setitem__(self, number: int, logged: Logged) -> None:
        super().__setitem__(number, replace(logged, labels=Labels()))
        self.labels[number] = logged.labels

    def __getitem__(self, number: int) -> Logged:
        return replace(super().__getitem__(number), labels=self.labels[number])

    def __delitem__(self, number: int) -> None:
        super().__delitem__(number)
        del self.labels[number]


@dataclass
class Logs:
    paths: Sequence[Path]
    conversations: Conversations = field(default_factory=Conversations)
    unread: list[Unread] = field(default_factory=list)
    unknown_outcomes: dict[str, str] = field(default_factory=dict)
    """By key, one value that could not be read."""
    files: set[str] = field(default_factory=set)
    agents: Counter[str] = field(default_factory=Counter)
    of_other_agents: Conversations = field(default_factory=Conversations)
    stray_outcomes: int = 0

    @classmethod
    def read(cls, paths: Sequence[Path], settings: EnvSettings, feedback: Path | None = None) -> "Logs":
        """`feedback` is what apps posted under format 2, and was of no recorded request."""
        layout = LogLayout(settings.columns, settings.outcomes) if isinstance(settings, ToolsConfig) else LogLayout()
        logs = cls(paths)
        for path in paths:
            logs._add(path, layout)
        # A group that is not found would let a scenario fall on both sides.
        has_tasks = isinstance(settings, ToolsConfig) and bool(settings.tasks or settings.dataset)
        outcome_file = settings.outcome_file if isinstance(settings, ToolsConfig) else None
        layout.found |= {"reward"} if outcome_file else set()
        for name, column in layout.columns.items():
            if name not in layout.found and (name in LOG_FIELDS or (name in ("group", "kind") and not has_tasks)):
                raise InputError(f"{paths[0]}: no record has {column!r}, which env.columns.{name} names")
        logs._drop_doubtful_outcomes(layout)
        stitch(logs.conversations)
        logs.agents = Counter(one.agent for one in logs.conversations.labels.values() if one.agent)
        if isinstance(settings, ToolsConfig) and settings.agent and settings.agent != ALL_AGENTS:
            logs._keep_agent(settings.agent)
        if feedback:
            logs._join_outcomes(read_outcomes(feedback, LogLayout()))
        if outcome_file:
            if not logs._join_outcomes(outcomes := read_outcomes(outcome_file, layout)):
                raise InputError(f"{outcome_file}: none of its ids, such as {next(iter(outcomes))!r}, is in the log")
            logs._drop_doubtful_outcomes(layout)
        return logs

    def numbered(self, number: int) -> Logged:
        return (self.conversations if number in self.conversations else self.of_other_agents)[number]

    def leave_out(self, fingerprints: set[str]) -> None:
        """The conversations that have one of these, or that have grown from one that had."""
        conversations = self.conversations
        for number in list(conversations) if fingerprints else ():
            one = conversations[number]
            is_of_one_left_out = one.first_piece is not None and one.first_piece not in conversations
            if is_of_one_left_out or not fingerprints.isdisjoint([*one.absorbed, *one.beginnings()]):
                del conversations[number]

    def _add(self, path: Path, layout: LogLayout) -> None:
        """In a folder, a file that holds no log is only listed."""
        before, unread = len(self.conversations), []
        for file in log_files(path):
            self.files.add(name := str(file.relative_to(path.parent)))
            try:
                own = self._add_file(file, layout)
            except InputError as error:
                if file == path:
                    raise
                own = [Unread(line=1, cause=str(error).removeprefix(f"{file}: "))]
            unread += [one.model_copy(update={"file": name}) for one in own]
        if len(self.conversations) == before:
            place = f"{path.parent / unread[0].file}, line {unread[0].line}: {unread[0].cause}" if unread else ""
            raise InputError(f"No trajectory can be read in {place or f'{path}: it is empty'}")
        self.unread += unread

    def _add_file(self, file: Path, layout: LogLayout) -> list[Unread]:
        """All of it that can be read or, where it raises, nothing."""
        lines, unread = dict[int, int](), []
        try:
            for one in read_log(file, layout):
                if isinstance(one, Unread):
                    unread.append(one)
                elif cause := one.why_unfit():
                    unread.append(Unread(line=one.line, cause=cause))
                else:
                    lines[self.conversations.add(one)] = one.line
        except InputError:
            for number in lines:
                del self.conversations[number]
            raise
        self.conversations.move_to_end(sorted(lines, key=lines.__getitem__))
        return sorted(unread, key=lambda one: one.line)

    def _drop_doubtful_outcomes(self, layout: LogLayout) -> None:
        """Where a key holds ratings, its 1 is no success either."""
        labels = self.conversations.labels.values()
        self.unknown_outcomes |= {one.outcome_key: one.unknown_outcome for one in labels if one.unknown_outcome}
        if layout.has_ratings:
            return
        rated = {one.outcome_key for one in labels if isinstance(from_json(one.unknown_outcome or ""), int | float)}
        for one in labels:
            one.score = None if one.outcome_key in rated else one.score

    def _keep_agent(self, name: str) -> None:
        """Where a log names no agent, words of its system prompt do."""
        conversations = self.conversations
        chosen = {number for number, labels in conversations.labels.items() if labels.agent == name}
        chosen = chosen or {number for number, one in conversations.items() if name in one.system}
        if not chosen:
            hint = did_you_mean(name, sorted(self.agents)) if self.agents else "The log names none."
            raise InputError(f"env.agent: no agent is named {name!r}, and no system prompt holds that. {hint}")
        for number in sorted(conversations.keys() - chosen):
            self.of_other_agents[number] = conversations.pop(number)

    def _join_outcomes(self, outcomes: dict[str, Labels]) -> bool:
        """Return whether any was of a conversation here."""
        used, by_name = (
            set[str](),
            {spelt: name for name in outcomes for spelt in (name, digest(name))},
        )  # as `record` has it
        for labels in self.conversations.labels.values():
            names = labels.conversation_id, *sorted(labels.other_ids), labels.task_id, labels.group
            if found := [by_name[name] for name in names if name in by_name]:
                used.update(found)
                # Of several verdicts on one conversation's replies, the worst stands.
                given = min((outcomes[name] for name in found), key=lambda one: one.score or 0)
                labels.score, labels.outcome_key, labels.unknown_outcome = (
                    given.score,
                    given.outcome_key,
                    given.unknown_outcome,
                )
        self.stray_outcomes += len(outcomes) - len(used)
        return bool(used)
