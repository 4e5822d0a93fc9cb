"""From the text between an action's brackets to a tool's named arguments."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from reactune.core.text import from_json, from_literal

_KEYWORD = re.compile(r"\s*(\w+)\s*=(?!=)\s*(.*)", re.DOTALL)
_LABELLED = re.compile(r"""\s*+["']?(\w++)["']?\s*+(?:=(?!=)|:(?!//))\s*(.*)""", re.DOTALL)
_ANY_KEYWORD = re.compile(r"\s*+([^\W\d]\w++)=(?!=)\S")
_OBJECT = re.compile(r"""\s*+\{\s*+["']?(\w++)["']?\s*+:""")
_QUOTED = re.compile(r"""\s*+(?:\w++\s*+[=:]\s*+)?("(?:[^"\\]|\\.)*+"|'[^']*+')\s*+(?=[,\uff0c]|\Z)""", re.DOTALL)


class BadArguments(ValueError):
    """An input does not fit the tool's parameters."""


class BadNumber(BadArguments):
    """A number that does not fit its parameter. It was meant for it, so no other reading may make it part of a text."""


class Blank(str):
    """None, null or nothing, without quotes. It is text only where the parameter must have some."""


def readings(given: str | dict[str, Any], names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The ways to read an input, likeliest first. The caller takes the first that fits the tool's types."""
    if isinstance(given, dict):
        yield given
        return
    named = from_literal(inner if isinstance(inner := from_json(given), str) else given)
    if isinstance(named, dict) and (len(names) != 1 or set(named) == set(names)):
        yield named
    elif not given.strip():
        yield {}
    elif _is_meant_as_named(given, names):
        if isinstance(named, dict):
            yield named
        raise BadArguments("that is not one whole JSON object")
    elif len(names) <= 1:
        keyword = _KEYWORD.fullmatch(given)
        yield _name_values([given], names) if keyword and keyword[1] in names else dict.fromkeys(names, given)
    elif isinstance(named, list) and given.lstrip().startswith("[") and 1 < len(named) <= len(names):
        yield {names[0]: named}
        yield dict(zip(names, named, strict=False))
    else:
        yield from _listed(given, names)


def _is_meant_as_named(given: str, names: Sequence[str]) -> bool:
    """An object may also be the first parameter's value."""
    if not (opened := _OBJECT.match(given)):
        return False
    return opened[1] in names or (len(names) > 1 and not isinstance(from_literal(_split(given, 2)[0]), dict))


def _listed(given: str, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The last value keeps its commas. Fewer values suit a tool whose later parameters are optional."""
    pieces = _split(given, len(given) + 1)
    last_named = max((place for place, piece in enumerate(pieces, 1) if _keyword(piece, names)), default=1)
    if last_named > len(names):
        raise BadArguments("there are too many values; put quotes around one that holds a comma")
    for count in range(len(names), last_named - 1, -1):
        yield _name_values(_split(given, count), names)


def _keyword(value: str, names: Sequence[str]) -> re.Match[str] | None:
    labelled = _LABELLED.fullmatch(value)
    if labelled and labelled[1] in names:
        return labelled
    if unknown := _ANY_KEYWORD.match(value):
        raise BadArguments(f"there is no parameter {unknown[1]}; if that is a value, put quotes around it")
    return None


def other_spellings(value: Any) -> Iterator[Any]:
    """What a value may stand for where its type does not fit: the number 7 for the text, or "1, 2" for a list."""
    if isinstance(value, int | float):
        yield str(value)
    elif isinstance(value, str):
        yield from_literal(value)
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
    for mark in re.compile(r"[\[\]{}(),\uff0c]").finditer(text, quoted.end() if quoted else start):
        if mark[0] in ",\uff0c" and depth <= 0:
            return mark.start()
        depth += (mark[0] in "[{(") - (mark[0] in "]})")
    return None


def _name_values(values: list[str], names: Sequence[str]) -> dict[str, Any]:
    arguments = {}
    for position, value in zip(names, values, strict=False):
        name, text = keyword.groups() if (keyword := _keyword(value, names)) else (position, value)
        if name in arguments:
            raise BadArguments(f"{name} is given twice")
        text = text.strip()
        arguments[name] = Blank(text) if text in ("None", "null", "") else _unquote(text)
    return arguments


def _unquote(value: str) -> str:
    quoted = _QUOTED.fullmatch(value)
    if not quoted or quoted[1] != value:
        return value
    decoded = from_json(value)
    return value[1:-1] if decoded == value else str(decoded)
