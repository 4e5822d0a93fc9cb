"""The values that pass from a request or a result into later calls, and what may stand in their place."""

import calendar
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from datetime import date
from random import Random

from reactune.core.records import Episode
from reactune.core.text import from_literal, leaves
from reactune.scoring.answers import mentions
from reactune.scoring.spellings import DATE, NUMBER, as_date, occurrences
from reactune.stages.augment.identifiers import ID_NAME, identifiers
from reactune.stages.augment.renaming import Renaming

_BREAKS_A_LITERAL = re.compile(r"""['"\\\n]""")
_CODE = re.compile(r"[^\W_]++(?:[_-][^\W_]++)*+")
_DIGITS = re.compile(r"[1-9]\d*")
WORD = re.compile(r"[^\W\d_]{2,}")
_LONGEST, SHORTEST_WORD = 200, 4


def said_by_user(episode: Episode) -> str:
    return "\n".join([*(turn.content for turn in episode.history), episode.question, *episode.user_messages])


def asked_values(episode: Episode) -> dict[str, Hashable]:
    """Those that a call took from the user's words, each with a name for the values that are like it."""
    said, found = said_by_user(episode), dict[str, Hashable]()
    names_a_weekday = any(mentions(said, day) for day in calendar.day_name)  # which another date would not fall on
    for step in (step for step in episode.calls if step.in_loss):
        for name, value in leaves(step.input):
            text = str(value)
            if days := DATE.findall(text):
                named = (day for day in days if as_date(day) and occurrences(day, said) and not names_a_weekday)
                found |= {day: (step.tool, name, "date") for day in named if day not in found}
            elif _is_copied(value, said) and text.lower() not in map(str.lower, found):
                shape = (
                    " " in text,
                    "@" in text,
                    bool(NUMBER.search(text)),
                    bool(NUMBER.fullmatch(text)),
                    text[0] == "0",
                )
                found[text] = step.tool, name, shape
    return {text: like for text, like in found.items() if sum(bool(occurrences(one, text)) for one in found) == 1}


def _is_copied(value: object, said: str) -> bool:
    """A phrase or a number that is said twice may mean two things. A name does not."""
    times = not isinstance(value, bool) and 0 < len(str(value)) <= _LONGEST and occurrences(str(value), said)
    return times == 1 or (times > 1 and str(value).isalpha())


def is_hinted_at(value: str, text: str) -> bool:
    """Whether the text has a word of the value apart from it, as "about the parcel" has of "late parcel"."""
    rest = Renaming({value: ""}).rest(text)
    for word in WORD.findall(value):
        if not word.isascii() and word in rest:
            return True
        is_name = re.search(rf"\w {word.capitalize()}\b", rest)  # which may be short
        if is_name or (len(word) >= SHORTEST_WORD and occurrences(word, rest)):
            return True
    return False


class Pool:
    """The values that users asked for, by the parameter that took them."""

    def __init__(self, episodes: Iterable[Episode]) -> None:
        found: defaultdict[Hashable, set[str]] = defaultdict(set)
        for episode in episodes:
            for text, like in asked_values(episode).items():
                found[like].update([] if _BREAKS_A_LITERAL.search(text) else [text])
        self._values = {like: sorted(texts) for like, texts in found.items()}

    def draw(self, episode: Episode, share: float, chance: Random) -> dict[str, str]:
        """Others for a share of its values. None is in the request already, and none is drawn twice."""
        said, changes = said_by_user(episode), dict[str, str]()
        for text, like in asked_values(episode).items():
            if (others := self._values.get(like)) and chance.random() < share:
                other = _day_among(others, text, chance) if as_date(text) else chance.choice(others)
                if not (occurrences(other, "\n".join([said, *changes.values()])) or is_hinted_at(text, said)):
                    changes[text] = other
        return changes


def _day_among(days: list[str], old: str, chance: Random) -> str:
    """In the same year, which a request seldom says."""
    alike = [date.fromisoformat(day).toordinal() for day in (old, *days) if day[:4] == old[:4]]
    return date.fromordinal(chance.randint(min(alike), max(alike))).isoformat()


def other_ids(episode: Episode, told: str, chance: Random) -> dict[str, str]:
    """New digits for each id that a call took from a result and, lest it stand out, for all ids that look like it."""
    given = f"{told}\n{said_by_user(episode)}"
    used = {_shape(one) for step in episode.calls for one in identifiers(step) if sum(map(str.isdigit, one)) > 2}
    codes = dict.fromkeys(code for step in episode.calls for code in _CODE.findall(step.observation or ""))
    cells = (cell for step in episode.calls for cell in leaves(from_literal(step.observation or "")))
    named = {str(value) for name, value in cells if ID_NAME.search(name)}
    alike = (one for one in codes if _shape(one) in used and 4 < len(one) <= _LONGEST and not occurrences(one, given))
    ids = [one for one in alike if one in named or not _DIGITS.fullmatch(one)]  # a plain number may be an amount
    changes, taken = {}, set(codes)
    for old in ids:
        new = _DIGITS.sub(lambda run: str(chance.randrange(10 ** (len(run[0]) - 1), 10 ** len(run[0]))), old)
        if new not in taken and not DATE.search(old):
            changes[old] = new
            taken.add(new)
    return changes


def _shape(code: str) -> str:
    return re.sub(r"\d", "0", code.lower())
