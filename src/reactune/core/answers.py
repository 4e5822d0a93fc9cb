"""Whether two answers say the same. Only what cannot carry meaning is ignored, so any other mark counts."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import regex

from reactune.core.text import LETTER, SYLLABLE, WORD_START, folded, overlap_f1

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
    sign = "-" * (found["sign"] == "-")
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
