"""The objects of a JSON list or a JSON Lines file, each with its line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from reactune.core.errors import InputError
from reactune.core.files import MAX_FILE_CHARS, numbered_lines, open_text
from reactune.core.text import well_formed_json

_NOT_SPACE = re.compile(r"\S")
_WRAPPED = re.compile(r"\s*+\{[^\n]*[,:\[{][ \t\r]*+\n[ \t]++\S")
_PIECE = 2**20
_LONGEST_NUMBER_SIGNS = len("e+")


@dataclass(frozen=True)
class Unreadable:
    cause: str


def json_rows(path: Path, **options: Any) -> Iterator[tuple[int, Any]]:
    """A row that is not JSON comes as `Unreadable`. In JSON Lines, the rows after it are still read."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None, **options)
    first = first_line(path)
    if first in ("{", "[", "[{") or (first.startswith("[") and ".jsonl" not in path.name.lower()) or _is_wrapped(path):
        with open_text(path) as file:
            yield from _values(_Window(file, path), decoder)
        return
    for number, line in numbered_lines(path):
        try:
            yield number, well_formed_json(decoder.decode(line))
        except (ValueError, RecursionError) as error:
            yield number, _unreadable(error)


def first_line(path: Path) -> str:
    """Only its start, as a whole list may be on one line."""
    with open_text(path) as file:
        return next(filter(None, map(str.strip, iter(lambda: file.readline(_PIECE), ""))), "")


def _is_wrapped(path: Path) -> bool:
    """Whether the first record goes on in an indented line, as one that was typed or pasted may."""
    with open_text(path) as file:
        return bool(_WRAPPED.match(file.read(_PIECE)))


class _Window:
    """The part of a file that is being parsed."""

    def __init__(self, file: IO[str], path: Path) -> None:
        self._file, self._path, self._text, self._start = file, path, "", 0
        self.line, self._column = 1, 0

    def _read_on(self) -> bool:
        if len(unread := self._text[self._start :]) > MAX_FILE_CHARS:
            raise InputError(f"{self._path}, line {self.line}: longer than {MAX_FILE_CHARS:,} characters")
        more = self._file.read(max(_PIECE, len(unread)))
        self._text, self._start = unread + more, 0
        return bool(more)

    def _pass(self, end: int) -> None:
        lines, last = self._text.count("\n", self._start, end), self._text.rfind("\n", self._start, end)
        self.line, self._column = self.line + lines, end - last - 1 if lines else self._column + end - self._start
        self._start = end

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._start)):
            self._pass(len(self._text))
            if not self._read_on():
                return ""
        self._pass(found.start())
        return found[0]

    def skip(self, mark: str) -> bool:
        is_there = self.peek() == mark
        self._pass(self._start + is_there)
        return is_there

    def value(self, decoder: json.JSONDecoder) -> Any:
        """After an error, `line` is the error's."""
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._start)
            except json.JSONDecodeError as error:
                offset = error.pos - self._start
                if not self._read_on():
                    self._pass(offset)
                    error.colno = self._column + 1
                    raise
                continue
            # A number that reaches the window's end may go on after it.
            length = end - self._start
            if end + _LONGEST_NUMBER_SIGNS < len(self._text) or not self._read_on():
                self._pass(self._start + length)
                return value


def _values(text: _Window, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """The items of a list, or objects that follow one another."""
    in_list = text.skip("[")
    while text.peek() and not (in_list and text.peek() == "]"):
        try:
            yield text.line, well_formed_json(text.value(decoder))
        except (ValueError, RecursionError) as error:
            if isinstance(error, UnicodeDecodeError):
                raise
            yield text.line, _unreadable(error)
            return
        text.skip(",")
    line, is_closed = text.line, text.skip("]")
    if in_list and (text.peek() or not is_closed):
        yield line, Unreadable(f"not JSON ({'text follows the list' if is_closed else 'the list never ends'})")


def _unreadable(error: Exception) -> Unreadable:
    if isinstance(error, json.JSONDecodeError):
        return Unreadable(f"not JSON ({error.msg}, column {error.colno})")
    return Unreadable("nested too deeply" if isinstance(error, RecursionError) else str(error))
