"""Connecting to a run's store, and its transactions."""

import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    bindparam,
    case,
    create_engine,
    event,
    exc,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite

from reactune.core.errors import Busy, InputError, ReactuneError
from reactune.core.files import read_text
from reactune.core.records import FORMAT_VERSION
from reactune.store.folder import RunFolder
from reactune.traffic.tables import metadata, state

URL_VARIABLE = "REACTUNE_DATABASE_URL"
# A replica that freezes in a transaction, or a host that vanishes, must not hold up the others for long.
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "options": "-c idle_in_transaction_session_timeout=30s -c lock_timeout=60s",
}
_SQLITE_PRAGMAS = "synchronous=NORMAL", "foreign_keys=ON", "secure_delete=ON"
_SECONDS_TO_WAIT_FOR_SQLITE = 20
_NOW = bindparam("now", type_=state.c.clock.type)
_TICK = (
    state.update().values(clock=case((state.c.clock < _NOW, _NOW), else_=state.c.clock + 1)).returning(state.c.clock)
)


class StoreDown(ReactuneError):
    """The store cannot be reached, or cannot write. The same call may work later."""


class Database:
    """It connects at its first use, so a server starts while it is down."""

    def __init__(self, engine: Engine, file: Path | None = None, marker: Path | None = None) -> None:
        """`marker` is the file in which a run folder names its store, where that is not in the folder."""
        self.engine, self._file, self._marker, self._preparing = engine, file, marker, threading.Lock()
        self._prepared: int | None = None

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        url = os.environ.get(URL_VARIABLE, "").strip()
        if not url and folder.postgresql.exists():
            raise InputError(f"The traffic of {folder.path} is in PostgreSQL. Put its URL in {URL_VARIABLE}.")
        if not url:
            return cls.in_file(folder.traffic)
        database = cls(_postgresql(url), marker=folder.postgresql)
        with suppress(OSError):  # a server may have the folder only to read
            folder.postgresql.touch()
        return database

    @classmethod
    def in_file(cls, path: Path) -> Self:
        def connect() -> sqlite3.Connection:
            if not path.exists():
                path.touch(0o600)  # SQLite gives its other files the same mode
            return sqlite3.connect(path, timeout=_SECONDS_TO_WAIT_FOR_SQLITE, check_same_thread=False)

        engine = create_engine(URL.create("sqlite", database=str(path)), creator=connect, hide_parameters=True)
        event.listen(engine, "connect", _set_up_sqlite)
        return cls(engine, path)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            self._prepare()
            with self.engine.connect() as connection:
                yield connection
        except (exc.DataError, exc.IntegrityError):  # these are of one record, and would come again
            raise
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            self._prepared = None  # it may come back empty
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise StoreDown(f"The store of traffic cannot be used: {cause}") from None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The first statement is to be a `tick`."""
        with self.reading() as connection, connection.begin():
            yield connection

    def wipe_deleted(self) -> None:
        """SQLite's log still holds what was deleted."""
        with self.reading() as connection:
            is_held = self._file and connection.execute(text("PRAGMA wal_checkpoint(TRUNCATE)")).scalar()
        if is_held:
            raise Busy(
                f"{self._file}-wal still holds the old text, as a program is reading it. End that, and run this again."
            )

    def close(self) -> None:
        self.engine.dispose()

    def _prepare(self) -> None:
        with self._preparing:
            if self._prepared != self._inode():
                self.engine.dispose()
                with self.engine.begin() as connection:
                    _create_tables(connection)
                    self._check_name(name := clock(connection)[0])
                if self._marker and not (self._marker.exists() and self._marker.stat().st_size):
                    with suppress(OSError):
                        self._marker.write_text(name)
                self._prepared = self._inode()

    def _check_name(self, name: str) -> None:
        if self._marker and self._marker.exists() and read_text(self._marker).strip() not in ("", name):
            raise StoreDown(
                f"{URL_VARIABLE} names another database than this run's. If that is meant, delete {self._marker}."
            )

    def _inode(self) -> int:
        """SQLite would go on writing to a file that has been deleted or replaced."""
        return self._file.stat().st_ino if self._file and self._file.exists() else 0


def tick(connection: Connection) -> int:
    """Move the clock on, and be the only writer until the transaction ends.

    It counts microseconds, so that the numbers of two stores do not clash when one is moved into the other.
    """
    now: int = connection.execute(_TICK, {"now": time.time_ns() // 1000}).scalar_one()
    return now


def clock(connection: Connection) -> tuple[str, int]:
    """The store's own name, and its latest tick."""
    name, now = connection.execute(select(state.c.name, state.c.clock)).one()
    return name, now


def note_late(connection: Connection) -> None:
    connection.execute(state.update().values(late=state.c.clock))


def seconds_since_late(connection: Connection) -> float:
    microseconds: int = connection.execute(select(state.c.clock - state.c.late)).scalar_one()
    return microseconds / 1e6


def insert_new(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Those whose key the table does not have yet."""
    if rows:
        connection.execute(_insert_new(connection.dialect.name, table), rows)


@cache
def _insert_new(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return (sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)).on_conflict_do_nothing()


def _postgresql(given: str) -> Engine:
    # The URL may hold a password, so no message repeats it.
    wrong = InputError(f"{URL_VARIABLE} must be a URL such as postgresql://user:password@host/database.")
    try:
        url = make_url(given)
    except (exc.ArgumentError, ValueError):
        raise wrong from None
    if url.get_backend_name() not in ("postgres", "postgresql") or "@" in (url.host or ""):
        raise wrong
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
    try:
        return create_engine(url, pool_pre_ping=True, hide_parameters=True)
    except ImportError:
        raise InputError('PostgreSQL needs its driver. Install it with: pip install "psycopg[binary]"') from None


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    _switch_to_wal(connection)
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    connection.create_function("lower", 1, str.lower, deterministic=True)  # its own knows only ASCII


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """If another writer holds a new file, SQLite refuses this at once, whatever the connection's timeout."""
    deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_SQLITE
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _create_tables(connection: Connection) -> None:
    if not connection.dialect.has_table(connection, state.name):
        # Replicas that start together would each create them.
        is_sqlite = connection.dialect.name == "sqlite"
        connection.execute(
            text("BEGIN IMMEDIATE" if is_sqlite else "SELECT pg_advisory_xact_lock(hashtext('reactune'))")
        )
        metadata.create_all(connection)
        if not connection.execute(select(state)).first():
            connection.execute(state.insert().values(name=uuid.uuid4().hex, format_version=FORMAT_VERSION, clock=0))
    if connection.execute(select(state.c.format_version)).scalar_one() > FORMAT_VERSION:
        raise StoreDown("The store of traffic was written by a newer reactune. Upgrade to use it.")
