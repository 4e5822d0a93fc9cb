"""The objects of a JSON list or a JSON Lines file, each with its line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reactune.core.files import numbered_lines, read_text
from reactune.core.text import well_formed_json

_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Unreadable:
    cause: str


def json_rows(path: Path, **options: Any) -> Iterator[tuple[int, Any]]:
    """A row that is not JSON comes as `Unreadable`. In JSON Lines, the rows after it are still read."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None, **options)
    first = next(numbered_lines(path), (0, ""))[1].strip()
    if first in ("{", "[", "[{") or (first.startswith("[") and ".jsonl" not in path.name.lower()):
        yield from _values(read_text(path), decoder)
        return
    for number, line in numbered_lines(path):
        try:
            yield number, well_formed_json(decoder.decode(line))
        except (ValueError, RecursionError) as error:
            yield number, _unreadable(error)


def _values(text: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """The items of a list, or objects that follow one another."""

    def skip(start: int) -> int:
        space = _SPACE.match(text, start)
        return space.end() if space else start

    start = skip(0)
    in_list = text.startswith("[", start)
    line, counted, start = 1, 0, skip(start + in_list)
    while start < len(text) and not (in_list and text[start] == "]"):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
            yield line, well_formed_json(value)
        except (ValueError, RecursionError) as error:
            yield getattr(error, "lineno", line), _unreadable(error)
            return
        start = skip(skip(end) + text.startswith(",", skip(end)))
    if in_list and text[start:].strip() != "]":
        cause = "text follows the list" if start < len(text) else "the list never ends"
        yield line + text.count("\n", counted, start), Unreadable(f"not JSON ({cause})")


def _unreadable(error: Exception) -> Unreadable:
    if isinstance(error, json.JSONDecodeError):
        return Unreadable(f"not JSON ({error.msg}, column {error.colno})")
    return Unreadable("nested too deeply" if isinstance(error, RecursionError) else str(error))
