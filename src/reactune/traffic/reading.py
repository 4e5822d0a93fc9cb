"""Stored conversations, read as any other log is."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from sqlalchemy import Row, select

from reactune.core.records import turns
from reactune.logs.chats import read_chats
from reactune.logs.labels import LogLayout
from reactune.logs.logged import Logged
from reactune.logs.stitching import stitch
from reactune.traffic.database import Database
from reactune.traffic.messages import read_messages, unpacked
from reactune.traffic.tables import conversations, requests

_AT_ONCE = 500
IS_SHOWN = conversations.c.agent.is_not(None) & (~conversations.c.is_forked | conversations.c.reward.is_not(None))
"""One that went on in a fork says nothing more, unless it has an outcome of its own."""


@dataclass
class Stored:
    row: Row[Any]
    pieces: dict[int, Logged] = field(default_factory=dict)
    """One, unless no request held all of it. They are numbered as `first_piece` names them."""
    problems: list[str] = field(default_factory=list)
    last_turns: dict[str, int] = field(default_factory=dict)
    """By request, the step at which its response begins."""

    def why_unfit(self) -> str | None:
        return next(filter(None, (piece.why_unfit() for piece in self.pieces.values())), None)


def read_conversations(
    database: Database, numbers: Collection[int], agents: Collection[str] | None = None
) -> Iterator[Stored]:
    """Those that one of these agents has a part in. All their text is held, so ask for a few hundred at most."""
    wanted = conversations.c.number.in_(numbers) & IS_SHOWN
    if agents is not None:
        wanted &= _has_a_request_of(agents)
    with database.reading() as connection:
        stored = {row.number: Stored(row) for row in connection.execute(select(conversations).where(wanted))}
        own = select(requests).where(requests.c.conversation.in_(stored))
        asked = connection.execute(own.order_by(requests.c.conversation, requests.c.number)).all()
        known = read_messages(connection, stored)
    asked = [one for one in asked if known[one.conversation]]
    rows = ((line, unpacked(one.record, known[one.conversation])) for line, one in enumerate(asked))
    problems: defaultdict[int, list[str]] = defaultdict(list)

    def readable() -> Iterator[Logged]:
        for found in read_chats(rows, LogLayout()):
            if isinstance(found, Logged):
                found.labels.agent = asked[found.line].agent
                yield found
            else:
                problems[asked[found.line].conversation].append(found.cause)

    for number, own_requests in groupby(readable(), lambda one: asked[one.line].conversation):
        one = stored.pop(number)
        one.pieces = {logged.line: logged for logged in own_requests}
        one.last_turns = {logged.name: list(turns(logged.steps))[-1].start for logged in one.pieces.values()}
        one.problems = problems[number]
        stitch(one.pieces)
        for piece in one.pieces.values():
            piece.labels.score = one.row.reward
        yield one
    for number, one in stored.items():
        one.problems = problems[number]
        yield one


def _has_a_request_of(agents: Collection[str]) -> Any:
    return (
        select(requests).where(requests.c.conversation == conversations.c.number, requests.c.agent.in_(agents)).exists()
    )


def conversations_of(database: Database, names: Sequence[str]) -> dict[str, Row[Any]]:
    """By the name of a request. Of the conversations that have it, the one in which it was made."""
    found: dict[str, Row[Any]] = {}
    own = select(requests.c.name, conversations).join(conversations).order_by(conversations.c.number.desc())
    with database.reading() as connection:
        for start in range(0, len(names), _AT_ONCE):
            rows = connection.execute(own.where(requests.c.name.in_(names[start : start + _AT_ONCE])))
            found |= {row.name: row for row in rows}
    return found


def changed_since(database: Database, since: int) -> list[int]:
    with database.reading() as connection:
        changed = select(conversations.c.number).where(conversations.c.changed > since)
        return sorted(connection.execute(changed).scalars())
