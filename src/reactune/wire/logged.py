"""What a log says of one conversation, whatever its format."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from pydantic import BaseModel

from reactune.core.records import FINISH, final_answer
from reactune.core.text import digest
from reactune.wire.conversation import Conversation
from reactune.wire.labels import Labels


class Unread(BaseModel):
    file: str = ""
    line: int
    cause: str


@dataclass
class Logged(Conversation):
    line: int = 0
    form: str = "ReAct text"
    tools: list[dict[str, Any]] = field(default_factory=list)
    labels: Labels = field(default_factory=Labels)
    requests: list[str] = field(default_factory=list)
    """The names that `record` gave them, which outlast any redaction of their text."""
    has_ended: bool = False
    """Its world said so, as a shop does at a purchase."""

    @property
    def answer(self) -> str | None:
        """The last reply."""
        replies = (step for step in reversed(self.steps) if step.tool == FINISH and not step.is_silence)
        return next(map(final_answer, replies), None)

    def beginnings(self) -> list[str]:
        """A name for each point that it has passed, up to its end. Labels and weights play no part."""
        return self.requests or self.points(digest(self.system, self.history), with_thoughts=True)

    def points(self, opening: str, *, with_thoughts: bool) -> list[str]:
        said: list[object] = [self.question]
        for step in self.steps:
            said.append([*[step.thought] * with_thoughts, step.tool, step.input, step.reply])
            said += [] if step.observation is None else [step.observation]
        return list(accumulate(said, digest, initial=opening))[1:]
