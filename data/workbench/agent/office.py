"""WorkBench's databases, as one episode sees them."""

import csv
from collections.abc import Iterable
from functools import cache
from math import nan
from pathlib import Path
from typing import Any

Row = dict[str, Any]

_FILES = {
    "events": "calendar_events",
    "emails": "emails",
    "tasks": "project_tasks",
    "customers": "customer_relationship_manager_data",
}
_CASE_MATTERS = "status", "list_name", "board"
SANDBOX = Path(__file__).parent / "sandbox"


@cache
def read_table(name: str) -> tuple[Row, ...]:
    with (SANDBOX / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        # GPT-4 was shown pandas' `nan` for an empty cell.
        return tuple({key: value or nan for key, value in row.items()} for row in csv.DictReader(file))


class Table:
    """Rows are replaced and never changed, so all episodes share those that they leave alone."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows = list(rows)
        self.columns = list(self.rows[0])
        self._key = self.columns[0]

    def get(self, row_id: str) -> Row | None:
        return next((row for row in self.rows if row[self._key] == row_id), None)

    def add(self, **cells: str) -> str:
        row_id = f"{max(int(row[self._key]) for row in self.rows) + 1:08}"
        self.rows.append({name: cells.get(name) or nan for name in self.columns} | {self._key: row_id})
        return row_id

    def update(self, row_id: str, field: str, value: str) -> None:
        self.rows = [row | {field: value} if row[self._key] == row_id else row for row in self.rows]

    def delete(self, row_id: str) -> None:
        self.rows = [row for row in self.rows if row[self._key] != row_id]


class EpisodeState:
    def __init__(self) -> None:
        self.events, self.emails, self.tasks, self.customers = (Table(read_table(name)) for name in _FILES.values())
        self.plots: list[str] = []

    def contents(self) -> list[Any]:
        """What the benchmark compares: every row in its order, with most letter case left aside."""
        tables = [[_comparable(row) for row in getattr(self, name).rows] for name in _FILES]
        return [*tables, [plot.lower() for plot in self.plots]]


def _comparable(row: Row) -> list[str]:
    return [str(value) if name in _CASE_MATTERS else str(value).lower() for name, value in row.items()]
