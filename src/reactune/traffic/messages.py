"""A request as it is stored. Each holds its whole conversation again, so it keeps only the places of its messages."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, bindparam, select

from reactune.core.text import digest, well_formed
from reactune.logs.recorded import Recorded
from reactune.providers.raw_chat import Json
from reactune.traffic.database import insert_new
from reactune.traffic.tables import messages, texts

# A turn has these when it is written, and lacks them when the app sends it back.
_SIGNATURE = ("author", "weight")
_DIGESTS = select(messages.c.digest).where(messages.c.conversation == bindparam("number")).order_by(messages.c.place)
_INSERT = messages.insert()


class Packed:
    """Making one takes the time, and needs no transaction."""

    def __init__(self, recorded: Recorded) -> None:
        request, self._texts = recorded.request, dict[str, Json]()
        self._record = recorded.model_dump(exclude={"request": {"instructions", "input", "tools"}})
        self._record["signatures"] = {
            place: {key: turn[key] for key in _SIGNATURE if key in turn}
            for place, turn in enumerate(request.input)
            if not turn.keys().isdisjoint(_SIGNATURE)
        }
        turns = [{key: value for key, value in turn.items() if key not in _SIGNATURE} for turn in request.input]
        self._digests = [
            self._add({"tools": request.tools}, is_searched=False),
            self._add({"instructions": request.instructions}, is_searched=False),
            *(self._add(turn, is_searched=turn.get("role") != "system") for turn in turns),
        ]
        asked = (name for name, turn in zip(self._digests[2:], turns, strict=True) if turn.get("role") == "user")
        self.question = next(asked, None)

    def _add(self, value: Json, *, is_searched: bool) -> str:
        name = digest(body := as_text(value))
        self._texts[name] = {"digest": name, "body": body, "is_searched": is_searched}
        return name

    def store(self, connection: Connection, conversation: int) -> Json:
        """Add the messages that are new, and return the request's own record."""
        known = connection.execute(_DIGESTS, {"number": conversation}).scalars()
        places = {name: place for place, name in enumerate(known)}
        new = [name for name in self._texts if name not in places]
        places |= {name: place for place, name in enumerate(new, len(places))}
        if new:
            insert_new(connection, texts, [self._texts[name] for name in new])
            links = [{"conversation": conversation, "place": places[name], "digest": name} for name in new]
            connection.execute(_INSERT, links)
        return self._record | {"places": _ranges(places[name] for name in self._digests)}


def as_text(value: Any) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False))


def _ranges(places: Iterable[int]) -> list[list[int]]:
    ranges: list[list[int]] = []
    for place in places:
        if ranges and ranges[-1][1] == place:
            ranges[-1][1] += 1
        else:
            ranges.append([place, place + 1])
    return ranges


def read_messages(connection: Connection, numbers: Collection[int]) -> dict[int, list[Json]]:
    """Those of each conversation, by place."""
    of_these = messages.c.conversation.in_(numbers)
    bodies = select(texts.c.digest, texts.c.body).where(texts.c.digest.in_(select(messages.c.digest).where(of_these)))
    links = connection.execute(select(messages).where(of_these).order_by(messages.c.place)).all()
    values = {name: json.loads(body) for name, body in connection.execute(bodies)}
    found: defaultdict[int, list[Json]] = defaultdict(list)
    for link in links:
        found[link.conversation].append(values.get(link.digest, {}))  # it may have been forgotten this moment
    return found


def unpacked(record: Json, known: list[Json]) -> Json:
    """The request as a row of a log."""
    tools, instructions, *turns = (one for start, end in record["places"] for one in known[start:end])
    for place, signature in record["signatures"].items():
        turns[int(place)] = turns[int(place)] | signature
    own = {key: value for key, value in record.items() if key not in ("places", "signatures")}
    return own | {"request": record["request"] | tools | instructions | {"input": turns}}
