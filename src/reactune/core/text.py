"""Words in any script, values written as text, and naming values by their content."""

import ast
import hashlib
import json
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_KATAKANA = r"\p{Katakana}\u30fc"
WORD_START = "\u2581"
LETTER = rf"[^\W{_UNSPACED}{_KATAKANA}]"
"""Of a script that puts spaces between its words. Combining marks and digits count."""
SYLLABLE = rf"[{_KATAKANA}]++|{WORD_START}?(?=\w)[{_UNSPACED}]\p{{M}}*+"
"""Stands for a word in the other scripts, and in Korean, whose words take endings."""
_KOREAN_WORD = regex.compile(r"(?<!\p{Hangul})(?=\p{Hangul})")
_OTHER_WIDTH = re.compile("[\uff00-\uffef]+")
WORD = regex.compile(rf"{SYLLABLE}|\d+(?:[.,:]\d+)*(?!{LETTER})|{LETTER}+")
_MARK = regex.compile(r"\p{M}")
_KEY_WORD = re.compile(r"\d+(?:[.,:]\d+)*(?!\w)|\w+")
_OPERATORS = re.compile(r"[+*/^=<>%]|-(?= ?\d)")
_CUT = re.compile(r" \[cut: \d+ more characters\]")
_LONGEST_LITERAL = 100_000


def folded(text: str) -> str:
    """Without case, and with one spelling for accents and for full-width forms. NFKC alone would make 102 of 10²."""
    if text.isascii():
        return text.lower()
    narrow = _OTHER_WIDTH.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    return str(_KOREAN_WORD.sub(WORD_START, unicodedata.normalize("NFC", narrow).casefold()))


def words(text: str) -> str:
    """The text without case, punctuation or spacing. A number such as 3.5 or 08:15 stays whole."""
    return " ".join(WORD.findall(folded(text)))


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many opening characters or tokens the two share."""
    differences = (place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def counted(number: int, noun: str) -> str:
    """Such as "1 episode" or "1,200 successes"."""
    plural = f"{noun}es" if noun.endswith("s") else f"{noun[:-1]}ies" if noun.endswith(("ly", "py")) else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def money(amount: float, currency: str) -> str:
    return f"{currency}{amount:,.4f}" if 0 < amount < 0.1 else f"{currency}{amount:,.2f}"


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON and Python allow but UTF-8 files and tokenizers do not."""
    return text.encode(errors="replace").decode()


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def question_digest(question: str) -> str:
    """The same for questions that differ only in case, spacing or punctuation. Operators count."""
    composed = unicodedata.normalize("NFC", question)
    return letters_digest(composed, *_MARK.findall(composed))


def letters_digest(text: str, *more: str) -> str:
    """Blind to combining marks too. The sides of every stored split rest on it, so it must never change."""
    return digest(" ".join(_KEY_WORD.findall(text.casefold())), _OPERATORS.findall(text), *more)


def from_json(text: str) -> Any:
    """The JSON value that `text` spells, or else the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def leading_object(text: str) -> dict[str, Any] | None:
    """The JSON object that `text` begins with."""
    try:
        value = well_formed_json(json.JSONDecoder().raw_decode(text)[0])
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


class _Missing(ast.NodeTransformer):
    """pandas prints an empty cell as `nan`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(None) if node.id == "nan" else node


def from_python(text: str) -> Any:
    """The JSON value that `text` spells as a Python literal, or else the text."""
    if len(text) > _LONGEST_LITERAL:
        return text
    try:
        with warnings.catch_warnings(action="ignore"):  # of unknown escapes
            tree = _Missing().visit(ast.parse(text.strip(), mode="eval"))
            return json.loads(json.dumps(ast.literal_eval(tree)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def from_literal(text: str) -> Any:
    """JSON, or a dict or list as Python writes it, or else the text."""
    value = from_json(text)
    return from_python(text) if value == text and text.lstrip().startswith(("{", "[")) else value


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each text, number or truth value in a JSON value, with the nearest key above it."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else ((key, one) for one in value):
            yield from leaves(item, name)
    elif value is not None:
        yield key, value


def depth(value: Any) -> int:
    """How many lists and objects of a JSON value lie within one another."""
    levels, level = 0, [value]
    while level := [one for one in level if isinstance(one, dict | list)]:
        levels, level = levels + 1, [item for one in level for item in (one.values() if isinstance(one, dict) else one)]
    return levels


def cut(text: str, limit: int | None) -> str:
    """An observation as a model is shown it. One that was stored cut is not cut again."""
    if limit is None or len(text) <= limit or _CUT.fullmatch(text, limit):
        return text
    return f"{text[:limit]} [cut: {len(text) - limit} more characters]"


def was_cut(text: str, limit: int) -> bool:
    """Whether a model is shown only a part. Format 1 stored only that part."""
    return len(text) > limit or (text.endswith(" more characters]") and bool(_CUT.search(text)))


def well_formed_json(value: Any) -> Any:
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False, default=str)))
