"""Who takes each served step: the student alone, the teacher with the student in its shadow, or a cascade."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from reactune.cascade.policy import Cascade, Threshold, has_step, no_proposal, propose
from reactune.cascade.successors import Successors
from reactune.config.schema import Config
from reactune.core.errors import ReactuneError
from reactune.core.records import Charge, Episode, Step, Usage, turns
from reactune.logs.recorded import Proposal
from reactune.models.base import OutsideFault
from reactune.providers.raw_chat import Json
from reactune.rollout.actions import as_bound
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.confidence import CLOSED_ROUTE, FreeWording, Rating
from reactune.scoring.replies import turns_agree
from reactune.server.groups import Groups, Ticket, cost_of
from reactune.server.live_judge import LiveJudge
from reactune.server.metrics import Metrics
from reactune.server.recorder import Origin, Recorder
from reactune.tools.tool import Tool
from reactune.traffic.marks import Marks

Mode = Literal["alone", "shadow", "cascade"]
NewStudent = Callable[[Rating], Policy]

CONTROL_GROUP = "control group"
_SECONDS_TO_FINISH = 20


@dataclass
class Shadow:
    """Of one turn. The student's steps come when it has them, and nothing waits for that."""

    proposed: list[Step] = field(default_factory=list)
    taken: asyncio.Future[Sequence[Step]] = field(default_factory=asyncio.Future)

    @property
    def confidence(self) -> float | None:
        return self.proposed[0].confidence if self.proposed else None


@dataclass
class Dispatcher:
    mode: Mode
    free: FreeWording
    successors: Successors
    metrics: Metrics
    recorder: Recorder | None
    config: Config
    warn: Callable[[str], None]
    groups: Groups | None = None
    """In a cascade."""
    judge: LiveJudge | None = None
    _at_once: int = 0
    _is_failing: bool = False
    _background: set[asyncio.Task[None]] = field(default_factory=set)

    async def ticket(self, origin: Origin, marks: Marks, episode: Episode) -> Ticket:
        """Without a gate, the teacher answers, and the student is in its shadow."""
        return await self.groups.ticket(origin, marks, is_opening=not episode.steps) if self.groups else Ticket(None)

    def policy(
        self, origin: Origin, ticket: Ticket, student: NewStudent, teacher: Callable[[], Policy], tools: Sequence[Tool]
    ) -> Policy:
        """For a request that is played here."""

        def watch(episode: Episode, proposed: Sequence[Step], taken: Sequence[Step]) -> None:
            self.note(origin, episode, as_bound(proposed, tools), as_bound(taken, tools), "cascade", len(episode.steps))

        if self.mode == "alone":
            return _Alone(self, student(Rating(self.free)))
        if ticket.gate:
            return Cascade(self.proposing(student, ticket.gate, ticket.doubt), teacher(), ticket.gate, watch)
        return _Shadowed(self, origin, student, teacher(), tools)

    def proposing(self, student: NewStudent, gate: Threshold, doubt: str = "") -> Policy:
        """A student for whom the request waits, and which stops as soon as its turn cannot pass the gate."""
        return _Proposing(self, student(Rating(self.free, gate.needs)), gate, doubt)

    async def propose(self, student: Policy, episode: Episode) -> list[Step]:
        """With a teacher at hand, no trouble of the student's fails a request."""
        if self._at_once >= self.config.serve.concurrency:
            return no_proposal("the student is busy")
        self._at_once += 1
        try:
            proposed, self._is_failing = await propose(student, episode), False
            return proposed
        except Exception as fault:
            if not self._is_failing:
                # Another error's words may quote the request.
                cause = fault if isinstance(fault, OutsideFault | ReactuneError) else type(fault).__name__
                self.warn(f"The student failed, so the teacher goes on alone until it is back: {cause}")
            self._is_failing = True
            return no_proposal("the student failed")
        finally:
            self._at_once -= 1

    @contextmanager
    def shadowing(
        self, origin: Origin, episode: Episode, student: NewStudent, tools: Sequence[Tool], place: int | None = None
    ) -> Iterator[Shadow]:
        """The block sets what the teacher took, if it gets that far."""
        shadow, seen = Shadow(), episode.model_copy(update={"steps": list(episode.steps), "usage": Usage()})

        async def compare() -> None:
            shadow.proposed = as_bound(await self.propose(student(Rating(self.free)), seen), tools)
            self.metrics.count_tokens("student", seen.usage)
            self.note(origin, seen, shadow.proposed, await shadow.taken, "shadow", place)

        comparing = self._start(compare())
        try:
            yield shadow
        finally:
            if shadow.taken.done():
                self.metrics.count_step(shadow.taken.result()[0])
                if self.groups:
                    self.metrics.count_handover(CONTROL_GROUP)
            else:
                comparing.cancel()

    def note(
        self,
        origin: Origin,
        before: Episode,
        proposed: Sequence[Step],
        taken: Sequence[Step],
        mode: Literal["shadow", "cascade"],
        place: int | None = None,
    ) -> None:
        """Count and record one turn. Both sides' steps are bound, and those taken have their author and doubt.

        A request that is played here may have several turns, and `place` says which this is.
        """
        assert self.recorder
        own, is_teachers = proposed[0], taken[0].author == "teacher"
        agrees = None
        if is_teachers and has_step(proposed):
            agrees = turns_agree(proposed, taken, before, free_replies=self.free.replies)
        if agrees is not None and mode == "shadow":  # hand-overs are the hard steps, and would skew the rate
            self.metrics.count_comparison(taken[0], agrees=agrees)
        if has_step(proposed):
            self.metrics.count_confidence(own)
        if mode == "cascade":
            self.metrics.count_step(taken[0])
            if is_teachers:
                self.metrics.count_handover(taken[0].doubt)
        elif not has_step(proposed):
            self.metrics.not_shadowed.inc()
        written = "\n".join(step.spelt if step.tool else step.reply or "" for step in proposed)
        proposal = Proposal(
            request=origin.name,
            place=place,
            mode=mode,
            author="teacher" if is_teachers else "student",
            tool=str(taken[0].tool),
            proposed=written if is_teachers else "",
            confidence=own.confidence,
            doubt=taken[0].doubt if mode == "cascade" else own.doubt,
            agrees=agrees,
            time=round(time.time()),
        )
        self.recorder.add_proposal(origin, proposal)

    def answered(self, ticket: Ticket, origin: Origin, episode: Episode | None, *, calls: int, charge: Charge) -> None:
        """Tell the experiment of a request, before it is recorded. The episode ends with its answer."""
        if self.groups:
            origin.cost = cost_of(self.config, episode, calls, charge)
        if self.judge and ticket.member and episode:
            self.judge.watch(ticket.member, origin.name, episode)

    async def finish(
        self, origin: Origin, ticket: Ticket, episode: Episode, tools: list[Json], response_id: str, start: int
    ) -> None:
        """Count and record a request that was played here, from the step at `start`."""
        teachers = episode.teacher_usage or Usage()
        self.metrics.count_tokens("teacher", teachers)
        self.metrics.count_tokens("student", episode.usage.plus(teachers, -1))
        if self.recorder and episode.steps and episode.stop_reason != "error":
            own = episode.steps[start:]
            calls = sum(own[turn.start].author == "teacher" for turn in turns(own))
            self.answered(ticket, origin, episode, calls=calls, charge=Charge(**dict(teachers)))
            await self.recorder.add_episode(origin, episode, tools, response_id, start, signed=bool(ticket.gate))

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)
        return task

    async def aclose(self) -> None:
        if self._background:
            for task in (await asyncio.wait(self._background, timeout=_SECONDS_TO_FINISH))[1]:
                task.cancel()


