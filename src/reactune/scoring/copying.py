"""Which values an agent can only have copied, such as a booking code, as its log shows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from reactune.core.records import EMPTY_RESULTS, Episode, Step, turns
from reactune.core.text import folded, leaves
from reactune.scoring.seen import ADDRESS, Seen, pieces, written

NEARLY_ALWAYS = 0.95
_FEWEST_CASES = 5
_SHORTEST_VALUE, _SHORTEST_CODE = 3, 5
MOST_WORDS_IN_A_VALUE = 6
_TOKEN = re.compile(r"[a-z0-9]++(?:[_.-][a-z0-9]++)*+")
# What a model may rightly spell anew: "24-hour", "100kg", "30am", and the parts of a timestamp.
_QUANTITY = re.compile(r"\d[\d.]*+(?:[a-z]{1,3}|(?:-[a-z]++)++)|[\d-]++t[\d.+-]*+z?|[a-z-]+-\d{1,2}")
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d:\d\d")


class Place(NamedTuple):
    tool: str | None
    parameter: str
    part: Literal["whole", "code", "address"]
    """The whole argument, or a code or an email address within an argument or a reply."""


def is_code(token: str) -> bool:
    has_both = re.search(r"\d", token) and re.search("[a-z]", token)
    return len(token) >= _SHORTEST_CODE and bool(has_both) and not _QUANTITY.fullmatch(token)


def _values(step: Step) -> Iterator[tuple[Place, str]]:
    for name, value in leaves(step.input):
        text = folded(str(value)).strip()
        if "@" in text:
            yield from ((Place(step.tool, name, "address"), address) for address in ADDRESS.findall(text))
        codes = filter(is_code, _TOKEN.findall(ADDRESS.sub(" ", text) if "@" in text else text))
        yield from ((Place(step.tool, name, "code"), code) for code in codes)
        # A small number or a date is rightly worked out from words: "two nights", "next Friday".
        is_worked_out = isinstance(value, bool) or len(text) < _SHORTEST_VALUE or _DATE_OR_TIME.search(text)
        if step.is_call and not is_worked_out:
            yield Place(step.tool, name, "whole"), text


def values_in(steps: Sequence[Step]) -> set[str]:
    """Its codes, numbers and addresses, which are judged whole and not word by word."""
    values = (value for step in steps for _, value in _values(step))
    return {value for value in values if "@" in value or any(map(str.isdigit, value))}


class Copying:
    """How often the values in each place had stood earlier in their conversation."""

    def __init__(
        self, log: Iterable[Episode], instructions: str, empty_results: tuple[str, ...] = EMPTY_RESULTS
    ) -> None:
        self._instructions, self._empty_results = instructions, empty_results
        self._copied, self._composed = Counter[Place](), Counter[Place]()
        self._composed_for: defaultdict[tuple[Place, str], set[str]] = defaultdict(set)
        for episode in log:
            self._learn(episode)

    def _learn(self, episode: Episode) -> None:
        seen, question = Seen(episode, self._instructions), episode.question_key
        counted: set[tuple[Place, str]] = set()
        for turn in turns(episode.steps):
            for step in episode.steps[turn]:
                for place, value in set(_values(step)) - counted:
                    if seen.has(value):
                        self._copied[place] += 1
                    elif self._worked(step):  # a guess that failed does not show that one may guess
                        self._composed[place] += 1
                        self._composed_for[place, value].add(question)
                    counted.add((place, value))
            seen.add_results(episode.steps[turn])

    def _worked(self, step: Step) -> bool:
        found_nothing = step.is_call and (step.observation or "").startswith(self._empty_results)
        return not (step.fault or step.refused or found_nothing)

    def invented(self, steps: Sequence[Step], seen: Seen, *, wary: bool = False) -> str | None:
        """The first value of a turn that had to be copied, and stands nowhere before it.

        Where the log is too small to tell, a `wary` check takes anything with a digit for such a value.
        """
        for step in steps:
            for place, value in _values(step):
                if not seen.has(value) and self._must_be_copied(place, value, step, wary=wary):
                    return value
        return None

    def _must_be_copied(self, place: Place, value: str, step: Step, *, wary: bool) -> bool:
        # A mail to a made-up address is sent like any other, so no log shows that it was wrong.
        if ADDRESS.fullmatch(value) and (place.part == "whole" or not step.is_call):
            return True
        is_prose = place.part == "whole" and len(pieces(value)) > MOST_WORDS_IN_A_VALUE
        composed_for = self._composed_for.get((place, value), ())
        if is_prose or len(composed_for) > 1:  # what serves several tasks, such as "economy", can be learnt
            return False
        copied, composed = self._copied[place], self._composed[place] - len(composed_for)
        if copied < NEARLY_ALWAYS * (copied + composed):
            return False
        if copied >= _FEWEST_CASES or place.part == "address":
            return True
        return wary and (place.part == "code" or value.isdigit())

    def follow(self, steps: Sequence[Step], seen: Seen) -> None:
        """Add these steps to what is seen. A name that the agent chose, and a tool took, may be used again."""
        for step in steps:
            if step.is_call and self._worked(step) and not self.invented([step], seen):
                seen.add(written(step))
            seen.add_results([step])
