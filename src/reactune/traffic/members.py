"""The conversations of a cascade's experiment, as its replicas share them: their groups, costs and outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, func, select

from reactune.traffic.database import insert_new, tick
from reactune.traffic.tables import members


@dataclass(frozen=True)
class Assignment:
    name: str
    gates: str
    """The fingerprint of those that were in use. Outcomes under others prove nothing."""
    group: str
    odds: float
    began: float


@dataclass(frozen=True)
class Cost:
    """Of one request."""

    calls: int
    """Of the teacher."""
    cost: float
    is_money: bool
    currency: str


def assign(connection: Connection, assignment: Assignment, now: int) -> None:
    insert_new(connection, members, [vars(assignment) | {"changed": now}])


def add_cost(connection: Connection, name: str, cost: Cost, now: int) -> None:
    changes: dict[str, Any] = {"calls": members.c.calls + cost.calls, "cost": members.c.cost + cost.cost}
    if cost.calls:
        changes |= {"is_money": members.c.is_money & cost.is_money, "currency": cost.currency}
    connection.execute(members.update().where(members.c.name == name).values(changed=now, **changes))


def set_outcome(connection: Connection, name: str, when: float, **outcome: bool | None) -> None:
    """`reported` is the app's word or a person's, which overrules `judged`."""
    now = tick(connection)
    connection.execute(members.update().where(members.c.name == name).values(changed=now, outcome_time=when, **outcome))


def member(connection: Connection, name: str) -> Row[Any] | None:
    return connection.execute(select(members).where(members.c.name == name)).first()


def changed_since(connection: Connection, gates: str, since: int) -> Sequence[Row[Any]]:
    changed = select(members).where(members.c.gates == gates, members.c.changed > since)
    return sorted(connection.execute(changed), key=lambda row: row.began)


def latest(connection: Connection, gates: str, most: int) -> Sequence[Row[Any]]:
    """The oldest first."""
    newest = select(members).where(members.c.gates == gates).order_by(members.c.began.desc()).limit(most)
    return connection.execute(newest).all()[::-1]


def totals_before(connection: Connection, gates: str, began: float) -> Sequence[Row[Any]]:
    """By group."""
    summed = {"calls": members.c.calls, "cost": members.c.cost, "squares": members.c.cost * members.c.cost}
    sums = (func.sum(column).label(name) for name, column in summed.items())
    totals = select(members.c.group, func.count().label("conversations"), *sums).group_by(members.c.group)
    return connection.execute(totals.where(members.c.gates == gates, members.c.began < began)).all()
