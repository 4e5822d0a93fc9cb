"""How sure a student is of a turn: the probability of its least probable token, among those that decide anything."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from pydantic import BaseModel, ConfigDict

from reactune.core.records import FINISH
from reactune.prompts.formats.text import TextFormat
from reactune.prompts.prompt import Prompt

CLOSED_ROUTE, LOW_CONFIDENCE = "closed route", "low confidence"


class FreeWording(BaseModel):
    """The parts of a turn that the teacher words anew each time. There, no choice of words is the right one."""

    model_config = ConfigDict(frozen=True)

    thoughts: bool = False
    replies: bool = False

    def __bool__(self) -> bool:
        return self.thoughts or self.replies


@dataclass(frozen=True)
class Rating:
    """How a student's steps are to be given their confidence."""

    free: FreeWording = field(default_factory=FreeWording)
    needs: Callable[[str], float] | None = None
    """The confidence that each route needs. With it, the student stops once it cannot reach that."""


class Rater:
    """Of one turn, which may be only begun. Its tokens come as text, each with its log probability."""

    def __init__(self, rating: Rating, prompt: Prompt, opening: str) -> None:
        self._free, self._needs, self._opening = rating.free, rating.needs, opening
        self._is_native = not isinstance(prompt.form, TextFormat)
        routes = [*(tool.name for tool in prompt.tools), FINISH]
        self._openings = {route: prompt.form.call_opening("", route) for route in routes}

    def confidence(self, tokens: Sequence[str], logprobs: Sequence[float], *, is_reply: bool) -> float:
        if self._free and len(tokens) == len(logprobs):
            if action := self._action(tokens):
                return self._least(tokens, logprobs, *action)
            if is_reply and self._free.replies and self._is_native:  # no token announces such a reply
                return 1.0
        return least_probability(logprobs)

    def hopeless(self, tokens: Sequence[str], logprobs: Sequence[float]) -> tuple[float, str] | None:
        """The most that its confidence can still be, and the doubt, once no ending would pass the gate."""
        assert self._needs
        if action := self._action(tokens):
            routes, confidence = [action[0]], self._least(tokens, logprobs, *action)
        else:
            line = (self._opening + "".join(tokens)).rpartition("\n")[2]
            routes = [route for route, opening in self._openings.items() if opening.startswith(line)]
            confidence = 1.0 if self._free else least_probability(logprobs)
        needed = min(map(self._needs, routes or self._openings))
        if confidence >= needed:
            return None
        return min(confidence, least_probability(logprobs)), CLOSED_ROUTE if needed == math.inf else LOW_CONFIDENCE

    def _action(self, tokens: Sequence[str]) -> tuple[str, int] | None:
        """The route of its first action, and where in the text that starts."""
        text = self._opening + "".join(tokens)
        found = [(text.find(opening), route) for route, opening in self._openings.items() if opening in text]
        return (min(found)[1], min(found)[0]) if found else None

    def _least(self, tokens: Sequence[str], logprobs: Sequence[float], route: str, place: int) -> float:
        first = place if self._free.thoughts else 0
        # The opening's last character may share a token with the reply's first word.
        last = place + len(self._openings[route]) - 1 if route == FINISH and self._free.replies else math.inf
        starts = accumulate(map(len, tokens), initial=len(self._opening))
        rated = zip(starts, tokens, logprobs, strict=False)
        return least_probability(
            [logprob for start, token, logprob in rated if first < start + max(1, len(token)) and start < last]
        )


def least_probability(logprobs: Sequence[float]) -> float:
    return round(math.exp(min([0.0, *logprobs])), 4)
