"""Tying requests to the conversations of the cascade's experiment, which all replicas share through the store."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row

from reactune.cascade.experiment import WINDOW, Experiment, Member, Standing, Totals
from reactune.cascade.policy import Threshold
from reactune.config.schema import Config
from reactune.core.records import Charge, Episode
from reactune.models.api.prices import prices_of
from reactune.rollout.context import RunContext
from reactune.server.recorder import Origin
from reactune.server.store import Store
from reactune.traffic import linking, members
from reactune.traffic.database import StoreDown, clock
from reactune.traffic.exchanges import awaits_an_outcome
from reactune.traffic.marks import Marks
from reactune.traffic.members import Assignment, Cost

STORE_DOWN = "the store is down"


@dataclass(frozen=True)
class Gates:
    proven: Threshold
    on_trial: Threshold
    reads: Threshold
    fingerprint: str
    """Of these and of the student. Outcomes under others prove nothing."""


@dataclass(frozen=True)
class Ticket:
    """Of one request."""

    gate: Threshold | None
    """None in the control group."""
    member: str | None = None
    """None in a conversation whose start was not seen under these gates."""
    doubt: str = ""
    """Why the student is not even asked."""


class Groups:
    """Each replica weighs the same stored members, and so comes to the same bound."""

    def __init__(self, gates: Gates, store: Store, run: RunContext) -> None:
        self._gates, self._store, self._note = gates, store, run.observer.note
        self._experiment = Experiment(run.config.compare.margin, run.config.cascade.control_share)
        self._known: dict[str, tuple[Member, int]] = {}
        """With the tick of the last change that is known of each."""
        self._read_to: int | None = None
        self._too_old, self._currency, self._notice = -math.inf, "", ""
        self._restoring = asyncio.Lock()

    async def ticket(self, origin: Origin, marks: Marks, *, is_opening: bool) -> Ticket:
        try:
            stored = await self._catch_up(marks)
        except StoreDown:  # it may be in the control group
            return Ticket(Threshold(math.inf), doubt=STORE_DOWN)
        gates = {"trial": self._gates.on_trial, "proven": self._gates.proven, "reads": self._gates.reads}
        if stored and stored.gates == self._gates.fingerprint:
            return Ticket(gates.get(stored.group), stored.name)
        if stored and stored.group == "control":
            return Ticket(None)
        # One that is joined midway might not be known again, and would then be in several groups.
        if not stored and (origin.conversation or is_opening):
            new = self._experiment.draw(origin.name, time.time())
            origin.assignment = Assignment(new.name, self._gates.fingerprint, new.group, new.odds, new.began)
            return Ticket(gates.get(new.group), new.name)
        return Ticket(gates["reads" if self._experiment.only_reads else "proven"])

    async def standing(self) -> Standing:
        """As it last was, if the store is down."""
        with suppress(StoreDown):
            await self._catch_up(Marks())
        return self._experiment.standing(time.time()).model_copy(update={"currency": self._currency})

    async def awaits_an_outcome(self, request: str) -> bool:
        return await self._store.read(partial(awaits_an_outcome, request=request))

    def note_verdict(self, member: str, *, success: bool) -> None:
        """The judge's, which any posted outcome overrules."""
        written = self._store.write(partial(members.set_outcome, name=member, when=time.time(), judged=success))
        written.add_done_callback(asyncio.Future.exception)

    async def _catch_up(self, marks: Marks) -> Row[Any] | None:
        """Return the member that a request with these marks belongs to."""

        def look(connection: Connection) -> tuple[Row[Any] | None, Sequence[Row[Any]]]:
            link = linking.find(connection, marks)
            name = link.conversation.member if link else None
            news = members.changed_since(connection, self._gates.fingerprint, self._read_to or 0)
            return members.member(connection, name) if name else None, news

        if self._read_to is None:
            await self._restore()
        own, news = await self._store.read(look)
        self._take_in(news)
        return own

    async def _restore(self) -> None:
        def look(connection: Connection) -> tuple[int, Sequence[Row[Any]], Sequence[Row[Any]]]:
            now, latest = clock(connection)[1], members.latest(connection, gates, WINDOW)
            return (
                now,
                latest,
                members.totals_before(connection, gates, latest[0].began) if len(latest) == WINDOW else (),
            )

        gates = self._gates.fingerprint
        if self._restoring.locked():
            raise StoreDown("The experiment is being read.")
        async with self._restoring:
            now, latest, earlier = await asyncio.to_thread(self._store.read_here, look)
            for row in earlier:
                self._experiment.totals[row.group] = Totals(row.conversations, int(row.calls), row.cost, row.squares)
            self._take_in(latest)
            self._read_to, self._too_old = now, latest[0].began if earlier else self._too_old

    def _take_in(self, rows: Sequence[Row[Any]]) -> None:
        experiment = self._experiment
        for row in rows:
            self._read_to = max(self._read_to or 0, row.changed)
            if row.name not in self._known:
                if row.began <= self._too_old:
                    continue
                self._known[row.name] = (member := Member(row.name, row.group, row.odds, row.began)), 0
                if oldest := experiment.add(member):
                    self._too_old = oldest.began
                    del self._known[oldest.name]
            member, changed = self._known[row.name]
            if row.changed > changed:  # two reads may come back out of order
                self._known[row.name] = member, row.changed
                experiment.set_cost(member, row.calls, row.cost, is_money=row.is_money)
                experiment.set_outcome(member, row.judged if row.reported is None else row.reported, row.outcome_time)
                self._currency = row.currency or self._currency
        experiment.update(time.time())
        if self._notice != (notice := experiment.notice):
            self._notice = notice
            self._note(notice or "The cascade's outcomes are in order again.")


def cost_of(config: Config, episode: Episode | None, calls: int, charge: Charge) -> Cost:
    """Of a request. The episode ends with its answer, and `calls` of that were the teacher's."""
    prices = prices_of(config.teacher, charge.model)
    own_tokens = episode.usage.total - (episode.teacher_usage.total if episode.teacher_usage else 0) if episode else 0
    cost = prices.cost(charge) + own_tokens * config.cascade.student_price / 1e6
    return Cost(calls, cost, prices.is_money, prices.currency)
