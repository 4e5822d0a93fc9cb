"""The store's tables. They are a stored format, so a change needs a migration.

Whatever belongs to a conversation is deleted with it. Ids that come from an app are stored as digests.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()


def _table(name: str, *parts: Any) -> Table:
    return Table(f"reactune_{name}", metadata, *parts)  # the database may hold other programs' tables


def _of_a_conversation() -> Column[int]:
    parent = ForeignKey("reactune_conversations.number", ondelete="CASCADE")
    return Column("conversation", BigInteger, parent, primary_key=True)


# One row. Each change moves its clock on, so writers take turns, and readers can ask what has changed since.
state = _table(
    "state",
    Column("name", Text, primary_key=True),
    Column("format_version", Integer, nullable=False),
    Column("clock", BigInteger, nullable=False),
    Column("late", BigInteger, nullable=False, default=0),  # the clock at the last change that had waited out an outage
)

conversations = _table(
    "conversations",
    Column("number", BigInteger, primary_key=True, autoincrement=False),  # the clock when it began
    Column("changed", BigInteger, nullable=False, index=True),
    Column("root", BigInteger, nullable=False, index=True),  # its own number, unless it is a fork of another
    Column("user", Text, index=True),
    Column("began", Double, nullable=False),
    Column("last_seen", Double, nullable=False, index=True),
    Column("agent", Text),  # of its first request; null while none could be recorded
    Column("question", Text),  # the digest of its first message
    Column("verdicts", JSON, nullable=False, default={}),  # the reward that was posted under each id
    Column("marked", Boolean),  # a person's word, which overrules those
    Column("reward", Double),  # what follows from the two
    Column("member", Text),
    Column("has_twin", Boolean, nullable=False, default=False),  # another read the same so far
    Column("is_forked", Boolean, nullable=False, default=False),  # so it went on under another number
)

requests = _table(
    "requests",
    _of_a_conversation(),
    Column("number", BigInteger, primary_key=True),
    Column("name", Text, nullable=False, index=True),
    Column("agent", Text, nullable=False),
    Column("record", JSON, nullable=False),  # with the places of its messages in place of their text
)

# Each message, system prompt and list of tools once, however many requests and conversations have it.
texts = _table(
    "texts",
    Column("digest", Text, primary_key=True),
    Column("body", Text, nullable=False),
    Column("is_searched", Boolean, nullable=False),
)

messages = _table(
    "messages",
    _of_a_conversation(),
    Column("place", Integer, primary_key=True),
    Column("digest", Text, nullable=False, index=True),
)

marks = _table(
    "marks",
    _of_a_conversation(),
    Column("mark", Text, primary_key=True),
    Column("is_id", Boolean, nullable=False),  # otherwise it holds only until the conversation's next request
    Index("ix_reactune_marks_mark", "mark", "conversation"),
)

proposals = _table(
    "proposals",
    _of_a_conversation(),
    Column("number", BigInteger, primary_key=True),
    Column("request", Text, nullable=False),
    Column("is_handover", Boolean, nullable=False),
    Column("is_disagreement", Boolean, nullable=False),
    Column("record", JSON, nullable=False),
)

# Encrypted, for an app that goes on from a response by its id.
responses = _table(
    "responses",
    _of_a_conversation(),
    Column("name", Text, primary_key=True, index=True),
    Column("sealed", LargeBinary, nullable=False),
)

agents = _table(
    "agents",
    Column("name", Text, primary_key=True),
    Column("profile", JSON, nullable=False),
    Column("requests", BigInteger, nullable=False, default=0),
)

# The last two hold only counts. They outlast the conversations, so that deleting failures cannot flatter a student.
members = _table(
    "members",
    Column("name", Text, primary_key=True),
    Column("gates", Text, nullable=False),
    Column("changed", BigInteger, nullable=False),
    Column("group", Text, nullable=False),
    Column("odds", Double, nullable=False),
    Column("began", Double, nullable=False),
    Column("calls", Integer, nullable=False, default=0),
    Column("cost", Double, nullable=False, default=0),
    Column("is_money", Boolean, nullable=False, default=True),
    Column("currency", Text, nullable=False, default=""),
    Column("reported", Boolean),
    Column("judged", Boolean),
    Column("outcome_time", Double),
    Index("ix_reactune_members_changed", "gates", "changed"),
    Index("ix_reactune_members_began", "gates", "began"),
)

tallies = _table(
    "tallies",
    Column("day", Date, primary_key=True),
    Column("tool", Text, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in ("agreed", "compared", "taken", "handed_over")),
)
