"""Opening a run's store, and moving into it what lay elsewhere: in format 2's journals, or in an SQLite file."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel
from sqlalchemy import Connection, select

from reactune.core.errors import Busy
from reactune.core.files import write_records
from reactune.core.text import counted
from reactune.logs.recorded import Proposal, Recorded
from reactune.store import recorders
from reactune.store.folder import RunFolder
from reactune.traffic.agents import Agents
from reactune.traffic.database import Database, insert_new, tick
from reactune.traffic.exchanges import Exchange, add_exchange, add_proposal
from reactune.traffic.tables import metadata, state
from reactune.traffic.verdicts import add_verdict

_AT_ONCE, _BYTES_AT_ONCE = 500, 2**18
Line = TypeVar("Line", bound=BaseModel)
Note = Callable[[str], None]


class _Feedback(BaseModel):
    id: str
    reward: float


@contextmanager
def open_traffic(folder: RunFolder, note: Note) -> Iterator[Database]:
    with closing(Database.of(folder)) as database:
        move_in(folder.home, database, note)
        yield database


def move_in(folder: RunFolder, database: Database, note: Note) -> None:
    has_journals = folder.recorded.exists()
    has_file = database.engine.name != "sqlite" and folder.traffic.exists()
    if not (has_journals or has_file):
        return
    try:
        # Format 2's servers hold this lock while they write the journals.
        with FileLock(folder.path / ".recording", timeout=0):
            if has_file and folder.traffic.exists():
                if any(one.database == "sqlite" for one in recorders.running(folder)):
                    raise Busy(f"Another process is still recording into {folder.traffic}. Stop it first.")
                _move_file(folder, database)
                note(f"The traffic of {folder.traffic} has moved to PostgreSQL.")
            if folder.recorded.exists():
                _move_journals(folder, database, note)
    except Timeout:
        raise Busy(f"Another process is recording into the journals of {folder.path}, or moving them.") from None


def _move_file(folder: RunFolder, database: Database) -> None:
    with closing(Database.in_file(folder.traffic)) as old, old.reading() as source:
        for table in (one for one in metadata.sorted_tables if one is not state):
            for rows in source.execute(select(table)).mappings().partitions(_AT_ONCE):
                with database.writing() as connection:
                    now = {"changed": tick(connection)}
                    insert_new(connection, table, [dict(row) | (now if "changed" in row else {}) for row in rows])
    folder.traffic.unlink()


def _move_journals(folder: RunFolder, database: Database, note: Note) -> None:
    """Each file goes once it is in. After a crash, a request or a verdict that is read again changes nothing."""
    agents, written, strays = Agents(), folder.recorded.stat().st_mtime, list[_Feedback]()

    def add_request(connection: Connection, recorded: Recorded) -> None:
        recorded.time = recorded.time or written
        exchange = Exchange.of(recorded)
        exchange.set_text(recorded)
        add_exchange(connection, exchange, agents)

    def add_feedback(connection: Connection, given: _Feedback) -> None:
        if not add_verdict(connection, given.id, given.reward, written):
            strays.append(given)

    note(f"Moving the journals of {folder.path} into its store of traffic. This happens once.")
    requests, torn = _move(database, folder.recorded, Recorded, add_request)
    torn += _move(database, folder.proposals, Proposal, add_proposal)[1]
    folder.proposals.unlink(missing_ok=True)
    torn += _move(database, folder.feedback, _Feedback, add_feedback)[1]
    if strays:  # they may be of conversations in `env.logs`, whose import goes on reading them
        write_records(folder.feedback, strays)
    else:
        folder.feedback.unlink(missing_ok=True)
    folder.recorded.unlink()
    left_out = f" Left out: {counted(torn, 'line')} that a crash or a full disk had torn." if torn else ""
    note(f"Moved {counted(requests, 'request')}.{left_out}")


def _move(database: Database, path: Path, kind: type[Line], add: Callable[[Connection, Line], None]) -> tuple[int, int]:
    """Return how many records were moved, and how many were torn."""
    moved = torn = 0
    if not path.exists():
        return moved, torn
    opening = b'{"%s":' % next(iter(kind.model_fields)).encode()
    with path.open("rb") as file:
        while lines := file.readlines(_BYTES_AT_ONCE):
            with database.writing() as connection:
                for line in filter(bytes.strip, lines):
                    record = _read(line, kind)
                    if not record:  # the next record was appended to the torn one
                        record, torn = _read(line[line.rfind(opening) :], kind), torn + 1
                    if record:
                        add(connection, record)
                        moved += 1
    return moved, torn


def _read(line: bytes, kind: type[Line]) -> Line | None:
    try:
        value: Any = json.loads(line)  # pydantic's own parser stops at a depth that the journals may pass
        return kind.model_validate(value)
    except ValueError:
        return None
