"""Whether an episode holds with other values. No scorer knows the new task, so it must be the old one, renamed."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from itertools import pairwise
from typing import Any

from reactune.config.schema import AgentConfig
from reactune.core.records import Episode, Step, Task
from reactune.core.text import from_literal, leaves, words
from reactune.envs.base import Env
from reactune.rollout.actions import act
from reactune.scoring.spellings import DATE, NUMBER, as_date, occurrences
from reactune.stages.augment.identifiers import ID_NAME
from reactune.stages.augment.prose import has_a_trace
from reactune.stages.augment.renaming import Renaming
from reactune.stages.augment.values import said_by_user

_FIGURE = re.compile(r"\d+(?:[.:-]\d+)*")
_SHORTEST_RENAMED = 3

Pairs = Iterable[tuple[str, str]]


def renamed(episode: Episode, changes: Mapping[str, str], told: str) -> Episode | None:
    """Without tools, nothing can say what another choice would have led to, or a figure among others."""
    results = "\n".join(step.observation or "" for step in episode.calls)
    renaming = Renaming(changes)
    rest, fixed = renaming.rest(results), f"{told}\n{json.dumps(episode.tools)}"
    for old, new in changes.items():
        is_beside_others = (as_date(old) and DATE.search(rest)) or (NUMBER.fullmatch(old) and NUMBER.search(rest))
        is_a_choice = occurrences(new, results) or occurrences(old, fixed) or f'"{old}":'.lower() in results.lower()
        if is_beside_others or is_a_choice or (not old.isascii() and "\\u" in results):
            return None
    if has_a_trace(results, renaming):
        return None
    return renaming.episode(episode) if _keeps_its_order(episode, changes, told) else None


async def replayed(
    episode: Episode,
    changes: Mapping[str, str],
    told: str,
    env: Env,
    task: Task,
    limits: AgentConfig,
    earlier: Sequence[Step] = (),
) -> Episode | None:
    """Each call is made again, with whatever now stands where its values stood. Effects go to their stand-ins."""
    if not _keeps_its_order(episode, changes, told):
        return None
    copy, world = Renaming(changes).episode(episode), _World(episode, changes, told)
    async with aclosing(env.start(task)) as session:
        if session.opening != copy.opening:
            return None
        await session.restore(earlier)
        for place, old in enumerate(episode.steps):
            if not (new := world.step(old)):
                return None
            if old.is_call:
                new.observation, new.fault = None, None
                await act([new], session, limits)
                new.observation = (env.redact or str)(new.observation or "")
                if (new.fault, new.refused) != (old.fault, old.refused) or not world.matches(old, new):
                    return None
            copy.steps[place] = new
    copy.answer = copy.answer and copy.steps[-1].input_text
    return copy


class _World:
    """What has become of each value of the old episode."""

    def __init__(self, episode: Episode, changes: Mapping[str, str], told: str) -> None:
        self._asked, self._changes = Renaming(changes), dict(changes)
        self._given = f"{told}\n{said_by_user(episode)}"
        self._words = set(words(self._asked.text(said_by_user(episode))).split())
        self._fixed = [*_days(episode, told), *NUMBER.findall(said_by_user(episode))]
        self._became: defaultdict[str, set[str]] = defaultdict(set)
        self._has_other_figures = False

    def step(self, old: Step) -> Step | None:
        """None if it rests on something that has changed, and does not just copy it."""
        moved = {was: now for was, now in self._became.items() if now != {was}}
        clear = {was: min(now) for was, now in moved.items() if len(now) == 1 and len(was) >= _SHORTEST_RENAMED}
        renaming = Renaming(clear | self._changes)
        rest = renaming.rest(" ".join([old.thought, *(str(value) for _, value in leaves(old.input))]))
        is_inflected = any(was.lower() in rest.lower() for was in self._changes if not NUMBER.fullmatch(was))
        if is_inflected or any(occurrences(was, rest) for was in moved):
            return None
        known = {*_FIGURE.findall(self._given), *self._became}
        return None if self._has_other_figures and set(_FIGURE.findall(rest)) - known else renaming.step(old)

    def matches(self, old: Step, new: Step) -> bool:
        """Whether the result has the same rows and fields, names what the user did, and sorts the same way."""
        before, after = from_literal(old.observation or ""), from_literal(new.observation or "")
        if not isinstance(before, dict | list):
            before, after = self._asked.text(old.observation or "").split(), (new.observation or "").split()
            pairs = [("", was.strip(".,;"), now.strip(".,;")) for was, now in zip(before, after, strict=False)]
            if len(before) != len(after) or any(was != now and was.isalpha() for _, was, now in pairs):
                return False
        elif _outline(before) == _outline(after):
            cells = zip(leaves(before), leaves(after), strict=True)
            pairs = [(name, str(was), str(now)) for (name, was), (_, now) in cells]
        else:
            return False
        columns: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for name, was, now in pairs:
            if self._asked.text(was).lower() != now.lower():
                if (was and occurrences(was, self._given)) or self._named(self._asked.text(was)) != self._named(now):
                    return False
                self._has_other_figures |= _is_figure(name, was)
            self._became[was].update([now] if was else [was])
            if _is_figure(name, was):
                columns[name].append((was, now))
        fixed = [(one, self._changes.get(one, one)) for one in self._fixed]
        return all(_in_the_same_order([*fixed, *column]) for column in columns.values())

    def _named(self, cell: str) -> set[str]:
        """The user's words in an address or a code, by which a row may have been chosen."""
        return set() if " " in cell else {word for word in words(cell).split() if word.isalpha()} & self._words


def _outline(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _outline(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_outline, value))
    return str(value) if isinstance(value, bool | None) else ""


def _is_figure(name: str, text: str) -> bool:
    return bool(DATE.match(text) or (NUMBER.fullmatch(text) and not ID_NAME.search(name)))


def _days(episode: Episode, told: str) -> list[str]:
    return DATE.findall(" ".join([told, *(step.input_text for step in episode.calls)]))


def _keeps_its_order(episode: Episode, changes: Mapping[str, str], told: str) -> bool:
    """A day in the past stays there, and an amount stays on its side of a limit in the instructions."""
    fixed = [*_days(episode, told), *NUMBER.findall(DATE.sub("", told))]
    moved = [(old, new) for old, new in changes.items() if _is_figure("", old)]
    unmoved = [(one, one) for one in fixed if one not in changes or occurrences(one, told)]
    return _in_the_same_order([*moved, *unmoved])


def _in_the_same_order(pairs: Pairs) -> bool:
    days, numbers = list[tuple[Any, Any]](), list[tuple[Any, Any]]()
    for was, now in pairs:
        if DATE.match(was) and DATE.match(now):
            days.append((was, now))
        elif NUMBER.fullmatch(was) and NUMBER.fullmatch(now):
            numbers.append((float(was), float(now)))
        else:
            return False
    return all(map(_rises_together, (days, [(was[:10], now[:10]) for was, now in days], numbers)))


def _rises_together(pairs: Sequence[tuple[Any, Any]]) -> bool:
    return all(one[0] < other[0] and one[1] < other[1] for one, other in pairwise(sorted(set(pairs))))
