"""From the text between an action's brackets to a tool's named arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from reactune.core.text import from_json

_KEYWORD = re.compile(r"\s*(\w+)\s*=(?!=)\s*(.*)", re.DOTALL)
_QUOTED = re.compile(r"""\s*+(?:\w++\s*+=\s*+)?("(?:[^"\\]|\\.)*+"|'[^']*+')\s*+(?=,|\Z)""", re.DOTALL)


def readings(given: str | dict[str, Any], names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The ways to read an input, likeliest first. The caller takes the first that fits the tool's types."""
    if isinstance(given, dict):
        yield given
        return
    named = from_json(given)
    if isinstance(named, dict) and (len(names) != 1 or set(named) == set(names)):
        yield named
    elif not given.strip():
        yield {}
    elif len(names) <= 1:
        keyword = _KEYWORD.fullmatch(given)
        yield _name_values([given], names) if keyword and keyword[1] in names else dict.fromkeys(names, given)
    else:
        # The last value keeps its commas. Fewer values suit a tool whose later parameters are optional.
        for count in range(len(names), 0, -1):
            yield _name_values(_split(given, count), names)


def other_spellings(value: Any) -> Iterator[Any]:
    """What a value may stand for where its type does not fit: the number 7 for the text, or "1, 2" for a list."""
    if isinstance(value, int | float):
        yield str(value)
    elif isinstance(value, str):
        yield from_json(value)
        if not value.lstrip().startswith(("[", "{")):
            yield [_unquote(item.strip()) for item in _split(value, len(value) + 1)]


def _split(text: str, count: int) -> list[str]:
    values: list[str] = []
    start = 0
    while len(values) < count - 1 and (comma := _next_comma(text, start)) is not None:
        values.append(text[start:comma])
        start = comma + 1
    return [*values, text[start:]]


def _next_comma(text: str, start: int) -> int | None:
    quoted = _QUOTED.match(text, start)
    depth = 0
    for mark in re.compile(r"[\[\]{}(),]").finditer(text, quoted.end() if quoted else start):
        if mark[0] == "," and depth <= 0:
            return mark.start()
        depth += (mark[0] in "[{(") - (mark[0] in "]})")
    return None


def _name_values(values: list[str], names: Sequence[str]) -> dict[str, Any]:
    arguments = {}
    for position, value in zip(names, values, strict=False):
        keyword = _KEYWORD.fullmatch(value)
        name, text = keyword.groups() if keyword and keyword[1] in names else (position, value)
        arguments[name] = _unquote(text.strip())
    return arguments


def _unquote(value: str) -> str:
    quoted = _QUOTED.fullmatch(value)
    if not quoted or quoted[1] != value:
        return value
    decoded = from_json(value)
    return value[1:-1] if decoded == value else str(decoded)
