"""The one place that matches an answer against a text.

`same_answer`, `contains` and `answer_f1` score an answer, so they ignore only what cannot carry meaning. `mentions`
and `shows` look for it in a tool's result, whose punctuation is the tool's own, so they compare only words and numbers.
"""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import regex

from reactune.core.text import LETTER, SYLLABLE, WORD, WORD_START, folded

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d\u300e\u300f\u300a\u300b\u3010\u3011", '"')
    | dict.fromkeys("\u2010\u2011\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u3002\u3001\u2026\u0964\u0965\u060c\u061f\u00a1\u00bf", " ")
)
_WRAPPED = regex.compile(
    r"""\s*+(?|(["'`])(.+)\1|(\*\*?)(.+?)\1|(\()(\D[^()]*+)\)|(\[)([^\[\],]++)\])[\s.!]*+""", regex.S
)
_THOUSANDS = regex.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_BETWEEN_WORDS = regex.compile(
    r"""[,;`] | [.?:](?![\w=/]) | (?<!\d)!(?![=\w]) | (?<!\d)["'] | (?<=[\p{L}\p{M}])-(?=\p{L})"""
    r"""| (?<![\w*])\*\*(?=\S) | (?<=\S)\*\*(?![\w*]) | (?<=\p{Han}|\p{Hiragana}|\p{Katakana})[.?!:]""",
    regex.X,
)
_QUOTED_NUMBER = regex.compile(r"""(?<![\w"'])(["'])([^"']*+)(?<=\d)\1""")
# As in O'Hare and U.S.A.
_WITHIN_WORDS = regex.compile(r"(?<=\p{L})'(?=\p{L})|(?<=(?<![\w@])\p{L})\.(?=\p{L}(?![\w@]))|(?<=[<>]=?) (?=\d)")
_DIGITS = r"(?:\d++(?:\.\d++)?|\.\d++)"
_HAN_DIGITS = "\u3007零一二三四五六七八九十百千万萬億亿"
_TERM = regex.compile(
    rf"""(?P<bound>[<>]=?)?(?P<sign>(?<!{LETTER})[-+])?(?:(?P<unit>\p{{Sc}})\ ?(?P<sign>-)?)?(?P<number>{_DIGITS})
        (?![./:^*-]\d | [_@] | {LETTER}*?\d | \+(?!\w))(?:\ ?(?P<unit>%|\p{{Sc}}(?!\ ?\d)))?
    | \d++(?:[./:^*-]\d++)++
    | [{_HAN_DIGITS}]++
    | {SYLLABLE}
    | {LETTER}++(?:[.@]{LETTER}++)*+(?:(?:[+\#]++|-)(?!\w))?
    | \S""",
    regex.X,
)
_SIGNED_WORD = regex.compile(rf"(?:(?<!{LETTER}|[-)\]%])-(?=\d))?(?:{WORD.pattern})")
_MINUS = regex.compile(r"[-\u2212]\p{Sc}?(?=\d)")
_PIECE = regex.compile(rf"{LETTER}++|[^\s{WORD_START}]")


class Term(NamedTuple):
    text: str
    value: Decimal | None = None
    unit: str = ""
    """A currency or per cent, which one of two answers may leave out."""

    def fits(self, other: "Term") -> bool:
        return self.text == other.text and same_unit([self], [other])


def terms(text: str) -> list[Term]:
    """Its words, numbers and marks. `the` is left out, unless there is nothing else."""
    plain = folded(text).translate(_TYPOGRAPHY)
    if wrapped := _WRAPPED.fullmatch(plain):
        plain = wrapped[2]
    plain = _QUOTED_NUMBER.sub(r" \2 ", _WITHIN_WORDS.sub("", _THOUSANDS.sub("", plain)))
    found = list(map(_term, _TERM.finditer(_BETWEEN_WORDS.sub(" ", plain))))
    return [term for term in found if term.text != "the"] or found or [Term(mark) for mark in plain.split()]


