"""Logs in which each row is one turn: lists of messages or events, and the sessions of coding agents."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from reactune.core.spool import Spool
from reactune.logs.formats import action_events
from reactune.logs.labels import LogLayout
from reactune.logs.turns import is_turn
from reactune.providers.raw_chat import Json, RawChat

_SESSION = "a coding agent's session"


@dataclass
class _Rows:
    form: str
    chat: RawChat
    """Its turns are numbers in the spool."""
    ends_with_system: bool = False
    lengths: dict[str, int] = field(default_factory=dict)
    """In a session, how many turns there were after the line with each id."""


class TurnRows:
    """They make chats only once the file has ended."""

    def __init__(self, layout: LogLayout) -> None:
        self._layout = layout
        self._turns: Spool[int, Json] = Spool()
        self._by_id: defaultdict[tuple[str, str], list[_Rows]] = defaultdict(list)
        self.has_sessions = False

    def add(self, row: Json, line: int) -> bool:
        """Return whether it held a turn. The row's keys are in lower case."""
        if is_turn(row):
            self._add_turn(row, line)
        elif inner := next(filter(is_turn, (row.get("message"), row.get("payload"))), None):
            self._add_session_line(row, inner, line)
        else:
            return False
        return True

    def chats(self) -> Iterator[tuple[str, RawChat]]:
        for rows in (one for listed in self._by_id.values() for one in listed):
            yield rows.form, replace(rows.chat, turns=[self._turns[number] for number in rows.chat.turns])

    def _add_turn(self, turn: Json, line: int) -> None:
        """Turns belong together by their conversation's id, or else up to a system turn."""
        key, name = self._layout.find(turn, "conversation_id")
        listed, is_system = self._by_id[str(name), ""], turn.get("role") == "system"
        is_event = action_events.is_turn(turn)
        if not listed or (name is None and is_system and not listed[-1].ends_with_system):
            form = action_events.NAME if is_event else "a list of messages"
            listed.append(_Rows(form, RawChat([], record={key: name}, line=line)))
        rows = listed[-1]
        self._append(rows, turn)
        rows.ends_with_system = is_system
        if is_event:  # its `success` is one command's
            rows.chat.tools = rows.chat.tools or action_events.tools([turn])
        else:
            outcome_key, outcome = self._layout.find(turn, "reward")
            rows.chat.record |= {outcome_key: outcome}

    def _add_session_line(self, row: Json, turn: Json, line: int) -> None:
        self.has_sessions = True
        key, name = self._layout.find(row, "conversation_id")
        helper = str(row.get("agentid") or "sub-agent") if row.get("issidechain") else ""
        listed = self._by_id[str(name), helper]
        # A line with no parent opens a sub-agent's task.
        if not listed or (row.get("uuid") and row.get("parentuuid", "") is None):
            listed.append(_Rows(_SESSION, RawChat([], record={key: name}, agent=helper and "sub-agent", line=line)))
        elif row.get("iscompactsummary"):  # the model sees nothing from before it
            listed.append(_Rows(_SESSION, replace(listed[-1].chat, turns=[], line=line)))
        rows, parent = listed[-1], str(row.get("parentuuid"))
        if parent in rows.lengths and turn.get("role") == "user" and isinstance(turn.get("content"), str):
            del rows.chat.turns[rows.lengths[parent] :]  # the user may have gone back, to ask otherwise
        if not row.get("isapierrormessage"):
            self._append(rows, turn)
        if row.get("uuid"):
            rows.lengths[str(row["uuid"])] = len(rows.chat.turns)

    def _append(self, rows: _Rows, turn: Json) -> None:
        rows.chat.turns.append(len(self._turns))
        self._turns[len(self._turns)] = turn
