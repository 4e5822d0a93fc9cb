"""What a log says of one conversation, whatever its format."""

import json
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from pydantic import BaseModel, Field

from reactune.core.files import MAX_LINE_CHARS
from reactune.core.records import FINISH, final_answer
from reactune.core.text import depth, digest, from_json
from reactune.logs.conversation import Conversation
from reactune.logs.labels import Labels

# An episode is one line of a file, and other records hold it with more around it.
_MOST_CHARS, _MOST_LEVELS = MAX_LINE_CHARS // 2, 100


class Unread(BaseModel):
    file: str = ""
    line: int
    cause: str
    turns: int = Field(0, exclude=True)
    """How many of the agent's are lost with it, where that is known."""


@dataclass
class Logged(Conversation):
    line: int = 0
    form: str = "ReAct text"
    tools: list[dict[str, Any]] = field(default_factory=list)
    labels: Labels = field(default_factory=Labels)
    requests: list[str] = field(default_factory=list)
    """The names that `record` gave them, which outlast any redaction of their text."""
    has_ended: bool = False
    """It did not run out of steps, though it may have no reply: a shop ends at a purchase."""
    is_request: bool = False
    """Its last turn is a provider's response to the turns before it."""
    absorbed: list[str] = field(default_factory=list)
    """The names of the shorter requests that it stands for."""
    first_system: str = ""
    """The system prompt of the first of those."""
    first_piece: int | None = None
    """Where it is a later piece of a conversation, the number of the first."""
    inherited: int = 0
    """How many steps it repeats from the piece before it."""

    @property
    def answer(self) -> str | None:
        """The last reply."""
        replies = (step for step in reversed(self.steps) if step.tool == FINISH and not step.is_silence)
        return next(map(final_answer, replies), None)

    @property
    def tool_names(self) -> set[str]:
        return {tool["function"]["name"] for tool in self.tools}

    @property
    def name(self) -> str:
        """Its episode's fingerprint."""
        return self.beginnings()[-1]

    def why_unfit(self) -> str | None:
        """Why its episode could not be read back, if it were stored."""
        results = [from_json(step.observation or "") for step in self.steps]
        if depth([self.tools, *(step.input for step in self.steps), *results]) > _MOST_LEVELS:
            return f"it holds JSON that is nested more than {_MOST_LEVELS} deep"
        said = [[step.thought, step.reasoning, step.input, step.observation, step.reply] for step in self.steps]
        opening = [self.system, self.tools, [turn.content for turn in self.history], self.question]
        if len(json.dumps([opening, said, self.answer])) > _MOST_CHARS:
            return f"it takes more than {_MOST_CHARS:,} characters as JSON"
        return None

    def beginnings(self) -> list[str]:
        """A name for each point that it has passed, up to its end. Labels and weights play no part."""
        if self.requests:
            return self.requests
        said: list[object] = [self.question]
        for step in self.steps:
            said.append(["\n".join(filter(None, (step.reasoning, step.thought))), step.tool, step.input, step.reply])
            if step.observation is not None:
                said.append(step.observation)
        return list(accumulate(said, digest, initial=digest(self.system, self.history)))[1:]