def _term(found: "regex.Match[str]") -> Term:
    digits, unit = found["number"], found["unit"] or ""
    if digits is None:
        return Term(found[0])
    sign = "-" if found["sign"] == "-" else ""
    if found["bound"] or regex.match(r"0\d", digits):  # a leading zero marks a code, such as 007
        return Term(f"{found['bound'] or ''}{sign}{digits}", None, unit)
    value = Decimal(sign + digits)
    return Term(f"{value:f}".rstrip("0").removesuffix(".") if "." in digits else f"{value:f}", value, unit)


def same_unit(ours: Sequence[Term], theirs: Sequence[Term]) -> bool:
    first, second = ({term.unit for term in side if term.unit} for side in (ours, theirs))
    return not (first and second and first.isdisjoint(second))


def _spellings(text: str, *, expected: bool = False) -> list[list[Term]]:
    """With and without an opening article. The A of an expected "A minor" may be none."""
    whole = terms(text)
    return (
        [whole, whole[1:]] if regex.match(rf"\s*+(?:{'a|[Aa]n' if expected else '[Aa]n?'}) \p{{L}}", text) else [whole]
    )


def _key(found: Sequence[Term]) -> tuple[str, ...]:
    return tuple(piece for term in found for piece in _PIECE.findall(term.text))


def answer_key(text: str) -> tuple[str, ...]:
    """For counting the answers that are alike."""
    return _key(_spellings(text, expected=True)[-1])


def same_answer(answer: str, expected: str) -> bool:
    pairs = ((ours, theirs) for ours in _spellings(answer) for theirs in _spellings(expected, expected=True))
    return any(_key(ours) == _key(theirs) and same_unit(ours, theirs) for ours, theirs in pairs)


def contains(answer: str, expected: str) -> bool:
    ours, wanted = terms(answer), _spellings(expected, expected=True)[-1]
    if wanted == [Term("a")]:  # the choice, which the article is not
        return bool(regex.search(r"(?<!\w)A(?![\w+-])(?!(?<=^A|\. A) \p{Ll})", answer))
    starts = range(len(ours) - len(wanted) + 1) if wanted else ()
    return any(all(term.fits(ours[place]) for place, term in enumerate(wanted, start)) for start in starts)


def answer_f1(answer: str, expected: str) -> float:
    """By words. Answers whose marks or units differ share nothing: `x != 3` is not most of `x = 3`."""
    if same_answer(answer, expected):
        return 1.0
    ours, theirs = _spellings(answer)[-1], _spellings(expected, expected=True)[-1]
    marks = [{term.text for term in side if regex.fullmatch(r"[!\p{Sm}]", term.text)} for side in (ours, theirs)]
    if marks[0] != marks[1] or not same_unit(ours, theirs):
        return 0.0
    return overlap_f1([term.text for term in ours], [term.text for term in theirs])


def overlap_f1(ours: Sequence[str], theirs: Sequence[str]) -> float:
    shared = (Counter(ours) & Counter(theirs)).total()
    return 2 * shared / (len(ours) + len(theirs)) if shared else 0.0


def signed_words(text: str) -> str:
    """As `words`, but a negative number keeps its sign. The dash in 10-12 or A-12 is none."""
    return " ".join(_SIGNED_WORD.findall(_MINUS.sub("-", folded(text))))


def mentions(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` as whole words: 42 is neither in 420 nor in -42."""
    wanted = signed_words(phrase)
    return f" {wanted} " in f" {signed_words(text)} " if wanted else bool(phrase.strip()) and phrase in text


def shows(texts: Sequence[str], answers: Sequence[str]) -> bool:
    """Whether any text mentions any answer. A number counts by its value, so 1,250.00 shows 1250."""
    return any(mentions(text, answer) or _has_number(text, answer) for text in texts for answer in answers)


def _has_number(text: str, answer: str) -> bool:
    def plain(word: str) -> str:
        word = word.replace(",", "")
        return word.rstrip("0").removesuffix(".") if "." in word else word

    wanted = plain(signed_words(answer))
    return wanted.removeprefix("-")[:1].isdigit() and wanted in map(plain, signed_words(text).split())
