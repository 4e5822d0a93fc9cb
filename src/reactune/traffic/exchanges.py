"""Adding an answered request to the store, and what the student made of it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from sqlalchemy import BigInteger, Connection, bindparam, func, select

from reactune.core.records import turns
from reactune.core.text import digest
from reactune.logs.conversation import Conversation
from reactune.logs.recorded import Proposal, Recorded
from reactune.logs.rows import ODD_LAYOUT
from reactune.logs.turns import read_turns
from reactune.providers.responses_items import is_reference
from reactune.traffic import linking, members
from reactune.traffic.agents import OWN, Agents, Profile
from reactune.traffic.database import insert_new, tick
from reactune.traffic.marks import Marks, endings, user_mark
from reactune.traffic.messages import Packed
from reactune.traffic.tables import conversations, marks, proposals, requests, responses, tallies

_PROMPTS_REMEMBERED = 64
_NUMBER = bindparam("of", type_=BigInteger)
_CONVERSATION_OF = select(func.max(requests.c.conversation)).where(requests.c.name == bindparam("name"))
_DROP_ENDINGS = marks.delete().where(marks.c.conversation == _NUMBER, ~marks.c.is_id)
_UPDATE = conversations.update().where(conversations.c.number == _NUMBER)
_BEGIN, _ADD_REQUEST, _ADD_PROPOSAL = conversations.insert(), requests.insert(), proposals.insert()


@dataclass
class Exchange:
    """One that cannot be recorded still has its ids and its cost."""

    name: str
    marks: Marks
    ids: list[str]
    """Digests of those that its response has, and of its user's."""
    user: str | None = None
    time: float = field(default_factory=time.time)
    endings: list[str] = field(default_factory=list)
    packed: Packed | None = None
    profile: Profile | None = None
    """None where the run's own agent played it."""
    agent: str | None = None
    """As the app named it."""
    assignment: members.Assignment | None = None
    cost: members.Cost | None = None
    sealed: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, recorded: Recorded, start: int | None = None) -> "Exchange":
        """Before any redaction, as the app's next request has none. Its response holds the steps from `start`."""
        request, user, said = recorded.request, recorded.user, _conversation(recorded)
        if start is None:
            *_, last = slice(0, 0), *turns(said.steps)
            start = last.start
        items = [turn for turn in request.input if turn.get("id")]
        earlier = [request.previous_response_id, *(one["id"] for one in reversed(items) if is_reference(one))]
        own = Marks(recorded.conversation_id, list(filter(None, earlier))).with_turns(said, start, user)
        ids = [recorded.response["id"], *(one["id"] for one in items if not is_reference(one))]
        ids += [user_mark(name) for name in (user, *recorded.other_users) if name]
        return cls(recorded.recorded_as, own, ids, user, recorded.time or time.time(), endings(said, user))

    def set_text(self, hidden: Recorded, *, is_own_agent: bool = False) -> None:
        self.packed = Packed(hidden)
        if not is_own_agent:
            names = tuple(tool["function"]["name"] for tool in hidden.request.tools)
            self.profile = _profile(hidden.system, names)


@lru_cache(_PROMPTS_REMEMBERED)
def _profile(system: str, tools: tuple[str, ...]) -> Profile:
    return Profile.of(system, ({"function": {"name": name}} for name in tools))


def _conversation(recorded: Recorded) -> Conversation:
    """Empty where the request has only a part of it. Then an id says which it is."""
    said = Conversation()
    try:
        for message in read_turns(recorded.request.input):
            said.add(message)
    except (ValueError, *ODD_LAYOUT):
        return Conversation()
    said.system = recorded.system
    return said


def add_exchange(connection: Connection, exchange: Exchange, agents: Agents) -> None:
    now = tick(connection)
    if connection.execute(_CONVERSATION_OF, {"name": exchange.name}).scalar():
        return  # it was committed, and the database went away before it could say so
    link = linking.find(connection, exchange.marks)
    number, before = linking.join(connection, link, now) if link else now, link.conversation if link else None
    member = before.member if before else None
    if exchange.assignment and not member:
        members.assign(connection, exchange.assignment, now)
        member = exchange.assignment.name
    if exchange.cost and member:
        members.add_cost(connection, member, exchange.cost, now)

    changes: dict[str, Any] = {"changed": now, "last_seen": exchange.time, "member": member}
    changes |= {"user": (before and before.user) or exchange.user, "has_twin": False, "is_forked": False}
    agent = agents.name(connection, exchange.profile, exchange.agent) if exchange.profile else OWN
    if exchange.packed and (not before or before.agent is None):
        changes |= {"agent": agent, "question": exchange.packed.question}
    if before:
        connection.execute(_UPDATE, changes | {"of": number})
        connection.execute(_DROP_ENDINGS, {"of": number})
    else:
        connection.execute(_BEGIN, changes | {"number": number, "root": number, "began": exchange.time})

    ids = filter(None, (exchange.marks.named, digest(linking.conversation_id(number)), *exchange.ids))
    is_id = dict.fromkeys(filter(None, (exchange.marks.whole, *exchange.endings)), False) | dict.fromkeys(ids, True)
    own = {"conversation": number}
    insert_new(connection, marks, [own | {"mark": mark, "is_id": one} for mark, one in is_id.items()])
    insert_new(connection, responses, [own | {"name": name, "sealed": one} for name, one in exchange.sealed.items()])
    if exchange.packed:
        record = exchange.packed.store(connection, number)
        connection.execute(_ADD_REQUEST, own | {"number": now, "name": exchange.name, "agent": agent, "record": record})


def add_proposal(connection: Connection, proposal: Proposal) -> None:
    """Its text is kept only with its request, so that it is forgotten with that."""
    now, is_handover = tick(connection), proposal.mode == "cascade" and proposal.author == "teacher"
    if number := connection.execute(_CONVERSATION_OF, {"name": proposal.request}).scalar():
        row = {"conversation": number, "number": now, "request": proposal.request, "record": proposal.model_dump()}
        flags = {"is_handover": is_handover, "is_disagreement": proposal.agrees is False}
        connection.execute(_ADD_PROPOSAL, row | flags)
    if not proposal.tool:
        return
    is_compared = proposal.mode == "shadow" and proposal.agrees is not None
    counts = {
        "agreed": int(is_compared and bool(proposal.agrees)),
        "compared": int(is_compared),
        "taken": int(proposal.author == "student"),
        "handed_over": int(is_handover),
    }
    day = datetime.fromtimestamp(proposal.time or time.time(), UTC).date()
    added = {name: tallies.c[name] + count for name, count in counts.items()}
    its_row = tallies.update().where(tallies.c.day == day, tallies.c.tool == proposal.tool)
    if not connection.execute(its_row.values(added)).rowcount:
        connection.execute(tallies.insert().values(day=day, tool=proposal.tool, **counts))


def awaits_an_outcome(connection: Connection, request: str) -> bool:
    """False once its conversation has one, or has gone on, perhaps through another replica."""
    number = connection.execute(_CONVERSATION_OF, {"name": request}).scalar()
    own = select(requests.c.name, conversations.c.reward).join(conversations).where(conversations.c.number == number)
    last = connection.execute(own.order_by(requests.c.number.desc()).limit(1)).first()
    return not last or tuple(last) == (request, None)


def sealed_responses(connection: Connection, names: list[str]) -> dict[str, bytes]:
    wanted = select(responses.c.name, responses.c.sealed).where(responses.c.name.in_(names))
    return {row.name: row.sealed for row in connection.execute(wanted)}
