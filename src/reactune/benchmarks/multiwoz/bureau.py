"""The databases, and the two tools over them. What an agent last asked for in each domain is its belief state."""

from collections.abc import Mapping
from typing import Any

from reactune.benchmarks.files import Files
from reactune.benchmarks.multiwoz.states import ANY, BOOKING_SLOTS, SEARCH_SLOTS, State, comparable, read_request
from reactune.core.text import digest
from reactune.envs.base import NotRun
from reactune.logs.readers.large_json import read_list

NO_MATCH = "No match."

Row = dict[str, str]
Databases = Mapping[str, list[Row]]


def load_databases(files: Files) -> Databases:
    """A taxi can always be had, so it has none."""

    def rows(domain: str) -> list[Row]:
        listed = read_list(files.need(f"{domain}_db.json"), dict[str, Any])
        return [{key.lower(): value for key, value in row.items() if isinstance(value, str)} for row in listed]

    return {domain: rows(domain) for domain in SEARCH_SLOTS if domain != "taxi"}


class Bureau:
    def __init__(self, databases: Databases) -> None:
        self._databases = databases
        self.state: State = {}

    def find(self, request: str) -> str:
        """Search one domain by all that the user wants of it, as in hotel: area=north; stars=4."""
        domain, _, found = self._look_up(request)
        if not found:
            return NO_MATCH
        return "A taxi is free." if domain == "taxi" else f"{len(found)} found, such as {_described(found[0])}."

    def book(self, request: str) -> str:
        """As find, once the user has also given people, or a stay or a table's day or time."""
        domain, values, found = self._look_up(request)
        if not found:
            return NO_MATCH
        if missing := [slot for slot in BOOKING_SLOTS.get(domain, ()) if slot not in values]:
            return f"To book I still need: {', '.join(missing)}."
        return f"Booked {_described(found[0])}, reference {int(digest(domain, values), 16) % 1000:03}."

    def _look_up(self, request: str) -> tuple[str, dict[str, str], list[Row]]:
        try:
            domain, values = read_request(request)
        except ValueError as problem:
            raise NotRun(str(problem), "bad_arguments") from None
        self.state[domain] = values
        if domain not in self._databases:
            return domain, values, [{"name": "a taxi"}]
        found = self._databases[domain]
        for slot in SEARCH_SLOTS[domain]:
            if (wanted := comparable(values.get(slot, ANY))) != ANY:
                found = [row for row in found if _fits(slot, comparable(row.get(slot, "")), wanted)]
        # Of the trains that arrive in time, the last is the best.
        return domain, values, found[::-1] if "arriveby" in values else found


def _fits(slot: str, value: str, wanted: str) -> bool:
    if slot == "leaveat":
        return value >= wanted
    if slot == "arriveby":
        return value <= wanted
    return wanted in value if slot == "name" else value == wanted


def _described(row: Row) -> str:
    return row.get("name") or f"{row.get('trainid')} at {row.get('leaveat')}"
