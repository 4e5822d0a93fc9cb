"""The recorded conversations, for the page to show and a person to judge."""

from collections import Counter, defaultdict, deque
from datetime import date
from functools import lru_cache
from typing import Literal

from pydantic import BaseModel

from reactune.core.files import append_record, mend, numbered_lines, read_records
from reactune.core.records import Step
from reactune.core.text import from_json
from reactune.logs.chats import read_chats
from reactune.logs.labels import LogLayout
from reactune.logs.logged import Logged
from reactune.logs.recorded import Feedback, Proposal
from reactune.logs.stitching import stitch
from reactune.store.folder import RunFolder

LATEST_REQUESTS = 2000
_LATEST_DAYS = 14

Show = Literal["all", "disagreements", "handovers"]


class Conversation(BaseModel):
    ids: list[str]
    """Any of which a verdict may be for."""
    question: str
    steps: list[Step]
    proposals: dict[int, Proposal]
    """By step."""
    is_right: bool | None

    def is_among(self, show: Show) -> bool:
        if show == "disagreements":
            return any(one.agrees is False for one in self.proposals.values())
        return show == "all" or any(step.author == "teacher" for step in self.steps)


class ToolTally(BaseModel):
    tool: str
    agreed: int
    compared: int
    """In the teacher's shadow."""
    taken: int
    handed_over: int
    """In a cascade."""
    by_day: dict[date, tuple[int, int]]
    """In the shadow, on each of the latest days: how often it agreed, and of how many."""


class Traffic:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._read = lru_cache(maxsize=1)(self._read_journals)

    def read(self) -> tuple[list[Conversation], list[ToolTally]]:
        """The latest conversations, newest first, and the counts of all time."""
        paths = self._folder.recorded, self._folder.proposals, self._folder.feedback
        return self._read(tuple((path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()))

    def judge(self, ids: list[str], *, is_right: bool) -> None:
        """Under each id, since the worst of a conversation's verdicts stands."""
        mend(self._folder.feedback, Feedback)
        for name in ids:
            append_record(self._folder.feedback, Feedback(id=name, reward=is_right))

    def _read_journals(self, versions: object) -> tuple[list[Conversation], list[ToolTally]]:
        folder = self._folder
        lines = deque(numbered_lines(folder.recorded) if folder.recorded.exists() else (), LATEST_REQUESTS)
        found = read_chats(((number, from_json(line)) for number, line in lines), LogLayout())
        stitch(by_line := {one.line: one for one in found if isinstance(one, Logged)})
        logged = list(reversed(by_line.values()))
        proposals: dict[str, list[Proposal]] = {name: [] for one in logged for name in one.requests}
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        days: defaultdict[str, dict[date, tuple[int, int]]] = defaultdict(dict)
        for one in read_records(folder.proposals, Proposal, appended=True):
            proposals.get(one.request, []).append(one)
            if one.mode == "shadow":
                counts[one.tool].update(agreed=one.agrees is True, compared=one.agrees is not None)
                if one.time and one.agrees is not None:
                    agreed, compared = days[one.tool].get(day := date.fromtimestamp(one.time), (0, 0))
                    days[one.tool][day] = agreed + one.agrees, compared + 1
            else:
                counts[one.tool].update(taken=one.author == "student", handed_over=one.author == "teacher")
        rewards = {one.id: one.reward for one in read_records(folder.feedback, Feedback, appended=True)}

        def conversation(one: Logged) -> Conversation:
            ids = sorted(filter(None, {one.labels.conversation_id, *one.labels.other_ids}))
            verdicts = [rewards[name] >= 1 for name in ids if name in rewards]
            return Conversation(
                ids=ids,
                question=one.question,
                steps=one.steps,
                proposals={own.place: own for name in one.requests for own in proposals[name]},
                is_right=all(verdicts) if verdicts else None,
            )

        shown = sorted({day for own in days.values() for day in own})[-_LATEST_DAYS:]
        tallies = [
            ToolTally(
                tool=tool,
                agreed=own["agreed"],
                compared=own["compared"],
                taken=own["taken"],
                handed_over=own["handed_over"],
                by_day={day: days[tool].get(day, (0, 0)) for day in shown},
            )
            for tool, own in sorted(counts.items())
        ]
        return list(map(conversation, logged)), tallies