@dataclass
class _Alone(Policy):
    dispatcher: Dispatcher
    student: Policy

    async def next_steps(self, episode: Episode) -> list[Step]:
        return self._signed(await self.student.next_steps(episode))

    async def back_off(self, episode: Episode) -> list[Step]:
        return self._signed(await self.student.back_off(episode))

    def _signed(self, steps: list[Step]) -> list[Step]:
        for step in steps:
            step.author = "student"
        for step in steps[:1]:
            self.dispatcher.metrics.count_step(step)
            self.dispatcher.metrics.count_confidence(step)
        return steps


@dataclass
class _Proposing(Policy):
    dispatcher: Dispatcher
    student: Policy
    gate: Threshold
    doubt: str

    async def next_steps(self, episode: Episode) -> list[Step]:
        if self.gate.least == math.inf or self.dispatcher.successors.are_all_closed(episode.steps, self.gate.needs):
            return no_proposal(self.doubt or CLOSED_ROUTE)
        return await self.dispatcher.propose(self.student, episode)


@dataclass
class _Shadowed(Policy):
    dispatcher: Dispatcher
    origin: Origin
    student: NewStudent
    teacher: Policy
    tools: Sequence[Tool]

    async def next_steps(self, episode: Episode) -> list[Step]:
        with self.dispatcher.shadowing(self.origin, episode, self.student, self.tools, len(episode.steps)) as shadow:
            steps = await self.teacher.next_steps(episode)
            for step in steps:
                step.author, step.confidence = "teacher", shadow.confidence
                step.doubt = CONTROL_GROUP if self.dispatcher.groups else ""
            shadow.taken.set_result(as_bound(steps, self.tools))
        episode.teacher_usage = episode.usage
        return steps
