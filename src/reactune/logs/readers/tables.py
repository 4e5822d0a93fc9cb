"""Rows of named cells from CSV, TSV and xlsx files, as people save them."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from reactune.core.errors import InputError, did_you_mean
from reactune.core.files import MAX_FILE_CHARS, MAX_LINE_CHARS, read_text, reading

_ROWS_TO_SEARCH = 50
_SEPARATORS = ",;\t|"
_FENCE = re.compile(r"(```|~~~)\w*")
_RULE = re.compile(r"(?=.*--)[-:\s]*", re.DOTALL)
_PLAIN_NUMBER_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")

Cells = tuple[int, list[str]]
Row = tuple[int, dict[str, str]]


@lru_cache(maxsize=4096)  # every row has the same headings
def column_name(heading: str) -> str:
    """`Initial state` and `initial-state` both head the column `initial_state`."""
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


class Header:
    """Finds the header among a table's first rows: the one with a key column, and the most other known ones."""

    def __init__(self, keys: Sequence[str], known: Collection[str]) -> None:
        self._keys = keys
        self._known = set(map(column_name, known))

    def fit(self, cells: list[str]) -> tuple[int, int]:
        names = set(map(column_name, cells)) - {""}
        has_key = any(column_name(key) in names for key in self._keys)
        return (len(names & self._known), len(names)) if has_key else (0, 0)

    def best_fit(self, table: Iterable[Cells]) -> tuple[int, int]:
        return max((self.fit(cells) for _, cells in islice(table, _ROWS_TO_SEARCH)), default=(0, 0))

    def rows(self, table: list[Cells], place: str) -> Iterator[Row]:
        filled = [(number, cells) for number, cells in table if any(map(str.strip, cells))]
        if not filled:
            return
        start, header = max(filled[:_ROWS_TO_SEARCH], key=lambda row: self.fit(row[1]))
        if not any(self.fit(header)):
            raise InputError(
                f"{place} {start}: no column {self._keys[0]!r} (it has: {', '.join(header)[:200]}). "
                "Name yours with env.columns.question."
            )
        names = [cell.strip().lower() for cell in header]
        if twice := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"{place} {start}: two columns are named {twice[0]!r}")
        width = max(number for number, name in enumerate(names, 1) if name)
        for number, cells in filled:
            if number <= start or cells == header:
                continue
            if number == start + 1 and _RULE.fullmatch("".join(cells)):  # under the header of a Markdown table
                continue
            if _FENCE.fullmatch("".join(cells).strip()):  # as around a table that was pasted from a chat
                if number == filled[-1][0]:
                    return
                raise InputError(f"{place} {number}: text follows this Markdown fence. Keep only the table.")
            if any(map(str.strip, cells[width:])):
                raise InputError(
                    f"{place} {number}: has more cells than the header has names. "
                    "Name every column, and quote text that holds the separator."
                )
            named = zip(names, cells + [""] * width, strict=False)
            yield number, {name: cell for name, cell in named if cell.strip() or column_name(name) in self._known}


def delimited_rows(path: Path, header: Header) -> Iterator[Row]:
    text = read_text(path)
    csv.field_size_limit(MAX_LINE_CHARS)
    separators = "\t" + _SEPARATORS if ".tsv" in path.name.lower() else _SEPARATORS
    separator = max(separators, key=lambda one: header.best_fit(_split(text, one, path, strict=False)))
    return header.rows(list(_split(text, separator, path, strict=True)), f"{path}, line")


def _split(text: str, separator: str, path: Path, *, strict: bool) -> Iterator[Cells]:
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a quote is not closed, or text follows it ({error})") from error


def sheet_rows(path: Path, header: Header, sheet: str | None) -> Iterator[Row]:
    from openpyxl import load_workbook

    try:
        with reading(path), ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_FILE_CHARS:
                raise InputError(f"{path}: unpacks to more than {MAX_FILE_CHARS:,} bytes")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which play no part
            closing(load_workbook(path, read_only=True, data_only=True)) as values,
            closing(load_workbook(path, read_only=True)) as formulas,
        ):
            name = _choose_sheet(values, header, sheet, path)
            place = f"{path}, sheet {name}, row"
            table = list(_checked_cells(values[name], formulas[name], place))
            _fill_merged(table, values[name])
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path}: not an xlsx workbook ({error})") from error
    return header.rows(table, place)


def _choose_sheet(book: Any, header: Header, wanted: str | None, path: Path) -> str:
    if wanted is not None:
        if wanted not in book.sheetnames:
            raise InputError(f"{path}: no sheet {wanted!r}. {did_you_mean(wanted, book.sheetnames)}")
        return wanted
    names = [
        sheet.title
        for sheet in book.worksheets
        if any(header.best_fit((0, list(map(_shown, row))) for row in _rows(sheet)))
    ]
    if len(names) > 1:
        raise InputError(f"{path}: the sheets {', '.join(names)} all hold tasks. Choose one with env.sheet.")
    return str(names[0] if names else book.worksheets[0].title)


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some writers state a wrong size
    return sheet.iter_rows()


def _checked_cells(values: Any, formulas: Any, place: str) -> Iterator[Cells]:
    for number, (row, as_typed) in enumerate(zip(_rows(values), _rows(formulas), strict=True), 1):
        for cell, typed in zip(row, as_typed, strict=True):
            if cell.data_type == "e":
                raise InputError(f"{place} {number}: the cell {cell.coordinate} holds the error {cell.value}")
            if typed.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{place} {number}: the formula in {typed.coordinate} has no saved result. "
                    "Open the workbook in a spreadsheet program, and save it."
                )
        yield number, list(map(_shown, row))


def _fill_merged(table: list[Cells], sheet: Any) -> None:
    """A cell that spans rows is stored in the first alone. openpyxl's reader of large sheets leaves the spans out."""
    from openpyxl.utils import range_boundaries
    from openpyxl.xml.functions import iterparse

    with sheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, top, _, bottom = (int(edge or 1) for edge in range_boundaries(element.get("ref", "")))
                spanned = [cells for _, cells in table[top - 1 : bottom]]
                for cells in (cells for cells in spanned[1:] if any(cells) and len(spanned[0]) >= column):
                    cells += [""] * (column - len(cells))
                    cells[column - 1] = spanned[0][column - 1]
            element.clear()


def _shown(cell: Any) -> str:
    """A cell as text. The number 7 in the format 000 is 007."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, datetime | time):
        return str(value).removesuffix(":00")
    if isinstance(value, int | float):
        number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
        if shape := _PLAIN_NUMBER_FORMAT.fullmatch(cell.number_format or ""):
            digits, decimals, percent = shape.groups("")
            with suppress(ArithmeticError):
                rounded = (number * (100 if percent else 1)).quantize(Decimal(f"0.{decimals}"), ROUND_HALF_UP)
                return f"{rounded:f}".zfill(len(shape[0]) - len(percent) if len(digits) > 1 else 0) + percent
        return f"{number:f}"
    return "" if value is None else str(value)
