"""Finding the chats in the rows of a log. Each row is known by its shape, so a file may mix formats."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from reactune.core.records import with_plain_keys
from reactune.core.spool import Spool
from reactune.logs import traces
from reactune.logs.exchanges import Exchanges, holds_a_request
from reactune.logs.formats.chat_records import with_usual_fields
from reactune.logs.formats.react_text import read_field
from reactune.logs.formats.turn_rows import TurnRows
from reactune.logs.labels import LogLayout
from reactune.logs.logged import Logged, Unread
from reactune.logs.readers.json_rows import Unreadable
from reactune.logs.traces.spans import Span, chats_of
from reactune.providers.raw_chat import RawChat
from reactune.providers.replies import is_reply

ODD_LAYOUT = (AttributeError, LookupError, TypeError, RecursionError)
_NO_CHAT = "has no list of 'messages' or 'conversations'; name yours with env.columns.messages"
Found = tuple[str, RawChat] | Logged | Unread
"""A chat comes with the name of its format."""


class LogRows:
    def __init__(self, layout: LogLayout) -> None:
        self._layout, self._exchanges = layout, Exchanges(layout, on_disk=True)
        self._turn_rows = TurnRows(layout)
        # Spans make chats only once the file has ended.
        self._spans: Spool[int, Span] = Spool()
        self._traces: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._typed_strays: list[int] = []
        """The lines of rows that have a type, and no turn. In a session, they are its bookkeeping."""

    def read(self, rows: Iterable[tuple[int, Any]]) -> Iterator[Found]:
        for line, row in rows:
            try:
                yield from self._read(row, line)
            except ValueError as error:
                yield Unread(line=line, cause=str(error))
            except ODD_LAYOUT:
                yield Unread(line=line, cause="it is not laid out as its format says")
        if not self._turn_rows.has_sessions:
            yield from (Unread(line=line, cause=_NO_CHAT) for line in self._typed_strays)
        yield from self._turn_rows.chats()
        for form, traces_of_it in self._traces.items():
            yield from self._read_traces(form, list(traces_of_it.values()))

    def _read_traces(self, form: str, parts: list[list[int]]) -> Iterator[Found]:
        is_empty = True
        for numbers in parts:
            spans = [self._spans[number] for number in numbers]
            try:
                found: list[Found] = [(form, chat) for chat in chats_of(spans)]
            except ODD_LAYOUT:
                found = [Unread(line=spans[0].line, cause=f"its spans are not laid out as {form} says")]
            is_empty = is_empty and not found
            yield from found
        if is_empty:
            cause = "its spans hold no messages; have the tracer record their content"
            yield Unread(line=self._spans[parts[0][0]].line, cause=cause)

    def _read(self, row: Any, line: int) -> Iterator[Found]:
        if isinstance(row, Unreadable):
            raise ValueError(row.cause)
        if (
            isinstance(row, dict)
            and "messages" not in row
            and (form := next((one for one in traces.FORMATS if one.fits(row)), None))
        ):
            for found in form.read(row):
                found.line = line
                if isinstance(found, Span):
                    self._traces[form.NAME][found.trace].append(len(self._spans))
                    self._spans[len(self._spans)] = found
                else:
                    yield form.NAME, found
            return
        name, record = with_usual_fields(with_plain_keys(row) if isinstance(row, dict) else {"messages": row})
        if is_reply(record) and not holds_a_request(record, self._layout):
            raise ValueError("it is a model's reply without its request, and so holds no conversation")
        if exchange := self._exchanges.read(record):
            yield name or exchange[0], replace(exchange[1], line=line)
        elif self._turn_rows.add(record, line):
            return
        elif not self._turn_rows.has_sessions and (logged := read_field(record, line)):
            labels = self._layout.labels(record)
            logged.labels = labels if labels.score is not None else replace(labels, score=logged.labels.score)
            yield logged
        elif "type" in record:
            self._typed_strays.append(line)
        else:
            raise ValueError(_NO_CHAT)
