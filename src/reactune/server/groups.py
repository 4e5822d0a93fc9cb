"""Tying requests and outcomes to the conversations of the cascade's experiment, across restarts too."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from reactune.cascade.experiment import Experiment, Member, Standing
from reactune.cascade.policy import Threshold
from reactune.core.files import read_records
from reactune.core.records import Charge, Episode, turns
from reactune.core.text import digest
from reactune.logs.recorded import Feedback, Visit
from reactune.models.api.prices import prices_of
from reactune.rollout.context import RunContext
from reactune.server.recorder import Origin, Recorder


@dataclass(frozen=True)
class Gates:
    proven: Threshold
    on_trial: Threshold
    reads: Threshold
    fingerprint: str
    """Of these and of the student. Outcomes under others prove nothing."""


@dataclass
class Ticket:
    """Of one request."""

    member: Member | None
    """None in a conversation whose start was not seen here."""
    gate: Threshold | None
    """None in the control group."""
    is_new: bool = False


class Groups:
    def __init__(self, gates: Gates, recorder: Recorder, run: RunContext) -> None:
        self._gates, self._recorder, self._config, self._feedback = gates, recorder, run.config, run.folder.feedback
        self._experiment = Experiment(run.config.compare.margin, run.config.cascade.control_share)
        self._by_mark: dict[str, list[Member]] = {}
        self._feedback_read, self._currency, self._notice, self._note = 0, "", "", run.observer.note
        self._restore(read_records(run.folder.groups, Visit, appended=True))

    def ticket(self, origin: Origin, episode: Episode, ids: Sequence[str] = ()) -> Ticket:
        """`ids` are those of the last response and of its calls, where the request has them."""
        self._update()
        member, is_new = self.find(origin, ids, episode), False
        # One that is joined midway might not be known again, and would then be in several groups.
        if not member and (origin.conversation or not episode.steps):
            member, is_new = self._experiment.draw(origin.name, time.time()), True
        gates = {"trial": self._gates.on_trial, "proven": self._gates.proven, "reads": self._gates.reads}
        group = member.group if member else "reads" if self._experiment.only_reads else "proven"
        return Ticket(member, gates.get(group), is_new)

    def find(self, origin: Origin, ids: Sequence[str], episode: Episode | None = None) -> Member | None:
        if origin.conversation:
            return next(iter(self._by_mark.get(digest(origin.conversation), ())), None)
        for mark in *map(digest, ids), *(_marks_of_the_last_turn(episode) if episode else ()):
            # Two conversations may read the same so far. Each is then continued once.
            if waiting := self._by_mark.get(mark):
                return waiting.pop() if len(waiting) > 1 else waiting[0]
        return None

    async def note(
        self, ticket: Ticket, origin: Origin, episode: Episode | None, ids: Sequence[str], *, calls: int, charge: Charge
    ) -> None:
        """A request has been answered. The episode ends with that answer, and `calls` of it were the teacher's."""
        if not (member := ticket.member):
            return
        prices, own_tokens = prices_of(self._config.teacher, charge.model), _students_tokens(episode)
        named = [origin.conversation] if origin.conversation and ticket.is_new else []
        visit = Visit(
            gates=self._gates.fingerprint,
            conversation=member.name,
            group=member.group,
            odds=member.odds,
            began=member.began,
            marks=[*map(digest, (*named, *filter(None, ids))), *(_marks_of_the_last_turn(episode) if episode else ())],
            calls=calls,
            cost=prices.cost(charge) + own_tokens * self._config.cascade.student_price / 1e6,
            is_money=prices.is_money or not calls,
            currency=prices.currency,
        )
        self._count(member, visit, is_new=ticket.is_new)
        await self._recorder.add_visit(origin, visit)

    async def note_verdict(self, member: Member, *, success: bool) -> None:
        """The judge's, which any posted outcome overrules."""
        own = {"group": member.group, "odds": member.odds, "began": member.began}
        visit = Visit(gates=self._gates.fingerprint, conversation=member.name, judged=(success, time.time()), **own)
        self._count(member, visit, is_new=False)
        await self._recorder.add_visit(Origin(), visit)

    def has_outcome(self, member: Member) -> bool:
        self._take_in_feedback()
        return member.success is not None

    def standing(self) -> Standing:
        self._update()
        return self._experiment.standing(time.time()).model_copy(update={"currency": self._currency})

    def _update(self) -> None:
        self._take_in_feedback()
        self._experiment.update(time.time())
        if self._notice != (notice := self._experiment.notice):
            self._notice = notice
            self._note(notice or "The cascade's outcomes are in order again.")

    def _count(self, member: Member, visit: Visit, *, is_new: bool) -> Member | None:
        """Return the conversation that is forgotten to make room."""
        oldest = self._experiment.add(member) if is_new else None
        for mark in oldest.marks if oldest else ():
            if others := [one for one in self._by_mark.pop(mark, ()) if one is not oldest]:
                self._by_mark[mark] = others
        member.marks += visit.marks
        for mark in visit.marks:
            self._by_mark.setdefault(mark, []).append(member)
        self._experiment.add_cost(member, visit.calls, visit.cost, is_money=visit.is_money)
        self._currency = visit.currency if visit.calls else self._currency
        if visit.judged:
            member.judged, when = visit.judged
            self._experiment.note_outcome(member, when)
        return oldest

    def _restore(self, visits: Iterator[Visit]) -> None:
        members: dict[str, Member] = {}
        for visit in visits:
            if visit.gates == self._gates.fingerprint:
                is_new = visit.conversation not in members
                member = members.setdefault(
                    visit.conversation, Member(visit.conversation, visit.group, visit.odds, visit.began)
                )
                if oldest := self._count(member, visit, is_new=is_new):
                    del members[oldest.name]
        self._update()

    def _take_in_feedback(self) -> None:
        """From its journal, to which the API and the page both write."""
        size = self._feedback.stat().st_size if self._feedback.exists() else 0
        if size < self._feedback_read:  # it was cleared
            self._feedback_read = 0
        if size == self._feedback_read:
            return
        with self._feedback.open("rb") as file:
            file.seek(self._feedback_read)
            for line in iter(file.readline, b""):
                if not line.endswith(b"\n"):
                    break
                self._feedback_read += len(line)
                self._take_in(line)

    def _take_in(self, line: bytes) -> None:
        try:
            given = Feedback.model_validate_json(line)
        except ValidationError:  # it is for `import` to name a damaged line, and no reason to fail a request
            return
        for member in self._by_mark.get(given.id, ())[-1:]:
            member.verdicts[given.id] = given.reward >= 1
            self._experiment.note_outcome(member, given.time)


def _students_tokens(episode: Episode | None) -> int:
    return episode.usage.total - (episode.teacher_usage.total if episode.teacher_usage else 0) if episode else 0


def _marks_of_the_last_turn(episode: Episode) -> list[str]:
    """From the most telling to the least, as a system prompt may hold a clock, and an app may forget old turns."""
    steps = [step for step in episode.steps if not step.is_silence]
    if not steps:
        return []
    *_, last = turns(steps)
    said = [episode.question, *(step.user_message for step in steps[: last.start] if step.user_message)]
    turn = sorted(step.call for step in steps[last] if step.tool)
    return [digest(episode.system, said, turn), digest(said, turn), digest(said[-1], turn)]
