"""Whether an answer to a user's own task is the expected one."""

import re
from decimal import Decimal

from reactune.data.text import normalise

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d*)(?:\.\d+)?")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00ab\u00bb\u2013\u2014\u2212\u2026\u3002", '\'\'""""---..')


def same_answer(answer: str, expected: str) -> bool:
    answer, expected = answer.translate(_TYPOGRAPHY), expected.translate(_TYPOGRAPHY)
    # Dropping punctuation alone would make -5 equal 5, 1.5 equal 15, C++ equal C, and "A" equal nothing.
    ours, theirs = _number(answer), _number(expected)
    if ours is not None or theirs is not None:
        return ours == theirs
    if not normalise(expected):
        return answer.strip(" .").casefold() == expected.strip(" .").casefold()
    return normalise(answer) == normalise(expected) and _signs(answer) == _signs(expected)


def _number(text: str) -> Decimal | None:
    bare = _THOUSANDS.sub("", text.strip().strip("$\u20ac\u00a3%\"'").removesuffix("."))
    # A leading zero marks a code, such as 007, which stays text.
    return Decimal(bare) if _NUMBER.fullmatch(bare) else None


def _signs(text: str) -> list[str]:
    """The numbers, and the marks that carry meaning, as in C#, B+ and <5."""
    return re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[<>+]|(?<=\w)[#-](?![\w ])", _THOUSANDS.sub("", text))
