"""Changing the lines of recorded conversations in a file, at a cost that does not grow with its older lines.

Those lines stand in the order of their conversations' numbers, and what changes is mostly recent. So only the end of
the file is read and written. The new end goes to a file of its own first, from which a crash is mended.
"""

import json
import mmap
import os
import shutil
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from pathlib import Path

from reactune.core.errors import InputError
from reactune.core.files import write_text


class Splice:
    def __init__(self, path: Path, numbers: Collection[int], in_order_after: int) -> None:
        """Of the conversations with these numbers. Those up to `in_order_after` may stand in any order."""
        if not path.exists():
            path.touch(0o600)
        self._path, self._places = path, defaultdict[int, list[int]](list)
        self._start = self._start_of(first) if (first := min(numbers)) > in_order_after else 0
        for place, number, _ in self._lines():
            if number in numbers:
                self._places[number].append(place)

    def old_lines(self, number: int) -> list[bytes]:
        lines = []
        if number in self._places:
            with self._path.open("rb") as file:
                for place in self._places[number]:
                    file.seek(place)
                    lines.append(file.readline())
        return lines

    def replace(self, new: Mapping[int, list[str]]) -> None:
        """A conversation that has lines keeps their place."""
        write_text(_end_file(self._path), chain([f"{self._start}\n"], self._merged(new)), private=True)
        finish_splice(self._path)

    def _merged(self, new: Mapping[int, list[str]]) -> Iterator[str]:
        unplaced = deque(sorted(number for number in new if number not in self._places))
        for place, number, line in self._lines():
            while unplaced and unplaced[0] < number:
                yield from new[unplaced.popleft()]
            if number not in new:
                yield line.decode().removesuffix("\n") + "\n"
            elif place == self._places[number][0]:
                yield from new[number]
        for number in unplaced:
            yield from new[number]

    def _start_of(self, first: int) -> int:
        """Where the last line of an earlier conversation ends."""
        if not (end := self._path.stat().st_size):
            return 0
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            while end:
                start = content.rfind(b"\n", 0, end - 1) + 1
                line = content[start:end]
                if line.endswith(b"\n") and 0 < (self._number(line, start) or 0) < first:
                    break
                end = start
        return end

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        """Each with its place, and with its conversation's number or 0."""
        with self._path.open("rb") as file:
            place = file.seek(self._start)
            for line in file:
                if (number := self._number(line, place)) is not None:
                    yield place, number, line
                place += len(line)

    def _number(self, line: bytes, place: int) -> int | None:
        """None for a blank line, and for a last one that a crash tore."""
        try:
            return int(json.loads(line).get("recorded", 0))
        except (ValueError, AttributeError, TypeError):
            if line.strip() and line.endswith(b"\n"):
                number = self._path.read_bytes().count(b"\n", 0, place) + 1
                raise InputError(f"{self._path}, line {number}: not JSON; each line is one whole object") from None
            return None


def finish_splice(path: Path) -> None:
    if not _end_file(path).exists():
        return
    with _end_file(path).open("rb") as end, path.open("r+b") as file:
        file.seek(int(end.readline()))
        shutil.copyfileobj(end, file)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())
    _end_file(path).unlink()


def _end_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.end")
