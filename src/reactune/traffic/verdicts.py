"""A conversation's outcome: the worst of the verdicts that its app has posted, unless a person has marked it."""

from typing import Any

from sqlalchemy import Connection, Row, select

from reactune.traffic import linking, members
from reactune.traffic.database import tick
from reactune.traffic.tables import conversations


def add_verdict(connection: Connection, name: str, reward: float, when: float) -> Row[Any] | None:
    """`name` is the digest of an id. Return the conversation that has it, if any does."""
    now = tick(connection)
    if found := linking.with_id(connection, name):
        _set_outcome(connection, found, found.verdicts | {name: reward}, found.marked, now, when)
    return found


def mark(connection: Connection, number: int, is_right: bool | None, when: float) -> None:
    """None clears the mark."""
    now = tick(connection)
    if found := connection.execute(select(conversations).where(conversations.c.number == number)).first():
        _set_outcome(connection, found, found.verdicts, is_right, now, when)


def _set_outcome(
    connection: Connection, row: Row[Any], verdicts: dict[str, float], marked: bool | None, now: int, when: float
) -> None:
    reward = min(verdicts.values(), default=None) if marked is None else float(marked)
    changes = {"verdicts": verdicts, "marked": marked, "reward": reward, "changed": now}
    connection.execute(conversations.update().where(conversations.c.number == row.number).values(changes))
    if row.member:
        members.set_outcome(connection, row.member, when, reported=None if reward is None else reward >= 1)
