"""Telling apart the agents that share one URL: by the name that the app gives, or else by their tools and prompts."""

import re
from collections.abc import Iterable
from itertools import count

from pydantic import BaseModel
from sqlalchemy import Connection, select

from reactune.core.text import digest
from reactune.providers.raw_chat import Json
from reactune.traffic.tables import agents

OWN = ""
"""The agent of what the run's own server played, with the run's own tools or teacher."""
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")  # it becomes the name of a folder
_OTHERS, _MOST_AGENTS = "others", 64
_WORD = re.compile(r"[^\W\d\u2e80-\ud7ff]+|[\u2e80-\ud7ff]")
_WORDS_OF_A_LINE, _CHARS_READ = 4, 20_000


class Profile(BaseModel):
    """It outlasts the conversation that it came from, so it has only digests, too short to give a word back."""

    tools: frozenset[str]
    words: frozenset[str]
    lines: frozenset[str]

    @classmethod
    def of(cls, system: str, tools: Iterable[Json]) -> "Profile":
        lines = [_WORD.findall(line) for line in system[:_CHARS_READ].lower().splitlines()]
        return cls(
            tools=frozenset(digest(tool["function"]["name"].lower()) for tool in tools),
            words=frozenset(digest(word)[:4] for word in {word for line in lines for word in line}),
            lines=frozenset(digest(line)[:6] for line in lines if len(line) >= _WORDS_OF_A_LINE),
        )

    def likeness(self, other: "Profile") -> float:
        """0 for another agent's. An edit of the prompt, a new tool or a document in the prompt makes no new agent."""
        tools, words = _overlap(self.tools, other.tools), _overlap(self.words, other.words)
        if self.tools and other.tools and tools < 0.5:
            return 0
        if not (self.words or other.words):
            return float(bool(self.tools) == bool(other.tools))
        return tools + words if words > 0.5 or self.lines & other.lines else 0


def _overlap(first: frozenset[str], second: frozenset[str]) -> float:
    return len(first & second) / min(len(first), len(second)) if first and second else 0


class Agents:
    """Remembers the store's agents, which are only ever added to."""

    def __init__(self) -> None:
        self._known: dict[str, Profile] = {}

    def name(self, connection: Connection, profile: Profile, given: str | None) -> str:
        """Count a request towards its agent, which is added if it is new."""
        if not (name := self._find(profile, given)):
            self._known = {name: one for name, (one, _) in read_agents(connection).items()}
            name = self._find(profile, given) or self._new_name(given)
        if not connection.execute(_COUNT.where(agents.c.name == name)).rowcount:
            connection.execute(agents.insert().values(name=name, profile=profile.model_dump(mode="json"), requests=1))
        return name

    def _find(self, profile: Profile, given: str | None) -> str | None:
        if given:
            return given if given in self._known else None
        likeness = {name: profile.likeness(one) for name, one in self._known.items()}
        return max(filter(likeness.__getitem__, likeness), key=likeness.__getitem__, default=None)

    def _new_name(self, given: str | None) -> str:
        if len(self._known) >= _MOST_AGENTS:
            return _OTHERS
        return given or next(name for number in count(1) if (name := f"agent-{number}") not in self._known)


_COUNT = agents.update().values(requests=agents.c.requests + 1)


def read_agents(connection: Connection) -> dict[str, tuple[Profile, int]]:
    """With the number of requests of each, the busiest first."""
    rows = connection.execute(select(agents).order_by(agents.c.requests.desc(), agents.c.name))
    return {row.name: (Profile.model_validate(row.profile), row.requests) for row in rows}
