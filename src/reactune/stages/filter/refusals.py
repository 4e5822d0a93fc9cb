"""The calls that a tool refused in its own words, with no flag, as the agent's answer to them shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import dropwhile, takewhile
from typing import NamedTuple

from reactune.core.records import FINISH, Episode, Step
from reactune.core.text import leaves
from reactune.scoring.answers import mentions
from reactune.scoring.seen import Seen, pieces, written

_OPENING_CHARS, _OPENING_WORDS = 200, 2
_LONGEST_COMPLAINT = 1000
_COMPARED_WORDS = 200
_LEAST_LIKENESS = 0.5
_STEPS_TO_A_RETRY = 4
_FEWEST_RESULTS = 5
_MOSTLY = 0.75


class _Result(NamedTuple):
    place: int
    step: Step
    wording: tuple[str, ...]
    retries: list[Step]
    """The like calls that follow soon, before any reply."""
    was_mended: bool
    """One of those got a result in other words, and with no flag."""


@dataclass
class _Wording:
    """What agents did after the results that open with the same words."""

    mended: int = 0
    accepted: int = 0
    questions: set[str] = field(default_factory=set)
    texts: set[int] = field(default_factory=set)


class Refusals:
    def __init__(self, log: Iterable[Episode], instructions: str) -> None:
        self._instructions = instructions
        self._wordings: defaultdict[tuple[str, ...], _Wording] = defaultdict(_Wording)
        self._accepted_shapes: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        for episode in log:
            for result in _results(episode.steps):
                wording = self._wordings[result.wording]
                if result.was_mended:
                    wording.mended += 1
                    wording.questions.add(episode.question_key)
                    wording.texts.add(hash(result.step.observation))
                elif not result.retries:
                    wording.accepted += 1
                    self._accepted_shapes[result.step.tool][_shape(result.step)] += 1

    def places(self, episode: Episode) -> Iterator[int]:
        """A complaint that the agent accepts is an answer: "That code is invalid"."""
        seen, read = None, 0
        for result in _results(episode.steps):
            if result.retries and self._is_complaint(result):
                seen = seen or Seen(episode, self._instructions)
                seen.add_results(episode.steps[read : result.place])
                read = result.place
                if not self._was_a_fair_try(result, seen):
                    yield result.place

    def _is_complaint(self, result: _Result) -> bool:
        """Agents mostly try again after these words. If only one task met them, the tool must mostly look otherwise."""
        wording, shapes = self._wordings[result.wording], self._accepted_shapes[result.step.tool]
        if not wording.mended or wording.mended < _MOSTLY * (wording.mended + wording.accepted):
            return False
        if len(wording.questions) > 1:
            return True
        if shapes.total() < _FEWEST_RESULTS:
            return False
        [(usual, count)] = shapes.most_common(1)
        return count >= _MOSTLY * shapes.total() and _shape(result.step) != usual

    def _was_a_fair_try(self, result: _Result, seen: Seen) -> bool:
        """It passed on what it had been given, and only the result could tell that the train was full."""
        before, after = ({str(value) for _, value in leaves(step.input)} for step in (result.step, result.retries[0]))
        given_up, new = before - after, after - before
        is_respelt = any(pieces(old) == pieces(value) for old in given_up for value in new)
        # "Choose from: …" is a rule of the tool, which can be learnt. "Did you mean …?" differs from case to case.
        never_varies = len(self._wordings[result.wording].texts) == 1
        states_a_rule = never_varies and any(mentions(result.step.observation or "", value) for value in new)
        return bool(given_up) and all(map(seen.stands, given_up)) and not (is_respelt or states_a_rule)


def _results(steps: Sequence[Step]) -> Iterator[_Result]:
    """Those that have no flag."""
    wordings = [_wording(step) if step.is_call else () for step in steps]
    for place, step in enumerate(steps):
        if step.is_call and not (step.fault or step.refused):
            retries = [later for later in _soon_after(steps, place) if _is_amended(step, steps[later])]
            sound = (later for later in retries if not (steps[later].fault or steps[later].refused))
            was_mended = bool(wordings[place]) and any(wordings[later] != wordings[place] for later in sound)
            yield _Result(place, step, wordings[place], [steps[later] for later in retries], was_mended)


def _soon_after(steps: Sequence[Step], place: int) -> Iterator[int]:
    """The next few calls that were made knowing this one's result."""
    later = range(place + 1, min(len(steps), place + 1 + _STEPS_TO_A_RETRY))
    return takewhile(lambda one: steps[one].tool != FINISH, dropwhile(lambda one: steps[one].parallel, later))


def _wording(step: Step) -> tuple[str, ...]:
    """The words that a result opens with, less numbers and whatever it quotes of the call."""
    if len(step.observation or "") > _LONGEST_COMPLAINT:  # files and pages, too, open alike and are read on from
        return ()
    quoted = set(pieces(written(step)))
    words = (word for word in pieces((step.observation or "")[:_OPENING_CHARS]) if word.isalpha())
    return tuple(word for word in words if word not in quoted)[:_OPENING_WORDS]


def _shape(step: Step) -> str:
    """How a result starts: with which bracket or word, or with a number."""
    text = (step.observation or "").lstrip()
    if text[:1].isalpha():
        return "".join(pieces(text[:_OPENING_CHARS])[:1])
    return "0" if text[:1].isdigit() else text[:1]


def _is_amended(first: Step, second: Step) -> bool:
    if first.tool != second.tool or first.exact_call == second.exact_call:
        return False
    ours, theirs = (pieces(written(step))[:_COMPARED_WORDS] for step in (first, second))
    if len(ours) + len(theirs) <= 4:  # too few words to share any: "feed", then "feeding"
        return SequenceMatcher(None, " ".join(ours)[:200], " ".join(theirs)[:200]).ratio() >= _LEAST_LIKENESS
    return SequenceMatcher(None, ours, theirs, autojunk=False).ratio() >= _LEAST_LIKENESS
