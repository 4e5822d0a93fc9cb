"""Which conversation a request belongs to.

Two people may say the very same and get the very same answer. Nothing then shows whose conversation goes on, so it goes
on in a fork. Each opening keeps its own ids and verdicts, and none can land on the other person's conversation.
A reply that is written again forks too, so that the one which was given up gets no credit for the outcome.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, Connection, Row, Table, bindparam, func, literal, select

from reactune.core.text import digest
from reactune.traffic.marks import Marks
from reactune.traffic.tables import conversations, marks, messages, proposals, requests

# One who has been silent for so much longer than their twin is taken to have left.
_SECONDS_OF_A_TIE = 1800
_MARKED = (
    select(conversations)
    .join(marks)
    .where(marks.c.mark == bindparam("mark"))
    .order_by(marks.c.conversation.desc())
    .limit(2)
)


@dataclass(frozen=True)
class Link:
    conversation: Row[Any]
    twin: Row[Any] | None = None
    is_guess: bool = False
    is_retry: bool = False


def conversation_id(number: int) -> str:
    """As the page shows it."""
    return f"conv_{number:x}"


def with_id(connection: Connection, name: str) -> Row[Any] | None:
    """The latest conversation that has this digest of an id."""
    return connection.execute(_MARKED, {"mark": name}).first()


def find(connection: Connection, request: Marks) -> Link | None:
    for name in [request.named] if request.named else request.ids:
        if found := with_id(connection, name):
            return Link(found)
    for mark in () if request.named else filter(None, (*request.tails, request.whole, request.window)):
        if rows := connection.execute(_MARKED, {"mark": mark}).all():
            latest, other = rows[0], rows[-1]
            twin = other if len(rows) > 1 and latest.last_seen - other.last_seen < _SECONDS_OF_A_TIE else None
            return Link(latest, twin, is_guess=bool(twin or latest.has_twin), is_retry=mark == request.whole)
    return None


def join(connection: Connection, link: Link, now: int) -> int:
    """Return the number of the conversation that takes the request."""
    old = link.conversation
    if not (link.is_guess or link.is_retry):
        return int(old.number)
    _fork(connection, old, now, without_last=link.is_retry)
    if not link.is_guess:
        _copy_ids(connection, old.number, now)
    elif not link.is_retry:
        # It has been continued once, and its outcome may be the twin's.
        connection.execute(marks.delete().where(marks.c.conversation == old.number, ~marks.c.is_id))
        _change(connection, old, is_forked=True, member=None, changed=now)
        if link.twin:
            _change(connection, link.twin, has_twin=True)
    return now


def _change(connection: Connection, conversation: Row[Any], **changes: object) -> None:
    connection.execute(conversations.update().where(conversations.c.number == conversation.number).values(changes))


def _copy_ids(connection: Connection, old: int, number: int) -> None:
    """The reply that was written again keeps its own."""
    last = select(requests.c.record).where(requests.c.conversation == old).order_by(requests.c.number.desc()).limit(1)
    own = [record["response"]["id"] for record in connection.execute(last).scalars()]
    ids = select(literal(number, BigInteger), marks.c.mark, marks.c.is_id).where(marks.c.conversation == old)
    earlier = ids.where(marks.c.is_id, marks.c.mark.not_in([*own, digest(conversation_id(old))]))
    connection.execute(marks.insert().from_select(list(marks.c), earlier))


def _fork(connection: Connection, old: Row[Any], number: int, *, without_last: bool) -> None:
    same = {name: getattr(old, name) for name in ("root", "user", "began", "last_seen", "agent", "question", "member")}
    connection.execute(conversations.insert().values(number=number, changed=number, **same))
    last = select(func.max(requests.c.number)).where(requests.c.conversation == old.number).correlate(None)
    wanted: dict[Table, list[Any]] = {
        messages: [],
        requests: [requests.c.number < last.scalar_subquery()] if without_last else [],
        proposals: [proposals.c.request.in_(select(requests.c.name).where(requests.c.conversation == number))],
    }
    for table, conditions in wanted.items():
        _, *others = table.c
        copies = select(literal(number, BigInteger), *others).where(table.c.conversation == old.number, *conditions)
        connection.execute(table.insert().from_select(list(table.c), copies))
