"""Whether an episode of a user's own task did what was expected."""

import re
from collections.abc import Sequence
from decimal import Decimal

from reactune.config.schema import ScoreConfig
from reactune.core.records import Episode, Step, Task
from reactune.core.tasks import CALL
from reactune.core.text import leaves, mentions, normalise, overlap_f1
from reactune.envs.base import Score

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d*)(?:\.\d+)?")
_NUMBER_IN_TEXT = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?!\d)")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_TERM = re.compile(r"[<>]?(?:(?<!\w)-)?\d+(?:[./:-]\d+)*(?!\w)|\w+(?:[+#]+|-(?!\w))?")
_CURRENCIES = "$\u20ac\u00a3"
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u00ab\u00bb\u2013\u2014\u2212\u2026\u3002", '\'\'""""---..')


def describe(settings: ScoreConfig, judge: str | None) -> str:
    relative = f" or {settings.relative_tolerance * 100:g}%" * bool(settings.relative_tolerance)
    method = {
        "exact": "exact match, apart from case, punctuation and articles; numbers by value",
        "f1": f"an F1 of {settings.threshold:g} or more against the expected answer",
        "number": f"a number within {settings.tolerance:g}{relative} of the expected one",
        "contains": "whether the answer contains the expected one",
        "function": f"the function score in {settings.function and settings.function.name}",
        "judge": f"the judge {judge}",
    }[settings.method]
    fallback = {"judge": f"the judge {judge}", "agreement": "agreement among samples"}.get(settings.unanswered)
    by_answer = settings.method not in ("function", "judge")
    return f"{method}; for tasks with no answer, by {fallback}" if fallback and by_answer else method


def score_answer(answer: str | None, expected: Sequence[str], settings: ScoreConfig) -> Score:
    if settings.method == "f1":
        f1 = max(_f1(answer or "", one) for one in expected)
        return Score(bool(answer) and f1 >= settings.threshold, f1)
    return Score(answer is not None and any(_matches(answer, one, settings) for one in expected))


def _matches(answer: str, expected: str, settings: ScoreConfig) -> bool:
    if same_answer(answer, expected):
        return True
    if _other_currency(answer, expected):
        return False
    wanted, found = _number(expected.translate(_TYPOGRAPHY)), _numbers_in(answer)
    if settings.method == "contains":
        return _holds(answer, expected) if wanted is None else wanted in found
    if settings.method == "number" and wanted is not None and len(found) == 1:
        allowed = max(Decimal(str(settings.tolerance)), abs(wanted) * Decimal(str(settings.relative_tolerance)))
        return abs(found.pop() - wanted) <= allowed
    return False


def _f1(answer: str, expected: str) -> float:
    if same_answer(answer, expected):
        return 1.0
    return 0.0 if _other_currency(answer, expected) else overlap_f1(_terms(answer), _terms(expected))


def _holds(answer: str, expected: str) -> bool:
    if not (wanted := _terms(expected)):  # such as the choice A, which the article is not
        return bool(re.search(rf"(?<!\w){re.escape(expected)}(?![\w+-])", answer))
    return f" {' '.join(wanted)} " in f" {' '.join(_terms(answer))} "


def _terms(text: str) -> list[str]:
    """The words and numbers, with the marks that carry meaning, and without articles."""
    plain = re.sub(r"(?<=[<>]) |(?<=\w)'", "", _THOUSANDS.sub("", text.translate(_TYPOGRAPHY).casefold()))
    terms = (term.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(term) else term for term in _TERM.findall(plain))
    return [term for term in terms if term not in ("a", "an", "the")]


def _other_currency(answer: str, expected: str) -> bool:
    ours, theirs = (set(text) & set(_CURRENCIES) for text in (answer, expected))
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def _numbers_in(text: str) -> set[Decimal]:
    return set(map(Decimal, _NUMBER_IN_TEXT.findall(_THOUSANDS.sub("", text.translate(_TYPOGRAPHY)))))


def forbidden_calls(episode: Episode, task: Task) -> list[Step]:
    """Trying counts, even where the call failed."""
    return [step for step in episode.calls if any(_is_call(step, call) for call in task.forbidden)]


def missing_calls(episode: Episode, task: Task) -> list[str]:
    made = [step for step in episode.calls if not step.fault]
    return [call for call in task.required if not any(_is_call(step, call) for step in made)]


def _is_call(step: Step, call: str) -> bool:
    [(tool, values)] = CALL.findall(call)
    # "1042,3" is two values, not one number.
    given = ",".join(str(value) for _, value in leaves(step.input)).replace(",", ", ")
    wanted = filter(str.strip, values.split(","))
    return bool(str(step.tool).lower() == tool.lower()) and all(mentions(given, value) for value in wanted)


def same_answer(answer: str, expected: str) -> bool:
    answer, expected = answer.translate(_TYPOGRAPHY), expected.translate(_TYPOGRAPHY)
    # Dropping punctuation alone would make -5 equal 5, 1.5 equal 15, C++ equal C, and "A" equal nothing.
    ours, theirs = _number(answer), _number(expected)
    if ours is not None or theirs is not None:
        return ours == theirs and not _other_currency(answer, expected)
    if not normalise(expected):
        return answer.strip(" .").casefold() == expected.strip(" .").casefold()
    return normalise(answer) == normalise(expected) and _signs(answer) == _signs(expected)


def _number(text: str) -> Decimal | None:
    bare = _THOUSANDS.sub("", text.strip().strip(_CURRENCIES + "%\"'").removesuffix("."))
    # A leading zero marks a code, such as 007, which stays text.
    return Decimal(bare) if _NUMBER.fullmatch(bare) else None


def _signs(text: str) -> list[str]:
    """The numbers, and the marks that carry meaning, as in C#, B+ and <5."""
    return re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?|[<>+]|(?<=\w)[#-](?![\w ])", _THOUSANDS.sub("", text))
