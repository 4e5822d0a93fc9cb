"""A file of outcomes, each with the id of a conversation that a log holds."""

from pathlib import Path

from reactune.core.errors import InputError
from reactune.logs.labels import Labels, LogLayout, id_text
from reactune.logs.readers.json_rows import Unreadable, json_rows
from reactune.logs.readers.tables import Header, delimited_rows

_IDS = ("id", "conversation_id", "trace_id", "response_id", "session_id", "thread_id", "task_id")
_HEADINGS = [spelt for name in _IDS for spelt in dict.fromkeys((name, name.replace("_", "")))]


def read_outcomes(path: Path, layout: LogLayout) -> dict[str, Labels]:
    """Of two rows with one id, the later stands."""
    is_table = path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))
    outcomes = {}
    for line, row in delimited_rows(path, Header(_HEADINGS, _HEADINGS)) if is_table else json_rows(path):
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {line}: {row.cause if isinstance(row, Unreadable) else 'not an object'}")
        # A row's own id gives way to the one that it refers to.
        if not (name := id_text(LogLayout().find(row, "id", (*_IDS[1:], "id"))[1])):
            raise InputError(f"{path}, line {line}: it has none of {', '.join(_IDS)}")
        if (labels := layout.outcome(row)).outcome_key:
            outcomes[name] = labels
    if not outcomes:
        raise InputError(f"{path}: no row has a 'reward' or a 'success'. Name your column with env.columns.reward.")
    return outcomes
