"""What a log says of one task, whatever its format."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from reactune.core.messages import Message
from reactune.core.records import FINISH, Step, final_answer
from reactune.core.text import from_json

_REWARD = re.compile(r"Episode finished, reward = (true|false|\d+(?:\.\d+)?)", re.I)


class Unread(BaseModel):
    file: str = ""
    line: int
    cause: str


@dataclass
class Logged:
    line: int
    question: str
    steps: list[Step] = field(default_factory=list)
    history: list[Message] = field(default_factory=list)
    group: str | None = None
    system: str = ""
    score: float | None = None
    expected: list[str] = field(default_factory=list)

    @property
    def answer(self) -> str | None:
        return final_answer(self.steps[-1]) if self.steps and self.steps[-1].tool == FINISH else None

    def observe(self, step: Step, observation: str) -> None:
        """The ReAct and FireAct code put the outcome, and their verdict on a call, in the observation."""
        if reward := _REWARD.match(observation):
            self.score = float({"true": 1, "false": 0}.get(reward[1].lower(), reward[1]))
        if observation.startswith("Invalid action") and step.tool:
            step.reply, step.tool, step.input, step.fault = f"{step.tool}[{step.input_text}]", None, None, "no_action"
        if step.tool != FINISH:
            step.observation = observation

    def take_outcome(self, record: dict[str, Any]) -> None:
        for key in ("reward", "success"):
            if isinstance(value := from_json(str(record.get(key)).lower()), int | float):
                self.score = float(min(max(value, 0), 1))
        for key in ("gt_answer", "ground_truth", "expected"):
            given = record.get(key)
            answers = given if isinstance(given, list) else [given]
            self.expected += [str(one) for one in answers if isinstance(one, str | int | float) and one != ""]
