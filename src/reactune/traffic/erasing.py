"""Taking text out of the store: whole conversations, or whatever a new `redact` hides.

Both work in small transactions, so that the servers go on recording meanwhile.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ColumnElement, bindparam, or_, select, tuple_

from reactune.core.redaction import Redact, redact_schemas, redact_value
from reactune.core.text import digest
from reactune.logs.recorded import hidden_turn
from reactune.providers.raw_chat import Json
from reactune.traffic.database import Database, tick
from reactune.traffic.marks import user_mark
from reactune.traffic.messages import as_text
from reactune.traffic.tables import conversations, marks, messages, proposals, texts

_AT_ONCE = 200
_DROP_IF_UNUSED = texts.delete().where(
    texts.c.digest == bindparam("name"), ~select(messages).where(messages.c.digest == texts.c.digest).exists()
)


@dataclass(frozen=True)
class Selection:
    """The conversations that any of these names."""

    users: Sequence[str] = ()
    ids: Sequence[str] = ()
    """Of a conversation, or of a response in it."""
    before: float | None = None
    """Its last request was earlier."""


def selected(database: Database, selection: Selection) -> list[int]:
    users = list(map(digest, selection.users))
    has_id = select(marks.c.conversation).where(marks.c.mark.in_([*map(digest, selection.ids), *map(user_mark, users)]))
    is_named = conversations.c.user.in_(users) | conversations.c.number.in_(has_id)
    # A fork holds a copy of its opening.
    conditions: list[ColumnElement[bool]] = [conversations.c.root.in_(select(conversations.c.root).where(is_named))]
    if selection.before is not None:
        conditions.append(conversations.c.last_seen < selection.before)
    with database.reading() as connection:
        return list(connection.execute(select(conversations.c.number).where(or_(*conditions))).scalars())


def delete(database: Database, numbers: Sequence[int]) -> None:
    for start in range(0, len(numbers), _AT_ONCE):
        some = numbers[start : start + _AT_ONCE]
        with database.writing() as connection:
            tick(connection)
            used = connection.execute(select(messages.c.digest).where(messages.c.conversation.in_(some)).distinct())
            names = [{"name": name} for name in used.scalars()]
            connection.execute(conversations.delete().where(conversations.c.number.in_(some)))
            if names:
                connection.execute(_DROP_IF_UNUSED, names)


def redact_all(database: Database, redact: Redact) -> bool:
    """Return whether any text changed."""

    def hide(value: Json) -> Json:
        if "tools" in value:
            return {"tools": redact_schemas(value["tools"], redact)}
        return redact_value(value, redact) if "instructions" in value else hidden_turn(value, redact)

    changed = _rewrite(database, texts.c.body, lambda body: as_text(hide(json.loads(body))))
    changed += _rewrite(database, proposals.c.record, lambda one: one | {"proposed": redact(one["proposed"])})
    database.wipe_deleted()
    return bool(changed)


def _rewrite(database: Database, column: Column[Any], change: Callable[[Any], Any]) -> int:
    """`change` runs between the transactions, as it may be slow. Return how many rows it changed."""
    key = list(column.table.primary_key)
    page = select(*key, column).order_by(*key).limit(_AT_ONCE)
    changed, last = 0, None
    while True:
        with database.reading() as connection:
            rows = connection.execute(page.where(tuple_(*key) > last) if last else page).all()
        if not rows:
            return changed
        last, values = tuple(rows[-1][:-1]), [change(row[-1]) for row in rows]
        with database.writing() as connection:
            tick(connection)
            for row, value in zip(rows, values, strict=True):
                if value != row[-1]:
                    connection.execute(column.table.update().where(tuple_(*key) == row[:-1]).values({column: value}))
                    changed += 1
