"""The stored conversations as the web page lists them, and the counts above that list."""

import json
from collections import defaultdict
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, func, select

from reactune.core.text import digest
from reactune.logs.recorded import Proposal
from reactune.traffic.linking import conversation_id
from reactune.traffic.marks import user_mark
from reactune.traffic.messages import as_text
from reactune.traffic.reading import IS_SHOWN
from reactune.traffic.tables import conversations, marks, messages, proposals, tallies, texts

_LATEST_DAYS, _LINES_OF_A_QUESTION, _CHARS_OF_A_QUESTION = 14, 3, 160

Number = Annotated[int, Field(ge=0, lt=2**62)]


class Query(BaseModel):
    show: Literal["all", "disagreements", "handovers"] = "all"
    agent: str | None = None
    text: str = Field("", max_length=500)
    """Words of a message, or the id of a conversation, a response or a user."""
    before: Number | None = None
    after: Number | None = None
    """A conversation keeps its number, so pages that are cut at one neither overlap nor leave a gap."""


class Summary(BaseModel):
    number: int
    id: str
    began: float
    agent: str
    question: str
    handovers: int
    disagreements: int
    is_right: bool | None
    is_marked: bool


class ToolTally(BaseModel):
    tool: str
    agreed: int = 0
    compared: int = 0
    """In the teacher's shadow."""
    taken: int = 0
    handed_over: int = 0
    """In a cascade."""
    by_day: dict[date, tuple[int, int]]
    """In the shadow, on each of the latest days: how often it agreed, and of how many."""


def summaries(connection: Connection, query: Query, most: int) -> list[Summary]:
    """Those nearest to `before` or `after`, the newest first."""
    number = conversations.c.number
    counts = (_proposals(one).scalar_subquery() for one in (proposals.c.is_handover, proposals.c.is_disagreement))
    listed = select(conversations, texts.c.body, *counts).outerjoin(texts, texts.c.digest == conversations.c.question)
    listed = listed.where(*_conditions(query)).order_by(number.desc() if query.after is None else number).limit(most)
    found = [
        Summary(
            number=row.number,
            id=conversation_id(row.number),
            began=row.began,
            agent=row.agent,
            question=_shortened(json.loads(row.body)["content"]) if row.body else "",
            handovers=row[-2],
            disagreements=row[-1],
            is_right=None if row.reward is None else row.reward >= 1,
            is_marked=row.marked is not None,
        )
        for row in connection.execute(listed)
    ]
    return sorted(found, key=lambda one: -one.number)


def _proposals(condition: ColumnElement[bool]) -> Any:
    return select(func.count()).where(proposals.c.conversation == conversations.c.number, condition)


def _conditions(query: Query) -> list[ColumnElement[bool]]:
    number, conditions = conversations.c.number, list[ColumnElement[bool]]([IS_SHOWN])
    if query.before is not None:
        conditions.append(number < query.before)
    if query.after is not None:
        conditions.append(number > query.after)
    if query.agent is not None:
        conditions.append(conversations.c.agent == query.agent)
    if query.show != "all":
        flag = proposals.c.is_handover if query.show == "handovers" else proposals.c.is_disagreement
        conditions.append(_proposals(flag).scalar_subquery() > 0)
    if text := query.text.strip():
        has_id = select(marks.c.conversation).where(marks.c.mark.in_([digest(text), user_mark(digest(text))]))
        has_each = (texts.c.body.icontains(as_text(word)[1:-1], autoescape=True) for word in text.split())
        says = select(texts.c.digest).where(texts.c.is_searched, *has_each)
        has_words = select(messages.c.conversation).where(messages.c.digest.in_(says))
        conditions.append(number.in_(has_id) | number.in_(has_words))
    return conditions


def _shortened(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip()]
    shown = "\n".join(lines[:_LINES_OF_A_QUESTION])[:_CHARS_OF_A_QUESTION]
    return shown if shown == "\n".join(lines) else f"{shown.rstrip()}…"


def proposals_of(connection: Connection, number: int) -> list[Proposal]:
    own = select(proposals.c.record).where(proposals.c.conversation == number).order_by(proposals.c.number)
    return [Proposal.model_validate(record) for record in connection.execute(own).scalars()]


def tool_tallies(connection: Connection) -> list[ToolTally]:
    rows, by_tool = connection.execute(select(tallies)).all(), defaultdict(list)
    days = sorted({row.day for row in rows if row.compared})[-_LATEST_DAYS:]
    for row in rows:
        by_tool[row.tool].append(row)
    return [
        ToolTally(
            tool=tool,
            by_day=dict.fromkeys(days, (0, 0))
            | {row.day: (row.agreed, row.compared) for row in own if row.day in days},
            **{name: sum(getattr(row, name) for row in own) for name in ("agreed", "compared", "taken", "handed_over")},
        )
        for tool, own in sorted(by_tool.items())
    ]
