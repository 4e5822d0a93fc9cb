"""Whether the agent's own words are still true in a copy. It spells values in more ways than can be replaced."""

import calendar
import re
from collections.abc import Mapping, Sequence

from reactune.core.records import Episode, Step
from reactune.core.text import from_literal, leaves
from reactune.scoring.spellings import NUMBER, as_date, occurrences
from reactune.stages.augment.renaming import Renaming
from reactune.stages.augment.values import WORD, said_by_user

_CALENDAR = "|".join([*calendar.day_name, *calendar.month_name[1:]])
_FIGURE = re.compile(rf"\d+(?:[.,:/-]\d+)*|\b(?:{_CALENDAR})\b")
_WORDS = re.compile(r"[^\d@]+")


def has_a_trace(text: str, renaming: Renaming) -> bool:
    """Whether a part of an old value, such as a first name, would be left in the text."""
    rest, new = renaming.rest(text), " ".join(renaming.changes.values())
    parts = {part for old in renaming.changes for part in WORD.findall(old) if not occurrences(part, new)}
    return any(occurrences(part, rest) if part.isascii() else part in rest for part in parts)


def own_words(steps: Sequence[Step]) -> list[str]:
    return [text for step in steps for text in (step.thought, "" if step.is_call else step.input_text) if text]


def hides_a_change(learnt: Sequence[Step], old: Episode, copy: Episode, changes: Mapping[str, str]) -> bool:
    """Whether a result has another word, as "paid" for "free", which the agent may have put in words of its own."""
    if not (said := "\n".join(own_words(learnt))):
        return False
    renaming = Renaming(changes)
    for before, after in zip(old.calls, copy.calls, strict=True):
        cells = (leaves(from_literal(step.observation or "")) for step in (before, after))
        for (_, was), (_, now) in zip(*cells, strict=False):
            is_verdict = _WORDS.fullmatch(was) if isinstance(was, str) else 0 in (was, now)
            if is_verdict and renaming.text(str(was)).lower() != str(now).lower() and not occurrences(str(was), said):
                return True
    return False


def stays_true(learnt: Sequence[Step], copy: Episode, changes: Mapping[str, str]) -> bool:
    """Of the old steps' thoughts and replies. A value that one of them says twice may be a common word too."""
    texts = own_words(learnt)
    facts = "\n".join([said_by_user(copy), *(step.observation or "" for step in copy.calls)])
    known, renaming = set(_FIGURE.findall(facts)), Renaming(changes)
    has_new_figures = any(as_date(old) or NUMBER.fullmatch(old) for old in changes)
    for text in texts:
        is_ambiguous = any(
            occurrences(new, text) or occurrences(old, text) > (not re.fullmatch(_CALENDAR, old))
            for old, new in changes.items()
        )
        figures = set(_FIGURE.findall(renaming.rest(text)) if has_new_figures else ())
        if is_ambiguous or has_a_trace(text, renaming) or figures - known:
            return False
    return True
